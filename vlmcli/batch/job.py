"""One run of a batch: work out what is left, have it answered, and keep each record as it comes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from vlmcli.batch.inputs.entries import Entries, Entry, Shard
from vlmcli.batch.inputs.names import is_document_name
from vlmcli.batch.items import BatchItem, items_of_file
from vlmcli.batch.results.file import Results
from vlmcli.batch.results.stored import FORMAT_VERSION, Json, StoredRecord
from vlmcli.batch.resume.fingerprint import Fingerprint
from vlmcli.batch.resume.pending import Pending, Resumption
from vlmcli.batch.sidecars.writer import Sidecars
from vlmcli.errors import InputError, VlmError
from vlmcli.images import PageSelection, release_memory, render, render_peak_bytes
from vlmcli.record import Record
from vlmcli.settings import Settings
from vlmcli.system.outputs import DiskFullError
from vlmcli.system.units import MIB

# Takes the items and about how many there are, and gives their records in any order.
Answerer = Callable[[Iterator[BatchItem], int], Generator[tuple[BatchItem, Record], None, None]]

_LOOKAHEAD = 64
_TRIAL_SIZE, _TRIAL_BYTES = (16, 16), 32 * MIB


@dataclass
class Tally:
    """Counts of items. `expected` is this run's share; it is an estimate until every document has been opened."""

    expected: int = 0
    under_way: int = 0
    done: int = 0
    failed: int = 0
    downscaled: int = 0
    skipped: int = 0  # Done by an earlier run, or their sidecar exists.
    sidecars_kept: int = 0  # Answered, but the sidecar had a text already.


class Batch:
    def __init__(
        self,
        entries: Entries,
        fingerprint: Fingerprint,
        settings: Settings,
        *,
        results: Results | None = None,
        sidecars: Sequence[Sidecars] = (),
        selection: PageSelection | None = None,
        shard: Shard | None = None,
        overwrite: bool = False,
        noted: Json | None = None,
    ) -> None:
        """Reads the results, and refuses those of another batch. Nothing is written before `run`.

        `noted` goes into each record's `batch` field.
        """
        self.tally, self.sidecars = Tally(), sidecars
        self._settings, self._results, self._selection, self._overwrite = settings, results, selection, overwrite
        self._entries = Entries(filter(shard.holds, entries)) if shard else entries
        pages = {"pages": str(selection.ranges)} if selection and settings.together else {}
        self._common: Json = {"settings": fingerprint | pages, **(noted or {})}
        if selection:
            self._common["selection"] = selection.ranges
        if shard:
            files = {"files": len(self._entries), "all_files": len(entries)}
            self._common["shard"] = {"number": shard.number, "of": shard.of, **files}
        resumed = None if overwrite else results
        self._resumption = Resumption(resumed, self._entries, self._common, selection) if resumed else None
        self._unfinished = self._resumption.unfinished if self._resumption else self._entries
        self._is_ready, self._documents = False, 0
        self.tally.skipped = self._resumption.kept if self._resumption else 0
        for entry in self._unfinished:
            self.tally.expected += len(entry.prompts)
            self._documents += is_document_name(entry.path)

    def run(self, answer: Answerer) -> Generator[tuple[StoredRecord, str | None], None, None]:
        """Each new record once it is stored, with the reason if its item failed."""
        self._check_folders()
        if self._resumption:
            self._make_ready()
        with closing(self._answers(answer)) as answers:
            for item, record in answers:
                yield self._keep(item, record)
        self._make_ready()
        if self._results:
            self._results.append(None)
        if self._resumption:
            self._resumption.finish()
        for sidecars in self.sidecars:
            sidecars.remove_drafts()

    def _answers(self, answer: Answerer) -> Generator[tuple[BatchItem, Record], None, None]:
        """No model is fetched and no engine started before a readable item turns up."""
        items = self._items()
        for item in items:
            if error := _why_unreadable(item):
                yield item, item.failure(error)
                continue
            first = [item, *itertools.islice(items, _LOOKAHEAD)]
            handed_over = self._counted(itertools.chain(first, items))
            with closing(answer(handed_over, max(len(first), self.tally.expected))) as answers:
                for answered in answers:
                    self.tally.under_way -= 1
                    yield answered

    def _counted(self, items: Iterable[BatchItem]) -> Iterator[BatchItem]:
        for item in items:
            self.tally.under_way += 1
            yield item

    def _items(self) -> Iterator[BatchItem]:
        """Headers are read as their turn comes, so a large batch starts at once and its memory stays flat."""
        tally = self.tally
        opened = more_pages = guessed = 0
        for entry in self._unfinished:
            is_document = is_document_name(entry.path)
            if not is_document and self._is_captioned(entry):
                tally.skipped, tally.expected = tally.skipped + 1, tally.expected - 1
                continue
            pending = self._resumption.pending(entry) if self._resumption else Pending(entry)
            items = items_of_file(pending, self._selection, self._settings)
            first = list(itertools.islice(items, 1))
            more = (first[0].of_file if first else 0) - len(entry.prompts)
            tally.expected += more
            if is_document:  # Those that are still to come are taken to be as long as those so far.
                opened, more_pages, tally.expected = opened + 1, more_pages + max(0, more), tally.expected - guessed
                guessed = (self._documents - opened) * more_pages // opened
                tally.expected += guessed
            for item in itertools.chain(first, items):
                if self._is_captioned(entry, item.page, item.pages):
                    tally.skipped, tally.expected = tally.skipped + 1, tally.expected - 1
                else:
                    error = item.error or self._why_unwritable(entry, item.page, item.pages)
                    yield replace(item, error=error) if error else item

    def _is_captioned(self, entry: Entry, page: int | None = None, pages: int = 0) -> bool:
        """Without a results file, the sidecars are what says that an item is done."""
        if self._results or self._overwrite or not self.sidecars:
            return False
        return all(sidecars.is_done(entry.path, page, pages) for sidecars in self.sidecars)

    def _why_unwritable(self, entry: Entry, page: int | None = None, pages: int = 0) -> InputError | None:
        for sidecars in self.sidecars:
            error = sidecars.why_unwritable(entry.path, page, pages)
            if error and (self._overwrite or not sidecars.is_written(entry.path, page, pages)):
                return error
        return None

    def _check_folders(self) -> None:
        """If no folder takes a sidecar, that is one failure and not one for each item."""
        first = None
        for entry in self._unfinished if self.sidecars else ():
            error = self.sidecars[0].why_folder_is_closed(os.path.dirname(entry.path))
            if error is None:
                return
            if first is None and not is_document_name(entry.path) and self._why_unwritable(entry):
                first = error
        if first:
            raise first

    def _make_ready(self) -> None:
        """`--overwrite` waits for the first record, so that a run which cannot start destroys nothing."""
        if self._is_ready or self._results is None:
            return
        self._is_ready = True
        if self._resumption is None:
            self._results.replace_all(())
            return
        for stored in self._resumption.stored(outdated=True) if self.sidecars else ():
            for sidecars in self.sidecars:
                sidecars.withdraw(stored)
        for stored in self._resumption.stored(outdated=False) if self.sidecars else ():
            for sidecars in self.sidecars if self._entries.find(stored.path) and os.path.exists(stored.path) else ():
                sidecars.restore(stored)  # A run may have been killed between a record and its sidecar.
        self._resumption.tidy()

    def _keep(self, item: BatchItem, record: Record) -> tuple[StoredRecord, str | None]:
        size, mtime_ns = item.stamp or (None, None)
        own = {"path": item.entry.path, "size": size, "mtime_ns": mtime_ns, "pages": item.pages}
        batch = {"version": FORMAT_VERSION, **own, **self._common}
        stored = StoredRecord(replace(record, prompt=item.prompt).to_dict() | {"batch": batch})
        problem = record.error.message if record.error else None
        self._make_ready()
        if self._results:
            self._results.append(stored)
        for sidecars in () if problem else self.sidecars:
            try:
                self.tally.sidecars_kept += not sidecars.write(stored, replace=self._overwrite)
            except DiskFullError:
                raise
            except InputError as error:
                problem = str(error)
        if problem:
            self.tally.failed += 1
        else:
            self.tally.done += 1
            self.tally.downscaled += any(image.downscaled for image in record.images)
        return stored, problem


def _why_unreadable(item: BatchItem) -> VlmError | None:
    """A truncated JPEG has a good header, so only decoding shows the damage.

    That is tried if it is cheap or failed before.
    """
    if item.error:
        return item.error
    if not item.was_unreadable and render_peak_bytes(item.images[0], _TRIAL_SIZE) > _TRIAL_BYTES:
        return None
    try:
        render(item.images[0], _TRIAL_SIZE)
    except VlmError as error:
        return error
    finally:
        release_memory()
    return None
