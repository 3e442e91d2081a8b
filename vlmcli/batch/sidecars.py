"""Captions in text files beside their images."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from vlmcli.batch.listing import Entry
from vlmcli.batch.names import is_image_name
from vlmcli.batch.results import explain_write_errors
from vlmcli.batch.rows import Fields
from vlmcli.errors import UsageError


class Sidecars:
    """`b.jpg` gets `b.txt`. Where two files would share that, each keeps its suffix: `a.jpg.txt`, `a.png.txt`.

    Names depend on what is in the folder, not on what a run selects, so shards and filters agree on them.
    """

    def __init__(self, entries: Sequence[Entry], prefix: str = "", suffix: str = "", overwrite: bool = False) -> None:
        self.overwrite, self._prefix, self._suffix = overwrite, prefix, suffix
        folders: dict[str, set[str]] = {}
        for entry in entries:
            if len(entry.prompts) > 1:
                raise UsageError(f"{entry.name} has {len(entry.prompts)} prompts, but a sidecar holds one answer.")
            folder, name = os.path.split(entry.path)
            folders.setdefault(folder, set()).add(name)
        self._shared = {os.path.join(folder, name) for folder in folders for name in _clashing(folder, folders[folder])}

    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str:
        if pages > 1:
            return f"{image}.page-{page}.txt"
        return f"{image if image in self._shared else os.path.splitext(image)[0]}.txt"

    def write(self, fields: Fields, *, replace: bool) -> bool:
        """Whether it was written. The file appears whole or not at all."""
        path = self._path_for(fields)
        if not replace and os.path.lexists(path):
            return False
        draft = os.path.join(os.path.dirname(path), f".vlmcli-{os.urandom(6).hex()}.tmp")
        try:
            with explain_write_errors(path):
                with open(draft, "xb") as file:
                    file.write(self._content(fields))
                    file.flush()
                    os.fsync(file.fileno())
                if not replace:
                    with suppress(OSError):  # Unlike a rename, a link never replaces; but FAT and some shares lack it.
                        os.link(draft, path)
                        return True
                    if os.path.lexists(path):
                        return False
                os.replace(draft, path)
                return True
        finally:
            with suppress(OSError):
                os.remove(draft)

    def withdraw(self, fields: Fields) -> None:
        """Removes an outdated record's sidecar, unless someone has edited it."""
        if fields["error"] is None:
            path, content = self._path_for(fields), self._content(fields)
            with suppress(OSError):
                with open(path, "rb") as file:
                    is_ours = file.read(len(content) + 1) == content
                if is_ours:
                    os.remove(path)

    def _path_for(self, fields: Fields) -> str:
        return self.path_of(fields["batch"]["path"], fields["images"][0]["page"], fields["batch"]["pages"])

    def _content(self, fields: Fields) -> bytes:
        return f"{self._prefix}{fields['text'].strip()}{self._suffix}\n".encode(errors="replace")


def _clashing(folder: str, listed: set[str]) -> list[str]:
    """Compared as a file system that ignores case would, since the folder may be copied to one."""
    try:
        names = listed | set(filter(is_image_name, os.listdir(folder)))
    except (OSError, ValueError):
        names = listed
    folded = {name: unicodedata.normalize("NFC", name).casefold() for name in names}
    stems = {name: os.path.splitext(plain)[0] for name, plain in folded.items()}
    counts, whole = Counter(stems.values()), set(folded.values())
    return [
        name
        for name in listed
        if counts[stems[name]] > 1 or re.sub(r"\.page-\d+$", "", stems[name]) in whole or folded[name].endswith(".txt")
    ]
