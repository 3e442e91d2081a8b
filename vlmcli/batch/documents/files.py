"""Documents on the disk. Pages go into a batch's results first, in a hidden folder, so that a run resumes by page."""

from __future__ import annotations

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vlmcli.batch.inputs.entries import Entries, Entry, Shard
from vlmcli.batch.results.file import Results, open_results
from vlmcli.batch.results.stored import Json, StoredRecord
from vlmcli.batch.resume.pending import page_numbers
from vlmcli.batch.scratch import Scratch
from vlmcli.documents.writers import SUFFIXES, write_pages
from vlmcli.errors import InputError, UsageError
from vlmcli.images import PageSelection, as_source
from vlmcli.images.source import is_url
from vlmcli.system.outputs import Output, create_private, explain_write_errors, refuse_inputs, remove_drafts_of

_STATE = ".vlmcli-read"
_LONGEST_TEXT_BYTES = 1 << 26


@dataclass(frozen=True)
class Destination:
    """What `-o` names. `lists` are the inputs that are not documents themselves."""

    name: str
    to: str
    lists: Sequence[str] = ()
    overwrite: bool = False
    on_notice: Callable[[str], None] = lambda _: None


class StoredPages:
    """The selected pages of earlier runs and of this one, by file and in order."""

    def __init__(self, results: Results, selection: PageSelection | None) -> None:
        self._results: Results | None = results
        self._selection = selection
        self._table = Scratch("CREATE TABLE pages (path, page, row, PRIMARY KEY (path, page))")

    def add(self, record: StoredRecord) -> bool:
        """Whether its file now has all its pages."""
        self._load()
        path = self._insert(record)
        (count,) = self._table.one("SELECT count(*) FROM pages WHERE path = ?", path) or (0,)
        return bool(count >= len(page_numbers(record.pages, self._selection)))

    def of(self, entry: Entry) -> Iterator[StoredRecord]:
        self._load()
        rows = self._table.all("SELECT row FROM pages WHERE path = ? ORDER BY page", entry.path)
        return (StoredRecord(json.loads(row)) for (row,) in rows)

    def _load(self) -> None:
        """Call it after the batch has begun, since that drops the rows of files that have changed."""
        results, self._results = self._results, None
        for _, record in results.rows() if results else ():
            if record:
                self._insert(record)

    def _insert(self, record: StoredRecord) -> str:
        path, page, _ = record.key
        if page is None or self._selection is None or page in self._selection:
            self._table.run("INSERT OR REPLACE INTO pages VALUES (?, ?, ?)", path, page or 0, json.dumps(record.json))
        return path


class OneFile:
    """Every page in the file that the user named. Its journal goes once it is whole."""

    def __init__(self, destination: Destination, entries: Entries) -> None:
        self._name, self._to, self._entries = destination.name, destination.to, entries
        refuse_inputs(self._name, destination.lists)
        sources = map(_source_of, entries)
        self._output = Output(self._name, sources, destination.overwrite, destination.on_notice, _is_text)
        self._output.check()
        self._is_doubtful = not destination.overwrite and self._output.state() == "unproved"
        path = Path(os.path.realpath(self._name))
        self._journal = path.with_name(f".{path.name}.pages.jsonl")
        self._is_begun = self._journal.exists()
        self._needs_journal = True

    @contextmanager
    def journal(self) -> Iterator[Results]:
        try:
            with _open_journal(self._journal) as results:
                remove_drafts_of(self._name)
                yield results
        finally:
            with suppress(OSError):
                if not (self._needs_journal and self._journal.stat().st_size):
                    self._journal.unlink()
                    self._journal.with_name(f".{self._journal.name}.lock").unlink()

    def keep(self, record: StoredRecord, pages: StoredPages) -> None:
        """A text without a stamp is taken for an earlier reading only if it has most words of the first page."""
        if not self._is_doubtful or record.error or not record.text:
            return
        self._is_doubtful = False
        words = re.findall(r"\w+", "".join(write_pages([record.json], self._to, "")))
        known = set(re.findall(r"\w+", Path(self._name).read_text("utf-8", "replace")))
        if 2 * sum(word in known for word in words) <= len(words):
            self._needs_journal = self._is_begun
            raise self._output.refusal("foreign")

    def finish(self, pages: StoredPages) -> None:
        def every() -> Iterator[Json]:
            return (page.json for entry in self._entries for page in pages.of(entry))

        if any(page["error"] is None for page in every()):
            self._output.write(_file_of(every(), self._to, Path(self._name).stem))
        self._needs_journal = any(page["error"] for page in every())


class Folder:
    """A file for each document, at the place that it has below the folder that was named.

    A file's stamp also says which pages it was made from, so one that the user has edited stays until they change.
    The journal stays, for documents that are added and for other formats.
    """

    def __init__(self, destination: Destination, entries: Entries, shard: Shard | None) -> None:
        self._destination, self._folder, self._shard = destination, Path(destination.name), shard
        if self._folder.exists() and not self._folder.is_dir():
            raise UsageError(f"Several documents need a folder, and {self._folder} is a file. Choose another -o.")
        self._entries = Entries(filter(shard.holds, entries)) if shard else entries
        self._targets = Scratch("CREATE TABLE targets (folded PRIMARY KEY, path UNIQUE, target, written)")
        for entry in entries:  # Those of other shards too, so that all agree on the names.
            self._choose_name(entry)
        for output in map(self._output, self._entries):
            refuse_inputs(output.path, destination.lists)
            if not output.stamp():
                output.check()

    def journal(self) -> AbstractContextManager[Results]:
        name = f"pages-{self._shard.number}-of-{self._shard.of}.jsonl" if self._shard else "pages.jsonl"
        return _open_journal(self._folder / _STATE / name)

    def keep(self, record: StoredRecord, pages: StoredPages) -> None:
        if pages.add(record) and (entry := self._entries.find(record.path)):
            self._update(entry, pages)

    def finish(self, pages: StoredPages) -> None:
        """An earlier run may have ended between a document's last page and its file, or written another format."""
        for entry in self._entries:
            if not self._targets.one("SELECT 1 FROM targets WHERE path = ? AND written", entry.path):
                self._update(entry, pages)

    def _update(self, entry: Entry, pages: StoredPages) -> None:
        self._targets.run("UPDATE targets SET written = 1 WHERE path = ?", entry.path)
        output, digest, has_text = self._output(entry), hashlib.sha256(), False
        for page in pages.of(entry):
            digest.update(json.dumps([page.page, page.json.get("blocks")]).encode())
            has_text |= page.error is None
            # The hash identifies the source after a move.
            output.source_ids.update(filter(None, [page.images[0].sha256]))
        is_current = os.path.exists(output.path) and output.stamp().get("pages") == digest.hexdigest()
        if has_text and (output.overwrite or not is_current):
            records = (page.json for page in pages.of(entry))
            output.write(_file_of(records, self._destination.to, Path(output.path).stem), pages=digest.hexdigest())
        elif is_current:
            output.follow_sources()

    def _choose_name(self, entry: Entry) -> None:
        """a.md for a.pdf, and a.png.md for a.png beside it. Some file systems do not tell a.md from A.md."""
        relative = PurePosixPath(entry.relative)
        if relative.is_absolute() or ".." in relative.parts or ":" in relative.parts[0]:
            relative = PurePosixPath(relative.name)
        suffix, unique = SUFFIXES[self._destination.to], hashlib.sha256(os.fsencode(entry.name)).hexdigest()[:8]
        for stem in (relative.with_suffix(""), relative, f"{relative}.{unique}"):
            target = f"{stem}{suffix}"
            row = unicodedata.normalize("NFC", target).casefold(), entry.path, target
            if self._may_take(entry, target) and self._targets.run(
                "INSERT OR IGNORE INTO targets VALUES (?, ?, ?, 0)", *row
            ):
                return
        raise UsageError(f"{entry.name} has the name of another document in {self._folder}. Choose another -o.")

    def _may_take(self, entry: Entry, target: str) -> bool:
        """False if it is another document's. A stamp of version 1 has only the name below the input folder."""
        output = self._output(entry, target)
        stamp = output.stamp()
        if "sources" not in stamp:
            return bool(stamp.get("source", entry.relative) == entry.relative)
        with suppress(InputError):
            return not output.source_ids.isdisjoint(stamp["sources"]) or (
                as_source(entry.path).sha256() in stamp["sources"]
            )
        return False

    def _output(self, entry: Entry, target: str | None = None) -> Output:
        if target is None:
            (target,) = self._targets.one("SELECT target FROM targets WHERE path = ?", entry.path) or ("",)
        stamp = self._folder / _STATE / "written" / hashlib.sha256(os.fsencode(target)).hexdigest()[:32]
        overwrite, on_notice = self._destination.overwrite, self._destination.on_notice
        return Output(self._folder / target, [_source_of(entry)], overwrite, on_notice, stamp_path=stamp)


@contextmanager
def _open_journal(path: Path) -> Iterator[Results]:
    """It holds the documents' text, so it is private, and loses the pages of those that were deleted."""
    with open_results(str(path)) as results:
        with explain_write_errors(path):
            create_private(path)
        yield results
        if not all(os.path.lexists(record.path) for _, record in results.rows() if record):
            results.rewrite(row for row, record in results.rows() if record and os.path.lexists(record.path))


def _source_of(entry: Entry) -> str:
    """What comes from stdin or a URL has another temporary path in each run."""
    return entry.name if entry.name == "-" or is_url(entry.name) else entry.path


def _is_text(path: Path) -> bool:
    with suppress(UnicodeError):
        return path.stat().st_size < _LONGEST_TEXT_BYTES and path.read_bytes().decode().endswith("\n")
    return False


def _file_of(pages: Iterator[Json], to: str, title: str) -> Iterator[str]:
    if to == "csv":
        yield "\ufeff"  # Without the mark, Excel guesses the encoding.
    yield from write_pages(pages, to, title)
