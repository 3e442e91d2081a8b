"""A PDF page's own lines, shared out among the blocks that a model has marked. No line is left out.

A mark is a block of which only the kind and the box count. The places of the lines correct its edges.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from vlmcli.documents.grids import rows_of
from vlmcli.documents.paragraphs import Paragraph, paragraphs_of
from vlmcli.documents.tables import evident_tables, table_lines, widened
from vlmcli.images.boxes import area, around, holds, merged, overlap
from vlmcli.images.info import Box
from vlmcli.images.text import UNKNOWN, Line, PageText
from vlmcli.record import Block

UNREAD = "unread"  # The kind of a part whose print is known only by its pixels.

_RELATION = re.compile("[=≤≥≈≡∑∫∏]")
_NOTATION = re.compile("[\u0370-\u03ff\u2200-\u22ff\U0001d400-\U0001d7ff^\ufffd]")
_EQUATION_NUMBER = re.compile(r"\([\w.]{1,6}\)")
_CODE = re.compile(r"[{}=;_]|\w\(")
_TYPED_RULE = re.compile(r"[.·_\s]{12,}")
_PLAIN_WORD = re.compile(r"\b(?!sinh|cosh|tanh|arg)[A-Za-z][a-z]{3,}|[\u0400-\u06ff]{3}|[\u3040-\ud7af]")


@dataclass(eq=False)
class Part:
    """`mark` is None where the model has said nothing."""

    kind: str
    box: Box
    lines: Sequence[Line] = ()
    mark: Block | None = None
    blocks: list[Block] = field(default_factory=list)  # What was read from its pixels.


def located(blocks: Sequence[Block], page: PageText) -> list[Block]:
    """For a model that gives no boxes: each block is where its words are. One whose words are nowhere is dropped."""
    words = [(token, word.box) for word in page.words for token in re.findall(r"\w+", word.text.lower())]
    own: list[str | None] = [token for token, _ in words]
    marks = []
    for block in blocks:
        tokens = re.findall(r"\w+", block.text.lower())
        runs = SequenceMatcher(None, own, tokens, autojunk=False).get_matching_blocks()
        places = [start + step for start, _, size in runs if size >= min(2, len(tokens)) for step in range(size)]
        if 2 * len(places) > len(tokens):
            marks.append(replace(block, box=around(words[place][1] for place in places)))
            for place in places:
                own[place] = None
    return marks


def parts_of(page: PageText, marks: Sequence[Block]) -> list[Part]:
    """In no order."""
    left, parts = [line for line in page.lines if not _TYPED_RULE.fullmatch(line.text)], []

    def take(kind: str, lines: Sequence[Line], mark: Block | None, *boxes: Box) -> None:
        if lines or boxes:
            parts.append(Part(kind, around([*boxes, *(line.box for line in lines)]), lines, mark))
            taken = set(map(id, lines))
            left[:] = [line for line in left if id(line) not in taken]

    def inside(box: Box | None) -> list[Line]:
        return [line for line in left if box and holds(box, line.box)]

    drawn = [region.box for region in page.regions if region.kind != "text"]
    broken = [region.box for region in page.regions if region.kind == "text"]
    for mark in marks:
        if mark.kind == "table" and mark.box:
            for box in widened(mark.box, evident_tables(left, page.rules)):
                take("table", table_lines(box, left, most_prose=0.5), mark)
        elif mark.kind == "code":
            take("code", _code_among(inside(mark.box)), mark)
        elif mark.kind == "picture" and (boxes := [box for box in drawn if mark.box and _match(box, mark.box) > 0.2]):
            drawn = [box for box in drawn if box not in boxes]
            prose = [one.box for one in paragraphs_of(inside(around(boxes))) if one.is_prose]
            labels = [line for line in inside(around(boxes)) if not any(holds(box, line.box) for box in prose)]
            take("picture", [] if prose or any(line.size > 60 for line in labels) else labels, mark, *boxes)
    formulas = list(_formulas(left, broken, [mark for mark in marks if mark.kind == "formula"]))
    prints = [line for line in left if not any(holds(box, line.box) for box in formulas)]
    for box in evident_tables(prints, page.rules):
        take("table", table_lines(box, left), _mark_of(box, marks))
    for box in formulas:
        if inside(box):
            take("formula", inside(box), _mark_of(box, marks), box)
    parts += [Part("text", one.box, one.lines, _mark_of(one.box, marks)) for one in paragraphs_of(left)]
    # Regions inside a formula or picture, or that stand for an unnamed character, do not become parts.
    covered = [part.box for part in parts if part.kind in ("formula", "picture")]
    marked = [word.box for word in page.words if UNKNOWN in word.text]
    drawn = [
        box for box in drawn if not any(2 * overlap(part.box, box) > area(box) for part in parts if part.kind != "text")
    ]
    broken = [box for box in broken if not any(_match(other, box) > 0.5 for other in covered + marked)]
    for kind, boxes in ("picture", drawn), (UNREAD, broken):
        for box in merged(boxes, 24 * (kind == UNREAD)):
            parts.append(Part(kind, box, (), _mark_of(box, marks)))
    return parts


def _match(one: Box, other: Box) -> float:
    return overlap(one, other) / max(1, min(area(one), area(other)))


def _mark_of(box: Box, marks: Sequence[Block]) -> Block | None:
    near = [
        (overlap(one.box, box) / area(around([one.box, box])), one)
        for one in marks
        if one.box and _match(one.box, box) > 0.4
    ]
    return max(near, key=lambda pair: pair[0])[1] if near else None


def _code_among(lines: list[Line]) -> list[Line]:
    typed = [line for line in lines if any(word.is_monospaced for word in line.words)]
    rows = rows_of(lines)  # A row's number and its comment are lines of their own.
    return typed or (lines if 2 * sum(any(_CODE.search(one.text) for one in row) for row in rows) > len(rows) else [])


def _formulas(lines: Sequence[Line], broken: Sequence[Box], marks: Sequence[Block]) -> Iterator[Box]:
    """Notation that stands by itself. Its pieces lie above and below each other, and some have no names."""
    pieces = [one for one in paragraphs_of(lines) if not one.is_prose and _is_notation(one, marks)]
    wider = [(one.box[0] - 8, one.box[1], one.box[2] + 8, one.box[3]) for one in pieces]
    for box in merged([*wider, *broken], 8):
        text = " ".join(one.text for one in pieces if holds(box, one.box))
        is_marked = any(mark.box and _match(mark.box, box) > 0.4 for mark in marks)
        is_evident = _RELATION.search(text) and _NOTATION.search(text)
        if len(text) > 2 and (is_evident or is_marked) and not _EQUATION_NUMBER.fullmatch(text):
            yield box


def _is_notation(paragraph: Paragraph, marks: Sequence[Block]) -> bool:
    is_marked = any(mark.box and holds(mark.box, paragraph.box) for mark in marks)
    words = len(_PLAIN_WORD.findall(paragraph.text))
    return not paragraph.lines[0].words[0].is_monospaced and words <= 2 * (
        is_marked and bool(_RELATION.search(paragraph.text))
    )
