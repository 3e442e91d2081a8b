"""Working tables on the disk, so that a batch's memory does not grow with its files."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Iterator
from typing import Any

from vlmcli.errors import InputError

_SETUP = "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -1024;"  # In KiB.


class Scratch:
    """A nameless SQLite file, which the system removes however the process ends.

    Text is kept as bytes, since a file's name need not be valid Unicode. It still sorts as Python sorts it.
    """

    def __init__(self, schema: str) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SETUP + schema)
        weakref.finalize(self, self._database.close)

    def run(self, sql: str, *values: object) -> int:
        """Gives the number of rows that changed."""
        return self._execute(sql, values).rowcount

    def one(self, sql: str, *values: object) -> list[Any] | None:
        row = self._execute(sql, values).fetchone()
        return None if row is None else _unpacked(row)

    def all(self, sql: str, *values: object) -> Iterator[list[Any]]:
        return map(_unpacked, self._execute(sql, values))

    def _execute(self, sql: str, values: tuple[object, ...]) -> sqlite3.Cursor:
        packed = [value.encode(errors="surrogatepass") if isinstance(value, str) else value for value in values]
        try:
            return self._database.execute(sql, packed)
        except sqlite3.OperationalError as error:
            raise InputError(
                f"Cannot keep the batch's list of files in the temporary folder: {error}. "
                "Free some space there, or name another folder in TMPDIR."
            ) from error


def _unpacked(row: tuple[Any, ...]) -> list[Any]:
    return [value.decode(errors="surrogatepass") if isinstance(value, bytes) else value for value in row]
