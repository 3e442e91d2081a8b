"""A model made ready to answer: the object that every front end holds."""

from __future__ import annotations

import queue
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from vlmcli.engine.protocol import DeviceInfo
from vlmcli.errors import EngineError, VlmError
from vlmcli.heap import return_large_blocks
from vlmcli.models.locate import locate
from vlmcli.planning.admission import Admission, Workload
from vlmcli.record import Record
from vlmcli.session import pieces
from vlmcli.session.budget import draw_up, wants_devices
from vlmcli.session.dispatcher import Dispatcher, OnProgress
from vlmcli.session.link import EngineDiedError, Link
from vlmcli.session.loading import open_command
from vlmcli.session.plan_record import plan_record
from vlmcli.session.planner import Planner
from vlmcli.session.records import failed
from vlmcli.session.request import Request
from vlmcli.session.ticket import OnNotice, OnText, Ticket
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from typing_extensions import Self

Key = TypeVar("Key")
_ONE_QUESTION = Workload()


class Runner:
    """Safe to share between threads. The engine starts with the first request.

    With `plan_only` nothing is downloaded, and the budget may describe another machine. With `owns_process`, this
    process is vlmcli's own and all its memory counts against the budget. `reserved_bytes` is what the caller
    will come to hold on top of that.
    """

    def __init__(
        self,
        settings: Settings,
        workload: Workload = _ONE_QUESTION,
        *,
        plan_only: bool = False,
        owns_process: bool = False,
        reserved_bytes: int = 0,
        on_progress: OnProgress | None = None,
        link: Link | None = None,
    ) -> None:
        self.settings, self.workload = settings, workload
        if owns_process:
            return_large_blocks()
        self._link = link or Link(settings)
        try:
            self.pair = locate(settings, download=not plan_only, on_progress=on_progress)
            self._planner = Planner(self.pair, settings)
            devices, faults = self._find_devices()
        except BaseException:
            self._link.close()
            raise
        self.budget, notices = draw_up(
            settings, devices, owns_process=owns_process, hypothetical=plan_only, reserved_bytes=reserved_bytes
        )
        self._notices = faults + notices
        self._admission = Admission(self.pair, self.budget, settings, workload)
        self._link.open(open_command(self.pair, settings))
        self._dispatcher = Dispatcher(
            self._link, self._planner, self._admission, self._notices, on_progress, owns_process
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels what is unfinished, and returns when the child is gone."""
        self._dispatcher.close()
        self._link.close()

    @property
    def is_unusable(self) -> bool:
        """Whether the engine cannot start at all, so that every later request would fail too."""
        return self._dispatcher.is_unusable

    def plan(self, request: Request) -> Record:
        """What `run` would do, from headers alone."""
        whole = self._plan_one(request)
        boxes = pieces.boxes_for(request, whole, self._plan_one)
        return pieces.joined(whole, boxes, [self._plan_one(request.of_box(box)) for box in boxes]) if boxes else whole

    def plan_crowded(self, request: Request) -> Record:
        """The plan in a busy engine, with as many requests like this one beside it as would be let in."""
        planned = self._planner.plan(request, self.budget)
        seat = self._admission.open(None, planned.plan)
        for others in range(min(self.workload.jobs, self._dispatcher.capacity(seat))):
            seat = self._admission.join(seat, [planned.plan.demand] * others, planned.plan) or seat
        return plan_record(self.pair, planned, seat)

    def submit(
        self, request: Request, on_text: OnText | None = None, on_notice: OnNotice | None = None
    ) -> Future[Record]:
        """Returns at once. The future ends with the record or a `VlmError`, and can be cancelled at any time.

        The callbacks run on vlmcli's own threads. `on_notice` hears what is known before the answer starts.
        """
        if request.settings.fit == "tile" and request.pictures:
            try:
                whole = self._plan_one(request)
                if boxes := pieces.boxes_for(request, whole, self._plan_one):
                    return pieces.gather(whole, boxes, [self.submit(request.of_box(box)) for box in boxes], on_text)
            except VlmError as error:
                refused: Future[Record] = Future()
                refused.set_exception(error)
                return refused
        ticket = Ticket(request, on_text, on_notice)
        self._dispatcher.submit(ticket)
        return ticket.future

    def run(self, request: Request, on_text: OnText | None = None, on_notice: OnNotice | None = None) -> Record:
        future = self.submit(request, on_text, on_notice)
        try:
            return future.result()
        finally:
            future.cancel()  # After a KeyboardInterrupt, the engine must not go on.

    def run_many(self, items: Iterable[tuple[Key, Request | Record]]) -> Generator[tuple[Key, Record], None, None]:
        """Records in the order in which they finish, failures included. `items` is read only a little ahead.

        An item that is a record already, such as the failure to read its image, is passed through.
        """
        pending: dict[Future[Record], tuple[Key, Request]] = {}
        finished: queue.SimpleQueue[Future[Record]] = queue.SimpleQueue()
        window = 2 * min(self.workload.jobs, self.settings.parallel or 16) + 4

        def collect() -> tuple[Key, Record]:
            future = finished.get()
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
                future = self.submit(item)
                pending[future] = key, item
                future.add_done_callback(finished.put)
                while len(pending) >= window or not finished.empty():
                    yield collect()
            while pending:
                yield collect()
        finally:
            for future in pending:
                future.cancel()

    def run_in_order(self, items: Iterable[Request | Record]) -> Iterator[Record]:
        early: dict[int, Record] = {}
        turn = 0
        with closing(self.run_many(enumerate(items))) as results:
            for index, record in results:
                early[index] = record
                while turn in early:
                    yield early.pop(turn)
                    turn += 1

    def _plan_one(self, request: Request) -> Record:
        planned = self._planner.plan(request, self.budget)
        record = plan_record(self.pair, planned, self._admission.open(None, planned.plan))
        return replace(record, notices=[*self._notices, *record.notices]) if self._notices else record

    def _find_devices(self) -> tuple[tuple[DeviceInfo, ...], list[str]]:
        if not wants_devices(self.settings):
            return (), []
        try:
            probed = self._link.probe()
        except EngineDiedError as error:
            if error.death.kind == "install":
                raise EngineError(error.death.message) from None
            self._link.hide_gpus()
            return (), [f"A GPU backend failed to start, so the CPU does the work. {error.death.message}."]
        outcome = "it is left out" if probed.devices else "the CPU does the work"
        return probed.devices, [f"A GPU backend failed to start ({fault}), so {outcome}." for fault in probed.faults]
