"""A batch's record as a row of JSON Lines or CSV, and back."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.results.columns import HEADINGS, cells_of, is_header
from vlmcli.batch.results.edits import as_edited, changed_cells, column_names
from vlmcli.batch.results.stored import NotResultsError, StoredRecord
from vlmcli.errors import InputError

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_LONGEST_CELL = 2**31 - 1


class JsonLines:
    header = b""
    _start = b'{"version": '

    def encode(self, record: StoredRecord) -> bytes:
        return json.dumps(record.json).encode() + b"\n"

    def revise(self, row: bytes, old: StoredRecord, new: StoredRecord) -> bytes:
        """The row of `old`, changed to hold `new`."""
        return self.encode(new)

    def split(self, lines: Iterable[bytes]) -> Iterator[tuple[int, bytes, str | bytes]]:
        """Each row's number, its bytes, and the JSON of its record."""
        return ((number, line, line) for number, line in enumerate(lines, 1))

    def edited(self, row: bytes, record: StoredRecord, place: str) -> StoredRecord:
        return record

    def is_typed(self, row: bytes) -> bool:
        """Whether it is the user's own row, such as a total, which has no record."""
        return False

    def add_columns(self, names: Iterable[str]) -> None:
        pass

    def could_start_file(self, row: bytes) -> bool:
        """Whether these bytes could be the start of a file that a killed run left."""
        return row.startswith(self._start) or self._start.startswith(row)


class Csv(JsonLines):
    """`headings` are for a new file. One that is read keeps its own."""

    def __init__(self, headings: Sequence[str]) -> None:
        self.headings: list[str] = []
        self._has_header = False
        self.add_columns(headings)

    def encode(self, record: StoredRecord) -> bytes:
        return self._row({}, cells_of(record), record)

    def revise(self, row: bytes, old: StoredRecord, new: StoredRecord) -> bytes:
        return self._row(self._cells(row), changed_cells(old, new), new)

    def split(self, lines: Iterable[bytes]) -> Iterator[tuple[int, bytes, str | bytes]]:
        column = None
        for number, (row, cells) in enumerate(_csv_rows(lines), 1):
            if column is None and is_header(cells) and row.endswith(b"\n"):
                self.header, self.headings = row, column_names(list(map(_unguarded, cells)))
                column, self._has_header = cells.index("record"), True
                continue
            if len(cells) > len(self.headings):
                self.headings = column_names(self.headings, len(cells))
            yield number, row, cells[column] if column is not None and column < len(cells) else ""

    def edited(self, row: bytes, record: StoredRecord, place: str) -> StoredRecord:
        try:
            row.decode()
        except UnicodeDecodeError:
            raise InputError(f"{place} is not UTF-8. Save the file as CSV UTF-8, with commas.") from None
        cells = dict.fromkeys(self.headings, "") | self._cells(row)
        del cells["record"]
        return as_edited(record, cells, _value_of)

    def is_typed(self, row: bytes) -> bool:
        """A row of ours that was cut off has no line end, and starts with a quote."""
        is_whole = row.endswith(b"\n") or not row.startswith((b'"', b"\0"))
        cells = self._cells(row)
        return self._has_header and is_whole and any(map(str.strip, cells.values())) and not cells.get("record")

    def add_columns(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.headings]:
            self.headings += missing
            # Without the byte-order mark, Excel guesses the encoding.
            self.header = _line(list(map(_as_cell, self.headings)), csv.QUOTE_MINIMAL, "utf-8-sig")

    def could_start_file(self, row: bytes) -> bool:
        return self.header.startswith(row)

    def _cells(self, row: bytes) -> dict[str, str]:
        return dict(zip(self.headings, next(_csv_rows(io.BytesIO(row)))[1], strict=False))

    def _row(self, kept: dict[str, str], changed: dict[str, tuple[Any, str]], record: StoredRecord) -> bytes:
        cells = kept | {name: _as_cell(value) for name, (value, _) in changed.items()}
        cells["record"] = json.dumps(record.json)
        return _line([cells.get(name, "") for name in self.headings], csv.QUOTE_ALL, "utf-8")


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


def _unguarded(cell: str) -> str:
    return cell[1:] if cell and cell == _as_cell(cell[1:]) else cell


def _value_of(cell: str, written: Any, kind: str) -> Any:
    """Numbers and booleans are typed where the column is not one of text."""
    if cell == _as_cell(written).encode(errors="backslashreplace").decode() or (
        kind == "date" and _is_respelt(cell, written)
    ):
        return written
    is_text = kind not in ("number", "integer", "boolean") and (isinstance(written, str) or kind != "any")
    plain = cell.strip().lower()
    if not is_text and re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?(e[-+]?[0-9]{1,2})?", plain):
        value = json.loads(plain)
        if kind != "any" or written is not None or json.dumps(value) == plain:  # A note such as 1.10 is text.
            return value
    return _unguarded(cell) or None


def _is_respelt(cell: str, date: Any) -> bool:
    """A spreadsheet saves dates in its own order. Where day and month could be swapped, the user may have done so."""
    iso = re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", str(date))
    if not iso or not re.fullmatch(r"\d{1,4}[-./]\d\d?[-./]\d{1,4}", cell):
        return False
    (year, month, day), found = map(int, iso.groups()), tuple(map(int, re.findall(r"\d+", cell)))
    orders = [
        (year, month, day),
        *((*pair, end) for pair in ((day, month), (month, day)) for end in (year, year % 100)),
    ]
    return found in orders and (day > 12 or day == month)


def read_rows(file: io.BufferedReader, name: str, layout: JsonLines) -> Iterator[tuple[bytes, StoredRecord | None]]:
    """Each row with its record, which is `None` for a blank row, a user's own, and one that was cut off."""
    begun = False
    for number, row, text in layout.split(file):
        begun |= bool(layout.header) and number > 1  # A first row that was no header has been refused.
        place = f"{'Row' if layout.header else 'Line'} {number} of {name}"
        try:
            record = StoredRecord.parsed(text, place)
        except NotResultsError as error:
            is_last = not row.endswith(b"\n") or not file.peek(1)
            is_torn = ((is_last and begun) or layout.could_start_file(row)) and not _is_json(text)
            if is_torn or not row.strip(b", \t\r\n") or layout.is_typed(row):
                yield row, None
                continue
            hint = (
                " It must start with vlmcli's whole header, in UTF-8 with commas."
                if layout.header and not begun
                else ""
            )
            raise NotResultsError(f"{error}{hint}") from None
        begun = True
        yield row, layout.edited(row, record, place)


def _is_json(text: str | bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
