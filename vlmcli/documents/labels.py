"""The kind of block that a part of a PDF page is. The model decides, unless the font or the position contradicts it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import median

from vlmcli.documents.arrangement import Part
from vlmcli.documents.blocks import FURNITURE, MARGIN, PAGE_NUMBER, Code, Heading, ListItem, Prose, Table, without_start
from vlmcli.documents.grids import cells_of, rows_of
from vlmcli.documents.paragraphs import BULLET, LEADER, SENTENCE_END, Paragraph, paragraphs_of
from vlmcli.documents.wording import Vocabulary, code_text, running_text
from vlmcli.images.boxes import are_level
from vlmcli.images.info import Dimensions
from vlmcli.images.text import PageText
from vlmcli.record import Block

_NUMBER = re.compile(r"([1-9]\d{0,2})[.)]\s+")
_SECTION = re.compile(r"\d{1,2}((?:\.\d{1,2})*)\.?\s")
_CAPTION = re.compile(r"(?:Tab|Fig|Abb)[a-z]*\.?\s[A-Z]?[\dIVX.]+\s?[.:|–—]", re.IGNORECASE)
_EDGE = 1 / 18  # Of the page's height. Text this near the edge is nearly always a running head.


@dataclass(frozen=True)
class Labeller:
    page: PageText
    size: Dimensions
    vocabulary: Vocabulary
    margins: Callable[[], str]  # What the pages around this one have at their tops and bottoms.

    @cached_property
    def _body_size(self) -> float:
        prose = [line for one in paragraphs_of(self.page.lines) if one.is_prose for line in one.lines]
        return max(median([line.size for line in lines] or [0]) for lines in (prose, self.page.lines))

    @cached_property
    def _is_typewritten(self) -> bool:
        return all(word.is_monospaced for word in self.page.words)

    def blocks(self, parts: Sequence[Part]) -> list[Block]:
        blocks: list[Block] = []
        indents: list[int] = []  # Of the lists that are open.
        for part in _with_code_joined(parts, self._is_typewritten):
            for block in part.blocks or self._blocks(part):
                if isinstance(block, ListItem) and part.lines and not part.lines[0].is_right_to_left:
                    left, slack = part.box[0], 0.8 * part.lines[0].size
                    indents = [edge for edge in indents if left - 8 * slack < edge < left - slack] + [left]
                    block = replace(block, level=len(indents))
                else:
                    indents = []
                blocks.append(block)
        return blocks

    def _blocks(self, part: Part) -> Iterator[Block]:
        wording = partial(running_text, vocabulary=self.vocabulary)
        if part.kind == "table":
            yield Table.of(cells_of(part.lines, self.page.rules, wording), part.box)
        elif part.kind == "code":
            language = part.mark.language if isinstance(part.mark, Code) else None
            yield Code(text=code_text(rows_of(part.lines)), language=language, box=part.box)
        elif part.kind == "text":
            text, spans = wording(part.lines)
            yield self._labelled(Prose(kind="text", text=text, spans=spans, box=part.box), part)
        else:
            text, spans = wording([line for one in paragraphs_of(part.lines) for line in one.lines])
            yield Prose(kind="text" if part.kind == "formula" else "picture", text=text, spans=spans, box=part.box)

    def _labelled(self, block: Prose, part: Part) -> Block:
        paragraph, text, said = Paragraph(part.lines), block.text, part.mark.kind if part.mark else None
        if kind := self._furniture(paragraph, said):
            return replace(block, kind=kind)
        if _CAPTION.match(text):
            return replace(block, kind="caption")
        if self._is_heading(paragraph, said):
            level = part.mark.level if isinstance(part.mark, Heading) else 2
            if section := _SECTION.match(text):
                level = min(6, 2 + section[1].count("."))
            elif paragraph.size >= max(1.4 * self._body_size, *(line.size for line in self.page.lines)):
                level = 1
            return Heading(text=text, spans=block.spans, box=block.box, level=level)
        bullet, number = BULLET.match(text), _NUMBER.match(text)
        is_sure = bullet and (said == "list_item" or bullet[0][0] not in "o*\ufffd–—")
        if (marker := number or (bullet if is_sure else None)) and text[marker.end() :]:
            item = without_start(block, marker.end())
            return ListItem(text=item.text, spans=item.spans, box=block.box, number=int(number[1]) if number else None)
        return replace(block, kind=said) if said in ("caption", "footnote") else block

    def _is_heading(self, paragraph: Paragraph, said: str | None) -> bool:
        text, scale = paragraph.text, paragraph.size / self._body_size
        if len(paragraph.lines) > 3 or len(text) > 200 or not any(map(str.isalpha, text)) or BULLET.match(text):
            return False
        if LEADER.search(text[-20:]) or paragraph.lines[0].angle:
            return False
        is_sentence = text.endswith((".", ",", "。"))
        if said == "heading":
            return paragraph.is_bold or scale > 1.1 or not (is_sentence or len(text) > 80 or text[0].islower())
        is_short = len(paragraph.lines) == 1 and len(text) < 70 and not SENTENCE_END.search(text) and ":" not in text
        stands_out = paragraph.is_bold or (text.isupper() and len(text) > 7 and not any(map(str.isdigit, text)))
        return not is_sentence and (scale > 1.6 or (stands_out and scale > (0.85 if is_short else 1.15)))

    def _furniture(self, paragraph: Paragraph, said: str | None) -> str | None:
        (width, height), box = self.size, paragraph.box
        if paragraph.lines[0].angle in (90, 270):
            return FURNITURE[0] if min(box[2], width - box[0]) < width / 10 and len(self.page.lines) > 9 else None
        others = [line.box for line in self.page.lines if not (line.angle or are_level(line.box, box))]
        if not others or paragraph.size > 1.25 * self._body_size or len(paragraph.lines) > 3:
            return None
        above, below = [one[3] for one in others if one[1] < box[1]], [one[1] for one in others if one[1] > box[1]]
        is_top = len(above) < len(below)
        gap = (min(below) - box[3] if is_top else box[1] - max(above, default=0)) / paragraph.size
        depth = (box[3] if is_top else height - box[1]) / min(height, 1.5 * width)
        beyond = len(above if is_top else below)
        if not beyond and PAGE_NUMBER.fullmatch(paragraph.text):
            is_furniture = gap > 0.8 if depth < MARGIN else gap > 1.5 and not is_top
        elif depth >= MARGIN or beyond > 3:
            is_furniture = False
        else:  # Running heads are dropped from the output, so the model's label alone is not enough.
            is_small = paragraph.size < 0.95 * self._body_size
            is_body = (paragraph.is_bold and not is_small) or paragraph.text.endswith((".", ":", "。"))
            is_at_edge = depth < _EDGE and not beyond and len(paragraph.lines) == 1 and said != "heading"
            is_apart = gap > (0.5 if is_small and said in FURNITURE else 1.5)
            is_likely = not is_body and is_apart and (said in FURNITURE or is_at_edge)
            is_furniture = is_likely or (gap > 0.8 and self._recurs(paragraph))
        return FURNITURE[not is_top] if is_furniture else None

    def _recurs(self, paragraph: Paragraph) -> bool:
        own, around = ("".join(filter(str.isalpha, text)) for text in (paragraph.text, self.margins()))
        return len(own) > 5 and own in around and len(self.page.lines) > 9


def _with_code_joined(parts: Sequence[Part], is_typewritten: bool) -> list[Part]:
    """Lines in a typewriter's font are code, and an empty line does not end it."""
    kept: list[Part] = []
    for part in parts:
        words = [word for line in part.lines for word in line.words]
        if part.kind == "text" and not is_typewritten and all(word.is_monospaced for word in words):
            part = replace(part, kind="code")
        if kept and kept[-1].kind == part.kind == "code" and part.box[3] - kept[-1].box[1] > 0:
            lines = [*kept[-1].lines, *part.lines]
            kept[-1] = replace(kept[-1], lines=lines, box=Paragraph(lines).box)
        else:
            kept.append(part)
    return kept
