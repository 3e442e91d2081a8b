"""Start the child, talk to it, watch it, and say how it ended."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from vlmcli.engine.install import rebuild_command
from vlmcli.engine.protocol import Command, Event, Fatal
from vlmcli.machine import cpu_seconds, resident_bytes
from vlmcli.units import format_bytes

# The child sees the parent's modules, and never the folder that the user happens to be in.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from vlmcli.engine.child.main import main; main(sys.argv[1])"
_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # Otherwise an abort starts a debugger.
    "MALLOC_MMAP_THRESHOLD_": "262144",  # Large blocks go back to the system when they are freed, as the plan assumes.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy only sees single rows of logits.
}
_TICK_SECONDS = 0.05
_HANG_SECONDS = 20.0  # With work to do, and no use of the CPU.
_SILENCE_SECONDS = 7200.0  # With work to do, and no word. One pass of a large encoder on a CPU can take an hour.
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|out of memory|(failed|unable) to allocate|insufficient memory|MemoryError", re.I
)
_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)


@dataclass(frozen=True)
class Death:
    """`kind` is `outgrew`, `killed`, `crash`, `hung`, `stopped`, or one of the child's own `Fatal` kinds."""

    kind: str
    message: str


class Supervisor:
    """Both callbacks run on the supervisor's own thread; `on_death` is its last call."""

    def __init__(
        self,
        on_event: Callable[[Event], None],
        on_death: Callable[[Supervisor, Death], None],
        on_tick: Callable[[], None],
        verbose: bool,
        environment: dict[str, str],
    ) -> None:
        self.jobs = self.questions = 0  # With neither, silence is no hang.
        self.limit_bytes: int | None = None
        self._on_event, self._on_death, self._on_tick, self._verbose = on_event, on_death, on_tick, verbose
        self._verdict: Death | None = None
        self._log: deque[str] = deque(maxlen=8)
        self._idle_ticks = self._silent_ticks = 0
        self._ended = threading.Event()
        self._writing = threading.Lock()
        paths = [os.path.abspath(path) for path in sys.path]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, "verbose" if verbose else "quiet", *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | _ENVIRONMENT | environment,
        )
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        for task in (self._read_events, self._watch):
            threading.Thread(target=task, daemon=True).start()

    @property
    def death(self) -> Death | None:
        """Set before `on_death` is called."""
        return self._verdict

    def send(self, command: Command) -> None:
        """A command to a dead child is dropped; `on_death` reports that."""
        assert self._process.stdin
        with self._writing, suppress(OSError, ValueError):
            pickle.dump(command, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def kill(self, kind: str = "stopped", message: str = "The engine was stopped") -> None:
        self._verdict = self._verdict or Death(kind, message)
        with suppress(OSError):
            self._process.kill()

    def stop(self) -> None:
        """The child holds nothing that needs saving, so there is no reason to wait for it to unload."""
        self.kill()
        self._process.wait()

    def _read_events(self) -> None:
        process = self._process
        assert process.stdin
        assert process.stdout
        while True:
            try:
                event = pickle.load(process.stdout)
            except Exception:  # The end of the pipe, or whatever half a message unpickles to.
                break
            self._idle_ticks = self._silent_ticks = 0
            if isinstance(event, Fatal):
                self.kill(event.kind, event.message)
                break
            self._on_event(event)
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        if process.poll() is None:
            self.kill("crash", "The engine stopped making sense")
            process.wait()
        self._log_reader.join(timeout=1)
        self._verdict = death = self._verdict or self._explain(process.returncode)
        self._ended.set()
        process.stdout.close()
        with self._writing, suppress(OSError):
            process.stdin.close()
        self._on_death(self, death)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for raw in lines:
                line = raw.decode(errors="replace")
                if line.strip():
                    self._log.append(line.strip()[:300])
                if self._verbose:
                    with suppress(OSError, ValueError, AttributeError):
                        sys.stderr.write(line)

    def _explain(self, status: int) -> Death:
        if status in _ILLEGAL_INSTRUCTION:
            return Death(
                "install",
                f"The engine died by SIGILL: its build does not suit this CPU. Reinstall it with: {rebuild_command()}",
            )
        try:
            how = f"died by {signal.Signals(-status).name}"
        except ValueError:
            how = f"exited with status {status}"
        if how.endswith("SIGKILL"):
            return Death("killed", "The engine died by SIGKILL, as when the system runs out of memory")
        last_words = f" ({self._log[-1]})" if self._log else ""
        kind = "memory" if any(map(_OUT_OF_MEMORY.search, list(self._log)[-3:])) else "crash"
        return Death(kind, f"The engine {how}{last_words}")

    def _watch(self) -> None:
        """Time is counted in ticks, so a suspended laptop or a Ctrl-Z does not look like a hang."""
        hang_seconds = _hang_seconds()
        spent = 0.0
        while not self._ended.wait(_TICK_SECONDS):
            self._on_tick()
            if self.limit_bytes is not None and resident_bytes(self._process.pid) > self.limit_bytes:
                self.kill("outgrew", f"The engine outgrew its {format_bytes(self.limit_bytes)} of the budget")
            busy = self.jobs or self.questions
            self._silent_ticks = self._silent_ticks + 1 if busy else 0
            self._idle_ticks = self._idle_ticks + 1 if busy else 0
            if self._idle_ticks % 10 == 9:
                before, spent = spent, cpu_seconds(self._process.pid)
                self._idle_ticks = 0 if spent != before else self._idle_ticks
            if self._idle_ticks * _TICK_SECONDS > hang_seconds or self._silent_ticks * _TICK_SECONDS > _SILENCE_SECONDS:
                self.kill("hung", "The engine hung: it had work to do and made no progress")


def _hang_seconds() -> float:
    with suppress(ValueError):
        return max(1.0, float(os.environ.get("VLMCLI_HANG_SECONDS", "")))
    return _HANG_SECONDS
