"""Running procedures: for one item, or for many side by side. Every front end comes through here."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import closing, suppress
from typing import TypeVar

from vlmcli.errors import ERRORS, VlmError
from vlmcli.procedures.asker import Asker, Listener, Procedure
from vlmcli.procedures.choosing import answer
from vlmcli.record import Record
from vlmcli.session.records import failed
from vlmcli.session.request import Request
from vlmcli.session.runner import Runner
from vlmcli.settings import DEFAULT_SEQUENCES
from vlmcli.system.waiting import next_in, result_of

Key = TypeVar("Key")
Result = TypeVar("Result")
_NOBODY = Listener()
_HEAD_START_SECONDS = 0.5  # Items reach the engine in their order, unless one is slow to prepare.
_SPARE_ITEMS = 4  # Planned while the engine is full.


def submit(
    runner: Runner, request: Request, listener: Listener = _NOBODY, procedure: Procedure = answer
) -> Future[Record]:
    """Returns at once. The future ends with the record or a `VlmError`, and can be cancelled at any time."""
    return _start(Asker(runner, listener), request, procedure)


def _start(asker: Asker, request: Request, procedure: Procedure) -> Future[Record]:
    asker.runner.check_open()
    result = Future[Record]()

    def work() -> None:
        with suppress(InvalidStateError):  # It was cancelled meanwhile.
            try:
                record = asker.finish(procedure(asker, request))
            except CancelledError:
                result.cancel()
            except Exception as error:
                result.set_exception(error)
            else:
                result.set_result(record)

    result.add_done_callback(lambda _: asker.cancel())
    threading.Thread(target=work, name="vlmcli-procedure", daemon=True).start()
    return result


def run(runner: Runner, request: Request, listener: Listener = _NOBODY, procedure: Procedure = answer) -> Record:
    future = submit(runner, request, listener, procedure)
    try:
        return result_of(future)
    finally:
        future.cancel()  # After a KeyboardInterrupt, the engine must not go on.


def run_many(
    runner: Runner, items: Iterable[tuple[Key, Request | Record]], procedure: Procedure = answer
) -> Generator[tuple[Key, Record], None, None]:
    """Records in the order in which they finish, failures included. `items` is read only a little ahead.

    An item that is a record already, such as the failure to read its image, is passed through.
    """
    pending: dict[Future[Record], tuple[Key, Request]] = {}
    finished: queue.SimpleQueue[Future[Record]] = queue.SimpleQueue()
    window = min(runner.workload.jobs, runner.settings.parallel or DEFAULT_SEQUENCES) + _SPARE_ITEMS

    def collect() -> tuple[Key, Record]:
        future = next_in(finished)
        key, request = pending.pop(future)
        try:
            return key, future.result()
        except VlmError as error:
            return key, failed(error, request)

    try:
        for key, item in items:
            if isinstance(item, Record):
                yield key, item
                continue
            future = _start(asker := Asker(runner, _NOBODY), item, procedure)
            asker.has_begun.wait(_HEAD_START_SECONDS)
            pending[future] = key, item
            future.add_done_callback(finished.put)
            while len(pending) >= window or not finished.empty():
                yield collect()
        while pending:
            yield collect()
    finally:
        for future in pending:
            future.cancel()


def run_in_order(runner: Runner, items: Iterable[Request | Record], procedure: Procedure = answer) -> Iterator[Record]:
    with closing(run_many(runner, enumerate(items), procedure)) as results:
        yield from in_turn(results)


def in_turn(results: Iterable[tuple[int, Result]]) -> Iterator[Result]:
    """By their numbers, which start at 0, and each as soon as all before it have come."""
    early: dict[int, Result] = {}
    turn = 0
    for number, result in results:
        early[number] = result
        while turn in early:
            yield early.pop(turn)
            turn += 1


def raise_if_hopeless(runner: Runner, record: Record) -> None:
    """A model or an engine that cannot start would fail every item in the same way."""
    if record.error and record.error.kind != "input" and (record.error.kind == "model" or runner.is_unusable):
        raise ERRORS[record.error.kind](record.error.message)
