"""What the page shows of each record."""

from __future__ import annotations

import codecs
import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass

from vlmcli.batch.results.columns import flattened, own_headings
from vlmcli.batch.results.edits import with_edits
from vlmcli.batch.results.file import is_workbook, read_results
from vlmcli.batch.results.rows import JsonLines, format_of
from vlmcli.batch.results.stored import FORMAT_VERSION, Json, NotResultsError, StoredRecord
from vlmcli.errors import InputError
from vlmcli.record import RECORD_VERSION, Evidence, ImageRecord, Tile
from vlmcli.system.textfiles import decode_text


@dataclass(frozen=True, slots=True)
class Figure:
    """`places` are the paths at which its file may be, likeliest first."""

    image: ImageRecord
    places: tuple[str, ...]
    evidence: list[Evidence]  # Each has a box.


@dataclass(frozen=True, slots=True)
class FieldValue:
    text: str | None
    confidence: float | None
    is_corrected: bool


@dataclass(frozen=True, slots=True)
class Card:
    figures: list[Figure]
    page: int | None
    prompt: str | None
    text: str | None
    error: str | None
    notices: list[str]
    probabilities: list[tuple[str, float]]
    tiles: list[Tile]
    quotes: list[str]
    model: str | None
    values: dict[str, FieldValue]  # Of `--fields` or `--columns`.

    @property
    def confidence(self) -> float | None:
        """That of its least sure value."""
        return min((value.confidence for value in self.values.values() if value.confidence is not None), default=None)

    @property
    def downscaled(self) -> bool:
        return any(figure.image.downscaled for figure in self.figures)


def read_cards(name: str) -> tuple[list[Card], list[int]]:
    """The cards, and the numbers of the lines that hold no record. Of an item's records, the last one counts.

    Resuming has to refuse what a batch did not write. A report only looks, so it shows whatever it can.
    """
    cards: dict[object, Card] = {}
    edits: dict[object, Json] = {}
    skipped, layout = [], format_of(name)
    for number, row, text in _lines(name, layout):
        try:
            record, place = StoredRecord(json.loads(text)), f"Line {number} of {name}"
            if record.json["version"] > RECORD_VERSION or record.batch.get("version", 0) > FORMAT_VERSION:
                raise InputError(f"{place} has a newer format version than this vlmcli reads. Upgrade vlmcli.")
            key = record.key if record.batch else number
            edits[key] = edits.get(key, {}) | layout.edited(row, record, place).edits
            cards[key] = _card(with_edits(record, edits[key]), os.path.dirname(name))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            skipped += [] if layout.is_typed(row) else [number]
    if not cards:
        raise InputError(f"{name} holds no records. Give the output of `vlmcli batch -o`, or of `vlmcli run --json`.")
    return list(cards.values()), skipped


def _lines(name: str, layout: JsonLines) -> Iterator[tuple[int, bytes, str | bytes]]:
    try:
        if is_workbook(name):
            records = (record for _, record in read_results(name) if record)
            yield from ((number, b"", json.dumps(record.json)) for number, record in enumerate(records, 2))
            return
        with open(name, "rb") as file:
            wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's > writes.
            rows = layout.split(io.BytesIO(decode_text(file.read(), name).encode()) if wide else file)
            yield from (line for line in rows if line[1].strip(b", \t\r\n"))
    except NotResultsError as error:
        raise InputError(f"{error} Give the output of `vlmcli batch -o`.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {(error.strerror or str(error)).lower()}. Check the path.") from None


def _card(record: StoredRecord, folder: str) -> Card:
    return Card(
        figures=_figures(record, folder),
        page=record.page if len({image.page for image in record.images}) == 1 else None,
        prompt=_text(record.json["prompt"]),
        text=_text(record.json.get("text")),
        error=str(record.error.message) if record.error else None,
        notices=record.notices,
        probabilities=list(record.probabilities.items()),
        tiles=record.tiles,
        quotes=[place.quote for place in record.evidence if place.quote],
        model=_text(record.json.get("model", {}).get("path")),
        values=_values(record),
    )


def _values(record: StoredRecord) -> dict[str, FieldValue]:
    values, headings = {}, own_headings(record)
    for name in (record.batch.get("columns") or record.confidence) if record.data else ():
        value, is_corrected = flattened(record.data.get(name)), headings.get(name) in record.edits
        text = value if value is None or isinstance(value, str) else json.dumps(value)
        values[name] = FieldValue(text, 1.0 if is_corrected else record.confidence.get(name), is_corrected)
    return values


def _figures(record: StoredRecord, folder: str) -> list[Figure]:
    """Those with evidence come first, each once however many views of it the model saw."""
    images, marks = record.images, dict[ImageRecord, list[Evidence]]()
    for place in record.evidence:
        of_file = [image for image in images if place.source in (None, image.source)] or images
        if of_file and (place.box or place.page):
            on_page = (image for image in of_file if place.page in (None, image.page))
            unseen = ImageRecord(source=of_file[0].source, page=place.page, sha256=of_file[0].sha256)
            marks.setdefault(next(on_page, unseen), []).extend([place] if place.box else [])
    marked = {(image.source, image.page, image.time_s) for image in marks}
    figures = []
    for image in (*marks, *(image for image in images if (image.source, image.page, image.time_s) not in marked)):
        # The last place serves results that were moved together with their images.
        places = (record.batch.get("path") or image.source, os.path.join(folder, image.source))
        figures.append(Figure(image, tuple(map(os.fspath, places)), marks.get(image, [])))
    return figures


def _text(value: object) -> str | None:
    return None if value is None else str(value)
