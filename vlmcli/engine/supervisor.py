"""Start the child, talk to it, notice when it hangs, and say how it ended."""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from vlmcli.engine.deaths import STOPPED, Cause, Death, explain_exit
from vlmcli.engine.protocol import Command, Event, Fatal, Reply
from vlmcli.machine import cpu_seconds
from vlmcli.system.children import start_python
from vlmcli.system.heap import trim_heap
from vlmcli.system.units import format_bytes
from vlmcli.system.watch import Watch

# The child sees the parent's modules, and never the folder that the user happens to be in.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from vlmcli.engine.child.main import main; main(sys.argv[1])"
_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # Otherwise an abort starts a debugger.
    "MALLOC_MMAP_THRESHOLD_": "262144",  # Large blocks go back to the system when they are freed, as the plan assumes.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy only sees single rows of logits.
}
# At a barrier, OpenMP's threads spin for milliseconds. Then one that shares its core cannot move to an idle one.
_BRIEF_SPINS = {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "3000"}
_TICK_SECONDS = 0.5
_HANG_SECONDS = 20.0  # With work to do, and no use of the CPU.
# Metal compiles its shaders in another process, and Vulkan and RPC sleep while the device works.
_GPU_HANG_SECONDS = 600.0
_SILENCE_SECONDS = 7200.0  # With work to do, and no message. One pass of a large encoder on a CPU can take an hour.


class Supervisor:
    """Both callbacks run on the supervisor's own thread; `on_death` is its last call."""

    def __init__(
        self,
        on_event: Callable[[Event], None],
        on_death: Callable[[Supervisor, Death], None],
        verbose: bool,
        environment: dict[str, str],
        watch: Watch,
        may_use_gpus: bool,
    ) -> None:
        self.has_jobs = self.has_questions = False  # With neither, silence is no hang.
        self._on_event, self._on_death, self._verbose = on_event, on_death, verbose
        self._hang_seconds = _hang_seconds(_GPU_HANG_SECONDS if may_use_gpus else _HANG_SECONDS)
        self._verdict: Death | None = None
        self._log: deque[str] = deque(maxlen=8)
        self._idle_ticks = self._silent_ticks = 0
        self._ended = threading.Event()
        self._outbox: queue.Queue[Command | None] = queue.Queue()
        self._posting = threading.Lock()
        paths = [os.path.abspath(path) for path in sys.path]
        self._process = start_python(
            ["-c", _BOOTSTRAP, "verbose" if verbose else "quiet", *paths],
            _BRIEF_SPINS | os.environ | _ENVIRONMENT | environment,
            stderr=subprocess.PIPE,
        )
        self.join(watch)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        for task in (self._read_events, self._write_commands, self._notice_hangs):
            threading.Thread(target=task, daemon=True).start()

    @property
    def death(self) -> Death | None:
        """Set as soon as the process is gone, which may be before `on_death` is called."""
        if self._verdict is None and self._process.poll() is not None:
            self._ended.wait(timeout=2)  # Its last message may still be in the pipe.
        return self._verdict

    def join(self, watch: Watch) -> None:
        def outgrew() -> None:
            self.kill(Death(Cause.OUTGREW, f"The engine outgrew the budget of {format_bytes(watch.limit_bytes or 0)}"))

        self.watched = watch.add(self._process, outgrew)

    def send(self, command: Command) -> None:
        """Returns at once, even if the child hangs. A command to a dead child is dropped; `on_death` reports that."""
        with self._posting:
            if not self._ended.is_set():
                self._outbox.put(command)

    def wait_until_sent(self) -> None:
        self._outbox.join()

    def kill(self, death: Death = STOPPED) -> None:
        self._verdict = self._verdict or death
        with suppress(OSError):
            self._process.kill()

    def stop(self) -> None:
        """The child holds nothing that needs saving, so there is no reason to wait for it to unload."""
        self.kill()
        self._process.wait()

    def _write_commands(self) -> None:
        assert self._process.stdin
        while (command := self._outbox.get()) is not None:
            try:
                pickle.dump(command, self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
            except OSError:
                pass
            except Exception as error:  # Half a command is in the pipe.
                self.kill(Death(Cause.CRASH, f"A job could not be sent to the engine ({error!r})"))
            del command
            trim_heap()  # From here on the plan counts the pixels once, in the child.
            self._outbox.task_done()
        with suppress(OSError):
            self._process.stdin.close()
        self._outbox.task_done()

    def _read_events(self) -> None:
        process = self._process
        assert process.stdout
        while True:
            try:
                event = pickle.load(process.stdout)
            except Exception:  # The end of the pipe, or whatever half a message unpickles to.
                break
            self._idle_ticks = self._silent_ticks = 0
            if isinstance(event, Fatal):
                self.kill(Death(Cause(event.kind), event.message))
                break
            if isinstance(event, Reply):  # Log lines from before a reply cannot explain a later crash.
                self._log.clear()
            self._on_event(event)
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        if process.poll() is None:
            self.kill(Death(Cause.CRASH, "The engine sent an unreadable message"))
            process.wait()
        self._log_reader.join(timeout=1)
        self._verdict = death = self._verdict or explain_exit(process.returncode, list(self._log))
        with self._posting:
            self._ended.set()
            self._outbox.put(None)
        process.stdout.close()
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

    def _notice_hangs(self) -> None:
        """Time is counted in ticks, so a suspended laptop or a Ctrl-Z does not look like a hang."""
        hang_seconds, spent = self._hang_seconds, 0.0
        while not self._ended.wait(_TICK_SECONDS):
            if not (self.has_jobs or self.has_questions):
                self._idle_ticks = self._silent_ticks = 0
                continue
            before, spent = spent, cpu_seconds(self._process.pid)
            self._silent_ticks += 1
            self._idle_ticks = self._idle_ticks + 1 if spent == before else 0
            if self._idle_ticks * _TICK_SECONDS > hang_seconds or self._silent_ticks * _TICK_SECONDS > _SILENCE_SECONDS:
                self.kill(Death(Cause.HUNG, "The engine hung: it had work to do and made no progress"))


def _hang_seconds(usual: float) -> float:
    with suppress(ValueError):
        return max(1.0, float(os.environ.get("VLMCLI_HANG_SECONDS", "")))
    return usual
