"""Runs the large decoders in another process, where a crash, a hang or a surge of memory costs one item."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from vlmcli.errors import EngineError, VlmError
from vlmcli.images.limits import out_of_memory
from vlmcli.images.source import ImageSource
from vlmcli.system.children import fault_name, start_python
from vlmcli.system.heap import address_limit_advice
from vlmcli.system.units import MIB
from vlmcli.system.watch import Breach, Watch, Watched, guard

TIMEOUT_SECONDS = 120.0
IDLE_SECONDS = 2.0  # Long enough to serve a run of pages, short enough not to sit beside the engine.
_PATIENCE_SECONDS = 1.0  # With a busy helper, before another is started.
_ROOM_FOR_ANOTHER = 128 * MIB
_START = "import sys; sys.path[:] = sys.argv[1:]; from vlmcli.images.decoders.helper_main import main; main()"
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # NumPy only carries pixels here.


class _HelperGoneError(Exception):
    """The pipe to the helper broke."""


class Helper:
    """One process, started on demand, that serves one request at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._idle_timer: threading.Timer | None = None
        self._watch: Watch | None = None

    @contextmanager
    def request(self, name: str, format_name: str, action: str, *arguments: object) -> Iterator[Iterator[Any]]:
        """The replies of the function `action` in the format's decoder. Read them all. `name` is for errors."""
        while not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            if self._has_room_for_another():  # One slow file must not hold up all the others.
                another = Helper()
                try:
                    with another._serving(name, format_name, action, *arguments) as replies:
                        yield replies
                finally:
                    another._stop()
                return
        try:
            with self._serving(name, format_name, action, *arguments) as replies:
                yield replies
            self._idle_timer = threading.Timer(IDLE_SECONDS, self.stop_if_idle)
            self._idle_timer.daemon = True
            self._idle_timer.start()
        finally:
            self._lock.release()

    def stop_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._stop()
            finally:
                self._lock.release()

    def forget(self) -> None:
        """After a fork, the process belongs to the parent, and this copy of its pipe would keep it alive."""
        if self._process is not None and self._process.stdin is not None:
            with open(os.devnull, "wb") as nowhere, suppress(ValueError):
                os.dup2(nowhere.fileno(), self._process.stdin.fileno())
            self._process.poll()  # Finds that it is not our child, and so drops it without a warning.
        self._lock, self._process, self._idle_timer = threading.Lock(), None, None

    def _has_room_for_another(self) -> bool:
        watch = self._watch
        return watch is None or watch.limit_bytes is None or watch.peak_bytes() + _ROOM_FOR_ANOTHER < watch.limit_bytes

    @contextmanager
    def _serving(self, name: str, format_name: str, *call: object) -> Iterator[Iterator[Any]]:
        process = self._running()
        with guard(process, TIMEOUT_SECONDS) as watched:
            self._watch = watched.watch
            try:
                yield _exchange(process, (TIMEOUT_SECONDS, name, format_name, *call))
            except _HelperGoneError:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=1)  # Let it finish dying, so that the status is its own.
                self._stop()
                raise _cause_of_end(watched, name, format_name) from None
            except BaseException:
                self._stop()  # Replies may still be on their way.
                raise
        if watched.breach:  # Just as it had answered.
            self._stop()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = _start_process()
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:  # Closes the pipes, then waits.
                process.kill()


def _start_process() -> subprocess.Popen[bytes]:
    search_path = [*map(str, sys.path), str(Path(__file__).parents[3])]
    try:
        return start_python(
            ["-X", f"utf8={sys.flags.utf8_mode}", "-c", _START, *search_path],
            os.environ | _ONE_THREAD,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
    except OSError as error:
        raise EngineError(f"Cannot start {sys.executable} to decode this kind of file: {error}.") from error


def _exchange(process: subprocess.Popen[bytes], request: tuple[object, ...]) -> Iterator[Any]:
    requests, replies = cast("tuple[IO[bytes], IO[bytes]]", (process.stdin, process.stdout))
    try:
        pickle.dump(request, requests)
        requests.flush()
        while not isinstance(reply := pickle.load(replies), Exception):
            yield reply
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise _HelperGoneError from error
    if not isinstance(reply, StopIteration):
        raise reply


def _cause_of_end(watched: Watched, name: str, format_name: str) -> VlmError:
    if error := watched.error(name):
        return error
    if watched.breach is None and address_limit_advice():
        return out_of_memory(name)
    fate = f"hung for {TIMEOUT_SECONDS:g} s" if watched.breach is Breach.HANG else _crash(watched.process.returncode)
    return ImageSource(name).unreadable(f"the {format_name} decoder {fate}. The file may be damaged")


def _crash(status: int) -> str:
    return f"crashed ({fault_name(status) or f'exit status {status}'})"


HELPER = Helper()
atexit.register(HELPER.stop_if_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HELPER.forget)
