"""Asking for fields in what the model can see at once: the whole, a tile, a page, or what a search finds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from vlmcli.errors import DoesNotFitError
from vlmcli.images import evidence_in
from vlmcli.images.picture import Picture
from vlmcli.procedures.asker import Asker, Procedure
from vlmcli.procedures.fields.labels import spoken_name
from vlmcli.procedures.fields.parsed import Conventions, Reading
from vlmcli.procedures.fields.questions import (
    Readings,
    ask_about,
    decided,
    is_printed,
    longest_question,
    plain_question,
)
from vlmcli.procedures.tiles import joined, tile_boxes_for
from vlmcli.procedures.zoom.intent import Intent, Scope
from vlmcli.procedures.zoom.look import searches_for
from vlmcli.procedures.zoom.search import Search
from vlmcli.record import Record
from vlmcli.session.request import Message, Request
from vlmcli.settings.fields import Field

_PAGES_AT_ONE_LOOK = 4
_SEEN_WELL = 0.8


@dataclass
class Views:
    """`records` say what has been seen."""

    asker: Asker
    look: Procedure
    records: list[Record] = field(default_factory=list)

    def asked(self, request: Request, fields: Sequence[Field], conventions: Conventions, is_read: bool) -> Readings:
        """With `is_read` the print has been read through, so no search would find more of it."""
        fit, longest = request.settings.fit, longest_question(request)
        pages = [picture for picture in request.pictures if picture.info.page]
        if pages and all(page.detail == "low" for page in pages) and len(pages) == len(request.pictures):
            return self._at_one_look(request, fields, conventions)  # Their text is in the prompt.
        if fit != "shrink" and len(pages) > (1 if fit == "tile" else _PAGES_AT_ONE_LOOK):
            answers = [self.asked(_with_only(request, page), fields, conventions, is_read) for page in pages]
            return _over_parts(answers, pages)
        if fit == "tile" and (boxes := tile_boxes_for(self.asker.runner, longest)):
            tiles = [request.of_box(box) for box in boxes]
            asked = [ask_about(self.asker, tile, fields, conventions) for tile in tiles]
            self.records.append(joined(request, boxes, [record for record, _ in asked]))
            return _over_parts([readings for _, readings in asked], [tile.pictures[0] for tile in tiles])
        searches = searches_for(self.asker, longest) if fit in ("auto", "zoom") and request.pictures else {}
        questions = [one for one in fields if searches and not is_printed(one) and one.type != "list"]
        readings = self._at_one_look(request, [one for one in fields if one not in questions], conventions)
        for one, reading in readings.items():
            is_unsure = reading.value is None or reading.confidence < _SEEN_WELL or fit == "zoom"
            if searches and is_printed(one) and is_unsure and not is_read:
                readings[one] = self._searched(request, one, searches) or reading
        for one in questions:
            self.records.append(record := self.look(self.asker.quiet(), plain_question(request, one)))
            readings[one] = decided(one, [record], conventions)._replace(evidence=next(iter(record.evidence), None))
        return readings

    def _at_one_look(self, request: Request, fields: Sequence[Field], conventions: Conventions) -> Readings:
        if not fields:
            return {}
        record, readings = ask_about(self.asker, request, fields, conventions)
        self.records.append(record)
        return readings

    def _searched(self, request: Request, wanted: Field, searches: dict[Picture, Search]) -> Reading | None:
        name = spoken_name(wanted)
        for picture, search in searches.items():
            with suppress(*() if request.settings.keeps_detail else (DoesNotFitError,)):
                if box := search.locate(Intent(Scope.DETAIL, f"What is the {name}?", name, is_read=True)):
                    part = _with_only(request, picture).of_box(box)
                    reading = self._at_one_look(part, [wanted], Conventions())[wanted]
                    if reading.value is not None:
                        return reading._replace(evidence=evidence_in(part.pictures[-1].info))
        return None


def _with_only(request: Request, picture: Picture) -> Request:
    *earlier, last = request.messages
    parts = (part for part in last.parts if isinstance(part, str) or part == picture)
    return replace(request, messages=(*(one for one in earlier if one.role == "system"), Message("user", tuple(parts))))


def _over_parts(answers: Sequence[Readings], parts: Sequence[Picture]) -> Readings:
    def best(wanted: Field) -> Reading:
        """A part that shows the value outweighs all those that do not."""
        found = [(readings[wanted], part) for readings, part in zip(answers, parts, strict=True)]
        shown = [
            one._replace(evidence=one.evidence or evidence_in(part.info))
            for one, part in found
            if one.value is not None and one.value is not False
        ]
        if not shown:
            return min((one for one, _ in found), key=lambda one: one.confidence)
        if wanted.type == "list":
            items = dict.fromkeys(item for one in shown if isinstance(one.value, list) for item in one.value)
            return shown[0]._replace(value=list(items), confidence=min(one.confidence for one in shown))
        return max(shown, key=lambda one: one.confidence)

    return {wanted: best(wanted) for wanted in answers[0]}
