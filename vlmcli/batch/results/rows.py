"""A batch's record as a row of JSON Lines or CSV, and back."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.results.columns import HEADINGS, cells_of, is_header
from vlmcli.batch.results.stored import ItemKey, StoredRecord
from vlmcli.batch.results.stored import NotResultsError as NotResultsError

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_LONGEST_CELL = 2**31 - 1


class JsonLines:
    header = b""
    _start = b'{"version": '

    def encode(self, record: StoredRecord) -> bytes:
        return json.dumps(record.json).encode() + b"\n"

    def revise(self, row: bytes, record: StoredRecord) -> bytes:
        """The row, now that its file has another name or time."""
        return self.encode(record)

    def split(self, lines: Iterable[bytes]) -> Iterator[tuple[int, bytes, str | bytes]]:
        """Each row's number, its bytes, and the JSON of its record."""
        return ((number, line, line) for number, line in enumerate(lines, 1))

    def could_start_file(self, row: bytes) -> bool:
        """Whether this may be all that a killed run had written."""
        return row.startswith(self._start) or self._start.startswith(row)


class Csv(JsonLines):
    """`headings` are for a new file. One that is read keeps its own."""

    def __init__(self, headings: Sequence[str]) -> None:
        self.headings = list(map(_as_cell, headings))
        self.header = _line(self.headings, csv.QUOTE_MINIMAL, "utf-8-sig")  # Without the mark, Excel guesses.

    def encode(self, record: StoredRecord) -> bytes:
        cells = {_as_cell(heading): _as_cell(value) for heading, (value, _) in cells_of(record).items()}
        cells["record"] = json.dumps(record.json)
        return _line([cells.get(heading, "") for heading in self.headings], csv.QUOTE_ALL, "utf-8")

    def revise(self, row: bytes, record: StoredRecord) -> bytes:
        """Its other cells may hold someone's corrections."""
        _, cells = next(_csv_rows(io.BytesIO(row)))
        cells[0], cells[self.headings.index("record")] = _as_cell(record.source), json.dumps(record.json)
        return _line(cells, csv.QUOTE_ALL, "utf-8")

    def split(self, lines: Iterable[bytes]) -> Iterator[tuple[int, bytes, str | bytes]]:
        column = None
        for number, (row, cells) in enumerate(_csv_rows(lines), 1):
            if column is None and is_header(cells) and row.endswith(b"\n"):
                self.header, self.headings, column = row, cells, cells.index("record")
            else:
                yield number, row, cells[column] if column is not None and column < len(cells) else ""

    def could_start_file(self, row: bytes) -> bool:
        return self.header.startswith(row)


def format_of(path: str, headings: Sequence[str] = HEADINGS) -> JsonLines:
    return Csv(headings) if suffix_of(path) == ".csv" else JsonLines()


def _line(cells: Sequence[str], quoting: Any, encoding: str) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=quoting).writerow(cells)
    return line.getvalue().encode(encoding, errors="backslashreplace")


def _csv_rows(lines: Iterable[bytes]) -> Iterator[tuple[bytes, list[str]]]:
    """Each row's bytes and cells. A torn row has no cells."""
    taken: list[bytes] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.decode("utf-8-sig", errors="replace").replace("\0", "\ufffd")

    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(noted(), strict=True)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = []
        yield b"".join(taken), cells
        taken.clear()


def _as_cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    text = value.replace("\0", "\\x00")
    return "'" + text if text.lstrip().startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\r")) else text


def read_rows(file: io.BufferedReader, name: str, layout: JsonLines) -> Iterator[tuple[bytes, StoredRecord | None]]:
    """Each row with its record, which is `None` for a blank row and for one that was cut off while being written."""
    begun = False
    for number, row, text in layout.split(file):
        begun |= bool(layout.header) and number > 1  # A first row that was no header has been refused.
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError):
            is_last = not row.endswith(b"\n") or not file.peek(1)
            if not row.strip(b", \t\r\n") or (is_last and begun) or layout.could_start_file(row):
                yield row, None
                continue
            parsed = None
        record = StoredRecord.checked(parsed, f"{'Row' if layout.header else 'Line'} {number} of {name}")
        begun = True
        yield row, record


Fields = Any


def key_of(fields: Fields) -> ItemKey:
    return StoredRecord(fields).key
