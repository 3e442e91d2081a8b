"""Documents on the disk. Pages go into a batch's results first, in a hidden folder, so that a run resumes by page."""

from __future__ import annotations

import hashlib
import json
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from vlmcli.batch.inputs.entries import Entries, Entry, Shard
from vlmcli.batch.results.file import Results
from vlmcli.batch.results.rows import Fields, key_of
from vlmcli.batch.resume.pending import page_numbers
from vlmcli.batch.scratch import Scratch
from vlmcli.documents.writers import SUFFIXES, write_pages
from vlmcli.errors import UsageError
from vlmcli.images import PageSelection
from vlmcli.system.outputs import explain_write_errors, replacing

_STATE = ".vlmcli-read"
_STAMP_VERSION = 1


class StoredPages:
    """The selected pages of earlier runs and of this one, by file and in order."""

    def __init__(self, results: Results, selection: PageSelection | None) -> None:
        self._results: Results | None = results
        self._selection = selection
        self._table = Scratch("CREATE TABLE pages (path, page, row, PRIMARY KEY (path, page))")

    def add(self, fields: Fields) -> bool:
        """Whether its file now has all its pages."""
        self._load()
        path = self._insert(fields)
        (count,) = self._table.one("SELECT count(*) FROM pages WHERE path = ?", path) or (0,)
        return bool(count >= len(page_numbers(fields["batch"]["pages"], self._selection)))

    def of(self, entry: Entry) -> Iterator[Fields]:
        self._load()
        rows = self._table.all("SELECT row FROM pages WHERE path = ? ORDER BY page", entry.path)
        return (json.loads(row) for (row,) in rows)

    def _load(self) -> None:
        """Not before the batch has begun, when it drops the rows of files that have changed."""
        results, self._results = self._results, None
        for _, fields in results.rows() if results else ():
            if fields:
                self._insert(fields)

    def _insert(self, fields: Fields) -> str:
        path, page, _ = key_of(fields)
        if page is None or self._selection is None or page in self._selection:
            self._table.run("INSERT OR REPLACE INTO pages VALUES (?, ?, ?)", path, page or 0, json.dumps(fields))
        return path


class OneFile:
    """Every page in the file that the user named. What was stored for it goes once it is whole."""

    def __init__(self, name: str, to: str, entries: Entries) -> None:
        self._name, self._to, self._entries = name, to, entries
        if os.path.exists(name) and not os.path.isfile(name):
            raise UsageError(f"-o needs a file or a folder, and {name} is neither. Without -o, pages go to stdout.")
        if os.path.exists(name) and any(os.path.exists(e.path) and os.path.samefile(e.path, name) for e in entries):
            raise UsageError(f"{name} is both an input and the output. Choose another -o.")
        path = Path(os.path.realpath(name))
        self.journal = path.with_name(f".{path.name}.pages.jsonl")

    def keep(self, fields: Fields, pages: StoredPages) -> None:
        """It is written once, at the end."""

    def finish(self, pages: StoredPages) -> None:
        def every() -> Iterator[Fields]:
            return (page for entry in self._entries for page in pages.of(entry))

        if any(page["error"] is None for page in every()):
            _write(self._name, write_pages(every(), self._to, Path(self._name).stem))

    def clear(self) -> None:
        for path in (self.journal, self.journal.with_name(f".{self.journal.name}.lock")):
            with suppress(OSError):
                path.unlink()


class Folder:
    """A file for each document, at the place that it has below the folder that was named.

    A stamp for each says whose it is and which pages it was made from. So a file that vlmcli did not write is never
    replaced, and one that the user has edited stays until its pages change.
    """

    def __init__(self, name: str, to: str, entries: Entries, shard: Shard | None, overwrite: bool) -> None:
        self._folder, self._to, self._overwrite = Path(name), to, overwrite
        if self._folder.exists() and not self._folder.is_dir():
            raise UsageError(f"Several documents need a folder, and {name} is a file. Choose another -o.")
        self.journal = self._folder / _STATE / (f"pages-{shard.number}-of-{shard.of}.jsonl" if shard else "pages.jsonl")
        self._entries = Entries(filter(shard.holds, entries)) if shard else entries
        self._targets = Scratch("CREATE TABLE targets (folded PRIMARY KEY, path UNIQUE, target, written)")
        for entry in entries:  # Those of other shards too, so that all agree on the names.
            self._choose_name(entry)
        for entry in () if overwrite else self._entries:
            target = self._target(entry)
            if os.path.lexists(self._folder / target) and not self._stamp(target):
                raise UsageError(
                    f"{self._folder / target} exists, and vlmcli did not write it. "
                    "Choose another -o, or give --overwrite."
                )

    def keep(self, fields: Fields, pages: StoredPages) -> None:
        if pages.add(fields) and (entry := self._entries.find(fields["batch"]["path"])):
            self._update(entry, pages)

    def finish(self, pages: StoredPages) -> None:
        """An earlier run may have ended between a document's last page and its file, or written another format."""
        for entry in self._entries:
            if not self._targets.one("SELECT 1 FROM targets WHERE path = ? AND written", entry.path):
                self._update(entry, pages)

    def clear(self) -> None:
        """The pages stay, for documents that are added and for other formats."""

    def _update(self, entry: Entry, pages: StoredPages) -> None:
        self._targets.run("UPDATE targets SET written = 1 WHERE path = ?", entry.path)
        digest, has_text = hashlib.sha256(), False
        for page in pages.of(entry):
            digest.update(json.dumps([page["images"][0]["page"], page.get("blocks")]).encode())
            has_text |= page["error"] is None
        target = self._target(entry)
        path = self._folder / target
        is_current = path.exists() and self._stamp(target).get("pages") == digest.hexdigest()
        if has_text and (self._overwrite or not is_current):
            self._set_stamp(target, entry, None)
            _write(str(path), write_pages(pages.of(entry), self._to, path.stem))
            self._set_stamp(target, entry, digest.hexdigest())

    def _choose_name(self, entry: Entry) -> None:
        """a.md for a.pdf, and a.png.md for a.png beside it. Some file systems do not tell a.md from A.md."""
        relative = PurePosixPath(entry.relative)
        if relative.is_absolute() or ".." in relative.parts or ":" in relative.parts[0]:
            relative = PurePosixPath(relative.name)
        suffix, unique = SUFFIXES[self._to], hashlib.sha256(os.fsencode(entry.name)).hexdigest()[:8]
        for stem in (relative.with_suffix(""), relative, f"{relative}.{unique}"):
            target = f"{stem}{suffix}"
            folded = unicodedata.normalize("NFC", target).casefold()
            is_ours = self._stamp(target).get("source", entry.relative) == entry.relative
            if is_ours and self._targets.run(
                "INSERT OR IGNORE INTO targets VALUES (?,?,?,0)", folded, entry.path, target
            ):
                return
        raise UsageError(f"{entry.name} has the name of another document in {self._folder}. Choose another -o.")

    def _target(self, entry: Entry) -> str:
        (target,) = self._targets.one("SELECT target FROM targets WHERE path = ?", entry.path) or ("",)
        return str(target)

    def _stamp_path(self, target: str) -> Path:
        return self._folder / _STATE / "written" / hashlib.sha256(os.fsencode(target)).hexdigest()[:32]

    def _stamp(self, target: str) -> Fields:
        try:
            return dict(json.loads(self._stamp_path(target).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _set_stamp(self, target: str, entry: Entry, pages: str | None) -> None:
        stamp = {"version": _STAMP_VERSION, "source": entry.relative, "pages": pages}
        _write(str(self._stamp_path(target)), [json.dumps(stamp)])


def _write(name: str, pieces: Iterable[str]) -> None:
    with explain_write_errors(name):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with replacing(name) as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
