"""The Markdown that a general model writes for a page, with its tables as pipes, HTML or OTSL.

It is taken apart and written anew, so that nothing in it reaches a document as markup unless it is structure.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from vlmcli.documents import otsl
from vlmcli.documents.blocks import Cell, Code, Heading, ListItem, Table
from vlmcli.record import Block

_WRAPPER = re.compile(r"\A\s*```(?:markdown|md)\n(.*?)(?:\n```\s*)?\Z", re.DOTALL)
# What CommonMark does not know is cut out first. A fence is matched only so that what it holds is passed over.
_FOREIGN = re.compile(
    r"(?P<fence>^```.*?(?:^```|\Z))|(?P<html><table\b.*?(?:</table>|\Z))"
    r"|(?P<otsl><(?:fcel|ecel|ched)>(?:.(?!\n\n))*.?)|^ {0,3}(?:\$\$(?P<dollars>.+?)\$\$"
    r"|\\\[(?=[^\]]*[\\^_=+][^\]])(?P<brackets>(?:(?!\\\]).)+)\\\](?=[ .,]*$))",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_INLINE_FORMULA = re.compile(r"\$(?P<dollars>[^\s$](?:[^$\n]*[^\s$])?)\$(?!\d)|\\\((?P<brackets>[^\n]{1,2000}?)\\\)")
_PIPE_TABLE = re.compile(r"^(.*\|.*)\n((?=.*\|)(?=.*-)[-:| ]+)\n((?:.*\|.*\n?)*)", re.MULTILINE)
_LONGEST_SPAN = 100


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Anything else, such as x[1](2), is text."""
        return url.lower().startswith(("http://", "https://", "mailto:"))


def read_markdown(markup: str) -> list[Block]:
    markup = _WRAPPER.sub(r"\1", markup)
    markup = _PIPE_TABLE.sub(_widened, markup)
    parser = _Parser("commonmark", {"html": False}).enable("table").disable("reference")
    parser.inline.ruler.before("escape", "formula", _keep_formula)
    blocks: list[Block] = []
    position = 0
    for found in _FOREIGN.finditer(markup):
        if found["fence"]:
            continue
        blocks += _blocks(SyntaxTreeNode(parser.parse(markup[position : found.start()])))
        position = found.end()
        if found["html"] or found["otsl"]:
            blocks.append(Table.of(_HtmlTable(found[0]).cells if found["html"] else otsl.read_otsl(found[0])))
        else:
            blocks.append(Block(kind="formula", text=" ".join((found["dollars"] or found["brackets"]).split())))
    blocks += _blocks(SyntaxTreeNode(parser.parse(markup[position:])))
    return [block for block in blocks if block.text.strip()]


def _widened(table: re.Match[str]) -> str:
    """CommonMark drops the cells that a row has beyond those of the header."""
    head, rule, *rows = (line.strip() for line in table[0].splitlines())
    widths = [len(re.split(r"(?<!\\)\|", row.removeprefix("|").removesuffix("|"))) for row in (head, rule, *rows)]
    if max(widths) == widths[0] == widths[1]:
        return table[0]
    return f"{head.removesuffix('|')}|{' |' * (max(widths) - widths[0])}\n{'|---' * max(widths)}|\n{table[3]}"


def _keep_formula(state: StateInline, silent: bool) -> bool:
    """The backslashes and underscores of LaTeX are not Markdown's."""
    found = _INLINE_FORMULA.match(state.src, state.pos, state.posMax)
    if found:
        state.pending += "" if silent else f"${(found['dollars'] or found['brackets']).strip()}$"
        state.pos = found.end()
    return bool(found)


def _blocks(parent: SyntaxTreeNode, level: int = 0) -> Iterator[Block]:
    for node in parent.children:
        if node.type == "heading":
            yield Heading(text=_words(node), level=int(node.tag[1]))
        elif node.type in ("fence", "code_block"):
            yield Code(text=node.content.rstrip(), language=node.info.strip() or None)
        elif node.type in ("bullet_list", "ordered_list"):
            for item in node.children:
                number = int(item.info) if node.type == "ordered_list" else None
                inner = list(_blocks(item, level + 1))
                if inner and inner[0].kind == "text":
                    inner[0] = ListItem(text=inner[0].text, level=level + 1, number=number)
                yield from inner
        elif node.type == "table":
            rows = [row.children for section in node.children for row in section.children]
            places = ((y, x, cell) for y, row in enumerate(rows) for x, cell in enumerate(row))
            yield Table.of([Cell(text=_words(cell), row=y, column=x, header=y == 0) for y, x, cell in places])
        elif node.type == "paragraph":
            yield Block(kind="text", text=_words(node))
        else:
            yield from _blocks(node, level)


def _words(node: SyntaxTreeNode) -> str:
    return " ".join(_characters(node).split())


def _characters(node: SyntaxTreeNode) -> str:
    if not node.children:
        return " " if node.type.endswith("break") else node.content
    text = "".join(map(_characters, node.children))
    if node.type == "link" and text != node.attrs["href"] and node.markup != "autolink":
        return f"{text} ({node.attrs['href']})"
    return node.markup + text + node.markup if node.type in ("em", "strong") and _is_printed(node) else text


def _is_printed(emphasis: SyntaxTreeNode) -> bool:
    """Whether its signs are on the page, as in 20*30*40 and __init__. Models stress whole words, with asterisks."""
    parent, before, after = emphasis.parent, emphasis.previous_sibling, emphasis.next_sibling
    ends = (before.content[-1:] if before and before.type == "text" else "") + (
        after.content[:1] if after and after.type == "text" else ""
    )
    is_inner = parent is not None and parent.type in ("em", "strong") and _is_printed(parent)
    return is_inner or "_" in emphasis.markup or any(end.isascii() and (end.isalnum() or end == "*") for end in ends)


class _HtmlTable(HTMLParser):
    def __init__(self, markup: str) -> None:
        super().__init__()
        self._row, self._column = -1, 0
        self._taken_until: dict[int, int] = {}  # For each column, the first row that no cell covers.
        self.cells: list[Cell] = []
        self.feed(markup)
        self.close()
        self.cells = [
            replace(cell, text=" ".join(cell.text.split()), rows=min(cell.rows, self._row + 1 - cell.row))
            for cell in self.cells
        ]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr" or (tag in ("td", "th") and self._row < 0):
            self._row, self._column = self._row + 1, 0
        if tag in ("td", "th"):
            self._add_cell(tag == "th", *(_span(dict(attrs).get(name)) for name in ("rowspan", "colspan")))
        elif tag in ("br", "p", "li"):
            self.handle_data(" ")

    def handle_data(self, data: str) -> None:
        if not self.cells and data.strip():  # A caption, which gets a row of its own.
            self.handle_starttag("td", [])
        if self.cells:
            self.cells[-1] = replace(self.cells[-1], text=self.cells[-1].text + data)

    def _add_cell(self, header: bool, rows: int, most_columns: int) -> None:
        while self._is_taken(self._column):
            self._column += 1
        first = self._column
        while self._column < first + most_columns and not self._is_taken(self._column):
            self._taken_until[self._column] = self._row + rows
            self._column += 1
        columns = self._column - first
        self.cells.append(Cell(text="", row=self._row, column=first, rows=rows, columns=columns, header=header))

    def _is_taken(self, column: int) -> bool:
        return self._taken_until.get(column, 0) > self._row


def _span(value: str | None) -> int:
    return min(_LONGEST_SPAN, max(1, int(value[:9]))) if value and value.isdecimal() else 1
