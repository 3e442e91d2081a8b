"""`--timeout`: which of a job's time counts, and what follows when it is up."""

from __future__ import annotations

from vlmcli.errors import EngineError
from vlmcli.session.scheduling.job_state import JobState, Status
from vlmcli.session.startup.link import timed_out

_WORKING = (Status.PLANNING, Status.DECODING, Status.RUNNING)  # Time spent waiting for other jobs does not count.
_CANCEL_GRACE_SECONDS = 1.0


def charge(job: JobState, seconds: float) -> None:
    job.seconds_in_status += seconds
    if job.status in _WORKING:
        job.seconds_worked += seconds


def overdue(job: JobState, timeout: float | None) -> EngineError | None:
    return timed_out(timeout) if timeout and job.seconds_worked > timeout else None


def holds_engine_too_long(job: JobState, timeout: float | None) -> bool:
    """The engine checks for cancellation only between steps, and one step may take an hour."""
    stuck = job.status is Status.CANCELLING and job.seconds_in_status > _CANCEL_GRACE_SECONDS
    return stuck and bool(timeout and job.seconds_worked + job.seconds_in_status > timeout)
