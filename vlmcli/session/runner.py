"""A model made ready to answer: one request, one answer."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from vlmcli.engine.deaths import Cause
from vlmcli.families.geometry import Size
from vlmcli.images import ImageInfo, render_peak_bytes
from vlmcli.machine.memory import private_bytes
from vlmcli.machine.sharing import MachineShare
from vlmcli.models.locate import locate
from vlmcli.planning.admission import Admission, Workload
from vlmcli.planning.detail import detail_range
from vlmcli.planning.terms import Device
from vlmcli.planning.timing import startup_seconds, weight_types
from vlmcli.record import Record
from vlmcli.session.health import Health
from vlmcli.session.prepare.counting import TokenCounter
from vlmcli.session.prepare.forecast import Forecast
from vlmcli.session.prepare.plan_record import plan_record
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.prepare.planner import Planner
from vlmcli.session.request import Request
from vlmcli.session.scheduling.answer import OnReasoning, OnText, PartialAnswer
from vlmcli.session.scheduling.job_loop import JobLoop, OnProgress
from vlmcli.session.scheduling.job_queue import capacity
from vlmcli.session.scheduling.job_state import JobState, OnNotice
from vlmcli.session.scheduling.recovery import final_error
from vlmcli.session.scheduling.timekeeper import Timekeeper
from vlmcli.session.startup.budget import compute_budget, wants_devices, watch_for
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.session.startup.loading import open_command, thread_count
from vlmcli.session.startup.profiles import profiled
from vlmcli.session.startup.rates import RateBook
from vlmcli.settings import Settings
from vlmcli.system.units import GIB
from vlmcli.system.watch import process_watch

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["OnNotice", "OnProgress", "OnReasoning", "OnText", "Runner", "Workload"]

_ONE_QUESTION = Workload()
_KEPT_START_SECONDS = 0.15


class Wanted(NamedTuple):
    """How an image is seen if neither memory nor context limits it. Its memory grows with each figure of `load`."""

    load: tuple[int, ...]
    tokens: int
    downscaled: bool
    limited_by: str | None


class Runner:
    """Safe to share between threads. The engine starts with the first request.

    With `plan_only` nothing is downloaded, and the budget may describe another machine. With `owns_process`, this
    process is vlmcli's own and all its memory counts against the budget. `reserved_bytes` is what the caller
    will come to hold on top of that. A `kept` runner serves one command after another, with `renew` between them.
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
        kept: bool = False,
    ) -> None:
        self.settings, self.workload, self._is_kept = settings, workload, kept
        self._link = link or Link(settings)
        with ExitStack() as cleanup:
            self._watch = process_watch()
            if not owns_process or self._watch.host_bytes is not None:
                self._watch = watch_for(settings, owns_process=owns_process)
                if owns_process:
                    cleanup.enter_context(self._watch.as_default())
            self._link.join(self._watch)
            share = None
            if not plan_only:
                is_batch = workload.keep_encoder_loaded and not workload.conversation
                share = MachineShare(self._watch.pids, lasting=workload.keep_encoder_loaded, interactive=not is_batch)
                cleanup.callback(share.close)
                if self._link.announcement:
                    self._link.announcement.close()
            cleanup.callback(self._link.close)

            located = locate(settings, download=not plan_only, on_progress=on_progress)
            devices, faults = self._find_devices()
            faults = [*located.origin_notices, *faults]
            self._share, self._devices, self._faults = share, devices, faults
            self.budget, notices = compute_budget(
                settings, devices, share, owns_process=owns_process, reserved_bytes=reserved_bytes
            )
            self._notices = faults + notices
            # A refusal needs the profile too, to name a budget that works. It takes less than any run of the pair.
            self._watch.limit_bytes = max(self.budget.ram, GIB)
            self.pair = profiled(located, settings, self._link, devices)
            self._book = RateBook(settings, self.pair)
            self._planner = Planner(self.pair, settings)
            self._planner.forecast = self._new_forecast(is_loaded=False)
            self._watch.limit_bytes = self.budget.ram
            self._count = TokenCounter(self._link, self.context_tokens)
            self._admission = self._new_admission()
            self._link.open(open_command(self.pair, settings))
            is_one_liner = owns_process and not (kept or workload.keep_encoder_loaded or workload.conversation)
            self._loop = share and JobLoop(
                self._link,
                self._planner,
                self._count,
                self._admission,
                self._watch,
                share,
                Timekeeper(self._book, thread_count(settings), times_start=is_one_liner),
                self._notices,
                on_progress,
            )
            if self._loop:
                cleanup.callback(self._loop.close)
            self._health: Health | None = None
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels what is unfinished, and returns when the child is gone."""
        self._cleanup.close()

    def renew(self, workload: Workload) -> None:
        """Takes up the free memory and the rates of this moment, as a new runner would. It must be idle."""
        assert self._loop
        held = sum(map(private_bytes, self._watch.pids()))
        budget, notices = compute_budget(self.settings, self._devices, self._share, owns_process=True, held_bytes=held)
        self.budget, self.workload = replace(budget, host_bytes=self.budget.host_bytes), workload
        self._watch.limit_bytes, self._notices = budget.ram, self._faults + notices
        self._planner.forecast = self._new_forecast(self._loop.jobs.engine_is_loaded)
        self._admission = self._new_admission()
        self._loop.renew(self._admission, self._notices)

    @property
    def is_idle(self) -> bool:
        return not self._loop or self._loop.jobs.is_idle

    @property
    def forecast(self) -> Forecast:
        return self._planner.forecast

    @property
    def context_tokens(self) -> int:
        """The most that one request's prompt and answer may have."""
        return self.settings.ctx_size or self.pair.text.trained_context

    @property
    def is_unusable(self) -> bool:
        """Whether the engine has failed to load, so that the next request would most likely fail too."""
        return bool(self._loop and self._loop.jobs.fault)

    def health(self) -> str | None:
        """Why requests would fail now, if they would. Returns at once, and tries the engine again meanwhile."""
        assert self._loop
        self._health = self._health or Health(self.pair, self.settings, self.submit)
        return self._health.check(self._loop.jobs.fault, self._loop.jobs.engine_is_loaded)

    def decoding(self) -> AbstractContextManager[None]:
        """Files that this thread probes meanwhile are held to this runner's budget and timeout."""
        return self._watch.applied()

    def plan(self, request: Request, *, count: bool = True, seen: bool = False) -> Record:
        """What `submit` would do, from headers alone. Without `count`, each byte of text stands for a token.

        Its `estimated_seconds` are for a loaded engine, which with `seen` has just been asked about the same images.
        """
        planned = self._plan(request, count)
        if seen:
            work = replace(planned.work, cached_tokens=planned.work.image_tokens, encoded_share=0, original_pixels=0)
            planned = replace(planned, work=work)
        return self._record(planned)

    def time_allowed(self, request: Request) -> float | None:
        """The `estimated_seconds` that `--time` leaves for all the requests of this item, if it applies."""
        return self.forecast.allowance(request)

    def with_startup(self, record: Record) -> Record:
        """An item's record, whose `estimated_seconds` are those of the whole command unless many items share it."""
        seconds = self.forecast.startup_seconds + (record.estimated_seconds or 0)
        return record if record.estimated_seconds is None else replace(record, estimated_seconds=round(seconds, 2))

    def wanted(self, info: ImageInfo) -> Wanted:
        """Far cheaper than a plan."""
        size = Size(info.width, info.height)
        detail = detail_range(self.pair, size, self.settings)
        view = detail.wanted
        load = view.tokens, view.marker_tokens, view.passes, view.piece.area, view.pixels.area
        return Wanted((*load, render_peak_bytes(info, view.pixels)), view.tokens, view.shrinks(size), detail.limited_by)

    def plan_crowded(self, request: Request) -> Record:
        """The plan in a busy engine, with as many requests like this one beside it as would be let in."""
        planned = self._plan(request)
        admitted = self._admission.open(None, planned.plan)
        for others in range(min(self.workload.jobs, capacity(admitted, self.settings.timeout))):
            admitted = self._admission.join(admitted, [planned.plan.demand] * others, planned.plan) or admitted
        return plan_record(self.forecast, planned, admitted)

    def submit(
        self,
        request: Request,
        on_text: OnText | None = None,
        on_notice: OnNotice | None = None,
        on_reasoning: OnReasoning | None = None,
    ) -> Future[Record]:
        """Returns at once. The future ends with the record or a `VlmError`, and can be cancelled at any time.

        The callbacks run on vlmcli's own threads, and must return quickly. `on_notice` hears what is known before the
        answer starts.
        """
        self.check_open()
        assert self._loop
        job = JobState(request, PartialAnswer(on_text, on_reasoning), on_notice)
        self._loop.submit(job)
        return job.future

    def check_open(self) -> None:
        assert self._loop, "this runner only plans"
        self._loop.check_open()

    def _new_forecast(self, is_loaded: bool) -> Forecast:
        rates = self._book.rates(weight_types(self.pair), self._link)
        self.startup_seconds = _KEPT_START_SECONDS if is_loaded else rates.corrected(startup_seconds(self.pair))
        return Forecast(self.pair, rates, 0.0 if self.workload.keep_encoder_loaded else self.startup_seconds)

    def _new_admission(self) -> Admission:
        workload = replace(self.workload, keep_encoder_loaded=True) if self._is_kept else self.workload
        return Admission(self.pair, self.budget, self.settings, workload)

    def _plan(self, request: Request, count: bool = True) -> Planned:
        if count:
            with suppress(EngineDiedError):  # The bound will do for a plan.
                return self._planner.plan(request, self.budget, self._count)
        return self._planner.plan(request, self.budget)

    def _record(self, planned: Planned) -> Record:
        record = plan_record(self.forecast, planned, self._admission.open(None, planned.plan))
        return replace(record, notices=[*self._notices, *record.notices])

    def _find_devices(self) -> tuple[Sequence[Device], list[str]]:
        if not wants_devices(self.settings):
            return (), []
        try:
            probed = self._link.probe()
        except EngineDiedError as error:
            if error.death.kind is Cause.INSTALL:
                raise final_error(error.death) from None
            self._link.hide_gpus()
            return (), [f"A GPU backend failed to start, so the CPU does the work. {error.death.message}."]
        outcome = "it is left out" if probed.devices else "the CPU does the work"
        return probed.devices, [f"A GPU backend failed to start ({fault}), so {outcome}." for fault in probed.faults]
