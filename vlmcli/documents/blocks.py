"""The parts of a page, between a model's markup and a document. Their text is plain, with formulas in LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vlmcli.record import Block

SCALE = 500  # A reader gives boxes in these parts of the picture's width and height, as DocTags do.
MARGIN = 1 / 8  # Of the height: at the top and at the bottom, where running heads and page numbers stand.
FURNITURE = ("page_header", "page_footer")
GAP = "gap"  # The kind of block that stands where something could not be read.

PAGE_NUMBER = re.compile(
    r"[-–—\s]*(?:page:?\s+)?(?:\d{1,4}|(?-i:[ivx]{1,5}))(?:\s*(?:/|of)\s*\d{1,4})?[-–—\s]*", re.IGNORECASE
)


@dataclass(frozen=True)
class Span:
    """Characters of a text that are a `link`, a `super` script with its caret, or a `sub` script."""

    kind: str
    start: int
    end: int
    address: str | None = None


@dataclass(frozen=True, kw_only=True)
class Prose(Block):
    """Without `spans` the words are a model's, in which dollar signs may enclose LaTeX."""

    spans: list[Span] | None = None


@dataclass(frozen=True, kw_only=True)
class Heading(Prose):
    """A title is level 1."""

    kind: str = "heading"
    level: int


@dataclass(frozen=True, kw_only=True)
class ListItem(Prose):
    """`level` counts from 1 in nested lists. A bullet has no `number`."""

    kind: str = "list_item"
    level: int = 1
    number: int | None = None


@dataclass(frozen=True, kw_only=True)
class Code(Block):
    kind: str = "code"
    language: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cell:
    """`row` and `column` count from 0; a merged cell covers several `rows` or `columns` from there."""

    text: str
    row: int
    column: int
    rows: int = 1
    columns: int = 1
    header: bool = False
    spans: list[Span] | None = None


@dataclass(frozen=True, kw_only=True)
class Table(Block):
    """`text` has a line for each row, with tabs between the columns."""

    kind: str = "table"
    cells: list[Cell]

    @classmethod
    def of(cls, cells: list[Cell], box: tuple[int, int, int, int] | None = None) -> Table:
        lines = ("\t".join(cell.text if cell else "" for cell in row) for row in grid_of(cells))
        return cls(text="\n".join(lines), cells=cells, box=box)


def grid_of(cells: Sequence[Cell]) -> list[list[Cell | None]]:
    """Each cell at its first place, and nothing in the places that a merged one covers or that a short row lacks."""
    height = max((cell.row + cell.rows for cell in cells), default=0)
    width = max((cell.column + cell.columns for cell in cells), default=0)
    grid: list[list[Cell | None]] = [[None] * width for _ in range(height)]
    for cell in cells:
        grid[cell.row][cell.column] = cell
    return grid


def block_from(fields: Mapping[str, Any]) -> Block:
    """The inverse of the record's JSON."""
    values = {**_with_spans(fields), "box": tuple(fields["box"]) if fields.get("box") else None}
    if "cells" in values:
        values["cells"] = [Cell(**_with_spans(cell)) for cell in values["cells"]]
    kinds: dict[str, type[Block]] = {kind.kind: kind for kind in (Heading, ListItem, Code, Table)}
    return kinds.get(values["kind"], Prose if "spans" in values else Block)(**values)


def _with_spans(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {**fields, "spans": [Span(**span) for span in fields["spans"]]} if fields.get("spans") else dict(fields)


def marked_up(part: Block | Cell, plain: Callable[[str], str], link: Callable[[str, str], str]) -> str:
    """Its text with its spans, in a format that has HTML's tags for raised and lowered characters."""
    text, spans = part.text, getattr(part, "spans", None) or ()

    def write(start: int, end: int, kinds: tuple[str, ...]) -> str:
        written = ""
        for span in spans:
            if span.kind in kinds and start <= span.start < span.end <= end:
                if span.address:
                    inner = link(write(span.start, span.end, ("super", "sub")), span.address)
                else:
                    inner = f"<{span.kind[:3]}>{plain(text[span.start : span.end].removeprefix('^'))}</{span.kind[:3]}>"
                written, start = written + plain(text[start : span.start]) + inner, span.end
        return written + plain(text[start:end])

    return write(0, len(text), ("link", "super", "sub"))


def without_start(block: Prose, count: int) -> Prose:
    spans = block.spans and [
        replace(span, start=max(0, span.start - count), end=span.end - count)
        for span in block.spans
        if span.end > count
    ]
    return replace(block, text=block.text[count:], spans=spans)


def with_page_number_marked(blocks: Sequence[Block], height: int = SCALE) -> list[Block]:
    """Marks a lone number above or below all other blocks as a page number, which models sometimes take for text."""
    marked = list(blocks)
    body = [index for index, block in enumerate(blocks) if block.kind not in FURNITURE]
    for index, kind in zip(body[:1] + body[-1:], FURNITURE, strict=False) if len(body) > 1 else ():
        block = blocks[index]
        in_margin = block.box and (block.box[3] if kind == "page_header" else height - block.box[1]) <= MARGIN * height
        if in_margin and block.kind == "text" and PAGE_NUMBER.fullmatch(block.text):
            marked[index] = replace(block, kind=kind)
    return marked
