"""Where a request is on its way to an answer."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from vlmcli.errors import VlmError
from vlmcli.machine.cpus import CpuMeter
from vlmcli.planning.admission import Admitted
from vlmcli.record import Record
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.request import Request
from vlmcli.session.scheduling.answer import PartialAnswer
from vlmcli.session.scheduling.recovery import Attempt

OnNotice = Callable[[str], None]


class Status(enum.Enum):
    QUEUED = enum.auto()
    PLANNING = enum.auto()  # A worker renders its prompt, counts its tokens and plans it.
    PLANNED = enum.auto()  # It waits for admission to the engine, or for room on the machine.
    DECODING = enum.auto()  # It is admitted, and a worker decodes its images.
    RUNNING = enum.auto()
    CANCELLING = enum.auto()  # Its caller has been told, but the engine has not yet dropped it.
    ENDED = enum.auto()


_NEXT = {
    Status.QUEUED: {Status.PLANNING, Status.ENDED},
    Status.PLANNING: {Status.PLANNED, Status.QUEUED, Status.ENDED},
    Status.PLANNED: {Status.DECODING, Status.QUEUED, Status.ENDED},
    Status.DECODING: {Status.RUNNING, Status.QUEUED, Status.ENDED},
    Status.RUNNING: {Status.CANCELLING, Status.QUEUED, Status.ENDED},
    Status.CANCELLING: {Status.ENDED},
    Status.ENDED: set[Status](),
}


@dataclass(eq=False)
class JobState:
    """Only the `JobQueue` changes it. `future` ends with the record or an error, and may be cancelled at any time."""

    request: Request
    answer: PartialAnswer
    on_notice: OnNotice | None = None
    future: Future[Record] = field(default_factory=Future)
    status: Status = Status.QUEUED
    attempt: Attempt = field(default_factory=Attempt)
    id: int = 0  # In the engine, and new for each attempt.
    planned: Planned | None = None
    admitted: Admitted | None = None
    record: Record | None = None  # Of the plan, for the caller.
    meter: CpuMeter | None = None  # Since it was sent to the engine.
    told: set[str] = field(default_factory=set)
    seconds_in_status: float = 0.0
    seconds_worked: float = 0.0

    def move(self, status: Status) -> None:
        assert status in _NEXT[self.status], f"a job cannot go from {self.status.name} to {status.name}"
        self.status, self.seconds_in_status = status, 0.0

    def tell(self, notices: Iterable[str]) -> None:
        for notice in notices:
            if self.on_notice and notice not in self.told:
                self.told.add(notice)
                self.on_notice(notice)

    def resolve(self, outcome: Record | Exception) -> None:
        if isinstance(outcome, VlmError):
            outcome.record = self.record
        with suppress(InvalidStateError):  # Cancelled just now.
            if isinstance(outcome, Record):
                self.future.set_result(outcome)
            else:
                self.future.set_exception(outcome)
