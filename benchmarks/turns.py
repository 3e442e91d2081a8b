"""Time programs that take short turns on the machine, each while the others are suspended.

A shared machine's speed drifts by a tenth within a minute. This way they all feel the same drift.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

import psutil

from benchmarks.measure import Measurement, family_of, text_in, tree_bytes

_TURN_SECONDS = 0.25


def take_turns(runs: Sequence[tuple[Sequence[object], Mapping[str, str]]]) -> list[Measurement]:
    """A run is a command and its variables. Only its own turns count as its time; its memory is read in between."""
    with ExitStack() as stack:
        players = [_Player(command, env, stack) for command, env in runs]
        while waiting := [player for player in players if player.process.returncode is None]:
            for player in waiting:
                player.play()
        return [player.result() for player in players]


class _Player:
    def __init__(self, command: Sequence[object], env: Mapping[str, str], stack: ExitStack) -> None:
        self._out, self._err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self._seconds, self._peak, self._ended = 0.0, 0, threading.Event()
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            env={**os.environ, **env},
            preexec_fn=os.setpgrp,  # A new session would also be scheduled apart from the caller, at another priority.
        )
        self._signal(signal.SIGSTOP)
        stack.callback(self._signal, signal.SIGKILL)
        threading.Thread(target=lambda: (self.process.wait(), self._ended.set()), daemon=True).start()

    def play(self) -> None:
        started = time.perf_counter()
        self._signal(signal.SIGCONT)
        self._ended.wait(_TURN_SECONDS)
        self._signal(signal.SIGSTOP)
        self._seconds += time.perf_counter() - started
        with suppress(psutil.Error):
            self._peak = max(self._peak, tree_bytes(family_of(psutil.Process(self.process.pid))))

    def result(self) -> Measurement:
        return Measurement(self._seconds, self._peak, self.process.returncode, text_in(self._out), text_in(self._err))

    def _signal(self, number: int) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
