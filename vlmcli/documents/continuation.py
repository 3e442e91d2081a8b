"""Paragraphs and tables that go on in the next column or on the next page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vlmcli.documents.blocks import Cell, Prose, Table, grid_of
from vlmcli.documents.grids import is_numeric
from vlmcli.documents.paragraphs import MARKER, SENTENCE_END
from vlmcli.documents.wording import Vocabulary, before
from vlmcli.images.boxes import shared
from vlmcli.record import Block

_ASIDES = ("footnote", "page_header", "page_footer", "picture", "caption")
_LEAST_CHARACTERS = 40  # Shorter text is a label or an address, which needs no full stop.


def open_end(blocks: Sequence[Block]) -> int | None:
    """The place of the last block of the body, if more of it may follow."""
    for place in reversed(range(len(blocks))):
        block = blocks[place]
        if isinstance(block, Table):
            return None if any(other.kind == "caption" for other in blocks[place:]) else place
        if block.kind not in _ASIDES:
            is_open = len(block.text) > _LEAST_CHARACTERS and not SENTENCE_END.search(block.text[-60:])
            return place if is_open and block.kind in ("text", "list_item") else None
    return None


def with_columns_joined(blocks: Sequence[Block], vocabulary: Vocabulary) -> list[Block]:
    kept: list[Block] = []
    for block in blocks:
        place = open_end(kept)
        if place is not None and block.kind == "text" and (whole := continued(kept[place], block, vocabulary)):
            kept[place] = whole
        else:
            kept.append(block)
    return kept


def continued(first: Block, second: Block, vocabulary: Vocabulary = frozenset) -> Block | None:
    """The two as one, if the second is the rest of the first."""
    if isinstance(first, Table):
        return _table(first, second) if isinstance(second, Table) else None
    start = second.text[:1]
    goes_on = start.islower() or (start.isalpha() and not start.isupper()) or first.text.endswith((",", "-"))
    if second.kind != "text" or not start or not goes_on or MARKER.match(second.text):
        return None
    text = before(first.text, second.text, vocabulary)
    if isinstance(first, Prose) and first.spans is not None:
        own = [replace(span, end=min(span.end, len(text))) for span in first.spans]
        more = second.spans or [] if isinstance(second, Prose) else []
        moved = [replace(span, start=span.start + len(text), end=span.end + len(text)) for span in more]
        return replace(first, text=text + second.text, spans=own + moved)
    return replace(first, text=text + second.text)


def _table(first: Table, second: Table) -> Table | None:
    upper, lower = grid_of(first.cells), grid_of(second.cells)
    if not upper or not lower or len(upper[0]) != len(lower[0]):
        return None
    if first.box and second.box and 2 * shared(first.box, second.box, 0) < first.box[2] - first.box[0]:
        return None
    repeated = 0
    headers = 1 + max((cell.row for cell in first.cells if cell.header and cell.column), default=0)
    while repeated < min(headers, len(lower)) and _texts(upper[repeated]) == _texts(lower[repeated]):
        repeated += 1
    if not repeated and _is_headed(lower, upper):
        return None
    rest = (cell for cell in second.cells if cell.row >= repeated)
    moved = [replace(cell, row=cell.row - repeated + len(upper), header=False) for cell in rest]
    return Table.of([*first.cells, *moved], first.box)


def _texts(row: Sequence[Cell | None]) -> list[str]:
    return [cell.text if cell else "" for cell in row]


def _is_headed(rows: Sequence[Sequence[Cell | None]], earlier: Sequence[Sequence[Cell | None]]) -> bool:
    """Whether its first row has words where the rows around it have numbers. Models call any first row a header."""
    others = [_texts(row) for row in (*earlier[1:][-2:], *rows[1:2])]
    return any(
        text and not is_numeric(text) and all(is_numeric(other[column]) for other in side)
        for column, text in enumerate(_texts(rows[0]))
        for side in (others[:-1], others[-1:])
        if side
    )
