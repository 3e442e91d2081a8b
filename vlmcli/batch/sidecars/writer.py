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
from vlmcli.batch.results.rows import Fields, key_of
from vlmcli.batch.results.writing import explain_write_errors, is_sidecar_draft, replacing
from vlmcli.batch.scratch import Scratch
from vlmcli.batch.sidecars.names import ShortNames
from vlmcli.errors import InputError, UsageError


class Sidecars(ABC):
    """One kind of sidecar. An item is named by its image's path, its page, and the pages of its document."""

    def __init__(self, entries: Entries) -> None:
        self._drafts: set[str] = set()
        self.why_folder_is_closed = functools.lru_cache(maxsize=64)(_why_closed)
        for entry in entries:
            if len(entry.prompts) > 1:
                raise UsageError(f"{entry.name} has {len(entry.prompts)} prompts, but a sidecar holds one answer.")
        for folder in _folders_of(entries):
            with suppress(OSError, ValueError), os.scandir(folder) as scan:
                self._drafts.update(item.path for item in scan if item.name[0] == "." and is_sidecar_draft(item.name))

    @abstractmethod
    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str: ...

    @abstractmethod
    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool: ...

    @abstractmethod
    def write(self, fields: Fields, *, replace: bool) -> bool:
        """Whether the answer is in it now, rather than a text that was there. It changes whole or not at all."""

    @abstractmethod
    def withdraw(self, fields: Fields) -> None:
        """Takes back an outdated record's answer, unless someone has edited it."""

    def why_unwritable(self, image: str, page: int | None = None, pages: int = 0) -> InputError | None:
        """What can be told before the item is computed."""
        return self.why_folder_is_closed(os.path.dirname(image))

    def restore(self, fields: Fields) -> None:
        if not self.is_written(*_item_of(fields)):
            self.write(fields, replace=False)

    def remove_drafts(self) -> None:
        """Those that have been there since this run began. Another shard's would have been renamed by now."""
        for draft in self._drafts:
            with suppress(OSError):
                os.remove(draft)

    def path_for(self, fields: Fields) -> str:
        return self.path_of(*_item_of(fields))


class TextSidecars(Sidecars):
    def __init__(self, entries: Entries, prefix: str = "", suffix: str = "", one_line: bool = False) -> None:
        super().__init__(entries)
        self._prefix, self._suffix, self._one_line = prefix, suffix, one_line
        self._name = ShortNames(entries, ".txt")

    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str:
        return f"{image}.page-{page}.txt" if pages > 1 else self._name(image)

    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool:
        return os.path.lexists(self.path_of(image, page, pages))

    def write(self, fields: Fields, *, replace: bool) -> bool:
        path = self.path_for(fields)
        if not replace and os.path.lexists(path):
            return False
        if os.path.islink(path):  # What it points to may be shared.
            with explain_write_errors(path):
                os.remove(path)
        with replacing(path) as file:
            file.write(self._content(fields))
        return True

    def withdraw(self, fields: Fields) -> None:
        path, content = self.path_for(fields), self._content(fields)
        with suppress(OSError):
            with open(path, "rb") as file:
                is_ours = file.read(len(content) + 1) == content
            if is_ours:
                os.remove(path)

    def _content(self, fields: Fields) -> bytes:
        text = f"{self._prefix}{fields['text'].strip()}{self._suffix}"
        return f"{' '.join(text.split()) if self._one_line else text}\n".encode(errors="replace")


def _item_of(fields: Fields) -> tuple[str, int | None, int]:
    return *key_of(fields)[:2], fields["batch"]["pages"]


def _folders_of(entries: Entries) -> Iterator[str]:
    seen = Scratch("CREATE TABLE seen (folder PRIMARY KEY)")
    for folder, _ in itertools.groupby(os.path.dirname(entry.path) for entry in entries):
        if seen.run("INSERT OR IGNORE INTO seen VALUES (?)", folder):
            yield folder


def _why_closed(folder: str) -> InputError | None:
    """Only trying tells: permissions say nothing of a read-only disk or share."""
    try:
        tempfile.TemporaryFile(dir=folder, prefix=".").close()
    except (FileNotFoundError, NotADirectoryError, ValueError):  # Reading the image will say so.
        return None
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        return InputError(f"Cannot write sidecars in {folder}: {reason}. Make it writable, or use -o alone.")
    return None
