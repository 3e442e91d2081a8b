"""A page's lines in reading order: column after column, with the cells of a table kept in their rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from vlmcli.images.boxes import around
from vlmcli.images.info import Box
from vlmcli.images.text import Line, PageText

_COLUMN_LINES = 3
_GUTTERS_TRIED = 12
_PROSE_WORDS = 4  # In a line.
_PARAGRAPH_GAP, _SECTION_GAP = 0.8, 2.5  # Of the font's size.


@dataclass(frozen=True, slots=True)
class TextRow:
    """A line of a column, or the cells of a table's row."""

    cells: tuple[Line, ...]
    starts_paragraph: bool

    @property
    def box(self) -> Box:
        return around(cell.box for cell in self.cells)

    @property
    def text(self) -> str:
        *others, last = (cell.text for cell in self.cells)
        return "".join(text + (" " if _leads_on(text) else " | ") for text in others) + last


class _Placed(NamedTuple):
    """A line on a page that is turned, and mirrored if need be, so that it reads from left to right."""

    left: int
    top: int
    right: int
    bottom: int
    size: float
    number: int  # In the order of the file.
    line: Line

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


Band = list[_Placed]


def text_of(rows: Sequence[TextRow]) -> str:
    return "\n".join("\n" * row.starts_paragraph + row.text for row in rows).lstrip("\n")


def rows_of(page: PageText) -> list[TextRow]:
    """Print that runs another way than most, such as a note in the margin, comes last."""
    turns = Counter(_quarter_turns(line) for line in page.lines for _ in line.words)
    is_mirrored = 2 * sum(line.is_right_to_left for line in page.lines) > len(page.lines)
    rows: list[TextRow] = []
    for turn, _ in turns.most_common():
        lines = (one for one in enumerate(page.lines) if _quarter_turns(one[1]) == turn)
        for column in _columns([_placed(number, line, is_mirrored) for number, line in lines]):
            gaps = [_SECTION_GAP, *(_gap(*pair) for pair in pairwise(column))]
            usual = min(median(gaps), 1.0)  # Lines may be set wide apart.
            rows += (
                TextRow(tuple(one.line for one in band), gap > max(_PARAGRAPH_GAP, 1.5 * usual))
                for band, gap in zip(column, gaps, strict=True)
            )
    return rows


def _leads_on(text: str) -> bool:
    """A label, a bullet or a currency sign belongs to what follows it."""
    return text.endswith(":") or (len(text) == 1 and text in "•◦▪$€£¥")


def _quarter_turns(line: Line) -> int:
    return round(line.angle / 90) % 4


def _placed(number: int, line: Line, is_mirrored: bool) -> _Placed:
    left, top, right, bottom = line.box
    for _ in range(_quarter_turns(line)):
        left, top, right, bottom = top, -right, bottom, -left
    if is_mirrored:
        left, right = -right, -left
    return _Placed(left, top, right, bottom, max(1.0, median(word.size for word in line.words)), number, line)


def _columns(lines: list[_Placed]) -> Iterator[list[Band]]:
    waiting = [lines]
    while waiting:
        bands = _bands(waiting.pop())
        if parts := max(_splits(bands), key=lambda parts: len(parts[1]) + len(parts[2]), default=None):
            waiting += filter(None, reversed(parts))
        else:
            yield bands


def _bands(lines: list[_Placed]) -> list[Band]:
    """Lines that stand side by side."""
    bands: list[Band] = []
    for one in sorted(lines, key=lambda one: one.middle):
        if bands and one.middle - bands[-1][0].middle < 0.55 * min(one.size, bands[-1][0].size):
            bands[-1].append(one)
        else:
            bands.append([one])
    return [sorted(band, key=lambda one: one.left) for band in bands]


def _gap(upper: Band, lower: Band) -> float:
    return (min(one.top for one in lower) - max(one.bottom for one in upper)) / min(upper[0].size, lower[0].size)


def _splits(bands: list[Band]) -> Iterator[tuple[Band, Band, Band, Band]]:
    """Each way to part the lines into those above, two columns, and those below."""
    edges = Counter(one.left // 8 * 8 for band in bands for one in band)
    sections = [0]
    for pair in pairwise(bands):
        sections.append(sections[-1] + (_gap(*pair) > _SECTION_GAP))
    for edge, _ in edges.most_common(_GUTTERS_TRIED):
        is_open = [not any(one.left < edge - one.size / 2 < one.right for one in band) for band in bands]
        end = 0
        for (is_gutter, _), run in groupby(zip(is_open, sections, strict=True)):
            first, end = end, end + len(list(run))
            left = [[one for one in band if one.left < edge - one.size / 2] for band in bands[first:end]]
            right = [band[len(part) :] for band, part in zip(bands[first:end], left, strict=True)]
            if is_gutter and _are_columns(left, right):
                yield _joined(bands[:first]), _joined(left), _joined(right), _joined(bands[end:])


def _joined(bands: list[Band]) -> Band:
    return [one for band in bands for one in band]


def _are_columns(left: list[Band], right: list[Band]) -> bool:
    """Columns of a table are not: a row's label has to stay beside its values."""
    paired = sum(bool(one and other) for one, other in zip(left, right, strict=True))
    left, right = list(filter(None, left)), list(filter(None, right))
    if min(len(left), len(right)) < _COLUMN_LINES:
        return False
    if 2 * paired < min(len(left), len(right)):
        return True
    before, after = [band[-1] for band in left], [band[0] for band in right]
    if 2 * sum(one.line.text.endswith(":") for one in before) >= len(before):
        return False
    if _is_prose(before) and _is_prose(after):
        return True
    if paired == len(left) and median(len(one.line.words) for one in before) < _PROSE_WORDS - 1:
        return False
    # Such as two addresses side by side, which the file holds one after the other.
    is_apart = max(one.number for one in before) < min(one.number for one in after)
    return is_apart and _is_wordy(before) and _is_wordy(after)


def _is_prose(lines: Band) -> bool:
    """Most of it stands in lines of several words, which were broken where the column ends."""
    widths = sorted(one.right - one.left for one in lines)
    least = 0.8 * widths[len(widths) * 9 // 10]
    full = [one for one in lines if one.right - one.left > least and len(one.line.words) >= _PROSE_WORDS]
    return len(full) > 1 and 2 * len(_characters(full)) > len(_characters(lines)) and _is_wordy(full)


def _is_wordy(lines: Band) -> bool:
    text = _characters(lines)
    return len(text) >= 12 * len(lines) and sum(map(str.isalpha, text)) > 3 * sum(map(str.isdigit, text))


def _characters(lines: Band) -> str:
    return "".join(one.line.text for one in lines)
