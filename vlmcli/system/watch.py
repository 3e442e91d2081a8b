"""The memory watch: adds up what vlmcli's processes hold, and ends the one that takes them over the budget."""

from __future__ import annotations

import enum
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vlmcli.errors import DoesNotFitError, EngineError, VlmError
from vlmcli.system.clock import Stopwatch
from vlmcli.system.units import KIB, MIB, format_bytes

if TYPE_CHECKING:
    from subprocess import Popen

_SAMPLE_SECONDS = 0.05
_CLOSE_SAMPLE_SECONDS = 0.005  # While a decoder works, since its memory is the hardest to predict.
_BARE_PROCESS_BYTES = 48 * MIB  # Python with a library loaded. The planner refuses any smaller budget.


class Breach(enum.Enum):
    MEMORY = enum.auto()
    HANG = enum.auto()  # The caller's own limit on time.
    TIMEOUT = enum.auto()  # The user's.
    ABANDONED = enum.auto()  # The job that it worked for has ended.


class DecoderOutgrewError(DoesNotFitError):
    """A file took more memory to decode than the budget had left."""


def resident_bytes(pid: int) -> int:
    """A process's resident memory, or 0 when it is gone."""
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def high_water_bytes(pid: int) -> int:
    """The most that a process has held, which catches a spike between two samples. psutil lacks it on Linux."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return next((int(line.split()[1]) * KIB for line in status if line.startswith(b"VmHWM")), 0)
    return 0


@dataclass(eq=False)
class _Gauge:
    pid: int
    resident: int = 0
    steady: int = 0  # What it held at both of the last two samples.
    spike: int = 0  # A new record since the sample before.
    high_water: int = 0

    def read(self) -> None:
        before, self.resident = self.resident, resident_bytes(self.pid)
        high_water = high_water_bytes(self.pid)
        self.steady = min(before, self.resident)
        self.spike = high_water if high_water > self.high_water else 0
        self.high_water = max(high_water, self.high_water)


@dataclass(eq=False)
class Watched:
    """A child process. `share_bytes` is its part of the plan, which decides which process is killed for an excess."""

    process: Popen[Any]
    watch: Watch
    on_breach: Callable[[], None] | None = None  # Called just before it is killed.
    share_bytes: int = 0
    breach: Breach | None = None
    is_late: Callable[[], Breach | None] | None = None  # Set while a decoder works.
    gauge: _Gauge = field(init=False)

    def __post_init__(self) -> None:
        self.gauge = _Gauge(self.process.pid)

    def end(self, breach: Breach) -> None:
        self.breach = self.breach or breach
        if self.on_breach:
            self.on_breach()
        with suppress(OSError):
            self.process.kill()

    def error(self, name: str) -> VlmError | None:
        """Why the decoder of the file `name` was ended, if that was for one of the user's limits."""
        limit, timeout = self.watch.limit_bytes or 0, self.watch.timeout or 0
        if self.breach is Breach.MEMORY:
            message = f"Decoding {name} takes more memory than the budget of {format_bytes(limit)} leaves"
            return DecoderOutgrewError(f"{message}. Allow more with --ram, or save it in a simpler form.", 0, limit)
        if self.breach is Breach.TIMEOUT:
            return EngineError(f"{name} was not decoded within the timeout of {timeout:g} s. Raise --timeout.")
        return EngineError(f"{name} is no longer needed.") if self.breach is Breach.ABANDONED else None


class Watch:
    """One budget. This process counts with `host_bytes`, or with all that it holds if that is `None`."""

    def __init__(self, limit_bytes: int | None = None, timeout: float | None = None, host_bytes: int | None = 0):
        self.limit_bytes, self.timeout, self.host_bytes = limit_bytes, timeout, host_bytes
        self._own = _Gauge(os.getpid())
        self._children: list[Watched] = []
        self._peak_bytes = 0
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._sampling = False

    def add(self, process: Popen[Any], on_breach: Callable[[], None] | None = None) -> Watched:
        """From now until the process has ended."""
        with self._lock:
            watched = next((one for one in self._children if one.process is process), None)
            if watched is None:
                watched = Watched(process, self, on_breach)
                self._children.append(watched)
            if not self._sampling:
                self._sampling = True
                threading.Thread(target=self._run, name="vlmcli-watch", daemon=True).start()
        return watched

    def pids(self) -> list[int]:
        return [one.process.pid for one in self._children]

    def peak_bytes(self, child_peak_bytes: int = 0) -> int:
        """The largest sum so far. Only Linux tells a parent of its child's spikes; elsewhere the child has to."""
        with self._lock:
            self._sample()
            host = self._own.steady if self.host_bytes is None else self.host_bytes
            return max(self._peak_bytes, 0 if sys.platform == "linux" else host + child_peak_bytes)

    @contextmanager
    def as_default(self) -> Iterator[Watch]:
        """For a command: whatever runs in this process meanwhile belongs to this budget."""
        global _of_process
        before, _of_process = _of_process, self
        try:
            yield self
        finally:
            _of_process = before

    @contextmanager
    def applied(self, share_bytes: int = 0, abandoned: Callable[[], bool] = bool) -> Iterator[None]:
        """Decoders that this thread calls meanwhile belong to this budget."""
        token = _SCOPE.set(_Scope(self, share_bytes, abandoned))
        try:
            yield
        finally:
            _SCOPE.reset(token)

    def _run(self) -> None:
        while True:
            with self._lock:
                self._sample()
                children = self._children
                if not children:
                    self._sampling = False
                    return
            for child in children:
                if (is_late := child.is_late) and (breach := is_late()):
                    child.end(breach)
            self._wake.wait(_CLOSE_SAMPLE_SECONDS if any(one.is_late for one in children) else _SAMPLE_SECONDS)
            self._wake.clear()

    def _sample(self) -> None:
        self._children = [one for one in self._children if one.process.poll() is None]
        gauges = [one.gauge for one in self._children] + [self._own] * (self.host_bytes is None)
        for gauge in gauges:
            gauge.read()
        total = (self.host_bytes or 0) + sum(gauge.resident for gauge in gauges)
        steady = (self.host_bytes or 0) + sum(gauge.steady for gauge in gauges)
        self._peak_bytes = max(self._peak_bytes, total, *(steady - gauge.steady + gauge.spike for gauge in gauges))
        if self.limit_bytes is None or total <= self.limit_bytes or any(one.breach for one in self._children):
            return
        large = [one for one in self._children if one.gauge.resident > _BARE_PROCESS_BYTES]
        if large:
            max(large, key=lambda one: one.gauge.resident - one.share_bytes).end(Breach.MEMORY)


@dataclass(frozen=True)
class _Scope:
    watch: Watch
    share_bytes: int = 0
    abandoned: Callable[[], bool] = bool


_SCOPE: ContextVar[_Scope] = ContextVar("vlmcli.system.watch")
_of_process = Watch()


def process_watch() -> Watch:
    """For whatever runs outside `Watch.applied`. It has no limits until a command gives it its own."""
    return _of_process


@contextmanager
def guard(process: Popen[Any], seconds: float) -> Iterator[Watched]:
    """Around each request to a decoder's process, which is killed if it passes the budget, the timeout or `seconds`.

    Its memory is counted from the first request until it ends.
    """
    scope, clock = _SCOPE.get(_Scope(_of_process)), Stopwatch()
    watch = scope.watch

    def is_late() -> Breach | None:
        spent = clock.read()
        if scope.abandoned():
            return Breach.ABANDONED
        if watch.timeout and spent > watch.timeout:
            return Breach.TIMEOUT
        return Breach.HANG if spent > seconds else None

    watched = watch.add(process)
    watched.share_bytes, watched.is_late = scope.share_bytes, is_late
    watch._wake.set()
    try:
        yield watched
    finally:
        watched.is_late = None
        watch.peak_bytes()


def _forget() -> None:
    """After a fork the children are the parent's, and so is the thread that watches them."""
    global _of_process
    _of_process = Watch()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
