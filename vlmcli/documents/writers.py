"""Pages' records as one document, piece by piece."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from vlmcli.documents.blocks import FURNITURE, GAP, Cell, Table, block_from, grid_of
from vlmcli.documents.continuation import continued, open_end
from vlmcli.documents.html_writer import HEAD, to_html
from vlmcli.documents.markdown_writer import to_markdown, to_text
from vlmcli.record import Block
from vlmcli.system.textfiles import printable

Page = Mapping[str, Any]  # A record as JSON.

_FORMULA = re.compile(r"\s*(?:[=@＝＠]|[-+＋－](?![\d\s.,%$€£]*$))")  # A signed amount is not a formula.
SUFFIXES = {"markdown": ".md", "html": ".html", "text": ".txt", "json": ".json", "csv": ".csv"}


def body_of(blocks: Iterable[Block]) -> list[Block]:
    return [one for one in blocks if one.kind not in FURNITURE and (one.text.strip() or one.kind == "picture")]


def write_pages(pages: Iterable[Page], to: str, title: str) -> Iterator[str]:
    """`to` is a key of `SUFFIXES`, or `jsonl`. Nothing is given before the first page is there."""
    if to in ("json", "jsonl"):
        yield from _json(pages, to == "jsonl")
        return
    begun = False
    for number, blocks in _as_one(pages):
        if to == "html":
            head = "" if begun else HEAD.format(title=escape(printable(title)))
            yield f'{head}<section data-page="{number}">\n{to_html(blocks)}\n</section>\n'
        elif text := _WRITERS[to](blocks):
            yield ("\n" if begun else "") + text + "\n"
        else:
            continue
        begun = True


def to_csv(blocks: Sequence[Block]) -> str:
    """The tables, with an empty line between two. A mark of what is missing is a row of its own."""
    tables = []
    for block in blocks:
        if isinstance(block, Table) or block.kind == GAP:
            rows = grid_of(block.cells) if isinstance(block, Table) else [[block]]
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([_csv_cell(cell) for cell in row] for row in rows)
            tables.append(text.getvalue())
    return "\n".join(tables).removesuffix("\n")


def _csv_cell(cell: Cell | Block | None) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = cell.text if cell else ""
    return "'" + text if _FORMULA.match(text) else text


_WRITERS = {"markdown": to_markdown, "text": to_text, "csv": to_csv}


def _json(pages: Iterable[Page], is_lines: bool) -> Iterator[str]:
    begun = False
    for page in pages:
        line = json.dumps({name: value for name, value in page.items() if name != "batch"})
        yield line + "\n" if is_lines else (",\n" if begun else "[\n") + line
        begun = True
    if not is_lines:
        yield "\n]\n" if begun else "[]\n"


def _as_one(pages: Iterable[Page]) -> Iterator[tuple[int, list[Block]]]:
    """Each page's number and blocks. A page that may go on waits for the next, whose start it then takes."""
    # The first page has the unfinished block, and the others were emptied by joining it.
    held: list[tuple[int, list[Block]]] = []
    last: Mapping[str, Any] = {}
    for page in pages:
        image, blocks = page["images"][0], _blocks_of(page)
        if held and blocks and _follows(last, image):
            earlier = held[0][1]
            place = open_end(earlier)
            if place is not None and (whole := continued(earlier[place], blocks[0])):
                earlier[place], blocks = whole, blocks[1:]
        last = image
        if blocks or not held:
            yield from held
            held = []
        held.append((image["page"] or 1, blocks))
        if open_end(held[0][1]) is None:
            yield from held
            held = []
    yield from held


def _follows(last: Mapping[str, Any], image: Mapping[str, Any]) -> bool:
    """The next page of a document, or the next of several scans."""
    if image["page"] is None:
        return last["page"] is None
    return bool(last["source"] == image["source"] and last["page"] == image["page"] - 1)


def _blocks_of(page: Page) -> list[Block]:
    if page["error"]:
        number = page["images"][0]["page"]
        what = f"Page {number}" if number else "This file"
        return [Block(kind=GAP, text=printable(f"{what} could not be read: {page['error']['message']}"))]
    return body_of(map(block_from, page["blocks"]))
