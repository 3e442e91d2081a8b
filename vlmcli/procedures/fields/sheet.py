"""A page's words in their places, whether the file holds them or the model has read them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from vlmcli.images import ImageInfo, evidence_in
from vlmcli.images.boxes import around
from vlmcli.images.info import Box
from vlmcli.images.text import PageText
from vlmcli.procedures.fields.parsed import Conventions
from vlmcli.procedures.fields.values import conventions_of
from vlmcli.record import Evidence

_LINE_GAP = 2.0  # Of a line's height: the most that parts a label from the value beneath it.


class Segment(NamedTuple):
    """A line of a PDF, up to a wide gap, or all that the model has read in a band of lines."""

    text: str
    box: Box
    is_bold: bool = False
    is_right_to_left: bool = False

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1]


@dataclass(frozen=True, eq=False)
class Sheet:
    """`cells` go from the top down. With `is_exact` they are the file's own text."""

    info: ImageInfo
    cells: tuple[Segment, ...]
    is_exact: bool

    @classmethod
    def of_text(cls, info: ImageInfo, page: PageText) -> Sheet:
        cells = (Segment(one.text, one.box, one.words[0].is_bold, one.is_right_to_left) for one in page.lines)
        return cls(info, tuple(sorted(cells, key=lambda cell: (cell.box[1], cell.box[0]))), is_exact=True)

    @cached_property
    def text(self) -> str:
        return "\n".join(cell.text for cell in self.cells)

    @cached_property
    def conventions(self) -> Conventions:
        return conventions_of(self.text)

    def cell_at(self, place: int) -> Segment:
        """The one that holds this character of `text`."""
        return self.cells[bisect_right(list(accumulate(len(cell.text) + 1 for cell in self.cells)), place)]

    def after(self, cell: Segment) -> list[Segment]:
        """The rest of its row, in reading order."""
        (left, top, right, bottom), way = cell.box, -1 if cell.is_right_to_left else 1
        row = (
            other
            for other in self.cells
            if min(bottom, other.box[3]) - max(top, other.box[1]) > 0.35 * min(cell.height, other.height)
            and (other.box[2] <= left if cell.is_right_to_left else other.box[0] >= right)
        )
        return sorted(row, key=lambda other: way * other.box[0]) if self.is_exact else []

    def beneath(self, cell: Segment) -> Iterator[Segment]:
        """The lines that follow it closely in its column."""
        for other in self.cells if self.is_exact else ():
            (left, top, right, bottom), height = cell.box, max(cell.height, other.height)
            is_in_column = other.box[0] < right + height and other.box[2] > left
            if is_in_column and (top + bottom) / 2 < other.box[1] < bottom + _LINE_GAP * height:
                yield (cell := other)

    def evidence(self, *cells: Segment, quote: str | None = None) -> Evidence:
        words = quote or " ".join(cell.text for cell in cells)
        return evidence_in(self.info, around(cell.box for cell in cells), " ".join(words.split()))
