"""Blocks as Markdown or plain text. A page's words are escaped where they would be read as markup, and only there."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from vlmcli.documents.blocks import GAP, Cell, Code, Heading, ListItem, Table, grid_of, marked_up
from vlmcli.documents.html_writer import html_table
from vlmcli.record import Block

_DOLLARS = re.compile(r"\$(?=[^$]*[\\^_])[^$]+\$(?!\d)")
_PRICE_OR_WORDS = re.compile(r"^\$\d[\d.,]*\w?\)?\s+[^\W\d]{2}|(?<![\\\w])[^\W\d_]{2,}[,.;]? [^\W\d_]{2}")
_PAIRED_DOLLARS = re.compile(r"\$\S(?:[^$]*\S)?\$(?!\d)")  # What a viewer would typeset.
_INLINE_MARKUP = re.compile(
    r"\\(?![^\W_]|\s)|`|~(?=~)|(?<=\S)\*|\*(?=\S)|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|\](?=[(:])|<(?=\S)"
)
_PIECE_MARKUP = re.compile(rf"{_INLINE_MARKUP.pattern}|[\[\]]|^\*|[!<*&]$")
_SAFE_IN_ADDRESS = "/:?#@!$&'*+,;=%~"
_LINE_MARKUP = re.compile(r"^(?=[>]|#+(?:\s|$)|[-+*](?:\s|$)|[-*\s]+$)|^\d{1,9}(?=[.)](?:\s|$))")


def to_markdown(blocks: Sequence[Block]) -> str:
    return _joined(blocks, _markdown)


def to_text(blocks: Sequence[Block]) -> str:
    worded = [block for block in blocks if block.text]
    return _joined(worded, lambda block: f"[{block.text}]" if block.kind == GAP else block.text)


def _joined(blocks: Sequence[Block], write: Callable[[Block], str]) -> str:
    text = ""
    indents: list[int] = []  # Of the content of each list item that is open.
    for block in blocks:
        separator = "\n" if indents and isinstance(block, ListItem) else "\n\n" if text else ""
        marker = ""
        if isinstance(block, ListItem):
            del indents[block.level - 1 :]
            marker = " " * (indents[-1] if indents else 0) + ("- " if block.number is None else f"{block.number}. ")
            indents.append(len(marker))
        else:
            indents.clear()
        text += separator + marker + write(block)
    return text


def _markdown(block: Block) -> str:
    if isinstance(block, Table):
        is_merged = any(cell.rows > 1 or cell.columns > 1 for cell in block.cells)
        return html_table(block) if is_merged else _pipe_table(block)
    if isinstance(block, Code):
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", block.text)), default=0))
        return f"{fence}{re.sub(r'[^a-z0-9#+-]', '', (block.language or '').lower())}\n{block.text}\n{fence}"
    if isinstance(block, Heading):
        return "#" * block.level + " " + re.sub(r"(?<!\S)(?=#+$)", r"\\", _inline(block))
    if block.kind == "formula":
        return f"$${_harmless_latex(block.text)}$$"
    if block.kind == GAP:
        return f"> **{_escaped(block.text)}**"
    text = _LINE_MARKUP.sub(r"\g<0>\\", _inline(block), count=1)
    return f"<!-- image -->\n\n{text}".strip() if block.kind == "picture" else text


def _pipe_table(table: Table) -> str:
    rows = [[_inline(cell).replace("|", r"\|") if cell else "" for cell in row] for row in grid_of(table.cells)]
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _inline(part: Block | Cell) -> str:
    """A PDF's own words hold no formula, whatever dollar signs they have."""
    if spans := getattr(part, "spans", None):
        has_dollars = bool(_PAIRED_DOLLARS.search(part.text))
        return marked_up(part, lambda text: _escaped(text, has_dollars, is_piece=True), _link)
    text, written, start = part.text, "", 0
    found = _DOLLARS.search(text) if spans is None else None
    while found:
        if _PRICE_OR_WORDS.search(re.sub(r"\\\w+ ?\{[^{}]*\}", "", found[0])):
            found = _DOLLARS.search(text, found.start() + 1)
        else:
            written += _escaped(text[start : found.start()], True) + _harmless_latex(found[0])
            start, found = found.end(), _DOLLARS.search(text, found.end())
    return written + _escaped(text[start:], bool(start or _PAIRED_DOLLARS.search(text)))


def _link(text: str, address: str) -> str:
    return f"[{text}]({quote(address, safe=_SAFE_IN_ADDRESS)})"


def _escaped(text: str, has_dollars: bool = False, is_piece: bool = False) -> str:
    """With `is_piece`, the text stands beside markup, so characters that could combine with that are escaped too."""
    text = (_PIECE_MARKUP if is_piece else _INLINE_MARKUP).sub(r"\\\g<0>", text)
    return text.replace("$", r"\$") if has_dollars else text


def _harmless_latex(formula: str) -> str:
    """Inserts spaces, which LaTeX ignores, so that a viewer without formula support finds no tag or link."""
    return re.sub(r"<(?=\S)|\](?=[(:])", r"\g<0> ", formula)
