"""Answers in files beside their images."""

from __future__ import annotations

import functools
import itertools
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.batch.scratch import Scratch
from vlmcli.batch.sidecars.names import ShortNames
from vlmcli.errors import InputError, UsageError
from vlmcli.system.outputs import explain_write_errors, is_draft, replacing, require_writable

_MOST_NAMED = 10


class Sidecars(ABC):
    """One kind of sidecar. An item is named by its image's path, its page, and the pages of its document."""

    def __init__(self, entries: Entries) -> None:
        self._drafts: set[str] = set()
        self._outdated: list[str] = []
        self._outdated_count = 0
        self.why_folder_is_closed = functools.lru_cache(maxsize=64)(_why_closed)
        for entry in entries:
            if len(entry.prompts) > 1:
                raise UsageError(f"{entry.name} has {len(entry.prompts)} prompts, but a sidecar holds one answer.")
        for folder in _folders_of(entries):
            with suppress(OSError, ValueError), os.scandir(folder) as scan:
                self._drafts.update(item.path for item in scan if is_draft(item.name, (".txt", ".xmp")))

    @abstractmethod
    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str: ...

    @abstractmethod
    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool: ...

    @abstractmethod
    def write(self, record: StoredRecord, *, replace: bool) -> bool:
        """Whether the answer is in it now, rather than a text that was there. It changes whole or not at all."""

    @abstractmethod
    def withdraw(self, record: StoredRecord) -> None:
        """Removes an outdated record's answer, unless the user has edited it."""

    def is_done(self, image: str, page: int | None = None, pages: int = 0) -> bool:
        """For a run without a results file. An outdated sidecar that cannot be renewed is noted for `notices`."""
        if not self.is_written(image, page, pages):
            return False
        path = self.path_of(image, page, pages)
        with suppress(OSError, InputError):
            if os.stat(image).st_mtime_ns > os.stat(path).st_mtime_ns:
                if (is_current := self._is_current(image)) is not None:
                    return is_current
                self._outdated_count += 1
                self._outdated = [*self._outdated, path][:_MOST_NAMED]
        return True

    def notices(self) -> list[str]:
        """For the end of a run."""
        more = self._outdated_count - len(self._outdated)
        named = [
            f"{path} is older than its image, and was kept. Delete it to have it renewed." for path in self._outdated
        ]
        return named + [f"Likewise for {more:,} more sidecars. --overwrite renews all."] * (more > 0)

    def _is_current(self, image: str) -> bool | None:
        """Whether its sidecar was written for the image as it is, if the sidecar says."""
        return None

    def why_unwritable(self, image: str, page: int | None = None, pages: int = 0) -> InputError | None:
        """What can be told before the item is computed."""
        try:
            require_writable(self.path_of(image, page, pages))
        except InputError as error:
            return InputError(str(error))
        return self.why_folder_is_closed(os.path.dirname(image))

    def restore(self, record: StoredRecord) -> None:
        if not self.is_written(*_item_of(record)):
            self.write(record, replace=False)

    def remove_drafts(self) -> None:
        """Those that have been there since this run began. Another shard's would have been renamed by now."""
        for draft in self._drafts:
            with suppress(OSError):
                os.remove(draft)

    def path_for(self, record: StoredRecord) -> str:
        return self.path_of(*_item_of(record))


class TextSidecars(Sidecars):
    def __init__(self, entries: Entries, prefix: str = "", suffix: str = "", one_line: bool = False) -> None:
        super().__init__(entries)
        self._prefix, self._suffix, self._one_line = prefix, suffix, one_line
        self._name = ShortNames(entries, ".txt")

    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str:
        return f"{image}.page-{page}.txt" if pages > 1 else self._name(image)

    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool:
        return os.path.lexists(self.path_of(image, page, pages))

    def write(self, record: StoredRecord, *, replace: bool) -> bool:
        path = self.path_for(record)
        if not replace and os.path.lexists(path):
            return False
        if os.path.islink(path):  # What it points to may be shared.
            with explain_write_errors(path):
                os.remove(path)
        with replacing(path) as file:
            file.write(self._content(record))
        return True

    def withdraw(self, record: StoredRecord) -> None:
        path, content = self.path_for(record), self._content(record)
        with suppress(OSError, InputError):
            require_writable(path)
            with open(path, "rb") as file:
                is_ours = file.read(len(content) + 1) == content
            if is_ours:
                os.remove(path)

    def _content(self, record: StoredRecord) -> bytes:
        text = f"{self._prefix}{record.text.strip()}{self._suffix}"
        return f"{' '.join(text.split()) if self._one_line else text}\n".encode(errors="replace")


def _item_of(record: StoredRecord) -> tuple[str, int | None, int]:
    return record.path, record.page, record.pages


def _folders_of(entries: Entries) -> Iterator[str]:
    seen = Scratch("CREATE TABLE seen (folder PRIMARY KEY)")
    for folder, _ in itertools.groupby(os.path.dirname(entry.path) for entry in entries):
        if seen.run("INSERT OR IGNORE INTO seen VALUES (?)", folder):
            yield folder


def _why_closed(folder: str) -> InputError | None:
    """Tries to write there, since permissions do not reveal a read-only disk or share."""
    try:
        tempfile.TemporaryFile(dir=folder, prefix=".").close()
    except (FileNotFoundError, NotADirectoryError, ValueError):  # Reading the image will say so.
        return None
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        return InputError(f"Cannot write sidecars in {folder}: {reason}. Make it writable, or use -o alone.")
    return None
