"""A table's cells, from the places of its words and its rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from vlmcli.documents.blocks import Cell, Span
from vlmcli.documents.paragraphs import joined
from vlmcli.images.boxes import are_level, around, holds, shared
from vlmcli.images.info import Box
from vlmcli.images.text import Line, Word

_NUMERIC = re.compile(r"\W{0,3}\d[\d\s.,:/±–-]*(?:\W{0,3}|\s?[^\W\d]{1,3}\.?)(?:\^\S+)?")
_GROUPED_DIGITS = re.compile(r"\W?\d{1,3} \d{3}(?:\D.*)?")
_CURRENCIES = frozenset("$€£¥₹")
_MOST_HEADER_ROWS = 4
_NARROWEST_GUTTER, _WIDEST_SPACE = 0.38, 0.55  # In font sizes.

Row = list[Line]


@dataclass
class _Place:
    lines: list[Line]
    first: int
    last: int  # Its columns.


def is_numeric(text: str) -> bool:
    return bool(_NUMERIC.fullmatch(text))


def rows_of(lines: Sequence[Line]) -> list[Row]:
    rows: list[Row] = []
    for line in sorted(lines, key=lambda line: line.baseline):
        if not (rows and are_level(rows[-1][0].box, line.box)):
            rows.append([])
        rows[-1].append(line)
    return [sorted(row, key=lambda line: line.box[0]) for row in rows]


def cells_of(
    lines: Sequence[Line], rules: Sequence[Box], wording: Callable[[Sequence[Line]], tuple[str, list[Span]]]
) -> list[Cell]:
    whole = around(line.box for line in lines)
    near = [rule for rule in rules if shared(rule, whole, 0) >= 0 and shared(rule, whole, 1) >= 0]
    level = [rule for rule in near if rule[2] - rule[0] > rule[3] - rule[1]]
    plumb = [rule for rule in near if rule not in level]
    printed = rows_of([_at_its_foot(line) for line in lines])
    plumb += _gutters(printed)
    text_rows = [pieces_of(row, plumb) for row in printed]
    columns = _columns(text_rows, plumb)
    rows = _merged([[_placed(line, columns) for line in row] for row in text_rows], level)
    headers = _header_rows(rows)
    for row, below in pairwise(rows[: headers + 1]):
        _spread(row, below, columns, level)
    is_mirrored = 2 * sum(line.is_right_to_left for line in lines) > sum(not is_numeric(line.text) for line in lines)
    cells = []
    for number, row in enumerate(rows):
        for place in row:
            text, spans = wording([joined(part) for part in rows_of(place.lines)])
            column, count = len(columns) - 1 - place.last if is_mirrored else place.first, place.last - place.first + 1
            cells.append(
                Cell(text=text, spans=spans, row=number, column=column, columns=count, header=number < headers)
            )
    return sorted(cells, key=lambda cell: (cell.row, cell.column))


def _at_its_foot(line: Line) -> Line:
    """A slanted or upended heading belongs to the column at which it starts."""
    if not 270 <= line.angle < 360:
        return line
    left, _, _, bottom = line.box
    box = left, bottom - round(line.size), left + round(line.size), bottom
    return Line(tuple(word._replace(box=box) for word in line.words))


def _gutters(rows: Sequence[Row]) -> list[Box]:
    """A gap that is hardly wider than a space parts two columns if it runs through the table, and so acts as a rule."""
    lines = [line for row in rows if len(row) > 1 for line in row]
    gaps = [
        (word.box[2], following.box[0])
        for line in lines
        for word, following in pairwise(line.words)
        if _may_be_a_gutter(word, following)
    ]
    found = []
    for x in {(start + end) // 2 for start, end in gaps}:
        count = sum(start < x < end for start, end in gaps)
        if count >= 3 and 3 * count >= 2 * sum(line.box[0] < x < line.box[2] for line in lines):
            _, top, _, bottom = around(line.box for line in lines)
            found.append((x, top, x, bottom))
    return found


def _may_be_a_gutter(word: Word, following: Word) -> bool:
    gap = following.box[0] - word.box[2]
    # On a typewriter, and in a form field's words, a space is as wide as each letter.
    is_space = all(abs((one.box[2] - one.box[0]) / len(one.text) - gap) <= 1 for one in (word, following))
    is_in_number = _GROUPED_DIGITS.fullmatch(f"{word.text} {following.text}")
    return _NARROWEST_GUTTER * word.size < gap < _WIDEST_SPACE * word.size and not (is_space or is_in_number)


def pieces_of(row: Row, plumb: Sequence[Box]) -> Row:
    """Cells may be closer than the gap that ends a line. A currency sign may be far from its amount."""
    pieces: Row = []
    for line in row:
        start = 0
        for end, (word, following) in enumerate(pairwise(line.words), 1):
            span = around([word.box, following.box])  # Where the direction turns, other words lie between the two.
            if _are_apart(word, following, plumb) and sum(holds(span, other.box) for other in line.words) <= 2:
                pieces.append(replace(line, words=line.words[start:end]))
                start = end
        pieces.append(replace(line, words=line.words[start:]))
    kept: Row = []
    for piece in sorted(pieces, key=lambda piece: piece.box[0]):
        is_amount = bool(kept) and kept[-1].text in _CURRENCIES and is_numeric(piece.text)
        kept.append(joined([kept.pop(), piece]) if is_amount or (kept and piece.text in ("%", ")")) else piece)
    return kept


def _are_apart(word: Word, following: Word, plumb: Sequence[Box]) -> bool:
    gap = -shared(word.box, following.box, 0)
    letter = (word.box[2] - word.box[0]) / len(word.text)
    if gap > max(_WIDEST_SPACE * word.size, 1.25 * letter * word.is_monospaced):
        return True
    start = min(word.box[2], following.box[2])
    return not following.is_joined and any(
        start - 2 <= (rule[0] + rule[2]) / 2 <= start + gap + 2 and shared(rule, word.box, 1) > word.size / 2
        for rule in plumb
    )


def _columns(rows: list[Row], plumb: Sequence[Box]) -> list[Box]:
    """Narrow texts go first, so that a wide one is seen to span their columns."""
    columns: list[Box] = []
    pieces = [(len(row) == 1, line.box[2] - line.box[0], line.box) for row in rows for line in row]
    for is_alone, _, box in sorted(pieces):
        under = [index for index, column in enumerate(columns) if shared(column, box, 0) > 0]
        if len(under) == 1 and not is_alone:
            columns[under[0]] = around([columns[under[0]], box])
        elif not under and not (is_alone and columns):
            columns.append(box)
    columns.sort()
    index = 0
    while index < len(columns) - 1:
        places = [[(one.first, one.last) for one in (_placed(line, columns) for line in row)] for row in rows]
        apart = sum(any(a[1] == index and b[0] == index + 1 for a, b in pairwise(row)) for row in places)
        across = sum(first <= index < last for row in places if len(row) > 1 for first, last in row)
        gap = columns[index][2], columns[index + 1][0]
        is_ruled = any(gap[0] - 2 <= rule[0] and rule[2] <= gap[1] + 2 for rule in plumb)
        if not is_ruled and (not apart or apart < across / 2):
            columns[index : index + 2] = [around(columns[index : index + 2])]
        else:
            index += 1
    return columns


def _placed(line: Line, columns: list[Box]) -> _Place:
    overlaps = [shared(column, line.box, 0) for column in columns]
    under = [index for index, width in enumerate(overlaps) if width > 0] or [overlaps.index(max(overlaps))]
    return _Place([line], under[0], under[-1])


def _box(row: Sequence[_Place]) -> Box:
    return around(line.box for place in row for line in place.lines)


def _merged(rows: list[list[_Place]], level: Sequence[Box]) -> list[list[_Place]]:
    """From rows of print to rows of cells, whose text may wrap."""
    bands = [[rows[0]]]
    for upper, lower in pairwise(rows):
        above, below = _box(upper), _box(lower)
        if any(
            above[1] + above[3] < rule[1] + rule[3] < below[1] + below[3] and shared(rule, below, 0) > 0
            for rule in level
        ):
            bands.append([])
        bands[-1].append(lower)
    steps = [
        _box(lower)[3] - _box(upper)[3] for upper, lower in pairwise(rows) if len(lower) > 1 and not lower[0].first
    ]
    merged: list[list[_Place]] = []
    for band in bands:
        is_one_row = len(bands) > 2 and not _has_several_rows(band)
        for number, row in enumerate(band):
            if not (number and (is_one_row or _wraps(merged[-1], row, median(steps or [0])))):
                merged.append([])
            for place in row:
                others = [one for one in merged[-1] if one.first <= place.last and place.first <= one.last]
                merged[-1] = [one for one in merged[-1] if all(one is not other for other in others)]
                first, last = min(one.first for one in [*others, place]), max(one.last for one in [*others, place])
                merged[-1].append(_Place([line for one in [*others, place] for line in one.lines], first, last))
    return [sorted(row, key=lambda place: place.first) for row in merged]


def _has_several_rows(band: list[list[_Place]]) -> bool:
    numbers = [place.first for row in band for place in row if is_numeric(place.lines[0].text)]
    width = max(map(len, band))
    starts = [row for row in band if len(row) == width > 1 and not any(one.lines[0].text[0].islower() for one in row)]
    is_tiered = any(
        sum(upper.first <= place.first <= upper.last for place in row) > 1
        for above, row in pairwise(band)
        for upper in above
    )
    return len(set(numbers)) < len(numbers) or len(starts) > 2 or is_tiered or len(band[0]) < width > 5


def _wraps(cells: list[_Place], row: list[_Place], usual_step: float) -> bool:
    above, below = _box(cells), _box(row)
    size = row[0].lines[0].size
    if above[3] - below[1] > 0.3 * size:  # Cells that are centred on a taller one.
        return True
    uppers = [next((one for one in cells if one.first <= place.first <= place.last <= one.last), None) for place in row]
    if len(row) >= len(cells) or below[1] - above[3] > 0.6 * size:
        return False
    is_tight = below[3] - above[3] < usual_step - 0.15 * size
    return all(
        upper
        and not is_numeric(upper.lines[-1].text)
        and place.lines[0].words[0].is_bold <= upper.lines[-1].words[-1].is_bold
        and (is_tight or place.lines[0].text[0].islower() or (len(row) == 1 and place.first > 0))
        for place, upper in zip(row, uppers, strict=True)
    )


def _header_rows(rows: list[list[_Place]]) -> int:
    """Those above the first with a number, or else the first. A table that goes on from another page has none."""
    for number, row in enumerate(rows[: _MOST_HEADER_ROWS + 1]):
        lines = [place.lines[0] for place in row]
        is_head = all(line.words[0].is_bold for line in lines) or (not number and row[0].first > 0)
        if not is_head and any(is_numeric(line.text) for line in lines):
            return number
        if number and 2 * len(row) <= len(rows[number - 1]) and not row[0].first:  # The title of a section.
            return number
    return 1


def _spread(row: list[_Place], below: list[_Place], columns: list[Box], level: Sequence[Box]) -> None:
    """A heading spans the columns that its rule underlines, or else those that it is centred on."""
    if len(row) >= len(below):
        return
    for index, place in enumerate(row):
        least = row[index - 1].last + 1 if index else 0
        most = row[index + 1].first - 1 if index + 1 < len(row) else len(columns) - 1
        box, size = _box([place]), place.lines[0].size
        options = [(first, last) for first in range(least, place.first + 1) for last in range(place.last, most + 1)]
        rules = [rule for rule in level if -size / 2 < rule[1] - box[3] < size and shared(rule, box, 0) > 0]
        ruled = [[n for n, column in enumerate(columns) if holds((r[0], 0, r[2], 1 << 30), column)] for r in rules]
        spans = [(under[0], under[-1]) for under in ruled if under and (under[0], under[-1]) in options]
        spans = [span for span in spans if span[0]] or [
            (first, last)
            for first, last in options
            if first and abs(columns[first][0] + columns[last][2] - box[0] - box[2]) < 2 * size
            if last - first < len(columns) // len(row)
        ]
        place.first, place.last = max(spans, key=lambda span: span[1] - span[0], default=(place.first, place.last))
