"""`--fields`: each value is read where it stands, if its label can be found, and otherwise asked of the model."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from vlmcli.errors import DoesNotFitError, InputError
from vlmcli.images import image_record, notices_of, page_text
from vlmcli.images.picture import Picture
from vlmcli.procedures.asker import Asker, Procedure
from vlmcli.procedures.fields.bands import Bands
from vlmcli.procedures.fields.currencies import main_currency
from vlmcli.procedures.fields.excerpts import TextPage, with_excerpts
from vlmcli.procedures.fields.labelled import LIKELY, SURE, UNSURE, Hit, best_of, hits_in, place_of
from vlmcli.procedures.fields.labels import labels_of
from vlmcli.procedures.fields.letterhead import issuer_of, name_in
from vlmcli.procedures.fields.parsed import Reading
from vlmcli.procedures.fields.questions import Readings, is_printed, longest_question
from vlmcli.procedures.fields.sheet import Sheet
from vlmcli.procedures.fields.values import conventions_of, is_same
from vlmcli.procedures.fields.views import Views
from vlmcli.procedures.merge import notices_in, reasoning_in
from vlmcli.procedures.zoom.look import look
from vlmcli.record import ImageRecord, Record
from vlmcli.session.request import DEFAULT_PROMPT, Message, Request
from vlmcli.settings.fields import Field

_PAGES_OF_STYLE = 4
_NOT_HELD = 0.3
_HARD_TO_COUNT = r"(\d)\1{3}|\d{16}"  # A model drops or adds a digit in these, and is sure of it.


def answer_fields(asker: Asker, request: Request, look: Procedure = look) -> Record:
    """`look` answers a field that is a question about a large picture."""
    form = _Form(asker, request, look)
    form.copy_from_text()
    form.read_print()
    form.ask_the_rest()
    return form.record()


class _Form:
    """The fields of one request, as they are filled in."""

    def __init__(self, asker: Asker, request: Request, look: Procedure) -> None:
        self.views = Views(asker, look)
        self.asker, self.request, self.settings = asker, request, request.settings
        self.fields = request.settings.fields or ()
        self.pictures = [part for part in request.messages[-1].parts if isinstance(part, Picture)]
        self.has_hint = request.prompt != DEFAULT_PROMPT
        self.readings: Readings = {}
        self.hits: dict[Field, list[Hit]] = {field: [] for field in self.fields}
        self.pages: dict[Picture, TextPage] = {}
        self.bands: dict[Sheet, Bands] = {}

    @property
    def sheets(self) -> list[Sheet]:
        return [*(page.sheet for page in self.pages.values()), *self.bands]

    def open_fields(self) -> list[Field]:
        return [field for field in self.fields if self.readings.get(field, Reading(None, 0)).confidence <= UNSURE]

    def copy_from_text(self) -> None:
        for picture in self.pictures:
            if picture.info.format == "PDF" and self.settings.text_layer == "auto" and not picture.info.failure:
                with self._optional(), self.asker.decoding():
                    if (text := page_text(picture.info)).lines:
                        self.pages[picture] = TextPage.of(picture.info, text)
        for field in filter(is_printed, self.fields if self.pages else ()):
            self.hits[field] = [hit for sheet in self.sheets for hit in _hits(sheet, field)]
            if self.hits[field]:
                hit, confidence = best_of(self.hits[field], field)
                self.readings[field] = hit.reading(confidence)
            elif reading := issuer_of(self.sheets[0]) if _is_issuer(field) else _currency(self.sheets, field):
                self.readings[field] = reading

    def read_print(self) -> None:
        """Page by page, until every field is found."""
        settings = self.settings
        if settings.fit != "zoom" and (settings.fit != "auto" or settings.limits_detail or settings.time):
            return
        for picture in self.pictures:
            wanted = list(filter(is_printed, self.open_fields()))
            if wanted and picture.info.time_s is None and (picture not in self.pages or self.pages[picture].is_scan):
                with self._optional():
                    if bands := Bands.of(self.asker, self.request, picture.info):
                        self.bands[bands.sheet] = bands
                        self.readings |= {field: one for field in wanted if (one := self._in_bands(bands, field))}

    def ask_the_rest(self) -> None:
        """With a hint, the model also chooses among the values that have the field's label."""
        wanted = self.open_fields()
        wanted += [field for field in self.fields if field not in wanted and self.has_hint and self.hits[field][1:]]
        views: dict[tuple[Message, ...], list[Field]] = {}
        for field in wanted:
            view = with_excerpts(self.request, self.pages, field, self.asker.runner.context_tokens)
            views.setdefault(view.messages, []).append(field)
        conventions = conventions_of("\n".join(sheet.text for sheet in self.sheets[:_PAGES_OF_STYLE]))
        for messages, fields in views.items():
            view = replace(self.request, messages=messages)
            for field, answer in self.views.asked(view, fields, conventions, is_read=bool(self.sheets)).items():
                self.readings[field] = self._weighed(field, answer) if is_printed(field) else answer

    def record(self) -> Record:
        readings = {field.name: self._checked(self.readings[field]) for field in self.fields}
        data = {name: reading.value for name, reading in readings.items()}
        source = f" of {self.pictures[0].info.name}" if self.pictures else ""
        doubts = [f"The field {name}{source} {one.doubt}." for name, one in readings.items() if one.doubt]
        notices = [*notices_of([picture.info for picture in self.pictures]), *notices_in(self.views.records), *doubts]
        # Without a look, only a plan knows the model and the budget.
        base = (
            self.views.records[0]
            if self.views.records
            else self.asker.runner.plan(self._without_pictures(), count=False)
        )
        return Record(
            prompt=self.request.prompt if self.has_hint else None,
            text=json.dumps(data, ensure_ascii=False),
            finish_reason="stop",
            images=self._images(),
            model=base.model,
            memory=base.memory,
            notices=list(dict.fromkeys(notices)),
            data=data,
            tiles=base.tiles,
            reasoning=reasoning_in(self.views.records),
            confidence={name: round(reading.confidence, 3) for name, reading in readings.items()},
            evidence=[replace(one.evidence, field=name) for name, one in readings.items() if one.evidence],
        )

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """One look at the picture may still do."""
        try:
            yield
        except (InputError, DoesNotFitError) as error:
            if self.settings.keeps_detail and error.kind == "memory":
                raise

    def _in_bands(self, bands: Bands, field: Field) -> Reading | None:
        self.hits[field] += (hits := _hits(bands.sheet, field))
        if hits:
            return bands.confirmed(field, *best_of(hits, field))
        return bands.issuer(field) if _is_issuer(field) else _currency([bands.sheet], field)

    def _weighed(self, field: Field, answer: Reading) -> Reading:
        """The model's answer, against what the page's words hold."""
        found, sheets = self.readings.get(field), self.sheets
        same = [hit for hit in self.hits[field] if is_same(hit.parsed.value, answer.value)]
        if found and is_same(found.value, answer.value):
            return found._replace(confidence=max(found.confidence, LIKELY))
        if same:
            return max(same, key=lambda hit: hit.score).reading(UNSURE + 0.1 * answer.confidence)
        if answer.value is None or not sheets:
            return found or answer
        for sheet in sheets:
            if (place := place_of(sheet, field, answer)) and (sheet.is_exact or not found):
                cell, reading = place
                is_misspelt = field.type == "text" and not sheet.is_exact
                return (self.bands[sheet].spelled(reading, cell) if is_misspelt else reading).at_most(LIKELY)
        if found or not all(picture in self.pages for picture in self.pictures):
            return found or answer.at_most(LIKELY)
        return answer.at_most(_NOT_HELD)._replace(
            doubt=f"was read as {answer.value!r}, which the page's text does not hold"
        )

    def _checked(self, reading: Reading) -> Reading:
        is_copied = reading.evidence and any(reading.evidence.page == one.info.page for one in self.pages)
        is_text_only = not self.pictures or (is_copied and not self.bands)
        if is_text_only or isinstance(reading.value, float) or not re.search(_HARD_TO_COUNT, str(reading.value)):
            return reading
        return reading.at_most(UNSURE)

    def _without_pictures(self) -> Request:
        return longest_question(replace(self.request, messages=(Message("user", (DEFAULT_PROMPT,)),)))

    def _images(self) -> list[ImageRecord]:
        """As they were seen. One that was only read has the tokens that its bands took, or none."""
        images = [image for record in self.views.records for image in record.images]
        if images and not self.pages and (len(self.views.records) == 1 or len(self.pictures) == 1):
            return list(dict.fromkeys(images))
        seen = {(image.source, image.page): image for image in images}
        tokens = {bands.info: bands.tokens for bands in self.bands.values()}

        def unseen(picture: Picture) -> ImageRecord:
            info = picture.info
            width, height = info.size if info in tokens else (None, None)
            known = replace(image_record(info), sha256=info.source.sha256(), tokens=tokens.get(info, 0))
            return replace(known, used_width=width, used_height=height)

        return [seen.get((one.info.source.name, one.info.page)) or unseen(one) for one in self.request.pictures]


def _is_issuer(field: Field) -> bool:
    return labels_of(field).kind == "issuer" and field.type == "text"


def _hits(sheet: Sheet, field: Field) -> list[Hit]:
    """After "From" or "Store" there may as well be a date or a number."""
    return [hit for hit in hits_in(sheet, field) if not _is_issuer(field) or name_in(str(hit.parsed.value))]


def _currency(sheets: Sequence[Sheet], field: Field) -> Reading | None:
    for sheet in sheets if field.type == "currency" else ():
        if found := main_currency(sheet.text):
            cell = sheet.cell_at(found.start)
            quote = None if sheet.is_exact else re.sub(r"\s+", " ", sheet.text[found.start : found.end])
            return Reading(found.value, SURE if sheet.is_exact else LIKELY, None, sheet.evidence(cell, quote=quote))
    return None
