"""Blocks as Markdown or plain text. A page's words are escaped where they would be read as markup, and only there."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from vlmcli.documents.blocks import GAP, Code, Heading, ListItem, Table, grid_of
from vlmcli.documents.html_writer import html_table
from vlmcli.record import Block

_FORMULA = re.compile(r"(\$(?=[^$]*[\\^_])[^$]+\$(?!\d))")  # Two prices in a sentence are not one.
_INLINE_MARKUP = re.compile(
    r"\\(?![^\W_]|\s)|`|~(?=~)|(?<=\S)\*|\*(?=\S)|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|\](?=[(:])|<(?=\S)"
)
_LINE_MARKUP = re.compile(r"^(?=[>]|#+(?:\s|$)|[-+*](?:\s|$)|[-*\s]+$)|^\d{1,9}(?=[.)](?:\s|$))")


def to_markdown(blocks: Sequence[Block]) -> str:
    return _joined(blocks, _markdown)


def to_text(blocks: Sequence[Block]) -> str:
    return _joined(blocks, lambda block: f"[{block.text}]" if block.kind == GAP else block.text)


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
        return "#" * block.level + " " + re.sub(r"(?<!\S)(?=#+$)", r"\\", _escaped(block.text))
    if block.kind == "formula":
        return f"$${_harmless_latex(block.text)}$$"
    if block.kind == GAP:
        return f"> **{_escaped(block.text)}**"
    return _LINE_MARKUP.sub(r"\g<0>\\", _escaped(block.text), count=1)


def _pipe_table(table: Table) -> str:
    rows = [[_escaped(cell.text).replace("|", r"\|") if cell else "" for cell in row] for row in grid_of(table.cells)]
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    pieces = _FORMULA.split(text)
    pieces[::2] = [_INLINE_MARKUP.sub(r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = map(_harmless_latex, pieces[1::2])
    return "".join(pieces)


def _harmless_latex(formula: str) -> str:
    """A viewer that knows no formulas must find no tag or link in one. LaTeX ignores the spaces that see to it."""
    return re.sub(r"<(?=\S)|\](?=[(:])", r"\g<0> ", formula)
