"""The files of a batch, and the share of them that a shard takes."""

from __future__ import annotations

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from vlmcli.batch.scratch import Scratch
from vlmcli.errors import UsageError

_SELECT = "SELECT name, path, relative, prompts FROM files"


@dataclass(frozen=True, slots=True)
class Entry:
    """A file and its questions. `name` is as the user spelt it, and `path` is the same under any spelling."""

    name: str
    path: str
    relative: str  # Below the folder that was named, or as written in a list; with forward slashes.
    prompts: tuple[str, ...]


class Entries:
    """In the order of their adding, and kept on the disk. A file that is added twice has the prompts of both."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._table = Scratch("CREATE TABLE files (name, path UNIQUE, relative, prompts)")
        self._count = 0
        self._usual: tuple[str, ...] | None = None  # The first entry's prompts, which most others share.
        self._wording: Mapping[str, str] = {}
        for entry in entries:
            self.add(entry)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Entry]:
        return map(self._entry, self._table.all(f"{_SELECT} ORDER BY rowid"))

    def add(self, entry: Entry) -> None:
        self._usual = self._usual or entry.prompts
        values = entry.name, entry.path, entry.relative, None if entry.prompts == self._usual else _json(entry.prompts)
        if self._table.run("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", *values):
            self._count += 1
        elif (known := self.find(entry.path)) and known.prompts != entry.prompts:
            both = _json(dict.fromkeys((*known.prompts, *entry.prompts)))
            self._table.run("UPDATE files SET prompts = ? WHERE path = ?", both, entry.path)

    def find(self, path: str) -> Entry | None:
        row = self._table.one(f"{_SELECT} WHERE path = ?", path)
        return self._entry(row) if row else None

    def names_in(self, folder: str) -> Iterator[str]:
        """Of the files directly in it."""
        start = os.path.join(folder, "")
        below = self._table.all("SELECT path FROM files WHERE path > ? AND path < ?", start, start + "\U0010ffff")
        return (path[len(start) :] for (path,) in below if os.sep not in path[len(start) :])

    def reword(self, wording: Mapping[str, str]) -> None:
        """From now on, each of these prompts is replaced by its value."""
        self._wording = wording

    def _entry(self, row: list[Any]) -> Entry:
        name, path, relative, stored = row
        prompts = tuple(json.loads(stored)) if stored else self._usual or ()
        if self._wording:
            prompts = tuple(dict.fromkeys(self._wording.get(prompt, prompt) for prompt in prompts))
        return Entry(name, path, relative, prompts)


def _json(prompts: Iterable[str]) -> str:
    return json.dumps(list(prompts))


class Shard(NamedTuple):
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def holds(self, entry: Entry) -> bool:
        """Decided by the relative name alone, so every machine agrees, wherever it keeps the files."""
        name = unicodedata.normalize("NFC", entry.relative).encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(name).digest()[:8], "big") % self.of == self.number - 1


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be K/N with K from 1 to N, such as 2/8, not {text!r}.")
    return Shard(int(match[1]), int(match[2]))
