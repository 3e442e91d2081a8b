"""Which of a PDF page's lines make a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from statistics import median

from vlmcli.documents.grids import Row, is_numeric, pieces_of, rows_of
from vlmcli.documents.paragraphs import MARKER, paragraphs_of
from vlmcli.images.boxes import are_level, area, around, holds, overlap, shared
from vlmcli.images.info import Box
from vlmcli.images.text import Line

_MOST_LONE_ROWS = 4
_TOUCHING = 6  # Pixels between two rules.
_MOST_RULES = 600
_WATERMARK = 64  # Pixels. Slanted type that is larger heads no column.
_UPRIGHT_WRITING = re.compile("[\u3000-\u9fff]")  # Chinese and Japanese in columns have a character to a line.


def evident_tables(lines: Sequence[Line], rules: Sequence[Box]) -> list[Box]:
    """Where texts stand in rows and columns so plainly that no model need be asked."""
    prose = [paragraph.box for paragraph in paragraphs_of(lines) if paragraph.is_prose]
    loose = [line for line in lines if not line.angle and not any(holds(box, line.box) for box in prose)]
    loose = [line for line in loose if not _UPRIGHT_WRITING.fullmatch(line.text)]
    grids = list(_grids(rules))
    outside = [line for line in loose if not any(holds(grid, line.box) for grid in grids)]
    ruled = [grid for grid in grids if _is_a_whole_table(grid, lines, outside) and not _adjoins_rows(grid, outside)]
    loose = [line for line in loose if not any(holds(grid, line.box) for grid in ruled)]
    return [*ruled, *_aligned_tables(loose, prose)]


def _grids(rules: Sequence[Box]) -> Iterator[Box]:
    """Around rules that cross, and make more than a frame."""
    left = set(sorted(rules, key=lambda rule: rule[0] + rule[1] - rule[2] - rule[3])[:_MOST_RULES])
    while left:
        grid = [left.pop()]
        for rule in grid:
            touching = {other for other in left if min(shared(rule, other, 0), shared(rule, other, 1)) > -_TOUCHING}
            left -= touching
            grid += touching
        xs = {rule[0] // 16 for rule in grid if rule[3] - rule[1] > rule[2] - rule[0]}
        ys = {rule[1] // 16 for rule in grid if rule[3] - rule[1] < rule[2] - rule[0]}
        if len(xs) > 2 < len(ys):
            yield around(grid)


def _is_a_whole_table(grid: Box, lines: Sequence[Line], outside: Sequence[Line]) -> bool:
    """False for the shaded columns of a wider table."""
    rows = rows_of([line for line in lines if holds(grid, line.box)])
    going_on = sum(any(are_level(row[0].box, line.box) for line in outside) for row in rows)
    return sum(len(pieces_of(row, ())) > 1 for row in rows) > 1 and going_on < 0.7 * len(rows) and len(rows) < 150


def _adjoins_rows(grid: Box, outside: Sequence[Line]) -> bool:
    """Shaded rows make a grid too, but then the table goes on right above or below it."""
    near = [line for line in outside if shared(grid, line.box, 0) > 0 and shared(grid, line.box, 1) > -line.size]
    return any(len(row) > 1 for row in rows_of(near))


def _aligned_tables(loose: Sequence[Line], prose: list[Box]) -> Iterator[Box]:
    run: list[Row] = []
    rows = [
        row if row[0].words[0].is_monospaced else pieces_of(row, ()) for row in rows_of(loose)
    ]  # Monospaced rows are not split, since code has gaps too.
    for row in [*rows, []]:
        if run and not (row and _goes_on(run, row)):
            yield from _table_in(run, prose)
            run = []
        if run or len(row) > 1:
            run.append(row)


def _goes_on(run: list[Row], row: Row) -> bool:
    gap = row[0].box[1] - max(line.box[3] for line in run[-1])
    is_near = gap < 1.9 * row[0].size or (gap < 3 * row[0].size and len(run) < 4 and len(run[0]) > 2)  # A header.
    return is_near and any(len(other) > 1 for other in [*run[-_MOST_LONE_ROWS:], row])


def _table_in(run: list[Row], prose: list[Box]) -> Iterator[Box]:
    whole = around(line.box for row in run for line in row)
    beside = [box for box in prose if shared(box, whole, 1) > 0 and shared(box, whole, 0) > 0]
    rows = [[line for line in row if all(shared(box, line.box, 0) <= 0 for box in beside)] for row in run]
    rows = [row for row in rows if len(row) > 1 and not (len(row) == 2 and MARKER.fullmatch(row[0].text + " "))]
    aligned = [
        row for row in rows if any(other is not row and _aligned(row, other) for other in rows[:12] + rows[-12:])
    ]
    if len(aligned) < 2 or 2 * len(aligned) < len(rows) - 2:
        return
    wide = sum(len(row) > 2 for row in aligned)
    valued = sum(any(is_numeric(line.text) for line in row[1:]) or row[0].text.endswith(":") for row in aligned)
    length = median(len(line.text) for row in aligned for line in row)
    labelled = sum(len(row[0].text) < 20 and not row[-1].text[0].islower() for row in aligned)
    if length < 28 and (max(wide, valued, labelled - 1) >= 3 or (valued and (wide == 2 or length < 16))):
        first = next(row for row in rows if row in aligned or len(row) > 2)
        box = around(line.box for row in rows[rows.index(first) : rows.index(aligned[-1]) + 1] for line in row)
        for line in (row[0] for row in run if len(row) == 1):  # The last row's cells may wrap.
            is_under = 0 < line.box[3] - box[3] < 1.7 * line.size
            if is_under and any(abs(line.box[0] - cell.box[0]) < 3 for cell in aligned[-1][1:]):
                box = around([box, line.box])
        if not any(4 * overlap(box, other) > min(area(box), area(other)) for other in prose):
            yield box


def _aligned(row: Row, other: Row) -> bool:
    under = [sum(shared(line.box, upper.box, 0) > 0 for upper in other) for line in row]
    return under.count(1) >= max(2, 0.6 * len(row))


def widened(box: Box, evident: Sequence[Box]) -> list[Box]:
    """A model's box may miss a table's edge, or take in two tables."""
    inside = [other for other in evident if 2 * overlap(other, box) > min(area(other), area(box))]
    return inside if len(inside) > 1 else [around([box, *inside])]


def table_lines(box: Box, lines: Sequence[Line], most_prose: float = 0.9) -> list[Line]:
    """Those of the table that is roughly in this box. None if they make no table."""
    for line in sorted(lines, key=lambda line: -line.box[3]):  # Headings over its later columns, level or slanted.
        is_over = box[0] + (box[2] - box[0]) / 5 < line.box[0] < box[2] and line.box[2] < box[2] + 3 * line.size
        if is_over and -line.size < box[1] - line.box[3] < 0.6 * line.size and len(line.text) < 40:
            box = around([box, line.box])
    found = [line for line in lines if holds(box, line.box) and not (line.angle and line.size > _WATERMARK)]
    prose = sum(len(paragraph.text) for paragraph in paragraphs_of(found) if paragraph.is_prose)
    return [] if prose > most_prose * sum(len(line.text) for line in found) else _without_captions(found)


def _without_captions(lines: Sequence[Line]) -> list[Line]:
    """A box around a table may take in the paragraphs above and below it."""
    rows = rows_of(lines)
    full = [index for index, row in enumerate(rows) if len(pieces_of(row, ())) > 1]
    if len(full) < 2:
        return []
    left, _, right, _ = around(line.box for index in full for line in rows[index])
    outer = [line for row in rows[: full[0]] + rows[full[-1] + 1 :] for line in row]
    captions = [
        paragraph.box
        for paragraph in paragraphs_of(outer)
        if 2 * (paragraph.box[2] - paragraph.box[0]) > right - left or re.match(r"\w+\.? [\dIVX.]+[.:]", paragraph.text)
    ]
    top = max((box[3] for box in captions if box[1] < rows[full[0]][0].box[1]), default=0)
    bottom = min((box[1] for box in captions if box[1] > rows[full[0]][0].box[1]), default=rows[-1][0].box[3])
    return [line for line in lines if line not in outer or 2 * top <= line.box[1] + line.box[3] <= 2 * bottom]
