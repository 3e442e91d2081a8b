"""The one owner of every job's status. It has no threads, clock or engine: events come in, and effects go out."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from dataclasses import replace

from vlmcli.engine.deaths import STOPPED, Cause, Death
from vlmcli.engine.job_protocol import Delta, Failed, Finished
from vlmcli.errors import ERRORS, EngineError, VlmError
from vlmcli.machine.sharing import Shortage, Wait
from vlmcli.planning.admission import Admission, Admitted
from vlmcli.planning.terms import Demand
from vlmcli.record import Record
from vlmcli.session.request import Request
from vlmcli.session.scheduling import deadlines
from vlmcli.session.scheduling.job_events import (
    Abandoned,
    Decoded,
    Effects,
    JobEvent,
    PlanMade,
    Submitted,
    Tick,
    WorkFailed,
)
from vlmcli.session.scheduling.job_state import JobState, Status
from vlmcli.session.scheduling.recovery import Attempt, after_death
from vlmcli.session.startup.link import EngineDiedError
from vlmcli.system.units import MIB
from vlmcli.system.watch import DecoderOutgrewError

_LOOKAHEAD = 2  # Jobs that are decoded and handed over before a sequence is free for them.
_SWAP_WAVE = 8  # In swap mode, this many images share one load of the encoder.
_SLOW_SECONDS = 1.0  # Jobs are prepared one at a time and in order, but nobody waits for one that takes longer.
_WORKERS = 4  # For each of planning and decoding.
_QUIET_WAIT_SECONDS = 3.0
_SHORTAGE_MARGIN = 8 * MIB  # Free memory fluctuates.
_IN_ENGINE = (Status.RUNNING, Status.CANCELLING)


def capacity(admitted: Admitted, timeout: float | None) -> int:
    """How many jobs may be in the engine, or on their way into it."""
    if timeout:  # An item's clock must not run while it waits its turn.
        return admitted.config.sequences
    return max(admitted.config.sequences + _LOOKAHEAD, _SWAP_WAVE if admitted.config.swap else 0)


class JobQueue:
    def __init__(self, admission: Admission, effects: Effects) -> None:
        self.fault: Death | None = None  # Why the engine could not load, until a similar job succeeds.
        self._admission, self._effects, self._timeout = admission, effects, admission.settings.timeout
        self._queued: OrderedDict[JobState, None] = OrderedDict()
        self._active: list[JobState] = []
        self._last_admitted: Admitted | None = None  # In the present engine.
        self._offers: dict[JobState, tuple[object, Admitted | None]] = {}
        self.engine_is_loaded = self._fault_needs_image = False
        self._starts_afresh = False
        self._ids = itertools.count(1)

    @property
    def is_idle(self) -> bool:
        return not self._queued and not self._active

    @property
    def needs_engine(self) -> bool:
        return bool(self._having(Status.PLANNING, Status.DECODING, *_IN_ENGINE))

    @property
    def engine_is_busy(self) -> bool:
        return bool(self._having(*_IN_ENGINE))

    def handle(self, event: JobEvent) -> None:
        match event:
            case Submitted(job):
                self._queued[job] = None
            case Abandoned(job):
                self._withdraw(job)
            case PlanMade() | Decoded() | WorkFailed():
                self._on_work(event)
            case Delta() | Finished() | Failed():
                self._on_reply(event)
            case Death():
                self._on_death(event)
            case Tick(seconds):
                self._on_tick(seconds)
        while not isinstance(event, Delta) and (self._admit_next() or self._plan_next()):
            pass

    def renew(self, admission: Admission) -> None:
        """While idle. The next job gets the config that a new engine would have, on which an answer may depend."""
        self._admission, self._starts_afresh = admission, True

    def end_all(self, error: Exception | None = None) -> None:
        """Without an error they are cancelled."""
        for job in [*self._active, *self._queued]:
            self._end(job, error)
            job.future.cancel()
        self._last_admitted = None

    def _on_work(self, event: PlanMade | Decoded | WorkFailed) -> None:
        job = event.job
        if job.future.done():
            self._end(job)
        elif isinstance(event, PlanMade):
            job.planned = event.planned
            job.move(Status.PLANNED)
        elif isinstance(event, WorkFailed):
            self._on_error(job, event.error)
        elif job.admitted is None:  # The engine that admitted it is gone.
            self._requeue(job, job.attempt)
        else:
            job.id = next(self._ids)
            try:
                self._effects.send(job, event.images, self._upcoming(), configure=not self.engine_is_busy)
            except Exception as error:
                self._on_error(job, error)
            else:
                job.move(Status.RUNNING)
                self.engine_is_loaded = True

    def _on_error(self, job: JobState, error: Exception) -> None:
        if isinstance(error, EngineDiedError):
            self._recover(job, error.death, had_company=False)
        elif isinstance(error, DecoderOutgrewError) and self._crowds_decoder(job):
            attempt = job.attempt.next("Decoding did not fit beside the loaded model; retrying before it loads.")
            self._requeue(job, replace(attempt, budget=self._admission.budget))
        else:
            self._end(job, error)

    def _crowds_decoder(self, job: JobState) -> bool:
        """Whether the engine's memory may have starved the decoder. An item must not fail for that."""
        return not job.attempt.needs_empty_engine and self.engine_is_loaded

    def _on_reply(self, event: Delta | Finished | Failed) -> None:
        job = next((job for job in self._having(*_IN_ENGINE) if job.id == event.id), None)
        if job is None:
            return
        try:
            if isinstance(event, Delta):
                if not job.future.done():
                    job.answer.add(event)
            elif job.future.done():
                self._end(job)
            elif isinstance(event, Failed):
                self._on_refusal(job, event)
            else:
                if job.request.pictures or not self._fault_needs_image:
                    self.fault = None
                self._end(job, self._effects.answer_record(job, event))
        except Exception as error:  # An answer that breaks its schema, or the caller's own callback.
            job.resolve(error)
            (self._withdraw if isinstance(event, Delta) else self._end)(job)

    def _on_refusal(self, job: JobState, failed: Failed) -> None:
        if failed.kind != "longer":
            self._end(job, ERRORS.get(failed.kind, EngineError)(failed.message))
            return
        assert job.planned
        more = max(1, failed.tokens - job.planned.plan.demand.prompt_cells)
        self._requeue(job, replace(job.attempt, extra_tokens=job.attempt.extra_tokens + more))

    def _on_death(self, death: Death) -> None:
        inside = self._having(*_IN_ENGINE)
        self._last_admitted, self.engine_is_loaded = None, False
        for job in reversed(inside):
            if job.future.done():
                self._end(job)
            else:
                self._recover(job, death, had_company=len(inside) > 1)
        # The first job being decoded starts the next engine, so that an engine which never starts uses up attempts.
        for job in self._having(Status.DECODING):
            assert job.planned
            job.admitted = None if self._last_admitted else self._admission_for(job).open(None, job.planned.plan)
            if job.admitted:
                self._last_admitted, job.record = job.admitted, self._effects.plan_record(job)

    def _recover(self, job: JobState, death: Death, had_company: bool) -> None:
        if death.kind in (Cause.INSTALL, Cause.MODEL):
            self.fault, self._fault_needs_image = death, bool(job.request.pictures)
        outcome = after_death(job.attempt, death, self._admission.budget, job.admitted, had_company)
        if isinstance(outcome, VlmError):
            self._end(job, outcome)
        else:
            self._requeue(job, outcome)

    def _on_tick(self, seconds: float) -> None:
        for job in list(self._active):
            deadlines.charge(job, seconds)
            if not job.future.done() and (error := deadlines.overdue(job, self._timeout)):
                job.resolve(error)
                self._withdraw(job)
        if any(deadlines.holds_engine_too_long(job, self._timeout) for job in self._active):
            self._effects.stop_engine()
            self._on_death(STOPPED)

    def _withdraw(self, job: JobState) -> None:
        """For a job that nobody waits for. While a worker has it, it keeps its place and its memory."""
        if job.status is Status.RUNNING:
            job.move(Status.CANCELLING)
            self._effects.cancel(job)
        elif job.status in (Status.QUEUED, Status.PLANNED):
            self._end(job)

    def _plan_next(self) -> bool:
        is_ahead = len(self._having(Status.PLANNED)) >= self._candidates()
        if not self._queued or is_ahead or not self._has_worker(Status.PLANNING):
            return False
        if self._timeout and self._is_full():  # Counting its tokens would wait for the engine, on its own clock.
            return False
        job, _ = self._queued.popitem(last=False)
        job.move(Status.PLANNING)
        self._active.append(job)
        self._effects.start_planning(job)
        return True

    def _admit_next(self) -> bool:
        if self._is_full() or not self._has_worker(Status.DECODING):
            return False
        return any(map(self._admit, self._having(Status.PLANNED)[: self._candidates()]))

    def _candidates(self) -> int:
        """How many planned jobs are tried for admission.

        One, so that a large job is not starved by small ones; but while a slow decoder keeps it out, others may pass.
        """
        is_held_up = any(job.seconds_in_status >= _SLOW_SECONDS for job in self._having(Status.DECODING))
        return _WORKERS if is_held_up else 1

    def _admit(self, job: JobState) -> bool:
        in_flight = self._having(Status.DECODING, *_IN_ENGINE)
        situation = self._last_admitted, [(other, other.status) for other in in_flight]
        if self._offers.get(job, (None,))[0] != situation:  # A search for a config is too slow for every tick.
            self._offers[job] = situation, self._offer(job, in_flight)
        admitted = self._offers[job][1]
        if admitted is None:
            return False
        if verdict := self._effects.claim(job, admitted, busy=bool(in_flight)):
            return not in_flight and self._on_no_room(job, verdict)
        if admitted.needs_new_engine:
            self._effects.stop_engine()
            self.engine_is_loaded = False
        self._last_admitted = job.admitted = admitted
        self._starts_afresh = False
        self._offers.clear()
        try:
            job.record = self._effects.plan_record(job)
            job.tell(job.record.notices)
        except Exception as error:
            self._end(job, error)
            return True
        job.move(Status.DECODING)
        self._effects.start_decoding(job, self._upcoming())
        return True

    def _on_no_room(self, job: JobState, verdict: Wait | Shortage) -> bool:
        """Whether the job has left its place."""
        assert job.planned
        if isinstance(verdict, Shortage):
            budget = job.planned.budget
            budget = replace(budget, ram=min(budget.ram, verdict.ram) - _SHORTAGE_MARGIN)
            notice = "Other vlmcli processes hold memory that they cannot give back yet, so the plan uses what is left."
            self._requeue(job, replace(job.attempt.noting(notice), budget=budget))
            return True
        if verdict is Wait.MEMORY or job.seconds_in_status > _QUIET_WAIT_SECONDS:
            notice = f"Waiting for {verdict.value} that other vlmcli processes are using."
            job.attempt = job.attempt.noting(notice)
            self._effects.announce(job, notice)
        return False

    def _offer(self, job: JobState, in_flight: list[JobState]) -> Admitted | None:
        assert job.planned
        admission, plan, last = self._admission_for(job), job.planned.plan, self._last_admitted
        if not in_flight:
            if last and (job.attempt.needs_empty_engine or len(last.config.layers) != len(admission.budget.devices)):
                return replace(admission.open(None, plan), needs_new_engine=True)
            if last and self._starts_afresh:
                last = replace(last, config=admission.open(None, plan).config)
            return admission.open(last, plan)
        if last is None or not all(one.attempt.shares_engine for one in (job, *in_flight)):
            return None
        demands = {one: one.planned.plan.demand for one in in_flight if one.planned}
        decoding = plan.demand.decode_bytes + sum(demands[one].decode_bytes for one in self._having(Status.DECODING))
        return admission.join(last, [*demands.values(), Demand(decode_bytes=decoding)], plan)

    def _admission_for(self, job: JobState) -> Admission:
        assert job.planned
        return replace(self._admission, budget=job.planned.budget)

    def _is_full(self) -> bool:
        prompt = [job for job in self._having(Status.DECODING) if job.seconds_in_status < _SLOW_SECONDS]
        in_flight = len(prompt) + len(self._having(*_IN_ENGINE))
        return self._last_admitted is not None and in_flight >= capacity(self._last_admitted, self._timeout)

    def _has_worker(self, status: Status) -> bool:
        busy = self._having(status)
        return len(busy) < _WORKERS and all(job.seconds_in_status >= _SLOW_SECONDS for job in busy)

    def _having(self, *statuses: Status) -> list[JobState]:
        return [job for job in self._active if job.status in statuses]

    def _upcoming(self) -> Request | None:
        waiting = itertools.chain(self._having(Status.PLANNING, Status.PLANNED), self._queued)
        return next((job.request for job in waiting), None)

    def _requeue(self, job: JobState, attempt: Attempt) -> None:
        job.move(Status.QUEUED)
        job.attempt, job.admitted = attempt, None
        self._offers.clear()
        self._active.remove(job)
        self._queued[job] = None
        self._queued.move_to_end(job, last=False)

    def _end(self, job: JobState, outcome: Record | Exception | None = None) -> None:
        if job.status is Status.ENDED:
            return
        if job.status is Status.QUEUED:
            del self._queued[job]
        else:
            self._active.remove(job)
        job.move(Status.ENDED)
        self._offers.clear()
        if outcome is not None:
            job.resolve(outcome)
