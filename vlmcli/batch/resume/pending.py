"""Which stored records are still valid, and which items are left to do."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass

from vlmcli.batch.inputs.entries import Entries, Entry
from vlmcli.batch.results.file import Results
from vlmcli.batch.results.stored import Json, NotResultsError, StoredRecord
from vlmcli.batch.resume.fingerprint import difference_of
from vlmcli.batch.resume.moves import Moves
from vlmcli.batch.scratch import Scratch
from vlmcli.errors import InputError, UsageError
from vlmcli.images import PageSelection, as_source

Stamp = tuple[int, int]  # A file's size, and the time of its last change in nanoseconds.
Question = tuple[int | None, str]  # A page and a prompt.

_WAY_OUT = "Choose another -o, or start afresh with --overwrite."
_TABLES = """
CREATE TABLE done (path, page, prompt, pages, PRIMARY KEY (path, page, prompt)) WITHOUT ROWID;
CREATE TABLE failed (path PRIMARY KEY, was_unreadable) WITHOUT ROWID;
CREATE TABLE changes (number INTEGER PRIMARY KEY, change);
CREATE TABLE strays (number INTEGER PRIMARY KEY, path, size, mtime_ns, sha256);
"""


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def page_numbers(count: int, selection: PageSelection | None) -> list[int | None]:
    """A `count` of 0 is a picture without pages."""
    return [page for page in range(1, count + 1) if selection is None or page in selection] if count else [None]


@dataclass(slots=True)
class Pending:
    """A file with work left. Its questions in `done` have their records already."""

    entry: Entry
    done: frozenset[Question] = frozenset()
    was_unreadable: bool = False


class Resumption:
    """Reads the results and changes nothing; `tidy` then makes them ready for more records.

    `common` is what this run's records share in their `batch` field. Answers for files that it does not list, or
    cannot see, are left as they are.
    """

    def __init__(self, results: Results, entries: Entries, common: Json, selection: PageSelection | None) -> None:
        self._results, self._entries, self._common, self._selection = results, entries, common, selection
        self._tables = Scratch(_TABLES)
        self._sha256 = functools.lru_cache(maxsize=64)(_sha256)
        self._torn_bytes, self._holds_places = 0, False
        self.kept = 0  # Items of this run that are done already.
        try:
            self._read()
            self._follow_moves()
        except NotResultsError as error:
            raise UsageError(f"{error} The file is left as it is. {_WAY_OUT}") from None
        is_fresh = self._tables.one("SELECT 1 FROM done") is None
        self.unfinished = entries if is_fresh else Entries(filter(self._has_work_left, entries))

    def pending(self, entry: Entry) -> Pending:
        done = self._tables.all("SELECT page, prompt FROM done WHERE path = ?", entry.path)
        failed = self._tables.one("SELECT was_unreadable FROM failed WHERE path = ?", entry.path)
        questions = frozenset((page or None, entry.prompts[prompt]) for page, prompt in done)
        return Pending(entry, questions, bool(failed and failed[0]))

    def stored(self, outdated: bool) -> Iterator[StoredRecord]:
        """The stored answers that are still valid, or the outdated ones. Call it before `tidy`."""
        for _, _, record, is_outdated in self._judged():
            if record and not record.error and is_outdated == outdated:
                yield record

    def tidy(self) -> None:
        """Removes outdated rows, except edited ones, which stay until `finish` replaces them."""
        if self._tables.one("SELECT 1 FROM changes"):
            self._results.rewrite(self._lasting_rows())
        elif self._torn_bytes:
            self._results.cut(self._torn_bytes)

    def finish(self) -> None:
        if self._holds_places:
            self._results.settle()

    def _has_work_left(self, entry: Entry) -> bool:
        rows = list(self._tables.all("SELECT page, pages FROM done WHERE path = ?", entry.path))
        if not rows:
            return True
        wanted = set(page_numbers(rows[0][1], self._selection))
        done = sum((page or None) in wanted for page, _ in rows)
        self.kept += done
        return done < len(wanted) * len(entry.prompts)

    def _judged(self) -> Iterator[tuple[bytes, StoredRecord | None, StoredRecord | None, bool]]:
        """Each row, its record, what that becomes, and whether it is outdated."""
        for number, (row, old) in enumerate(self._results.rows()):
            found = self._tables.one("SELECT change FROM changes WHERE number = ?", number)
            if old is None or found is None:
                yield row, old, old, False
                continue
            change = json.loads(found[0])
            is_outdated, source = change.pop("is_outdated", False), change.pop("source", None)
            images = [image | {"source": source or image["source"]} for image in old.json["images"]]
            yield row, old, StoredRecord(old.json | {"batch": old.batch | change, "images": images}), is_outdated

    def _lasting_rows(self) -> Iterator[bytes]:
        for row, old, new, is_outdated in self._judged():
            if old is None or new is None:
                yield self._results.typed(row)
            elif not is_outdated or (self._results.holds_place(new) and (new.edits or os.path.lexists(new.path))):
                self._holds_places |= is_outdated
                yield row if new is old else self._results.revised(row, old, new)

    def _read(self) -> None:
        for number, (row, record) in enumerate(self._results.rows()):
            if self._torn_bytes:  # It was not the last row, so cutting will not do.
                self._change(number - 1, is_outdated=True)
            is_kept = record or self._results.typed(row)
            self._torn_bytes = 0 if is_kept else len(row)
            if is_kept and not row.endswith(b"\n"):  # Whole but for its line end, which writing it again adds.
                self._change(number)
            if record is None:
                continue
            if record.error is None and (what := difference_of(record.batch, self._common)):
                self._refuse(what)
            if entry := self._entries.find(record.path):
                self._judge(number, record, entry)
                continue
            if record.error is not None and not os.path.lexists(record.path):
                self._change(number, is_outdated=True)  # The bad file has been deleted, unless it has moved.
            stray = number, record.path, *record.stamp, record.images[0].sha256
            self._tables.run("INSERT INTO strays VALUES (?, ?, ?, ?, ?)", *stray)

    def _follow_moves(self) -> None:
        if not self._tables.one("SELECT 1 FROM strays"):
            return
        answered = "SELECT 1 FROM done WHERE path = ?"
        free = (entry.path for entry in self._entries if not self._tables.one(answered, entry.path))
        moves = Moves(free, os.path.realpath(self._results.name))
        for path, *stored in self._tables.all("SELECT path, size, mtime_ns, sha256 FROM strays"):
            moves.learn(path, functools.partial(self._is_proved_same, *stored))
        for number, (_, record) in enumerate(self._results.rows() if moves else ()):
            if record and self._tables.one("SELECT 1 FROM strays WHERE number = ?", number):
                path = moves.destination(record.path)
                entry = self._entries.find(path) if path else None
                if entry:
                    self._judge(number, record, entry, path=entry.path, source=entry.name)

    def _judge(self, number: int, record: StoredRecord, entry: Entry, **change: object) -> None:
        """Notes whether this row stays, and how it changes if it does."""
        _, page, prompt = record.key
        if record.error is not None:
            if page is None or self._selection is None or page in self._selection:
                self._tables.run(
                    "INSERT OR REPLACE INTO failed VALUES (?, ?)", entry.path, record.error.kind == "input"
                )
                change["is_outdated"] = True
        elif prompt not in entry.prompts:
            self._refuse(f"another prompt for {entry.name}")
        else:
            stamp, stored = stamp_of(entry.path), record.stamp
            done = entry.path, page or 0, entry.prompts.index(prompt), record.pages
            is_current = stamp is None or self._is_same(entry.path, stamp, stored, record.images[0].sha256)
            if is_current is False or not self._tables.run("INSERT OR IGNORE INTO done VALUES (?, ?, ?, ?)", *done):
                change["is_outdated"] = True
            elif is_current and stamp and stamp != stored:
                change["size"], change["mtime_ns"] = stamp
        shard, own = record.batch.get("shard"), self._common.get("shard")
        if shard and own and shard != own and (shard["number"], shard["of"]) == (own["number"], own["of"]):
            change["shard"] = own  # Files have come or gone, and `merge` would look for the old number.
        if change:
            self._change(number, **change)

    def _is_same(self, path: str, stamp: Stamp, stored: Stamp, sha256: str | None) -> bool | None:
        """The file is read only when its size is the same and its time is not. `None` if it then cannot be."""
        if stamp == stored or stamp[0] != stored[0]:
            return stamp == stored
        found = self._sha256(path)
        return None if found is None else found == sha256

    def _is_proved_same(self, size: int, mtime_ns: int, sha256: str | None, path: str) -> bool:
        stamp = stamp_of(path)
        return bool(stamp and self._is_same(path, stamp, (size, mtime_ns), sha256))

    def _change(self, number: int, **change: object) -> None:
        self._tables.run("INSERT OR REPLACE INTO changes VALUES (?, ?)", number, json.dumps(change))

    def _refuse(self, what: str) -> None:
        raise UsageError(f"{self._results.name} was made with {what}, and a mix would be misleading. {_WAY_OUT}")


def _sha256(path: str) -> str | None:
    try:
        return as_source(path).sha256()
    except InputError:
        return None
