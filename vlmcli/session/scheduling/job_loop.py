"""The thread that feeds events to the `JobQueue`, and carries out its decisions on the workers and the engine."""

from __future__ import annotations

import logging
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from vlmcli.engine.deaths import STOPPED, Death
from vlmcli.engine.job_protocol import Cancel, Finished
from vlmcli.engine.protocol import LoadProgress
from vlmcli.engine.supervisor import Supervisor
from vlmcli.errors import ContextError, DoesNotFitError, UsageError
from vlmcli.machine import resident_bytes, usable_cpus
from vlmcli.machine.cpus import CpuMeter
from vlmcli.machine.sharing import MachineShare, Need, Shortage, Wait
from vlmcli.planning.admission import Admission, Admitted
from vlmcli.record import Record
from vlmcli.session.prepare.image_cache import ImageCache
from vlmcli.session.prepare.pixels import Rendered, render_images
from vlmcli.session.prepare.plan_record import plan_record
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.prepare.planner import Counter, Planner
from vlmcli.session.request import Request
from vlmcli.session.scheduling.job_command import job_command
from vlmcli.session.scheduling.job_events import Abandoned, Decoded, JobEvent, PlanMade, Submitted, Tick, WorkFailed
from vlmcli.session.scheduling.job_queue import JobQueue
from vlmcli.session.scheduling.job_state import JobState
from vlmcli.session.scheduling.recovery import Attempt
from vlmcli.session.scheduling.timekeeper import Timekeeper, work_done
from vlmcli.session.startup.budget import device_key
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.system.clock import Stopwatch
from vlmcli.system.heap import allocation_advice
from vlmcli.system.units import format_bytes
from vlmcli.system.watch import Watch

OnProgress = Callable[[str, int, int | None], None]

_TICK_SECONDS, _IDLE_TICK_SECONDS = 0.05, 0.25
_CLOSE_SECONDS = 5.0  # For a caller's callback that keeps the thread.
_log = logging.getLogger(__name__)


class JobLoop:
    """`submit` and `close` may be called from any thread. The rest runs on the loop's own."""

    def __init__(
        self,
        link: Link,
        planner: Planner,
        count: Counter,
        admission: Admission,
        watch: Watch,
        share: MachineShare,
        timekeeper: Timekeeper,
        notices: Sequence[str],
        on_progress: OnProgress | None,
    ) -> None:
        self._link, self._planner, self._count, self._admission = link, planner, count, admission
        self._watch, self._notices, self._on_progress = watch, notices, on_progress
        self._share, self._threads = share, max(0, admission.settings.threads or 0) or usable_cpus()
        self._timekeeper = timekeeper
        self.jobs = JobQueue(admission, self)
        self._images = ImageCache(admission.workload)
        self._events: queue.SimpleQueue[JobEvent | LoadProgress | tuple[Supervisor, Death] | None] = queue.SimpleQueue()
        self._child: Supervisor | None = None  # The one that the queue admits jobs to.
        self._closed = False
        self._logged: set[str] = set()
        link.on_news = self._events.put
        link.on_death = lambda child, death: self._events.put((child, death))
        self._thread = threading.Thread(target=self._run, name="vlmcli-jobs", daemon=True)
        self._thread.start()

    def submit(self, job: JobState) -> None:
        def on_done(future: Future[Record]) -> None:
            if future.cancelled() and (abandoned := reference()):
                self._events.put(Abandoned(abandoned))

        reference = weakref.ref(job)  # A cycle would keep the request's images until a garbage collection.
        job.future.add_done_callback(on_done)
        self._events.put(Submitted(job))
        if self._closed:
            job.future.cancel()

    def renew(self, admission: Admission, notices: Sequence[str]) -> None:
        """While no job is in it."""
        self._admission, self._notices, self._images = admission, notices, ImageCache(admission.workload)
        self.jobs.renew(admission)

    def check_open(self) -> None:
        if self._closed:
            raise UsageError("The session is closed. Open a new one.")

    def close(self) -> None:
        self._closed = True
        self._events.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        clock, ticked = Stopwatch(), 0.0
        while True:
            try:
                event = self._events.get(timeout=_IDLE_TICK_SECONDS if self.jobs.is_idle else _TICK_SECONDS)
            except queue.Empty:
                event = Tick(0)
            if event is None:
                break
            if (now := clock.read()) - ticked >= _TICK_SECONDS:
                self._handle(Tick(now - ticked))
                ticked = now
            self._handle(event)
            del event
        self.jobs.end_all()

    def _handle(self, event: JobEvent | LoadProgress | tuple[Supervisor, Death]) -> None:
        try:
            self._dispatch(event)
            self._make_way()
        except Exception as error:  # A bug is handed on too: no caller may be left waiting.
            self.stop_engine()
            self.jobs.end_all(error)
        if self._child:
            self._child.has_jobs = self.jobs.engine_is_busy

    def _dispatch(self, event: JobEvent | LoadProgress | tuple[Supervisor, Death]) -> None:
        child = self._child
        if isinstance(event, Decoded) and child and not self.jobs.engine_is_busy and child.death:
            self._child = None  # It died while idle, which must not cost this job an attempt.
            self.jobs.handle(STOPPED)
        if isinstance(event, LoadProgress):
            if self._on_progress:
                self._on_progress(event.label, event.done, event.total)
        elif not isinstance(event, tuple):
            self.jobs.handle(event)
        elif event[0] is child:
            self._child = None
            self.jobs.handle(event[1])

    def _make_way(self) -> None:
        """An idle server or chat must not keep other processes waiting."""
        if self.jobs.is_idle:
            self._share.rest()
        child = self._link.current
        if self.jobs.needs_engine or (child and child.has_questions and not child.death):
            return
        if (self._share.holds_memory or (child and not child.death)) and self._share.memory_is_wanted():
            self._child = None
            self._link.stop()
            self._images.clear()
            self._share.release_memory()
            self.jobs.handle(STOPPED)

    def claim(self, job: JobState, admitted: Admitted, busy: bool) -> Wait | Shortage | None:
        assert job.planned
        budget, estimate = job.planned.budget, admitted.estimate
        held = min(budget.host_bytes, resident_bytes(os.getpid()))
        on_cpu = not admitted.config.gpu_layers or (job.request.pictures and admitted.config.projector_device is None)
        vram = zip(map(device_key, budget.devices), (sum(terms.values()) for terms in estimate.devices), strict=True)
        # A single thread never spins, so it claims no core.
        cores = self._threads if on_cpu and self._threads > 1 else 0
        verdict = self._share.request(Need(estimate.ram - held, cores, dict(vram)), busy)
        return Shortage(verdict.ram + held) if isinstance(verdict, Shortage) else verdict

    def announce(self, job: JobState, notice: str) -> None:
        if job.on_notice:
            job.tell([notice])
        elif notice not in self._logged:  # Its record will have it too, but only when the wait is over.
            self._logged.add(notice)
            _log.warning(notice)

    def start_planning(self, job: JobState) -> None:
        request, attempt = job.request, job.attempt
        self._start_worker(job, lambda: PlanMade(job, self._plan(request, attempt)))

    def start_decoding(self, job: JobState, upcoming: Request | None) -> None:
        planned, admitted = job.planned, job.admitted
        assert planned
        assert admitted
        first, keep_helper = self._images.take(planned), self._images.keeps_helper(planned, admitted.config, upcoming)
        with suppress(EngineDiedError):  # It starts up while the images are decoded.
            self._child = self._child or self._link.child()
        child = self._child
        self._share.note_children()

        def decode() -> Decoded:
            if child:
                child.wait_until_sent()  # The plan has room for one job's pixels on their way.
            with self._watch.applied(planned.plan.demand.decode_bytes, job.future.done):
                return Decoded(job, render_images(self._planner.pair, planned, first, keep_helper))

        self._start_worker(job, decode)

    def send(self, job: JobState, images: Rendered, upcoming: Request | None, configure: bool) -> None:
        planned, admitted = job.planned, job.admitted
        assert planned
        assert admitted
        command = job_command(job.id, planned, admitted.config, images, self._admission.workload, job.answer)
        child = self._child = self._child or self._link.child()
        child.watched.share_bytes = admitted.estimate.ram - planned.budget.host_bytes
        job.meter = CpuMeter(child.watched.process.pid)
        if configure:
            child.send(admitted.config)
        child.send(command)
        self._images.offer(planned, images, admitted.config, upcoming)

    def cancel(self, job: JobState) -> None:
        if self._child:
            self._child.send(Cancel(job.id))

    def stop_engine(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def plan_record(self, job: JobState) -> Record:
        assert job.planned
        assert job.admitted
        record = plan_record(self._planner.forecast, job.planned, job.admitted)
        return replace(
            record,
            notices=[*self._notices, *job.attempt.notices, *record.notices],
            attempts=job.attempt.number,
            memory=replace(record.memory, budget_ram_bytes=self._admission.budget.ram),
        )

    def answer_record(self, job: JobState, finished: Finished) -> Record:
        assert job.record
        assert job.planned
        assert job.admitted
        forecast, planned = self._planner.forecast, job.planned
        self._timekeeper.note(job, finished, forecast)
        seconds = forecast.seconds(work_done(planned.work, finished), planned.budget, job.admitted.config)
        record = replace(job.answer.finish(finished, job.record, planned), estimated_seconds=round(seconds, 2))
        peak = self._watch.peak_bytes(child_peak_bytes=finished.peak_bytes)
        return replace(record, memory=replace(record.memory, peak_ram_bytes=peak))

    def _plan(self, request: Request, attempt: Attempt) -> Planned:
        allowed = self._admission.budget
        budget = attempt.budget or allowed
        try:
            return self._planner.plan(request, budget, self._count, attempt.extra_tokens)
        except DoesNotFitError as error:
            if attempt.budget is None or isinstance(error, ContextError):
                raise
            if attempt.number == 1:
                raise DoesNotFitError(
                    f"The job needs {format_bytes(error.needed_bytes)}, but vlmcli processes that are stopped or "
                    f"waiting leave {format_bytes(max(0, budget.ram))}. End them, or start fewer at once.",
                    error.needed_bytes,
                    budget.ram,
                ) from None
            # The retry's budget is below the minimum, so use the minimum.
            least = replace(budget, ram=min(error.needed_bytes, allowed.ram))
        return self._planner.plan(request, least, self._count, attempt.extra_tokens)

    def _start_worker(self, job: JobState, work: Callable[[], JobEvent]) -> None:
        def run() -> None:
            try:
                self._events.put(work())
            except MemoryError:
                self._events.put(WorkFailed(job, DoesNotFitError(f"Memory ran out. {allocation_advice()}")))
            except Exception as error:
                self._events.put(WorkFailed(job, error))

        threading.Thread(target=run, name="vlmcli-worker", daemon=True).start()
