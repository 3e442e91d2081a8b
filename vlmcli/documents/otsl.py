"""OTSL, a table as one tag for each place in its grid: a new cell, or part of the one to the left or above."""

from __future__ import annotations

import re
from dataclasses import replace

from vlmcli.documents.blocks import Cell

TAG = re.compile(r"<(fcel|ecel|ched|rhed|srow|lcel|ucel|xcel|nl)>")
_MERGED = ("lcel", "ucel", "xcel")


def read_otsl(markup: str) -> list[Cell]:
    """Whatever the tags say, the cells are rectangles that do not overlap."""
    rows: list[list[tuple[str, str]]] = [[]]
    _, *pieces = TAG.split(markup)
    for tag, text in zip(pieces[::2], pieces[1::2], strict=True):
        if tag == "nl":
            rows.append([])
        else:  # Text after a merging tag breaks the rules, and must not be lost.
            rows[-1].append(("fcel" if tag in _MERGED and text.strip() else tag, " ".join(text.split())))
    rows = [row for row in rows if row]
    tags = {(row, column): tag for row, line in enumerate(rows) for column, (tag, _) in enumerate(line)}

    def is_free(row: int, column: int, *wanted: str) -> bool:
        return tags.get((row, column)) in wanted

    cells = []
    for row, line in enumerate(rows):
        for column, (tag, text) in enumerate(line):
            if (row, column) not in tags:
                continue
            cell = Cell(text=text, row=row, column=column, header=tag in ("ched", "rhed"))
            while is_free(row, column + cell.columns, "lcel"):
                cell = replace(cell, columns=cell.columns + 1)
            span = range(column, column + cell.columns)
            while is_free(row + cell.rows, column, "ucel") and all(is_free(row + cell.rows, x, *_MERGED) for x in span):
                cell = replace(cell, rows=cell.rows + 1)
            for place in ((y, x) for y in range(row, row + cell.rows) for x in span):
                del tags[place]
            cells.append(cell)
    return cells
