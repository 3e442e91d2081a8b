"""Whether a page's Markdown meets an assertion of olmOCR-Bench's kinds.

That benchmark compares formulas as rendered. Here they are compared as LaTeX, without spaces, braces and fonts.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from vlmcli.documents.blocks import Cell, Table
from vlmcli.documents.markdown_reader import read_markdown

Assertion = Mapping[str, Any]

_PLAIN = str.maketrans("‘’“”–—−", "''\"\"---")
_STEPS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


def is_met(assertion: Assertion, markdown: str) -> bool:
    text, kind, slack = _plain(markdown), assertion["type"], assertion.get("max_diffs", 0)
    if kind in ("present", "absent"):
        part = text[-assertion.get("last_n", 0) :][: assertion.get("first_n")]
        return bool(_ends(_plain(assertion["text"]), part, slack)) == (kind == "present")
    if kind == "order":
        before, after = (_ends(_plain(assertion[side]), text, slack) for side in ("before", "after"))
        return bool(before and after) and before[0] < after[-1]
    if kind == "table":
        tables = [block for block in read_markdown(markdown) if isinstance(block, Table)]
        return any(_is_the_cell(assertion, cell, table) for table in tables for cell in table.cells)
    if kind == "math":
        return _bare_latex(assertion["math"]) in map(_bare_latex, re.findall(r"\$([^$]+)\$", markdown))
    return sum(map(str.isalnum, text)) <= assertion["max_length"]


def _plain(text: str) -> str:
    unescaped = re.sub(r"\\([^\w\s])", r"\1", unicodedata.normalize("NFC", text))
    return " ".join(unescaped.translate(_PLAIN).split())


def _ends(wanted: str, text: str, slack: int) -> list[int]:
    """Where `wanted` ends in the text, with at most `slack` characters changed, added or dropped."""
    if not slack:
        return [found.end() for found in re.finditer(re.escape(wanted), text)]
    edits = [0] * (len(text) + 1)
    for count, letter in enumerate(wanted, 1):
        row = [count]
        for place, other in enumerate(text):
            row.append(min(edits[place] + (letter != other), edits[place + 1] + 1, row[place] + 1))
        edits = row
    return [place for place, count in enumerate(edits) if count <= slack]


def _is_the_cell(assertion: Assertion, cell: Cell, table: Table) -> bool:
    places = {place: other for other in table.cells for place in _places(other)}

    def toward(direction: str, farthest: int) -> set[str]:
        down, across = _STEPS[direction]
        steps = ((y + n * down, x + n * across) for y, x in _places(cell) for n in range(1, farthest + 1))
        return {_plain(places[place].text) for place in steps if places.get(place, cell) is not cell}

    seen = {direction: toward(direction, 1) for direction in _STEPS}
    seen |= {"top_heading": toward("up", cell.row), "left_heading": toward("left", cell.column)}
    return _plain(cell.text) == _plain(assertion["cell"]) and all(
        _plain(assertion[name]) in texts for name, texts in seen.items() if name in assertion
    )


def _places(cell: Cell) -> Iterator[tuple[int, int]]:
    return ((cell.row + y, cell.column + x) for y in range(cell.rows) for x in range(cell.columns))


def _bare_latex(formula: str) -> str:
    return re.sub(r"\\(?:math(?:bf|rm|it)|left|right|[,;! ])|[\s{}]", "", formula)
