"""One run of a batch: work out what is left, have it answered, and keep each record as it comes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from vlmcli.batch.fingerprint import Fingerprint
from vlmcli.batch.listing import Entry, Shard
from vlmcli.batch.names import is_document_name
from vlmcli.batch.results import DiskFullError, Results
from vlmcli.batch.resume import Pending, Resumption
from vlmcli.batch.rows import FORMAT_VERSION, Fields
from vlmcli.batch.sidecars import Sidecars
from vlmcli.batch.tasks import Task, tasks_of
from vlmcli.errors import InputError, VlmError
from vlmcli.images import PageSelection, release_memory, render, render_peak_bytes
from vlmcli.record import Record
from vlmcli.units import MIB

# Takes the tasks and about how many there are, and gives their records in any order.
Answerer = Callable[[Iterator[Task], int], Generator[tuple[Task, Record], None, None]]

_LOOKAHEAD = 64
_TRIAL_SIZE, _TRIAL_BYTES = (16, 16), 32 * MIB


@dataclass
class Tally:
    """Counts of items. `expected` is this run's share; it is an estimate until every document has been opened."""

    expected: int = 0
    done: int = 0
    failed: int = 0
    downscaled: int = 0
    skipped: int = 0  # Done by an earlier run, or their sidecar exists.
    sidecars_kept: int = 0  # Answered, but a file was in the sidecar's place.


class Batch:
    def __init__(
        self,
        entries: Sequence[Entry],
        settings: Fingerprint,
        *,
        results: Results | None = None,
        sidecars: Sidecars | None = None,
        selection: PageSelection | None = None,
        shard: Shard | None = None,
        overwrite: bool = False,
    ) -> None:
        """Reads the results, and refuses those of another batch. Nothing is written before `run`."""
        self.tally = Tally()
        self._results, self._sidecars, self._selection = results, sidecars, selection
        self._entries = [entry for entry in entries if shard.holds(entry)] if shard else entries
        self._common: Fields = {"settings": settings}
        if selection:
            self._common["selection"] = selection.ranges
        if shard:
            files = {"files": len(self._entries), "all_files": len(entries)}
            self._common["shard"] = {"number": shard.number, "of": shard.of, **files}
        self._resumption = Resumption(results, settings, selection) if results and not overwrite else None
        self._is_ready = False
        if self._resumption:
            self._pending = self._resumption.pending(self._entries)
            self.tally.skipped = self._resumption.kept
        else:
            self._pending = [Pending(entry) for entry in self._entries]
        self.tally.expected = sum(len(pending.entry.prompts) for pending in self._pending)

    def run(self, answer: Answerer) -> Generator[tuple[Fields, str | None], None, None]:
        """Each new record once it is stored, with the reason if its item failed."""
        if self._resumption:
            self._make_ready()
        with closing(self._answers(answer)) as answers:
            for task, record in answers:
                yield self._keep(task, record)
        self._make_ready()
        if self._results:
            self._results.append(None)

    def _answers(self, answer: Answerer) -> Generator[tuple[Task, Record], None, None]:
        """No model is fetched and no engine started before a readable item turns up."""
        tasks = self._tasks()
        for task in tasks:
            if error := _why_unreadable(task):
                yield task, task.failure(error)
                continue
            first = [task, *itertools.islice(tasks, _LOOKAHEAD)]
            yield from answer(itertools.chain(first, tasks), max(len(first), self.tally.expected))

    def _tasks(self) -> Iterator[Task]:
        """Headers are read as their turn comes, so a large batch starts at once and its memory stays flat."""
        found = documents = pages = 0
        questions_left = self.tally.expected
        documents_left = sum(is_document_name(pending.entry.path) for pending in self._pending)
        for pending in self._pending:
            entry, is_document = pending.entry, is_document_name(pending.entry.path)
            if not is_document and self._is_captioned(entry):
                self.tally.skipped += 1
                tasks = []
            else:
                every = list(tasks_of(pending, self._selection))
                tasks = [task for task in every if not self._is_captioned(entry, task.page, task.pages)]
                self.tally.skipped += len(every) - len(tasks)
            found, questions_left = found + len(tasks), questions_left - len(entry.prompts)
            if is_document:
                documents, documents_left = documents + 1, documents_left - 1
                pages += max(0, len(tasks) - len(entry.prompts))
            self.tally.expected = found + questions_left + documents_left * pages // max(1, documents)
            yield from tasks

    def _is_captioned(self, entry: Entry, page: int | None = None, pages: int = 0) -> bool:
        """Without a results file, the sidecars are what says that an item is done."""
        if self._results or self._sidecars is None or self._sidecars.overwrite:
            return False
        return os.path.lexists(self._sidecars.path_of(entry.path, page, pages))

    def _make_ready(self) -> None:
        """`--overwrite` waits for the first record, so that a run which cannot start destroys nothing."""
        if self._is_ready or self._results is None:
            return
        self._is_ready = True
        if self._resumption is None:
            self._results.rewrite(())
            return
        self._resumption.tidy(self._sidecars.withdraw if self._sidecars else None)
        if self._sidecars:  # A run may have been killed between a record and its sidecar.
            listed = {entry.path for entry in self._entries}
            for _, fields in self._results.rows():
                path = fields["batch"]["path"] if fields and fields["error"] is None else None
                if fields and path in listed and os.path.exists(str(path)):
                    self._sidecars.write(fields, replace=False)

    def _keep(self, task: Task, record: Record) -> tuple[Fields, str | None]:
        size, mtime_ns = task.stamp or (None, None)
        own = {"path": task.entry.path, "size": size, "mtime_ns": mtime_ns, "pages": task.pages}
        fields = replace(record, prompt=task.prompt).to_dict()
        fields["batch"] = {"version": FORMAT_VERSION, **own, **self._common}
        problem = record.error.message if record.error else None
        self._make_ready()
        if self._results:
            self._results.append(fields)
        if self._sidecars and not problem:
            try:
                self.tally.sidecars_kept += not self._sidecars.write(fields, replace=self._sidecars.overwrite)
            except DiskFullError:
                raise
            except InputError as error:
                problem = str(error)
        if problem:
            self.tally.failed += 1
        else:
            self.tally.done += 1
            self.tally.downscaled += record.images[0].downscaled
        return fields, problem


def _why_unreadable(task: Task) -> VlmError | None:
    """Half a JPEG has a good header, so it takes decoding to tell. That is tried when it is cheap or failed before."""
    if isinstance(task.image, VlmError):
        return task.image
    if not task.was_unreadable and render_peak_bytes(task.image, _TRIAL_SIZE) > _TRIAL_BYTES:
        return None
    try:
        render(task.image, _TRIAL_SIZE)
    except VlmError as error:
        return error
    finally:
        release_memory()
    return None
