"""The session's line to the engine: a child that is started when needed, and questions that wait for a reply."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from vlmcli.engine.job_protocol import Counted
from vlmcli.engine.protocol import Command, Event, Open, Probe, Probed
from vlmcli.engine.supervisor import Death, Supervisor
from vlmcli.settings import Settings

Reply = TypeVar("Reply", Probed, Counted)

_WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "GGML_DISABLE_VULKAN": "1"}


class EngineDiedError(Exception):
    def __init__(self, death: Death) -> None:
        super().__init__(death.message)
        self.death = death


def _ignore(*_: object) -> None:
    pass


class Link:
    """One thread at a time may call `child` and `ask`."""

    def __init__(self, settings: Settings) -> None:
        self.on_event: Callable[[Event], None] = _ignore
        self.on_death: Callable[[Supervisor, Death], None] = _ignore
        self.on_tick: Callable[[], None] = _ignore
        self.current: Supervisor | None = None
        self._settings = settings
        self._files: Open | None = None
        self._replies: queue.SimpleQueue[Event | Death] = queue.SimpleQueue()
        self._needs_devices = self._closed = False
        self._environment: dict[str, str] = {}
        self._starting = threading.Lock()

    def child(self) -> Supervisor:
        with self._starting:
            if self._closed:
                raise EngineDiedError(Death("install", "The session is closed. Open a new one."))
            if self.current and not self.current.death:
                return self.current
            replies = self._replies = queue.SimpleQueue()

            def on_event(event: Event) -> None:
                (replies.put if isinstance(event, (Probed, Counted)) else self.on_event)(event)

            def on_death(child: Supervisor, death: Death) -> None:
                replies.put(death)
                self.on_death(child, death)

            try:
                child = self.current = Supervisor(
                    on_event, on_death, lambda: self.on_tick(), self._settings.verbose, self._environment
                )
            except OSError as error:
                raise EngineDiedError(Death("crash", f"The engine could not be started ({error})")) from None
        if self._files:
            child.send(self._files)
        if self._needs_devices:
            self.probe()
        return child

    def open(self, files: Open) -> None:
        self._files = files
        if self.current:
            self.current.send(files)

    def probe(self) -> Probed:
        self._needs_devices = False
        servers = tuple(filter(None, map(str.strip, (self._settings.rpc or "").split(","))))
        probed = self.ask(Probe(servers), Probed)
        self._needs_devices = bool(servers and probed.devices)  # A new child has to connect to them again.
        return probed

    def hide_gpus(self) -> None:
        """For a backend that takes the child down as it starts: later children do not see its devices."""
        self._environment = _WITHOUT_GPUS

    def ask(self, command: Command, kind: type[Reply]) -> Reply:
        child = self.child()
        child.questions += 1
        try:
            child.send(command)
            reply = self._replies.get()
        finally:
            child.questions -= 1
        if isinstance(reply, Death):
            raise EngineDiedError(reply)
        assert isinstance(reply, kind)
        return reply

    def close(self) -> None:
        with self._starting:
            self._closed = True
        if self.current:
            self.current.stop()


def early_link(settings: Settings) -> Link:
    """A child that starts now, while the caller still reads headers and decodes images. Hand it to `Runner`."""
    link = Link(settings)
    with suppress(EngineDiedError):
        link.child()
    return link
