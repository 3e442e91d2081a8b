"""What a user typed into a row of results: corrected cells and added columns. They win over the model's values."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from vlmcli.batch.results.columns import cells_of, own_headings
from vlmcli.batch.results.stored import Json, StoredRecord
from vlmcli.batch.scratch import Scratch

_TABLE = """
CREATE TABLE records (key, answer, json, is_placed, UNIQUE (key, answer));
CREATE INDEX answers ON records (answer);
"""


def column_names(header: Sequence[object], width: int = 0) -> list[str]:
    """The headings. A column that has none, or repeats one, is named by its number."""
    names: list[str] = []
    for number, heading in enumerate([*header, *[None] * (width - len(header))], 1):
        names.append(str(heading) if heading and str(heading) not in names else f"column {number}")
    return names


def with_edits(record: StoredRecord, edits: Json) -> StoredRecord:
    """The record with these cells in `batch.edits`, and with the corrected values in `text` and `data`."""
    if not edits:
        return record
    changed: Json = {"batch": record.batch | {"edits": record.edits | edits}}
    if "text" in edits:
        changed["text"] = "" if edits["text"] is None else str(edits["text"])
    for name, heading in own_headings(record).items():
        if heading in edits:
            value = edits[heading]
            if isinstance(value, str) and (
                record.columns[name] == "list" or isinstance(record.data.get(name), (list, dict))
            ):
                value = _unflattened(value)
            changed["data"] = changed.get("data", record.data) | {name: value}
    return StoredRecord(record.json | changed)


def as_edited(record: StoredRecord, row: Mapping[str, Any], read: Callable[[Any, Any, str], Any]) -> StoredRecord:
    """The record with the edits that its row shows. `read` gives a cell's value, from the cell and what was written."""
    written, edits = cells_of(record), {}
    for name, cell in row.items():
        before, kind = written.get(name, (None, "any"))
        value = read(cell, before, kind)
        is_number = type(value) in (int, float) and type(before) is float  # A spreadsheet saves fewer digits.
        if not (math.isclose(value, before) if is_number else value == before):
            edits[name] = value
    if record.edits:  # Those of a column that has been deleted or renamed go.
        kept = {name: value for name, value in record.edits.items() if name in row}
        record = StoredRecord(record.json | {"batch": record.batch | {"edits": kept}})
    return with_edits(record, edits)


def changed_cells(old: StoredRecord, new: StoredRecord) -> dict[str, tuple[Any, str]]:
    """What to write so that the row of `old` shows `new`."""
    before, after = cells_of(old), cells_of(new)
    cells = dict.fromkeys(before, (None, "any")) | after
    return {name: cell for name, cell in cells.items() if cell[0] != before.get(name, (None,))[0]}


class Successors:
    """Matches a table's rows to their new records. Of an item's records, the last one counts."""

    def __init__(self, records: Iterable[StoredRecord], on_notice: Callable[[str], None]) -> None:
        self._table, self._on_notice = Scratch(_TABLE), on_notice
        self.edited_columns: dict[str, None] = {}
        for record in records:
            self.edited_columns |= {name: None for name, value in record.edits.items() if value is not None}
            row = repr(record.key), record.answer_id, json.dumps(record.json)
            self._table.run("INSERT OR IGNORE INTO records VALUES (?, ?, ?, 0)", *row)

    def has_row(self, record: StoredRecord) -> bool:
        return bool(self._table.one("SELECT 1 FROM records WHERE key = ? AND is_placed", repr(record.key)))

    def of(self, old: StoredRecord) -> StoredRecord | None:
        """With the edits of `old`, whose file may have moved. `None` if its item has no record."""
        last = "SELECT key, json, is_placed FROM records WHERE key = {} ORDER BY rowid DESC"
        moved = "(SELECT key FROM records WHERE answer = ? AND NOT is_placed)"
        found = self._table.one(last.format("?"), repr(old.key)) or self._table.one(last.format(moved), old.answer_id)
        if found is None:
            return None
        key, text, is_copy = found
        self._table.run("UPDATE records SET is_placed = 1 WHERE key = ?", key)
        new = StoredRecord(json.loads(text))
        if new.answer_id == old.answer_id:
            return old if is_copy else with_edits(new, old.edits)
        if old.edits and not new.error:
            self._on_notice(f"{new.source} has a new answer. Your cells in its row stay: {', '.join(old.edits)}.")
        return with_edits(new, old.edits)

    def without_row(self) -> Iterator[StoredRecord]:
        last = "SELECT max(rowid) FROM records WHERE NOT is_placed GROUP BY key"
        rows = self._table.all(f"SELECT json FROM records WHERE rowid IN ({last}) ORDER BY rowid")
        return (StoredRecord(json.loads(text)) for (text,) in rows)


def _unflattened(text: str) -> object:
    with suppress(ValueError, RecursionError):
        if text.startswith(("[", "{")):
            return json.loads(text)
    return [item.strip() for item in text.split(";") if item.strip()]
