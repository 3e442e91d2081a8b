"""A PDF's lines, gathered into paragraphs by their places and their type."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median

from vlmcli.images.boxes import are_level, around, holds, shared
from vlmcli.images.info import Box
from vlmcli.images.text import Line

BULLET = re.compile(r"[•·▪■●○◦‣∙▶►➢✓]\s*|[*–—\-o\ufffd]\s+")
MARKER = re.compile(rf"{BULLET.pattern}|(?:\d{{1,3}}[.)]|\(?[a-z]\)|\(?[ivx]{{1,4}}\)|\(\d{{1,3}}\)|\[\d{{1,3}}\])\s+")
SENTENCE_END = re.compile(r"[.!?:。！？؟][\"'”’)\]]*(?:\^\S+)?$")
LEADER = re.compile(r"(?:\. ?){4} ?\w{1,5}$")  # Ends an entry in a table of contents.
_NUMBERING = re.compile(rf"(?:{MARKER.pattern}|[A-Z]?[\d.]{{1,8}}\s)$")
_WIDEST_STEP = 2.6  # From line to line, in font sizes. Double spacing is less.
_LOOK_BACK = 40


@dataclass(frozen=True, eq=False)
class Paragraph:
    lines: Sequence[Line]

    @cached_property
    def box(self) -> Box:
        return around(line.box for line in self.lines)

    @cached_property
    def text(self) -> str:
        return " ".join(line.text for line in self.lines)

    @property
    def size(self) -> float:
        return median(line.size for line in self.lines)

    @property
    def is_bold(self) -> bool:
        return all(word.is_bold for line in self.lines for word in line.words if any(map(str.isalnum, word.text)))

    @property
    def is_prose(self) -> bool:
        """A column of cells may have long lines too, but each of those begins anew."""
        going_on = sum(line.text[0].isalpha() and not line.text[0].isupper() for line in self.lines)
        least = 22 if 3 * going_on >= len(self.lines) else 55
        return len(self.lines) >= 3 and len(self.text) >= least * len(self.lines)


def joined(lines: Iterable[Line]) -> Line:
    """Pieces of one row as a line."""
    pieces = sorted(lines, key=lambda line: line.box[0])
    is_right_to_left = any(line.is_right_to_left for line in pieces)
    words = [word for line in pieces[:: -1 if is_right_to_left else 1] for word in line.words]
    return Line(tuple(words), pieces[0].angle, is_right_to_left)


def paragraphs_of(lines: Sequence[Line]) -> list[Paragraph]:
    """In the order of the file."""
    lines = _with_markers(_with_initials(lines))
    places = {id(line): place for place, line in enumerate(lines)}
    columns = _columns([line for line in lines if not line.angle])
    found = [part for column in columns for part in _split(column)] + [[line] for line in lines if line.angle]
    found.sort(key=lambda part: min(places.get(id(line), len(lines)) for line in part))
    return [Paragraph(part) for part in found]


def _with_initials(lines: Sequence[Line]) -> list[Line]:
    """A drop capital goes to the first of the lines beside it."""
    kept = list(lines)
    for initial in [line for line in lines if len(line.text) == 1 and line.text.isupper()]:
        left, top, right, bottom = initial.box
        beside = [
            line
            for line in kept
            if 2 * line.size < initial.size and holds((left, top, line.box[2], bottom), line.box)
            if -line.size < line.box[0] - right < 1.5 * line.size
        ]
        if len(beside) > 1 and initial in kept:
            first = min(beside, key=lambda line: line.box[1])
            word, *others = first.words
            word = word._replace(text=initial.text + word.text, box=(left, word.box[1], *word.box[2:]))
            kept[kept.index(first)] = replace(first, words=(word, *others))
            kept.remove(initial)
    return kept


def _with_markers(lines: Sequence[Line]) -> list[Line]:
    """A bullet, a number or a label goes with what it stands before, and so does a loosely justified word."""
    kept: list[Line] = []
    for line in lines:
        last = kept[-1] if kept else None
        if last and last.angle == line.angle == 0 and are_level(last.box, line.box):
            gap = -shared(last.box, line.box, 0) / line.size
            is_label = last.text.endswith(":") and len(last.words) < 6 and last.box[0] < line.box[0]
            if gap < 1.8 or (gap < 4 and _NUMBERING.match(last.text + " ")) or (gap < 12 and is_label):
                kept[-1] = joined([last, line])
                continue
        kept.append(line)
    return kept


def _columns(lines: list[Line]) -> list[list[Line]]:
    """Runs of lines of one size, each right under the last."""
    columns: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.box[1]):
        above = [
            column
            for column in columns[-_LOOK_BACK:]
            if shared(column[-1].box, line.box, 0) > 0 and _step(column[-1], line) < _WIDEST_STEP * line.size
        ]
        nearest = max((column[-1].box[3] for column in above), default=0)
        above = [column for column in above if column[-1].box[3] > nearest - line.size / 2]
        if len(above) == 1 and _is_alike(above[0][-1], line) and not _has_neighbour(above[0][-1], line, lines):
            columns.remove(above[0])
            columns.append([*above[0], line])
        else:
            columns.append([line])
    return columns


def _step(upper: Line, lower: Line) -> float:
    return lower.baseline - upper.baseline


def _is_alike(upper: Line, lower: Line) -> bool:
    return abs(upper.size - lower.size) < 0.09 * upper.size and _step(upper, lower) > 0.6 * upper.size


def _has_neighbour(upper: Line, lower: Line, lines: list[Line]) -> bool:
    """Whether the upper line stands over two columns."""
    return upper.box[2] - upper.box[0] > 1.5 * (lower.box[2] - lower.box[0]) and any(
        other is not lower and are_level(other.box, lower.box) and shared(other.box, upper.box, 0) > 2 * upper.size
        for other in lines
    )


def _split(column: list[Line]) -> list[list[Line]]:
    steps = [_step(upper, lower) for upper, lower in pairwise(column)]
    parts = [[column[0]]]
    for index, (line, step) in enumerate(zip(column[1:], steps, strict=True)):
        near = column[max(0, index - 2) : index + 4]
        usual = min(steps[max(0, index - 1) : index + 2])
        is_spaced = step > usual + 0.25 * line.size or (step > 1.7 * line.size and not _runs_on(column, index))
        if is_spaced or LEADER.search(column[index].text[-20:]) or _begins_paragraph(parts[-1], line, near):
            parts.append([])
        parts[-1].append(line)
    return parts


def _runs_on(column: list[Line], index: int) -> bool:
    """Whether a wide step is double spacing, which leaves lines full and sentences open."""
    upper, lower = column[index : index + 2]
    is_full = len(column) > 3 and max(line.box[2] for line in column) - upper.box[2] < 6 * upper.size
    return len(upper.text) > 40 and (lower.text[0].islower() or is_full)


def _sides(line: Line) -> tuple[int, int]:
    """Where it starts and ends, in the direction in which it is read."""
    return (-line.box[2], -line.box[0]) if line.is_right_to_left else line.box[::2]


def _begins_paragraph(part: list[Line], line: Line, near: list[Line]) -> bool:
    last, size = part[-1], line.size
    (last_start, last_end), start = _sides(last), _sides(line)[0]
    edge = max(_sides(other)[1] for other in near if other.is_right_to_left == last.is_right_to_left)
    word = line.words[0].box
    has_room = edge - last_end > word[2] - word[0] + 1.5 * size and len(line.words[0].text) < 25
    has_ended, indent = bool(SENTENCE_END.search(last.text)), (start - last_start) / size
    if marker := MARKER.match(line.text):
        is_plain = marker[0][0] in "•▪■●○◦‣"
        if is_plain or has_ended or has_room or indent < -0.5 or MARKER.match(part[0].text):
            return True
    if line.text[0].islower() and not has_ended:
        return False
    if last.words[-1].is_bold != line.words[0].is_bold and Paragraph([last]).is_bold != Paragraph([line]).is_bold:
        return True
    if abs(last.box[0] + last.box[2] - line.box[0] - line.box[2]) < size / 2 and abs(indent) > 0.5:  # Centred.
        return has_ended
    if len(part) > 1 and (indent > 0.6 or (indent < -0.6 and has_ended)):
        return True
    return has_room and (has_ended or (len(near) > 1 and len(last.text) < 60))
