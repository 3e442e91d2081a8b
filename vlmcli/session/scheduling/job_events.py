"""The events that a `JobQueue` receives, and the effects that it can request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from vlmcli.engine.deaths import Death
from vlmcli.engine.job_protocol import Delta, Failed, Finished
from vlmcli.machine.sharing import Shortage, Wait
from vlmcli.planning.admission import Admitted
from vlmcli.record import Record
from vlmcli.session.prepare.pixels import Rendered
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.request import Request
from vlmcli.session.scheduling.job_state import JobState


@dataclass(frozen=True)
class Submitted:
    job: JobState


@dataclass(frozen=True)
class Abandoned:
    """The caller has cancelled the job's future."""

    job: JobState


@dataclass(frozen=True)
class PlanMade:
    job: JobState
    planned: Planned


@dataclass(frozen=True)
class Decoded:
    job: JobState
    images: Rendered


@dataclass(frozen=True)
class WorkFailed:
    job: JobState
    error: Exception


@dataclass(frozen=True)
class Tick:
    seconds: float  # That were run since the last one.


JobEvent = Submitted | Abandoned | PlanMade | Decoded | WorkFailed | Tick | Delta | Finished | Failed | Death


class Effects(Protocol):
    """None of these waits for a worker or for the engine."""

    def start_planning(self, job: JobState) -> None:
        """Leads to `PlanMade` or `WorkFailed`."""

    def claim(self, job: JobState, admitted: Admitted, busy: bool) -> Wait | Shortage | None:
        """Asks the other vlmcli processes for the memory that the job takes. `None` grants it."""

    def start_decoding(self, job: JobState, upcoming: Request | None) -> None:
        """Leads to `Decoded` or `WorkFailed`."""

    def send(self, job: JobState, images: Rendered, upcoming: Request | None, configure: bool) -> None:
        """Leads to `Finished`, `Failed` or a `Death`."""

    def announce(self, job: JobState, notice: str) -> None: ...

    def cancel(self, job: JobState) -> None: ...

    def stop_engine(self) -> None:
        """No `Death` follows."""

    def plan_record(self, job: JobState) -> Record: ...

    def answer_record(self, job: JobState, finished: Finished) -> Record: ...
