"""A record as a batch stores it: the JSON of `--json`, and under "batch" what resuming and merging need."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from vlmcli.errors import UsageError
from vlmcli.record import Evidence, Failure, ImageRecord, Tile, Timings

FORMAT_VERSION = 1

Json = dict[str, Any]
ItemKey = tuple[str, int | None, str]  # A file's path, a page and a prompt.
_Part = TypeVar("_Part", Evidence, Failure, ImageRecord, Tile, Timings)

_BATCH_TYPES = {"path": str, "settings": dict, "pages": int}


class NotResultsError(UsageError):
    """The file holds something that a batch did not write."""


@dataclass(frozen=True, slots=True)
class StoredRecord:
    """A typed view of `json`, which is what gets written back, so that keys of other releases survive."""

    json: Json

    @classmethod
    def parsed(cls, text: str | bytes, place: str) -> StoredRecord:
        """`place` names the row in messages."""
        with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
            record = cls(json.loads(text))
            batch = record.batch
            if batch["version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{place} has format version {batch['version']}, but this vlmcli reads up to {FORMAT_VERSION}. "
                    "Upgrade vlmcli."
                )
            hash((record.key, record.source, record.error, record.stamp, record.json["text"]))
            if all(isinstance(batch[name], kind) for name, kind in _BATCH_TYPES.items()):
                return record
        raise NotResultsError(f"{place} is not a record of `vlmcli batch`.")

    def without_batch(self) -> Json:
        """As `run --json` prints it."""
        return {name: value for name, value in self.json.items() if name != "batch"}

    @property
    def batch(self) -> Json:
        return dict(self.json.get("batch", {}))

    @property
    def key(self) -> ItemKey:
        return self.path, self.page, self.json["prompt"]

    @property
    def answer_id(self) -> str:
        """The same for a record and for what it becomes when it is edited, or its file is moved or touched."""
        return repr((os.path.basename(self.path), self.images[0].sha256, self.key[1:], self.error, self.timings))

    @property
    def columns(self) -> dict[str, str]:
        """The names of the values that have a column each, with their types."""
        return self.batch.get("columns") or dict.fromkeys(self.data, "any")

    @property
    def edits(self) -> Json:
        """The cells that a user typed into its row, by heading."""
        return dict(self.batch.get("edits", {}))

    @property
    def path(self) -> str:
        return str(self.json["batch"]["path"])

    @property
    def source(self) -> str:
        """The file's name as the user gave it."""
        return str(self.json["images"][0]["source"])

    @property
    def page(self) -> int | None:
        """`None` for a picture, and for a document that is one item."""
        return None if self.batch.get("settings", {}).get("together") else self.json["images"][0]["page"]

    @property
    def pages(self) -> int:
        """In the whole document, or 0 where the file is one item."""
        return int(self.json["batch"]["pages"])

    @property
    def stamp(self) -> tuple[int, int]:
        """The file's size and time when it was read."""
        return self.json["batch"]["size"], self.json["batch"]["mtime_ns"]

    @property
    def text(self) -> str:
        return str(self.json.get("text") or "")

    @property
    def data(self) -> Json:
        """The answer's values, if it is an object."""
        return data if isinstance(data := self.json.get("data"), dict) else {}

    @property
    def is_cut(self) -> bool:
        return self.json.get("finish_reason") in ("length", "repetition")

    @property
    def error(self) -> Failure | None:
        return _part(Failure, self.json["error"]) if self.json["error"] else None

    @property
    def notices(self) -> list[str]:
        return list(map(str, self.json.get("notices", ())))

    @property
    def probabilities(self) -> dict[str, float]:
        return {choice: float(share) for choice, share in self.json.get("probabilities", {}).items()}

    @property
    def confidence(self) -> dict[str, float]:
        return {name: float(share) for name, share in (self.json.get("confidence") or {}).items()}

    @property
    def timings(self) -> Timings:
        return _part(Timings, self.json.get("timings") or {})

    @property
    def images(self) -> list[ImageRecord]:
        return [_part(ImageRecord, image) for image in self.json["images"]]

    @property
    def tiles(self) -> list[Tile]:
        return [_part(Tile, tile) for tile in self.json.get("tiles", ())]

    @property
    def evidence(self) -> list[Evidence]:
        return [_part(Evidence, place) for place in self.json.get("evidence", ())]


def _part(kind: type[_Part], given: Mapping[str, Any]) -> _Part:
    known = {name: given[name] for name in kind.__dataclass_fields__ if name in given}
    if known.get("box"):
        known["box"] = tuple(known["box"])
    return kind(**known)
