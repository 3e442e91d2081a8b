"""DocTags, the markup of Granite Docling and SmolDocling: `<kind>`, four `<loc_N>`, the content, `</kind>`.

A page may print the same tags, as a manual of HTML does. So inside a block a tag counts only if it closes that block
or has a location after it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from vlmcli.documents import otsl
from vlmcli.documents.blocks import SCALE, Code, Heading, ListItem, Table
from vlmcli.images.info import Box
from vlmcli.record import Block

_TABLES, _PICTURES = ("otsl", "document_index", "chart"), ("picture", "chart")
_KINDS = "|".join(
    (
        *_TABLES,
        r"picture|title|section_header(?:_level_\d)?|list_item|code|formula|smiles|caption|footnote",
        "page_header|page_footer|checkbox_selected|checkbox_unselected|text|paragraph|references?|handwritten_text",
        r"key_\d+|value_\d+",
    )
)
_GROUPS = "doctag|ordered_list|unordered_list|group|inline|form|key_value_region|page_break"
_LOCATION = r"(?:<loc_\d{1,4}>)"
_TAG = re.compile(rf"<(?P<end>/?)(?P<name>{_KINDS}|{_GROUPS})>(?P<location>{_LOCATION}*)")
_NEXT_BLOCK = rf"<(?:{_KINDS})>{_LOCATION}|</?(?:doctag|ordered_list|unordered_list|inline|key_value_region)>"
_STRAY = re.compile(rf"{_LOCATION}|<link_\d+>|<(?:loc_?\d*)?$")
_PICTURE_CLASS = re.compile(r"<[a-z_]+>")
_LANGUAGE = re.compile(r"<_([^<>\n]{1,30})_>")
_BULLET = re.compile(r"[•·▪■●○◦‣∙*–—-]\s+|[•▪■●○◦‣]")
_NUMBER = re.compile(r"([1-9]\d{0,3})[.)]\s+")
_PLAIN_KINDS = ("caption", "footnote", "formula", "page_header", "page_footer")
_CHECKBOXES = {"checkbox_selected": "☑ ", "checkbox_unselected": "☐ "}


def read_doctags(markup: str) -> list[Block]:
    """Markup that is cut short or malformed gives what it holds."""
    blocks: list[Block] = []
    lists: list[int | None] = []  # For each open list: its last number, or None for bullets.
    inline_from: int | None = None
    for name, box, content in _elements(markup):
        if name in ("ordered_list", "unordered_list"):
            lists.append(0 if name == "ordered_list" else None)
        elif name in ("/ordered_list", "/unordered_list"):
            del lists[-1:]
        elif name == "inline":
            inline_from = len(blocks)
        elif name == "/inline" and inline_from is not None:
            blocks[inline_from:], inline_from = _joined(blocks[inline_from:]), None
        elif name == "list_item":
            blocks.append(_list_item(content, box, lists))
        else:
            blocks.extend(_blocks(name, content, box))
    return [block for block in blocks if block.text.strip() or block.kind in ("picture", "table")]


def _elements(markup: str) -> Iterator[tuple[str, Box | None, str]]:
    """Each tag's name, box and content, flat: a caption inside a table comes after it. Loose words are `text`."""
    position = 0
    while position < len(markup):
        tag = _TAG.search(markup, position)
        if loose := markup[position : tag.start() if tag else None].strip():
            yield "otsl" if otsl.TAG.search(loose) else "text", None, loose
        if tag is None:
            return
        name, position = tag["end"] + tag["name"], tag.end()
        if tag["end"] or re.fullmatch(_GROUPS, name):
            yield name, None, ""
            continue
        ending = re.compile(rf"</{name}>|{_NEXT_BLOCK}").search(markup, position)
        end = ending.start() if ending else len(markup)
        yield name, _box(tag["location"]), markup[position:end]
        position = end


def _box(location: str) -> Box | None:
    numbers = [min(SCALE, int(number)) for number in re.findall(r"\d+", location)]
    if len(numbers) < 4:
        return None
    (left, right), (top, bottom) = sorted(numbers[0:4:2]), sorted(numbers[1:4:2])
    return left, top, right, bottom


def _words(content: str) -> str:
    return " ".join(_STRAY.sub("", content).split())


def _blocks(name: str, content: str, box: Box | None) -> Iterator[Block]:
    if name in _TABLES + _PICTURES:
        content, _, caption = content.partition("<caption>")
        cells = otsl.read_otsl(_STRAY.sub("", content))
        if name in _PICTURES:
            yield Block(kind="picture", text="" if cells else _words(_PICTURE_CLASS.sub(" ", content)), box=box)
        if cells:
            yield Table.of(cells, box)
        elif name not in _PICTURES:
            yield Block(kind="text", text=_words(content), box=box)
        yield Block(kind="caption", text=_words(caption.replace("</caption>", "")))
    elif name == "code":
        language = _LANGUAGE.match(content)
        known = language[1].lower() if language and language[1] != "unknown" else None
        yield Code(text=content[language.end() if language else 0 :].strip("\n").rstrip(), language=known, box=box)
    elif name == "title" or name.startswith("section_header"):
        level = 1 if name == "title" else 1 + int(name[-1]) if name[-1].isdigit() else 2
        yield Heading(text=_words(content), level=min(6, level), box=box)
    else:
        kind = name if name in _PLAIN_KINDS else "text"
        yield Block(kind=kind, text=_CHECKBOXES.get(name, "") + _words(content), box=box)


def _list_item(content: str, box: Box | None, lists: list[int | None]) -> ListItem:
    """The number that the page prints wins over the count."""
    text, number = _words(content), None
    if printed := _NUMBER.match(text):
        text, number = text[printed.end() :], int(printed[1])
    elif bullet := _BULLET.match(text):
        text = text[bullet.end() :]
    elif lists and lists[-1] is not None:
        number = lists[-1] + 1
    if number and lists:
        lists[-1] = number
    return ListItem(text=text, box=box, level=max(1, len(lists)), number=number)


def _joined(parts: list[Block]) -> list[Block]:
    """One paragraph from the runs of text, formulas and code in it."""
    if not parts or any(part.kind not in ("text", "formula", "code") for part in parts[1:]):
        return parts
    if parts[0].kind in ("table", "picture"):
        return parts
    text = " ".join(f"${part.text}$" if part.kind == "formula" else part.text for part in parts if part.text)
    boxes = [part.box for part in parts if part.box]
    lefts, tops, rights, bottoms = zip(*boxes, strict=True) if boxes else ((),) * 4
    box = (min(lefts), min(tops), max(rights), max(bottoms)) if boxes else None
    first = Block(kind="text", text="") if parts[0].kind in ("formula", "code") else parts[0]
    return [replace(first, text=" ".join(text.split()), box=box)]
