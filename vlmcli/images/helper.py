"""Runs the PDF and HEIF decoders in another process, where a crash or a hang costs one item."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from vlmcli.errors import EngineError, InputError
from vlmcli.images.info import Box, ImageInfo, Size
from vlmcli.images.source import ImageSource

if TYPE_CHECKING:
    from PIL.Image import Image

TIMEOUT_SECONDS = 120.0
IDLE_SECONDS = 2.0  # Long enough to serve a run of pages, short enough not to sit beside the engine.
_START = "import sys; sys.path[:] = sys.argv[1:]; from vlmcli.images.helper_main import main; main()"


class _HelperGoneError(Exception):
    """The pipe to the helper broke."""


class _DecoderDiedError(InputError):
    """The decoder crashed or hung on this input."""


class Helper:
    """One process, started on demand, that serves one request at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._idle_timer: threading.Timer | None = None

    def probe(self, source: ImageSource, format_name: str) -> list[ImageInfo]:
        try:
            return self._probe(source, format_name)
        except _DecoderDiedError:
            if format_name != "PDF":
                raise
        # One page's content may be to blame, and that must not cost the other pages.
        read_content = False
        return self._probe(source, format_name, read_content)

    def render(self, info: ImageInfo, size: Size, box: Box | None) -> Image:
        from PIL import Image

        with self._request(info.source, info.format, "render", info, size, box) as replies:
            strip = next(replies)  # Before the result exists, so that it does not add to the decoder's peak.
            result, top = Image.new("RGB", size), 0
            while strip is not None:
                result.paste(strip, (0, top))
                top += strip.height
                strip = next(replies)
            return result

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

    def _probe(self, source: ImageSource, format_name: str, *options: object) -> list[ImageInfo]:
        with self._request(source, format_name, "probe", source, *options) as replies:
            return cast("list[ImageInfo]", next(replies))

    @contextmanager
    def _request(self, source: ImageSource, format_name: str, *call: object) -> Iterator[Iterator[Any]]:
        with self._lock:
            process = self._running()
            timed_out = threading.Event()

            def give_up() -> None:
                timed_out.set()
                process.kill()

            watchdog = _start_timer(TIMEOUT_SECONDS, give_up)
            try:
                yield _exchange(process, (TIMEOUT_SECONDS, format_name, *call))
            except _HelperGoneError:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=1)  # Let it finish dying, so that the status is its own.
                self._stop()
                fate = f"hung for {TIMEOUT_SECONDS:g} s" if timed_out.is_set() else _crash(process.returncode)
                error = source.unreadable(f"the {format_name} decoder {fate}. The file may be damaged")
                raise _DecoderDiedError(*error.args) from None
            except BaseException:
                self._stop()  # Replies may still be on their way.
                raise
            finally:
                watchdog.cancel()
            self._idle_timer = _start_timer(IDLE_SECONDS, self.stop_if_idle)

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
    search_path = [*map(str, sys.path), str(Path(__file__).parents[2])]
    try:
        return subprocess.Popen(
            [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", "-c", _START, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
    except OSError as error:
        raise EngineError(f"Cannot start {sys.executable} to decode PDF and HEIF files: {error}.") from error


def _exchange(process: subprocess.Popen[bytes], request: tuple[object, ...]) -> Iterator[Any]:
    requests, replies = cast("tuple[IO[bytes], IO[bytes]]", (process.stdin, process.stdout))
    try:
        pickle.dump(request, requests)
        requests.flush()
        while not isinstance(reply := pickle.load(replies), Exception):
            yield reply
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise _HelperGoneError from error
    raise reply


def _start_timer(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


def _crash(status: int) -> str:
    with suppress(ValueError):
        return f"crashed ({signal.Signals(-status).name})"
    return f"crashed (exit status {status})"


HELPER = Helper()
atexit.register(HELPER.stop_if_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HELPER.forget)
