"""What the page shows of each record."""

from __future__ import annotations

import codecs
import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass

from vlmcli.batch.results.columns import flattened
from vlmcli.batch.results.file import is_workbook, read_results
from vlmcli.batch.results.rows import format_of
from vlmcli.batch.results.stored import FORMAT_VERSION, NotResultsError, StoredRecord
from vlmcli.errors import InputError
from vlmcli.record import RECORD_VERSION, ImageRecord, Tile
from vlmcli.system.textfiles import decode_text


@dataclass(frozen=True, slots=True)
class Figure:
    """`places` are the paths at which its file may be, likeliest first."""

    image: ImageRecord
    places: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FieldValue:
    text: str | None
    confidence: float | None


@dataclass(frozen=True, slots=True)
class Card:
    figures: list[Figure]
    prompt: str | None
    text: str | None
    error: str | None
    notices: list[str]
    probabilities: list[tuple[str, float]]
    tiles: list[Tile]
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
    skipped = []
    for number, line in _lines(name):
        try:
            record = StoredRecord(json.loads(line))
            _refuse_newer(record, f"Line {number} of {name}")
            cards[record.key if record.batch else number] = _card(record, os.path.dirname(name))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            skipped.append(number)
    if not cards:
        raise InputError(f"{name} holds no records. Give the output of `vlmcli batch -o`, or of `vlmcli run --json`.")
    return list(cards.values()), skipped


def _lines(name: str) -> Iterator[tuple[int, str | bytes]]:
    if is_workbook(name):
        try:
            yield from enumerate((json.dumps(record.json) for _, record in read_results(name) if record), 2)
        except NotResultsError as error:
            raise InputError(f"{error} Give the output of `vlmcli batch -o`.") from None
        return
    try:
        with open(name, "rb") as file:
            wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's > writes.
            rows = format_of(name).split(io.BytesIO(decode_text(file.read(), name).encode()) if wide else file)
            yield from ((number, text) for number, row, text in rows if row.strip())
    except OSError as error:
        raise InputError(f"Cannot read {name}: {(error.strerror or str(error)).lower()}. Check the path.") from None


def _refuse_newer(record: StoredRecord, place: str) -> None:
    if record.json["version"] > RECORD_VERSION or record.batch.get("version", 0) > FORMAT_VERSION:
        raise InputError(f"{place} has a newer format version than this vlmcli reads. Upgrade vlmcli.")


def _card(record: StoredRecord, folder: str) -> Card:
    return Card(
        figures=[_figure(image, record.batch.get("path"), folder) for image in record.images],
        prompt=_text(record.json["prompt"]),
        text=_text(record.json.get("text")),
        error=str(record.error.message) if record.error else None,
        notices=record.notices,
        probabilities=list(record.probabilities.items()),
        tiles=record.tiles,
        model=_text(record.json.get("model", {}).get("path")),
        values=_values(record),
    )


def _values(record: StoredRecord) -> dict[str, FieldValue]:
    values = {}
    for name in (record.batch.get("columns") or record.confidence) if record.data else ():
        value = flattened(record.data.get(name))
        text = value if value is None or isinstance(value, str) else json.dumps(value)
        values[name] = FieldValue(text, record.confidence.get(name))
    return values


def _figure(image: ImageRecord, stored: str | None, folder: str) -> Figure:
    # The last place serves results that were moved together with their images.
    places = (stored or image.source, os.path.join(folder, image.source))
    return Figure(image, tuple(map(os.fspath, places)))


def _text(value: object) -> str | None:
    return None if value is None else str(value)
