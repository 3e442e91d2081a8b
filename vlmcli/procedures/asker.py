"""A procedure's way to the model."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from vlmcli.errors import UsageError
from vlmcli.procedures.merge import Totals
from vlmcli.record import Record
from vlmcli.session.request import Request
from vlmcli.session.runner import OnNotice, OnReasoning, OnText, Runner

_DECODING = threading.Lock()


@dataclass(frozen=True)
class Listener:
    """Hears an answer as it is written. The callbacks run on vlmcli's own threads, and must return quickly."""

    on_text: OnText | None = None
    on_notice: OnNotice | None = None
    on_reasoning: OnReasoning | None = None


@dataclass
class _Ledger:
    totals: Totals = field(default_factory=Totals)
    pending: set[Future[Record]] = field(default_factory=set)
    is_cancelled: bool = False
    has_streamed: bool = False


class Asker:
    """Serves one item, and counts what each of its requests costs. Any thread may cancel it."""

    def __init__(self, runner: Runner, listener: Listener) -> None:
        self.runner, self._listener, self._ledger = runner, listener, _Ledger()
        self.has_begun = threading.Event()  # Its first request is in the queue, or there will be none.

    def ask(self, request: Request) -> Record:
        return self.ask_all([request])[0]

    def ask_all(self, requests: Iterable[Request]) -> list[Record]:
        """They are in the engine together. The first failure is raised."""
        return self._results([self._submit(request, Listener()) for request in requests])

    def answer(self, request: Request) -> Record:
        """Asks the request whose text is the item's answer, so the listener hears it as it is written."""
        self._ledger.has_streamed |= self._listener.on_text is not None
        return self._results([self._submit(request, self._listener)])[0]

    def quiet(self) -> Asker:
        """For an inner procedure, whose answer is only a step."""
        inner = copy.copy(self)
        inner._listener = Listener(on_notice=self._listener.on_notice)
        return inner

    def tell(self, notice: str) -> None:
        """Says at once what the record's notices will say later."""
        if self._listener.on_notice:
            self._listener.on_notice(notice)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Held while a procedure reads a file itself. The plan has room to decode only one at a time."""
        with _DECODING, self.runner.decoding():
            yield

    def finish(self, record: Record) -> Record:
        """The item's record, with the cost of all its requests."""
        if self._listener.on_text and record.text and not self._ledger.has_streamed:
            self._listener.on_text(record.text, record.logprobs or ())
        record = self._ledger.totals.applied_to(record)
        return self.runner.with_startup(record) if record.estimated_seconds else record

    def cancel(self) -> None:
        self._ledger.is_cancelled = True
        self.has_begun.set()
        for future in self._ledger.pending.copy():
            future.cancel()

    def _submit(self, request: Request, listener: Listener) -> Future[Record]:
        try:
            future = self.runner.submit(request, listener.on_text, listener.on_notice, listener.on_reasoning)
        except UsageError:  # The runner has been closed; any other failure comes through the future.
            raise CancelledError from None
        self._ledger.pending.add(future)
        self.has_begun.set()
        if self._ledger.is_cancelled:
            future.cancel()
        return future

    def _results(self, futures: list[Future[Record]]) -> list[Record]:
        records = []
        try:
            for future in futures:
                records.append(future.result())
                self._ledger.totals.add(records[-1])
        finally:
            for future in futures:
                future.cancel()
            self._ledger.pending.difference_update(futures)
        return records


# For Ray it must be picklable.
Procedure = Callable[[Asker, Request], Record]
