"""Asking the model to write out a page or a part of one, and the other ways that are tried when it loops or is cut."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from vlmcli.documents.blocks import FURNITURE, GAP, MARGIN, SCALE
from vlmcli.documents.doctags import read_doctags
from vlmcli.errors import DoesNotFitError
from vlmcli.images import ImageInfo, cropped, is_blank
from vlmcli.images.info import Box
from vlmcli.procedures.asker import Asker
from vlmcli.procedures.read.loops import without_loop, without_repeats
from vlmcli.record import Block, Record
from vlmcli.session.request import question
from vlmcli.settings import Settings
from vlmcli.settings.recipes import recipe_for

PAGE_TOKENS = 4096
# Enough to leave a loop, too little to change a word that the model is sure of. The seed keeps a page repeatable.
_SECOND_TRY = {"temp": 0.3, "seed": 0}
_MORE_ROOM = {"max_tokens": 3 * PAGE_TOKENS // 2}  # Only for a cut answer: a loop would just go on for longer.
_FAULTS = {"repetition": "the model began to repeat itself", "length": "the answer reached its limit of tokens"}
_BAND_SHARES = 1 / 20, 3 / 4  # Of the height. Less is a line, and more is the page again.
_BAND_PADDING = 1 / 250  # A box may clip its letters.


@dataclass(frozen=True)
class Transcription:
    """The boxes are in the page's pixels. A `gap` block follows the place where an answer failed."""

    records: list[Record]
    blocks: list[Block]
    retried_for: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, parts: Iterable[Transcription]) -> Transcription:
        whole = cls([], [])
        for part in parts:
            whole.records.extend(part.records)
            whole.blocks.extend(part.blocks)
            whole.retried_for.extend(part.retried_for)
        return whole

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
    asked: list[Record] = field(default_factory=list)

    def transcribe(self, box: Box, settings: Settings | None = None) -> Transcription:
        """The better of two tries, if the first fails."""
        first = self._read(box, settings or self.sized(recipe_for(self.settings.model).page))
        if first.fault:
            with suppress(DoesNotFitError):  # The first is better than none.
                best = max(first, self._second(box, first), key=lambda one: one.merit)
                return replace(best, retried_for=[first.fault])
        return first

    def sized(self, sizing: Any, settings: Settings | None = None) -> Settings:
        """A size that the user gave is obeyed."""
        return replace(settings or self.settings, **({} if self.settings.is_sized else sizing))

    def ask(self, box: Box, prompt: str | None, settings: Settings, draft: Any = ()) -> Record:
        self.asked.append(self.asker.ask(replace(question([cropped(self.info, box)], prompt, settings), draft=draft)))
        return self.asked[-1]

    def blocks_of(self, markup: str, box: Box) -> list[Block]:
        if recipe_for(self.settings.model).output == "doctags" or markup.lstrip().startswith("<doctag>"):
            return [self._on_page(block, box) for block in read_doctags(markup)]
        from vlmcli.documents.markdown_reader import read_markdown

        return read_markdown(markup)

    def gap(self, reason: str) -> Block:
        page = f"page {self.info.page}" if self.info.page else "the page"
        return Block(kind=GAP, text=f"Part of {page} is missing: {reason}.")

    def _second(self, box: Box, failed: Transcription) -> Transcription:
        """If it failed in a block as wide as the text, that block, what is above and what is below are read apart.

        In columns that would mix up the order, so there the whole is seen as the model's makers show it.
        """
        room = _MORE_ROOM if failed.finish_reason == "length" else {}
        settings, (left, top, right, bottom) = unless_given(self.settings, **_SECOND_TRY, **room), box
        last = failed.blocks[-2].box if len(failed.blocks) > 1 else None
        is_wide = last and 2 * (last[2] - last[0]) >= right - left
        if not (last and is_wide and _BAND_SHARES[0] <= (last[3] - last[1]) / (bottom - top) < _BAND_SHARES[1]):
            return self._read(box, settings)
        padding = round(_BAND_PADDING * (bottom - top))
        edges = top, max(top, last[1] - padding), min(bottom, last[3] + padding), bottom
        bands = [(left, start, right, end) for start, end in pairwise(edges) if start < end]
        settings = self.sized(recipe_for(settings.model).page, settings)
        whole = Transcription.of(self._read(band, settings) for band in bands if not self.is_blank(band))
        return whole if whole.records else failed

    def is_blank(self, box: Box) -> bool:
        with self.asker.decoding():
            return is_blank(cropped(self.info, box))

    def _read(self, box: Box, settings: Settings) -> Transcription:
        record = self.ask(box, self.prompt, settings)
        markup, fault = record.text or "", _FAULTS.get(record.finish_reason or "")
        if fault is None:
            return Transcription([record], self.blocks_of(markup, box))
        return Transcription([record], [*without_repeats(self.blocks_of(without_loop(markup), box)), self.gap(fault)])

    def _on_page(self, block: Block, part: Box) -> Block:
        """A part's first line may look like a running head, but only the page's margins hold those."""
        if block.box is None:
            return block
        starts, sides = 2 * part[:2], 2 * (part[2] - part[0], part[3] - part[1])
        left, top, right, bottom = (
            start + round(edge * side / SCALE) for edge, start, side in zip(block.box, starts, sides, strict=True)
        )
        margin = MARGIN * min(self.info.height, 1.5 * self.info.width)
        is_part = sides[:2] != self.info.size
        is_body = is_part and block.kind in FURNITURE and bottom > margin and top < self.info.height - margin
        return replace(block, kind="text" if is_body else block.kind, box=(left, top, right, bottom))


def unless_given(settings: Settings, **values: Any) -> Settings:
    return replace(settings, **{name: value for name, value in values.items() if name not in settings.given})
