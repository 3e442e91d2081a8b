"""Distribute items to the workers, so that each item gets exactly one record even if workers die."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from vlmcli.batch.cluster.connection import Environment, connected
from vlmcli.batch.cluster.shares import ClusterNode, WorkerShare, divide
from vlmcli.batch.cluster.worker import Worker
from vlmcli.batch.items import BatchItem
from vlmcli.batch.local import OnReady
from vlmcli.errors import EngineError, VlmError
from vlmcli.images import ImageSource
from vlmcli.models.catalogue import lookup
from vlmcli.procedures.asker import Procedure
from vlmcli.record import Record
from vlmcli.settings import DEFAULT_SEQUENCES, Settings
from vlmcli.system.units import MIB

_SPARE_ITEMS = 4  # A worker holds enough to fill its engine, and a few that wait.
_WORKER_BYTES = 128 * MIB  # Of files in flight for one worker, unless a single file is larger.
_ATTEMPTS = 3
_CLOSING_SECONDS = 2


@dataclass(eq=False)
class _Job:
    item: BatchItem
    content: Any  # A reference to the file's bytes in Ray's object store.
    size: int
    attempt: int = 1

    @property
    def is_suspect(self) -> bool:
        """Whether this is its last attempt, which runs alone so that a file that kills the worker fails no others."""
        return self.attempt == _ATTEMPTS


@dataclass(eq=False)
class _Slot:
    """A place for a worker; after a death it holds a new one."""

    share: WorkerShare
    actor: Any = None
    is_ready: bool = False
    failed_starts: int = 0
    jobs: set[_Job] = field(default_factory=set)

    def has_room(self, job: _Job, window: int) -> bool:
        if not self.is_ready or not self.jobs:
            return self.is_ready
        jobs = [job, *self.jobs]
        held = sum({id(one.content): one.size for one in jobs}.values())
        return len(jobs) <= window and held <= max(_WORKER_BYTES, job.size) and not any(j.is_suspect for j in jobs)


def answer_on_ray(
    settings: Settings,
    address: str,
    workers: int | None,
    on_notice: Callable[[str], None],
    items: Iterator[BatchItem],
    jobs: int,
    *,
    procedure: Procedure,
    on_ready: OnReady = lambda _: None,
) -> Generator[tuple[BatchItem, Record], None, None]:
    # A worker has another working directory.
    files = {"model": settings.model, "mmproj": settings.mmproj}
    settings = settings.updated(
        {
            key: os.path.abspath(name)
            for key, name in files.items()
            if name and os.path.exists(name) and not lookup(name)
        }
    )
    settings = replace(settings, lora=tuple(map(os.path.abspath, settings.lora)))
    with connected(address, settings.verbose) as environment:
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        nodes = [ClusterNode(n["NodeID"], n["Resources"].get("CPU", 0), n["Resources"].get("GPU", 0)) for n in alive]
        shares = divide(nodes, workers, use_gpus=settings.backend != "cpu")
        driver = _Driver(settings, environment, on_notice, shares, -(-jobs // len(shares)), procedure, on_ready)
        try:
            yield from driver.run(items)
        finally:
            driver.close()


class _Driver:
    def __init__(
        self,
        settings: Settings,
        environment: Environment,
        on_notice: Callable[[str], None],
        shares: list[WorkerShare],
        jobs_each: int,
        procedure: Procedure,
        on_ready: OnReady,
    ) -> None:
        self._settings, self._environment, self._on_notice = settings, environment, on_notice
        self._jobs_each, self._procedure, self._on_ready = jobs_each, procedure, on_ready
        self._window = min(jobs_each, (settings.parallel or DEFAULT_SEQUENCES) + _SPARE_ITEMS)
        self._slots = [_Slot(share) for share in shares]
        self._calls: dict[Any, tuple[_Slot, _Job | str]] = {}  # Each with its job, or the step of starting up.
        self._waiting: deque[_Job] = deque()
        self._finished: deque[tuple[BatchItem, Record]] = deque()
        self._free_ram: dict[str, int] = {}
        self._last_file: tuple[str, Any, int] | None = None

    def run(self, items: Iterator[BatchItem]) -> Iterator[tuple[BatchItem, Record]]:
        import ray

        for slot in self._slots:
            self._start(slot)
        while True:
            self._deal(items)
            if not (self._finished or self._waiting or any(slot.jobs for slot in self._slots)):
                return
            if not self._finished:
                ray.wait(list(self._calls), timeout=1)
                ready, _ = ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)
                # Answers first: what a worker finished before it died must not be done again.
                outcomes = sorted(((call, _outcome(call)) for call in ready), key=lambda o: isinstance(o[1], Exception))
                for call, outcome in outcomes:
                    if call in self._calls:
                        self._collect(call, outcome)
                    while self._finished:
                        yield self._finished.popleft()
            while self._finished:
                yield self._finished.popleft()

    def close(self) -> None:
        import ray

        with suppress(ray.exceptions.RayError):
            calls = [slot.actor.close.remote() for slot in self._slots if slot.is_ready]
            if calls:
                ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_SECONDS)

    def _start(self, slot: _Slot) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        actors: Any = ray.remote(Worker)
        slot.actor = actors.options(
            num_cpus=slot.share.cpus,
            num_gpus=slot.share.gpus,
            max_concurrency=self._window + 1,  # One more, for `close`.
            scheduling_strategy=NodeAffinitySchedulingStrategy(slot.share.node, soft=False),
        ).remote(self._environment, self._procedure)
        self._calls[slot.actor.free_ram.remote()] = slot, "measure"

    def _deal(self, items: Iterator[BatchItem]) -> None:
        """Sends items until every worker is full, and reads at most one item ahead."""
        while not self._finished:
            if not self._waiting:
                for item in itertools.islice(items, 1):
                    self._load(item)
                if not self._waiting:
                    return
            job = self._waiting[0]
            free = [slot for slot in self._slots if slot.has_room(job, self._window)]
            if not free:
                return
            slot = min(free, key=lambda slot: (not _holds_image(slot, job.item), len(slot.jobs)))
            slot.jobs.add(self._waiting.popleft())
            self._calls[slot.actor.answer.remote(job.item, [job.content])] = slot, job

    def _load(self, item: BatchItem) -> None:
        import ray

        if item.error:
            self._finished.append((item, item.failure(item.error)))
            return
        if self._last_file is None or self._last_file[0] != item.entry.path:
            try:
                with item.images[0].source.open() as stream:
                    data = stream.read()
            except VlmError as error:
                self._finished.append((item, item.failure(error)))
                return
            self._last_file = item.entry.path, ray.put(data), len(data)
        portable = item.read_from(ImageSource(item.entry.name))  # The driver's path does not exist on the worker.
        self._waiting.append(_Job(portable, *self._last_file[1:]))

    def _collect(self, call: Any, result: Any) -> None:
        slot, step = self._calls.pop(call)
        if isinstance(result, VlmError):
            self._retire(slot, result)
        elif isinstance(result, Exception):
            self._bury(slot, result)
        elif isinstance(step, _Job):
            slot.jobs.remove(step)
            self._finished.append((step.item, _with_history(result, step.attempt - 1)))
        elif step == "measure":
            free = self._free_ram.setdefault(slot.share.node, result)
            self._calls[slot.actor.open.remote(self._settings, slot.share, free, self._jobs_each)] = slot, "open"
        else:
            slot.is_ready, slot.failed_starts = True, 0
            self._on_ready(result)

    def _bury(self, slot: _Slot, error: Exception) -> None:
        slot.failed_starts += not slot.is_ready
        if slot.failed_starts == _ATTEMPTS:
            reason = str(error).strip().splitlines()[-1].rstrip(".")
            advice = "Check that its node is up, and has the same vlmcli and Python as this one."
            self._retire(slot, EngineError(f"A Ray worker cannot start: {reason}. {advice}"))
            return
        if slot.is_ready:
            self._on_notice(f"A Ray worker died. Its {len(slot.jobs)} items are tried again, and it is replaced.")
        for job in [job for job in slot.jobs if job.is_suspect]:
            slot.jobs.remove(job)
            failure = EngineError(f"A Ray worker died on each of {_ATTEMPTS} attempts. Try this item without --ray.")
            self._finished.append((job.item, replace(job.item.failure(failure), attempts=_ATTEMPTS)))
        for job in slot.jobs:
            job.attempt += 1
        self._clear(slot)
        self._start(slot)

    def _retire(self, slot: _Slot, error: VlmError) -> None:
        self._clear(slot)
        self._slots.remove(slot)
        if not self._slots:
            raise error
        self._on_notice(f"Going on without one of the Ray workers. {error}")

    def _clear(self, slot: _Slot) -> None:
        """Forgets its calls, so that a late answer cannot double an item, and puts its jobs back."""
        import ray

        ray.kill(slot.actor)
        self._calls = {call: owner for call, owner in self._calls.items() if owner[0] is not slot}
        self._waiting.extendleft(slot.jobs)
        slot.jobs, slot.is_ready = set(), False


def _outcome(call: Any) -> Any:
    """What the call returned, or Ray's error if the worker is lost."""
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError:
        raise  # A bug in the worker, and not its death.
    except ray.exceptions.RayError as error:
        return error


def _holds_image(slot: _Slot, item: BatchItem) -> bool:
    """Prompts about one image go to one worker, which encodes it once."""
    return len(item.entry.prompts) > 1 and any(
        (job.item.entry.path, job.item.page) == (item.entry.path, item.page) for job in slot.jobs
    )


def _with_history(record: Record, deaths: int) -> Record:
    notices = ["A Ray worker died; trying this item again."] * deaths
    return replace(record, attempts=record.attempts + deaths, notices=[*notices, *record.notices])
