"""A batch's record as a row of JSON Lines or CSV, and back."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.results.columns import HEADINGS, cells_of, is_header
from vlmcli.errors import UsageError

FORMAT_VERSION = 1

# The contract's record, and under "batch" what resuming and merging need.
Fields = dict[str, Any]
ItemKey = tuple[str, int | None, str]

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_BATCH_FIELDS = {"path": str, "settings": dict, "pages": int}
_LONGEST_CELL = 2**31 - 1


class NotResultsError(UsageError):
    """The file holds something that a batch did not write."""


class JsonLines:
    header = b""
    _start = b'{"version": '

    def encode(self, fields: Fields) -> bytes:
        return json.dumps(fields).encode() + b"\n"

    def revise(self, row: bytes, fields: Fields) -> bytes:
        """The row, now that its file has another name or time."""
        return self.encode(fields)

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

    def encode(self, fields: Fields) -> bytes:
        cells = {_as_cell(heading): _as_cell(value) for heading, (value, _) in cells_of(fields).items()}
        cells["record"] = json.dumps(fields)
        return _line([cells.get(heading, "") for heading in self.headings], csv.QUOTE_ALL, "utf-8")

    def revise(self, row: bytes, fields: Fields) -> bytes:
        """Its other cells may hold someone's corrections."""
        _, cells = next(_csv_rows(io.BytesIO(row)))
        cells[0], cells[self.headings.index("record")] = _as_cell(fields["images"][0]["source"]), json.dumps(fields)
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


def key_of(fields: Fields) -> ItemKey:
    batch = fields["batch"]
    page = None if batch.get("settings", {}).get("together") else fields["images"][0]["page"]
    return batch["path"], page, fields["prompt"]


def read_rows(file: io.BufferedReader, name: str, layout: JsonLines) -> Iterator[tuple[bytes, Fields | None]]:
    """Each row with its record, which is `None` for a blank row and for one that was cut off while being written."""
    begun = False
    for number, row, text in layout.split(file):
        begun |= bool(layout.header) and number > 1  # A first row that was no header has been refused.
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            is_last = not row.endswith(b"\n") or not file.peek(1)
            if not row.strip(b", \t\r\n") or (is_last and begun) or layout.could_start_file(row):
                yield row, None
                continue
            fields = None
        check_record(fields, f"{'Row' if layout.header else 'Line'} {number} of {name}")
        begun = True
        yield row, fields


def check_record(fields: Any, place: str) -> None:
    try:
        batch = fields["batch"]
        if batch["version"] > FORMAT_VERSION:
            raise UsageError(
                f"{place} has format version {batch['version']}, but this vlmcli reads up to {FORMAT_VERSION}. "
                "Upgrade vlmcli."
            )
        hash(key_of(fields))
        whole = {"text", "error"} <= fields.keys() and {"size", "mtime_ns"} <= batch.keys()
        if whole and all(isinstance(batch[name], kind) for name, kind in _BATCH_FIELDS.items()):
            return
    except (LookupError, TypeError, AttributeError):
        pass
    raise NotResultsError(f"{place} is not a record of `vlmcli batch`.")
