"""Which of the stored records still hold, and what that leaves to do."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from vlmcli.batch.fingerprint import Fingerprint, difference
from vlmcli.batch.listing import Entry
from vlmcli.batch.results import Results
from vlmcli.batch.rows import Fields, NotResultsError, key_of
from vlmcli.errors import InputError, UsageError
from vlmcli.images import PageSelection, as_source

Stamp = tuple[int, int]  # A file's size, and the time of its last change in nanoseconds.
Question = tuple[int | None, str]  # A page and a prompt.

_WAY_OUT = "Choose another -o, or start afresh with --overwrite."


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


@dataclass(slots=True)
class _Stored:
    """What the results say about one file."""

    stamp: Stamp | None
    pages: int = 0
    done: set[Question] = field(default_factory=set)
    was_unreadable: bool = False
    sha256: str | None = None


@dataclass
class Resumption:
    """Reads the results and changes nothing; `tidy` then makes them ready for more records.

    Answers for files that this run does not list, or cannot see, are left as they are.
    """

    results: Results
    settings: Fingerprint
    selection: PageSelection | None
    kept: int = 0  # Items of this run that are done already.
    _outdated: set[int] = field(default_factory=set)  # Numbers of rows.
    _touched: dict[int, Stamp] = field(default_factory=dict)
    _torn_bytes: int = 0

    def pending(self, entries: Sequence[Entry]) -> list[Pending]:
        try:
            stored = self._read({entry.path: entry for entry in entries})
        except NotResultsError as error:
            raise UsageError(f"{error} The file is left as it is. {_WAY_OUT}") from None
        pending = []
        for entry in entries:
            known = stored.get(entry.path)
            if known is None:
                pending.append(Pending(entry))
                continue
            wanted = {(page, prompt) for page in page_numbers(known.pages, self.selection) for prompt in entry.prompts}
            self.kept += len(wanted & known.done)
            if not wanted <= known.done:
                pending.append(Pending(entry, frozenset(known.done), known.was_unreadable))
        return pending

    def tidy(self, on_outdated: Callable[[Fields], None] | None = None) -> None:
        """Outdated rows go before their successors come, so that no item is ever in the file twice."""
        if self._outdated or self._touched:
            self.results.rewrite(self._lasting_rows(on_outdated))
        elif self._torn_bytes:
            self.results.cut(self._torn_bytes)
        self._outdated, self._touched, self._torn_bytes = set(), {}, 0

    def _lasting_rows(self, on_outdated: Callable[[Fields], None] | None) -> Iterator[bytes | Fields]:
        for number, (row, fields) in enumerate(self.results.rows()):
            if fields is None:
                continue
            if number in self._outdated:
                if on_outdated:
                    on_outdated(fields)
            elif number in self._touched:
                fields["batch"]["size"], fields["batch"]["mtime_ns"] = self._touched[number]
                yield fields
            else:
                yield row

    def _read(self, listed: dict[str, Entry]) -> dict[str, _Stored]:
        stored: dict[str, _Stored] = {}
        for number, (row, fields) in enumerate(self.results.rows()):
            if self._torn_bytes:  # It was not the last row, so cutting will not do.
                self._outdated.add(number - 1)
            self._torn_bytes = 0 if fields else len(row)
            if fields is None:
                continue
            path, page, prompt = key_of(fields)
            entry, batch = listed.get(path), fields["batch"]
            if fields["error"] is None and batch["settings"] != self.settings:
                self._refuse(difference(batch["settings"], self.settings))
            if not row.endswith(b"\n"):  # Whole but for its line end, which writing it again adds.
                self._touched[number] = batch["size"], batch["mtime_ns"]
            if entry is None:
                if fields["error"] is not None and batch["size"] is not None and stamp_of(path) is None:
                    self._outdated.add(number)  # The bad file has been deleted, which settles it.
                continue
            known = stored.get(path) or stored.setdefault(entry.path, _Stored(stamp_of(path)))
            if fields["error"] is not None:
                if page is None or self.selection is None or page in self.selection:
                    known.was_unreadable |= fields["error"]["kind"] == "input"
                    self._outdated.add(number)
            elif prompt not in entry.prompts:
                self._refuse(f"another prompt for {entry.name}")
            elif (page, prompt) in known.done or not self._is_current(number, fields, known):
                self._outdated.add(number)
            else:
                known.pages = batch["pages"]
                known.done.add((page, entry.prompts[entry.prompts.index(prompt)]))  # One copy of the text for all.
        return stored

    def _is_current(self, number: int, fields: Fields, known: _Stored) -> bool:
        """The file is read only when its size is the same and its time is not."""
        batch = fields["batch"]
        if known.stamp in (None, (batch["size"], batch["mtime_ns"])):
            return True
        assert known.stamp
        if known.stamp[0] != batch["size"]:
            return False
        try:
            known.sha256 = known.sha256 or as_source(batch["path"]).sha256()
        except InputError:
            return True
        if known.sha256 == fields["images"][0].get("sha256"):
            self._touched[number] = known.stamp
            return True
        return False

    def _refuse(self, what: str | None) -> None:
        raise UsageError(f"{self.results.name} was made with {what}, and a mix would be misleading. {_WAY_OUT}")
