"""A vlmcli command under the soak: what is done to it from outside, and the memory that it is seen to hold."""

from __future__ import annotations

import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.measure import VLMCLI, family_of, tree_bytes

_SAMPLE_SECONDS = 0.01


def _is_alive(process: psutil.Process) -> bool:
    """Over a long run, the number of a process that has ended goes to another."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    """Started again after each kill, as a user or a service manager would. One log holds all its lives."""

    def __init__(self, arguments: Sequence[object], folder: Path, budget_bytes: int, model_files: Sequence[Path]):
        self._command, self._folder = [*VLMCLI, *map(str, arguments)], folder
        self._budget_bytes, self._model_files = budget_bytes, model_files
        self._log = folder / f"{arguments[0]}.log"
        self._is_paused = self._is_closed = False
        self._seen: set[psutil.Process] = set()
        self.done: Counter[str] = Counter()
        self.peak_bytes, self.longest_excess_seconds, self.starts = 0, 0.0, 0
        self.start()
        threading.Thread(target=self._sample, daemon=True).start()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        if self._is_closed:
            raise SystemExit  # The soak itself is being ended.
        environment = {"VLMCLI_HOME": str(self._folder / "home"), "VLMCLI_CLAIMS_DIR": str(self._folder / "claims")}
        with self._log.open("ab") as log:
            self.process = psutil.Popen(
                self._command,
                cwd=self._folder,
                env=os.environ | environment | {"VLMCLI_HANG_SECONDS": "5"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
        self.starts += 1

    def close(self) -> int:
        """Returns how many of its processes, from any of its lives, would not go."""
        self._is_closed = True
        if self.process.poll() is None:
            self.process.terminate()
        deadline = time.monotonic() + 10
        while (left := list(filter(_is_alive, self._seen))) and time.monotonic() < deadline:
            time.sleep(0.1)
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        return len(left)

    def disturb(self, rng: random.Random) -> None:
        actions = [self._kill, self._kill_child, self._kill_child, self._pause, self._stop_engine, self._move_model]
        (action,) = rng.choices(actions, [3, 3, 3, 4, 0.5, 1.5])
        with suppress(psutil.Error):  # It may have ended just now.
            action(rng)
        self.done[action.__name__.strip("_")] += 1

    def _children(self) -> list[psutil.Process]:
        return family_of(self.process)[1:]

    def _kill(self, rng: random.Random) -> None:
        self.process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        self.process.wait(60)
        self.start()

    def _kill_child(self, rng: random.Random) -> None:
        number, choice = rng.choice([signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT]), rng.random()
        if children := self._children():
            children[int(choice * len(children))].send_signal(number)

    def _pause(self, rng: random.Random) -> None:
        """Some pauses are longer than the limit on a hang."""
        with self.paused():
            time.sleep(rng.choice([0.1, 0.5, 1, 1, 6]))

    def _stop_engine(self, _: random.Random) -> None:
        """It is never continued, so it is a hang."""
        for child in self._children():
            if any("vlmcli.engine.child" in word for word in child.cmdline()):
                child.suspend()

    def _move_model(self, rng: random.Random) -> None:
        """A file is away while the engine starts again, and a copy comes back."""
        path = rng.choice(self._model_files)
        away = path.rename(path.with_suffix(".away"))
        try:
            for child in self._children():
                child.kill()
            time.sleep(1.5)
        finally:
            Path(shutil.copy(away, path.with_suffix(".copy"))).rename(path)
            away.unlink()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused, members = True, family_of(self.process)
        try:
            for member in members:
                with suppress(psutil.Error):
                    member.suspend()
            yield
        finally:
            for member in members:
                with suppress(psutil.Error):
                    member.resume()
            self._is_paused = False

    def _sample(self) -> None:
        listed, over_since = 0.0, None
        while not self._is_closed:
            now = time.monotonic()
            if now - listed > 0.1:  # Listing children reads all of /proc.
                members, listed = family_of(self.process), now
                self._seen = self._seen | set(members)
            held = tree_bytes(members)
            self.peak_bytes = max(self.peak_bytes, held)
            over_since = (over_since or time.monotonic()) if held > self._budget_bytes and not self._is_paused else None
            self.longest_excess_seconds = max(self.longest_excess_seconds, now - (over_since or now))
            time.sleep(_SAMPLE_SECONDS)
