"""Asking the model for a page, and the other ways that are tried when it loops or is cut."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from vlmcli.documents.blocks import FURNITURE, GAP, MARGIN, SCALE
from vlmcli.documents.doctags import read_doctags
from vlmcli.images import ImageInfo, cropped, is_blank
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.read.loops import without_loop, without_repeats
from vlmcli.record import Block, Record
from vlmcli.session.request import question
from vlmcli.settings import Settings
from vlmcli.settings.recipes import recipe_for

PAGE_TOKENS = 4096
SIZING = frozenset(("detail", "resize", "image_max_tokens", "image_min_tokens"))
# Enough to leave a loop, too little to change a word that the model is sure of. The seed keeps a page repeatable.
_SECOND_TRY = {"temp": 0.3, "seed": 0}
_MORE_ROOM = {"max_tokens": 3 * PAGE_TOKENS // 2}  # Only for a cut answer: a loop would just go on for longer.
_FAULTS = {"repetition": "the model began to repeat itself", "length": "the answer reached its limit of tokens"}
_BAND_HEIGHTS = range(SCALE // 20, SCALE - 2 * MARGIN)  # Less is a line, and more is the page again.
_BAND_PADDING = 2  # In parts of `SCALE`, since a box may clip its letters.


@dataclass(frozen=True)
class Transcription:
    """The boxes are in parts of `SCALE` of the whole page. A `gap` block follows the place where an answer failed."""

    records: list[Record]
    blocks: list[Block]

    @property
    def finish_reason(self) -> str:
        return next((str(one.finish_reason) for one in self.records if one.finish_reason in _FAULTS), "stop")

    @property
    def fault(self) -> str | None:
        return _FAULTS.get(self.finish_reason)

    @property
    def merit(self) -> tuple[bool, int]:
        words = {word for block in self.blocks if block.kind != GAP for word in block.text.split()}
        return not self.fault and bool(words), len(words)


@dataclass(frozen=True)
class Attempts:
    asker: Asker
    info: ImageInfo
    prompt: str | None
    settings: Settings
    draft: str

    def first(self) -> Transcription:
        return self._read(self.info, self._quick_size(self.settings))

    def second(self, failed: Transcription) -> Transcription:
        """If it failed in a block as wide as the text, that block, what is above and what is below are read apart.

        In columns that would mix up the order, so there the whole page is seen as the model's makers show it.
        """
        room = _MORE_ROOM if failed.finish_reason == "length" else {}
        settings = unless_given(self.settings, **_SECOND_TRY, **room)
        box = failed.blocks[-2].box if len(failed.blocks) > 1 else None
        if box is None or box[2] - box[0] < SCALE // 2 or box[3] - box[1] not in _BAND_HEIGHTS:
            return self._read(self.info, settings)
        edges = (0, max(0, box[1] - _BAND_PADDING), min(SCALE, box[3] + _BAND_PADDING), SCALE)
        bands = [self._band(top, bottom, self._quick_size(settings)) for top, bottom in pairwise(edges)]
        records = [record for band in bands for record in band.records]
        return Transcription(records, [block for band in bands for block in band.blocks]) if records else failed

    def _quick_size(self, settings: Settings) -> Settings:
        return settings if SIZING & settings.given else replace(settings, **recipe_for(settings.model).page)

    def _band(self, top: int, bottom: int, settings: Settings) -> Transcription:
        start, end = (edge * self.info.height // SCALE for edge in (top, bottom))
        with self.asker.decoding():
            if start == end or is_blank(part := cropped(self.info, (0, start, self.info.width, end))):
                return Transcription([], [])
        reading = self._read(part, settings)
        return replace(reading, blocks=[_on_page(block, top, bottom) for block in reading.blocks])

    def _read(self, info: ImageInfo, settings: Settings) -> Transcription:
        record = self.asker.ask(replace(question([info], self.prompt, settings), draft=self.draft))
        markup, fault = record.text or "", _FAULTS.get(record.finish_reason or "")
        if fault is None:
            return Transcription([record], _blocks_of(markup, settings))
        gap = Block(kind=GAP, text=f"Part of {f'page {info.page}' if info.page else 'the page'} is missing: {fault}.")
        return Transcription([record], [*without_repeats(_blocks_of(without_loop(markup), settings)), gap])


def unless_given(settings: Settings, **values: Any) -> Settings:
    return replace(settings, **{name: value for name, value in values.items() if name not in settings.given})


def _blocks_of(markup: str, settings: Settings) -> list[Block]:
    if recipe_for(settings.model).output == "doctags" or markup.lstrip().startswith("<doctag>"):
        return read_doctags(markup)
    from vlmcli.documents.markdown_reader import read_markdown

    return read_markdown(markup)


def _on_page(block: Block, top: int, bottom: int) -> Block:
    """A band's first line may look like a running head, but only the page's margins hold those."""
    if block.box is None:
        return block
    upper, lower = (top + edge * (bottom - top) // SCALE for edge in block.box[1::2])
    is_body = block.kind in FURNITURE and lower > MARGIN and upper < SCALE - MARGIN
    return replace(block, kind="text" if is_body else block.kind, box=(block.box[0], upper, block.box[2], lower))
