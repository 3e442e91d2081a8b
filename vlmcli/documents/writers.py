"""Pages' records as one document, piece by piece."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import Any

from vlmcli.documents.blocks import FURNITURE, GAP, block_from
from vlmcli.documents.html_writer import HEAD, to_html
from vlmcli.documents.markdown_writer import to_markdown, to_text
from vlmcli.record import Block
from vlmcli.system.textfiles import printable

Page = Mapping[str, Any]  # A record as JSON.

SUFFIXES = {"markdown": ".md", "html": ".html", "text": ".txt", "json": ".json"}


def body_of(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if block.kind not in FURNITURE and block.text.strip()]


def write_pages(pages: Iterable[Page], to: str, title: str) -> Iterator[str]:
    """`to` is a key of `SUFFIXES`, or `jsonl`. Nothing is given before the first page is there."""
    begun = False
    for page in pages:
        if to in ("json", "jsonl"):
            line = json.dumps({name: value for name, value in page.items() if name != "batch"})
            yield line + "\n" if to == "jsonl" else (",\n" if begun else "[\n") + line
        elif to == "html":
            head = "" if begun else HEAD.format(title=escape(printable(title)))
            number = page["images"][0]["page"] or 1
            yield f'{head}<section data-page="{number}">\n{to_html(_blocks_of(page))}\n</section>\n'
        elif blocks := _blocks_of(page):
            yield ("\n" if begun else "") + (to_markdown if to == "markdown" else to_text)(blocks) + "\n"
        else:
            continue
        begun = True
    if to == "json":
        yield "\n]\n" if begun else "[]\n"


def _blocks_of(page: Page) -> list[Block]:
    if page["error"]:
        number = page["images"][0]["page"]
        what = f"Page {number}" if number else "This file"
        return [Block(kind=GAP, text=printable(f"{what} could not be read: {page['error']['message']}"))]
    return body_of(map(block_from, page["blocks"]))
