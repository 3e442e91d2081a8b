"""The session's connection to the engine: a child that is started when needed, and queries that wait for a reply."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from vlmcli.engine.deaths import Cause, Death
from vlmcli.engine.install import gpu_backends
from vlmcli.engine.job_protocol import Delta, Failed, Finished
from vlmcli.engine.protocol import Command, Event, LoadProgress, Open, Probe, Probed
from vlmcli.engine.supervisor import Supervisor
from vlmcli.errors import EngineError
from vlmcli.machine.sharing import MachineShare
from vlmcli.settings import Settings
from vlmcli.system.clock import Stopwatch
from vlmcli.system.waiting import result_of
from vlmcli.system.watch import Watch, process_watch

Expected = TypeVar("Expected")
News = LoadProgress | Delta | Finished | Failed  # Any other event is the reply to a question.

_WITHOUT_GPUS = {
    "VLMCLI_CPU_ONLY": "1",
    "CUDA_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    "GGML_DISABLE_VULKAN": "1",
}
_REINSTALL_SECONDS = 60  # An engine that does not load is not started again until it could have been reinstalled.
_START_SECONDS = 5.0  # Extra time for the engine to start, which should not count against an item.
_LOOK_SECONDS = 0.1


class EngineDiedError(Exception):
    def __init__(self, death: Death) -> None:
        super().__init__(death.message)
        self.death = death


def timed_out(timeout: float) -> EngineError:
    return EngineError(f"No answer within the timeout of {timeout:g} s. Raise --timeout.")


def wants_gpus(settings: Settings) -> bool:
    return not (settings.backend == "cpu" or (settings.n_gpu_layers == 0 and settings.no_mmproj_offload))


def _ignore(*_: object) -> None:
    pass


class Link:
    """Safe to share between threads."""

    def __init__(self, settings: Settings) -> None:
        self.on_news: Callable[[News], None] = _ignore
        self.on_death: Callable[[Supervisor, Death], None] = _ignore
        self.announcement: MachineShare | None = None  # Until a runner has a share of its own.
        self.current: Supervisor | None = None
        self._settings, self._watch = settings, process_watch()
        self._opening: list[Command] = []  # What each new child is told first.
        self._reconnect: Probe | None = None
        self._questions: deque[Future[Event]] = deque()  # Of the current child, which answers them in order.
        self._closed = False
        self._started_at = 0.0
        self._environment = {} if wants_gpus(settings) else _WITHOUT_GPUS
        self._lock = threading.RLock()

    def child(self) -> Supervisor:
        with self._lock:
            if self._closed:
                raise EngineDiedError(Death(Cause.INSTALL, "The session is closed. Open a new one."))
            if self.current:
                death = self.current.death
                if death is None:
                    return self.current
                if death.kind is Cause.INSTALL and time.monotonic() - self._started_at < _REINSTALL_SECONDS:
                    raise EngineDiedError(death)
            child = self.current = self._start()
            for command in self._opening:
                child.send(command)
            if self._reconnect:
                self._questions.append(Future())
                child.send(self._reconnect)
            return child

    def join(self, watch: Watch) -> None:
        with self._lock:
            self._watch = watch
            if self.current:
                self.current.join(watch)

    def open(self, files: Open) -> None:
        with self._lock:
            self._opening = [files]
            if self.current:
                self.current.send(files)

    def probe(self) -> Probed:
        probe = Probe(tuple(filter(None, map(str.strip, (self._settings.rpc or "").split(",")))))
        probed = self.ask(probe, Probed)
        self._reconnect = probe if probe.rpc_servers and probed.devices else None
        return probed

    def hide_gpus(self) -> None:
        """For a backend that takes the child down as it starts: later children do not see its devices."""
        self._environment = _WITHOUT_GPUS

    def ask(self, command: Command, kind: type[Expected]) -> Expected:
        question: Future[Event] = Future()
        with self._lock:
            child = self.child()
            self._questions.append(question)
            child.has_questions = True
            child.send(command)
        timeout, clock = self._settings.timeout, Stopwatch()
        while timeout and not wait([question], _LOOK_SECONDS).done:
            if clock.read() > timeout + _START_SECONDS:
                child.kill()
                raise timed_out(timeout)
        reply = result_of(question)
        assert isinstance(reply, kind)
        return reply

    def stop(self) -> None:
        """The next use starts a new child."""
        if child := self.current:
            child.stop()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.stop()
        if self.announcement:
            self.announcement.close()

    def _start(self) -> Supervisor:
        questions: deque[Future[Event]] = deque()

        def on_event(event: Event) -> None:
            if isinstance(event, News):
                self.on_news(event)
                return
            # Without the lock, which another thread may hold while it waits for this child's last message.
            questions.popleft().set_result(event)
            child.has_questions = False
            child.has_questions |= bool(questions)

        def on_death(child: Supervisor, death: Death) -> None:
            with self._lock:
                while questions:
                    questions.popleft().set_exception(EngineDiedError(death))
            self.on_death(child, death)

        may_use_gpus = self._environment is not _WITHOUT_GPUS and bool(self._settings.rpc or gpu_backends())
        try:
            child = Supervisor(on_event, on_death, self._settings.verbose, self._environment, self._watch, may_use_gpus)
        except (OSError, RuntimeError) as error:
            raise EngineDiedError(Death(Cause.CRASH, f"The engine could not be started ({error})")) from None
        self._questions, self._started_at = questions, time.monotonic()
        return child


def early_link(settings: Settings) -> Link:
    """A child that starts now, while the caller still reads headers and decodes images. Hand it to `Runner`."""
    link = Link(settings)
    with suppress(EngineDiedError):
        link.child()
    # Other runs that start just now must know that this memory will come back, or they would plan for less.
    link.announcement = MachineShare(process_watch().pids, lasting=False, interactive=True)
    return link
