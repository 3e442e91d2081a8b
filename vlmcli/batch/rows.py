"""A batch's record as a row of JSON Lines or CSV, and back."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from vlmcli.batch.names import suffix_of
from vlmcli.errors import UsageError

FORMAT_VERSION = 1

# The contract's record, and under "batch" what resuming and merging need.
Fields = dict[str, Any]
Key = tuple[str, int | None, str]

_COLUMNS = (
    *("source", "page", "prompt", "text", "finish_reason", "error_kind", "error"),
    *("width", "height", "used_width", "used_height", "tokens", "downscaled", "limited_by", "record"),
)
_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_BATCH_FIELDS = {"path": str, "settings": dict, "pages": int}


class NotResultsError(UsageError):
    """The file holds something that a batch did not write."""


class JsonLines:
    header = b""
    _start = b'{"version": '

    def encode(self, fields: Fields) -> bytes:
        return json.dumps(fields).encode() + b"\n"

    def split(self, file: BinaryIO) -> Iterator[bytes]:
        return iter(file)

    def json_of(self, row: bytes) -> bytes:
        return row

    def could_start_file(self, row: bytes) -> bool:
        """Whether this may be all that a killed run had written."""
        return row.startswith(self._start) or self._start.startswith(row)


class Csv(JsonLines):
    """The last column holds the whole record, so nothing is lost and the file resumes as JSON Lines does."""

    header = b"\xef\xbb\xbf" + ",".join(_COLUMNS).encode() + b"\r\n"  # Without the mark, Excel guesses the encoding.

    def encode(self, fields: Fields) -> bytes:
        error = fields["error"] or {}
        values = fields["images"][0] | fields | {"error_kind": error.get("kind"), "error": error.get("message")}
        line = io.StringIO()
        cells = [_as_cell(values[name]) for name in _COLUMNS[:-1]]
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow([*cells, json.dumps(fields)])
        return line.getvalue().encode(errors="backslashreplace")

    def split(self, file: BinaryIO) -> Iterator[bytes]:
        """A line break ends a row only outside quotes."""
        lines, quotes = [], 0
        for line in file:
            lines.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0:
                yield b"".join(lines)
                lines.clear()
        if lines:
            yield b"".join(lines)

    def json_of(self, row: bytes) -> bytes:
        _, start, rest = row.rstrip().rpartition(b',"{""version"": ')
        return (start[2:] + rest[:-1]).replace(b'""', b'"') if start and rest.endswith(b'}"') else b""

    def could_start_file(self, row: bytes) -> bool:
        return self.header.startswith(row)


def format_of(path: str) -> JsonLines:
    return Csv() if suffix_of(path) == ".csv" else JsonLines()


def _as_cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    text = value.replace("\0", "\\x00")
    return "'" + text if text.lstrip().startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\r")) else text


def key_of(fields: Fields) -> Key:
    return fields["batch"]["path"], fields["images"][0]["page"], fields["prompt"]


def read_rows(file: BinaryIO, name: str) -> Iterator[tuple[bytes, Fields | None]]:
    """Each row with its record, which is `None` for a blank row and for one that was cut off while being written."""
    layout, begun = format_of(name), False
    for number, row in enumerate(layout.split(file), 1):
        if layout.header and not begun and row == layout.header:
            begun = True
            continue
        try:
            fields = json.loads(layout.json_of(row))
        except (ValueError, RecursionError):
            is_last = not row.endswith(b"\n") or not file.peek(1)  # type: ignore[attr-defined]
            if not row.strip() or (is_last and begun) or layout.could_start_file(row):
                yield row, None
                continue
            fields = None
        _check(fields, f"{'Row' if layout.header else 'Line'} {number} of {name}")
        begun = True
        yield row, fields


def _check(fields: Any, place: str) -> None:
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
    except (LookupError, TypeError):
        pass
    raise NotResultsError(f"{place} is not a record of `vlmcli batch`.")
