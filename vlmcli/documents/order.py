"""The order in which the parts of a PDF page are read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from vlmcli.documents.arrangement import Part
from vlmcli.images.boxes import are_level, shared
from vlmcli.images.text import Line
from vlmcli.record import Block

_MOST_DISORDER = 0.15
_MOST_PARTS = 400


def in_order(parts: Sequence[Part], marks: Sequence[Block], lines: Sequence[Line]) -> list[Part]:
    """That of the file if it was written to be read, or else the model's. Nothing comes before what is above it."""
    numbers = {word.box[2:]: number for number, line in enumerate(lines) for word in line.words}
    places = {part: sorted(numbers.get(line.words[-1].box[2:], 0) for line in part.lines) for part in parts}

    def place(part: Part) -> float:
        """A picture comes before the first text that is under it or to its right."""
        later = (places[one][0] for one in parts if one.lines and one.box[3] > part.box[1] and one.box[2] > part.box[0])
        return places[part][0] if part.lines else min(later, default=len(lines)) - 0.5

    waiting = sorted(parts, key=place)
    if not _is_orderly(waiting, places):
        ranks, keys, rank = {id(mark): rank for rank, mark in enumerate(marks)}, {}, -1
        for part in waiting:  # What the model missed stays after its neighbour in the file.
            keys[part] = rank = ranks.get(id(part.mark), rank)
        waiting.sort(key=keys.__getitem__)
    if len(waiting) > _MOST_PARTS:
        return waiting
    above = {part: [other for other in waiting if _is_above(other, part)] for part in waiting}
    done: dict[Part, None] = {}

    def read(part: Part) -> None:
        for other in above[part]:
            if other not in done:
                read(other)
        done[part] = None

    for part in waiting:
        read(part)
    return list(done)


def _is_orderly(parts: Sequence[Part], places: dict[Part, list[int]]) -> bool:
    """A file that draws two columns row by row, or its blocks as they were placed, says nothing about the order."""
    written = [part for part in parts if part.lines]
    faults = sum(
        _is_above(second, first) or places[second][0] < places[first][-1] for first, second in pairwise(written)
    )
    return faults <= _MOST_DISORDER * len(written) and len(written) >= len(parts) / 2


def _is_above(one: Part, other: Part) -> bool:
    return one.box[1] < other.box[1] and shared(one.box, other.box, 0) > 0 and not are_level(one.box, other.box)
