"""Where `run` gets its runner: a new one, or the one that this process keeps from earlier commands."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

from vlmcli import kernels
from vlmcli.cli.kept import client
from vlmcli.cli.terminal import output
from vlmcli.engine.identity import engine_identity
from vlmcli.engine.store import file_identity
from vlmcli.images import release_memory
from vlmcli.models.catalogue import DEFAULT_MODEL
from vlmcli.session.startup.link import early_link
from vlmcli.settings import QUESTION_SETTINGS, SETTING_NAMES, Settings
from vlmcli.system import ollama
from vlmcli.system.units import MIB

if TYPE_CHECKING:
    from vlmcli.families.pair import Pair
    from vlmcli.session.runner import OnProgress, Runner, Workload

    OpenRunner = Callable[[Workload], Runner]
    Runners = Callable[[Settings, OnProgress], AbstractContextManager[OpenRunner]]

_ENGINE_SETTINGS = [name for name in SETTING_NAMES if name not in (*QUESTION_SETTINGS, "keep_alive")]
_CLIENT_BYTES = 14 * MIB  # The waiting client and the shell that removes the socket count against the budget too.
_FIRST_COMMAND_SECONDS = 30.0
_CANCEL_SECONDS = 0.5  # An engine that is still busy then is in a step that may take minutes.


class Declined(BaseException):
    """The client runs the command itself. It is no failure, so the command's own error handling must not see it."""


def runners_for(settings: Settings) -> Runners:
    """Call it before stdin is read: the command may yet move to another process."""
    if current:
        return current.runners_for(settings)
    if settings.keep_alive == 0:
        client.stop()
    elif settings.keep_alive and not client.is_supported:
        output.notice("--keep-alive needs Unix sockets, which this system lacks. `vlmcli serve` keeps a model loaded.")
    elif settings.keep_alive:
        try:
            client.start()
        except OSError as error:
            output.notice(f"The model is not kept: {error}. Set XDG_RUNTIME_DIR to a short path of your own.")
    return _fresh


@contextmanager
def _fresh(settings: Settings, on_progress: OnProgress) -> Iterator[OpenRunner]:
    with closing(early_link(settings)) as link, ExitStack() as cleanup:
        from vlmcli.session.runner import Runner  # The child starts up meanwhile.

        yield lambda workload: cleanup.enter_context(
            Runner(settings, workload, owns_process=True, on_progress=on_progress, link=link)
        )


class KeptModel:
    """One runner, for as long as the commands' engine settings and the model's files stay the same."""

    def __init__(self) -> None:
        self._runner: Runner | None = None
        self._files: object = None
        self._on_progress: OnProgress | None = None
        self._seconds, self._expires = 0.0, time.monotonic() + _FIRST_COMMAND_SECONDS

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._expires - time.monotonic())

    def is_worth_keeping(self) -> bool:
        """After a command, which may have been interrupted."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        while self._runner and not self._runner.is_idle and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(self._runner and self._runner.is_idle and not self._runner.is_unusable and self._seconds)

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    def runners_for(self, settings: Settings) -> Runners:
        kept = self._runner and self._runner.settings
        if kept and any(getattr(kept, name) != getattr(settings, name) for name in _ENGINE_SETTINGS):
            if not settings.keep_alive:
                raise Declined
            self.close()
        if settings.keep_alive is not None:
            self._seconds = settings.keep_alive
        return self._lend

    @contextmanager
    def _lend(self, settings: Settings, on_progress: OnProgress) -> Iterator[OpenRunner]:
        self._on_progress = on_progress
        try:
            with self._runner.decoding() if self._runner else nullcontext():
                yield lambda workload: self._open(settings, workload)
        finally:
            self._on_progress, self._expires = None, time.monotonic() + self._seconds
            release_memory()  # The decoder's helper holds its last file open, and that may change.

    def _open(self, settings: Settings, workload: Workload) -> Runner:
        from vlmcli.session.runner import Runner

        if self._runner and _files_of(self._runner.pair, settings) == self._files:
            self._runner.renew(workload)
            return self._runner
        self.close()
        self._runner = Runner(
            settings, workload, owns_process=True, reserved_bytes=_CLIENT_BYTES, on_progress=self._report, kept=True
        )
        self._files = _files_of(self._runner.pair, settings)
        return self._runner

    def _report(self, label: str, done: int, total: int | None) -> None:
        if on_progress := self._on_progress:
            on_progress(label, done, total)


def _files_of(pair: Pair, settings: Settings) -> object:
    """Changes if `settings` may now lead to other files. It reads no header, which would be slow."""
    folder, named = pair.text.header.path.parent, os.path.expanduser(settings.model or DEFAULT_MODEL)
    paths = [*pair.text.header.shards, *sorted(folder.glob("*.gguf")), kernels.LIBRARY]
    paths += [pair.family.header.path] if pair.projector else []
    paths += [adapter.path for adapter in pair.adapters]
    paths += filter(None, [ollama.manifest_of(named)]) if ollama.is_name(named) else []
    files = [path.exists() and file_identity(str(path)) for path in paths]
    return files, os.path.exists(named) and os.path.realpath(named), engine_identity()


current: KeptModel | None = None  # Set in the kept process.
