"""Blocks as HTML, in which a page's words are never markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html import escape
from itertools import groupby

from vlmcli.documents.blocks import GAP, Cell, Code, Heading, ListItem, Table, grid_of, marked_up
from vlmcli.record import Block

HEAD = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }}
table {{ border-collapse: collapse; margin: 1rem 0 }}
td, th {{ border: 1px solid #999; padding: .2rem .5rem }}
pre {{ overflow-x: auto }}
.caption, .footnote {{ font-size: .9em }}
.formula {{ font-family: monospace; text-align: center }}
.gap {{ border-left: .3rem solid #c33; padding-left: .6rem }}
</style>
"""


def to_html(blocks: Sequence[Block]) -> str:
    lines: list[str] = []
    for is_list, run in groupby(blocks, lambda block: isinstance(block, ListItem)):
        lines += (_list if is_list else _elements)(run)
    return "\n".join(lines)


def html_table(table: Table) -> str:
    covered = {
        (cell.row + down, cell.column + across)
        for cell in table.cells
        for down in range(cell.rows)
        for across in range(cell.columns)
    }
    lines = []
    for row, cells in enumerate(grid_of(table.cells)):
        line = ""
        for column, cell in enumerate(cells):
            if cell:
                tag = "th" if cell.header else "td"
                spans = "".join(
                    f' {name}span="{n}"' for name, n in (("row", cell.rows), ("col", cell.columns)) if n > 1
                )
                line += f"<{tag}{spans}>{_inline(cell)}</{tag}>"
            elif (row, column) not in covered:
                line += "<td></td>"
        lines.append(f"<tr>{line}</tr>")
    return "\n".join(("<table>", *lines, "</table>"))


def _inline(part: Block | Cell) -> str:
    return marked_up(part, partial(escape, quote=False), lambda text, to: f'<a href="{escape(to)}">{text}</a>')


def _element(block: Block) -> str:
    text = _inline(block)
    if isinstance(block, Table):
        return html_table(block)
    if isinstance(block, Heading):
        return f"<h{block.level}>{text}</h{block.level}>"
    if isinstance(block, Code):
        language = f' class="language-{escape(block.language)}"' if block.language else ""
        return f"<pre><code{language}>{text}</code></pre>"
    if block.kind == "picture":
        return f"<figure>{text}</figure>"
    if block.kind == "formula":
        return rf'<p class="formula">\[{text}\]</p>'
    return f'<p class="{block.kind}">{text}</p>' if block.kind in ("caption", "footnote", GAP) else f"<p>{text}</p>"


def _elements(blocks: Iterable[Block]) -> Iterator[str]:
    return map(_element, blocks)


def _list(items: Iterable[Block]) -> Iterator[str]:
    opened: list[str] = []
    for item in items:
        assert isinstance(item, ListItem)
        tag, level = "ul" if item.number is None else "ol", min(item.level, len(opened) + 1)
        while len(opened) > level or (len(opened) == level and opened[-1] != tag):
            yield f"</{opened.pop()}>"
        if len(opened) < level:
            opened.append(tag)
            yield f"<{tag}>"
        value = "" if item.number is None else f' value="{item.number}"'
        yield f"<li{value}>{_inline(item)}"  # Left open, so that a deeper list falls inside it.
    yield from (f"</{tag}>" for tag in reversed(opened))
