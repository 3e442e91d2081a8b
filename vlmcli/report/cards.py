"""What the page shows of each record."""

from __future__ import annotations

import codecs
import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from vlmcli.batch.results.columns import flattened
from vlmcli.batch.results.file import is_workbook, read_results
from vlmcli.batch.results.rows import FORMAT_VERSION, Fields, NotResultsError, format_of, key_of
from vlmcli.errors import InputError
from vlmcli.record import RECORD_VERSION, ImageRecord, Tile
from vlmcli.system.textfiles import decode_text

_IMAGE_FIELDS = [field.name for field in fields(ImageRecord)]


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
            record = json.loads(line)
            _refuse_newer(record, f"Line {number} of {name}")
            cards[key_of(record) if "batch" in record else number] = _card(record, os.path.dirname(name))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            skipped.append(number)
    if not cards:
        raise InputError(f"{name} holds no records. Give the output of `vlmcli batch -o`, or of `vlmcli run --json`.")
    return list(cards.values()), skipped


def _lines(name: str) -> Iterator[tuple[int, str | bytes]]:
    if is_workbook(name):
        try:
            yield from enumerate((json.dumps(fields) for _, fields in read_results(name) if fields), 2)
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


def _refuse_newer(record: Fields, place: str) -> None:
    batch_version = record["batch"]["version"] if "batch" in record else FORMAT_VERSION
    if record["version"] > RECORD_VERSION or batch_version > FORMAT_VERSION:
        raise InputError(f"{place} has a newer format version than this vlmcli reads. Upgrade vlmcli.")


def _card(record: Fields, folder: str) -> Card:
    stored = record["batch"]["path"] if "batch" in record else None
    return Card(
        figures=[_figure(image, stored, folder) for image in record["images"]],
        prompt=_text(record["prompt"]),
        text=_text(record.get("text")),
        error=str(record["error"]["message"]) if record["error"] else None,
        notices=list(map(str, record.get("notices", ()))),
        probabilities=[(choice, float(share)) for choice, share in record.get("probabilities", {}).items()],
        tiles=[Tile(box=tuple(tile["box"]), text=_text(tile.get("text"))) for tile in record.get("tiles", ())],
        model=_text(record.get("model", {}).get("path")),
        values=_values(record),
    )


def _values(record: Fields) -> dict[str, FieldValue]:
    confidence, data = record.get("confidence") or {}, record.get("data")
    values = {}
    for name in (record.get("batch", {}).get("columns") or confidence) if isinstance(data, dict) else ():
        value = flattened(record["data"].get(name))
        text = value if value is None or isinstance(value, str) else json.dumps(value)
        values[name] = FieldValue(text, float(confidence[name]) if name in confidence else None)
    return values


def _figure(entry: dict[str, Any], stored: str | None, folder: str) -> Figure:
    image = ImageRecord(**{name: entry[name] for name in _IMAGE_FIELDS if name in entry})
    # The last place serves results that were moved together with their images.
    places = (stored or image.source, os.path.join(folder, image.source))
    return Figure(image, tuple(map(os.fspath, places)))


def _text(value: object) -> str | None:
    return None if value is None else str(value)
