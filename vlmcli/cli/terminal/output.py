"""Results go to stdout; notices, errors and progress go to stderr."""

from __future__ import annotations

import importlib
import json
import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress
    from rich.table import Table

_quiet = False


def set_quiet(quiet: bool) -> None:
    global _quiet
    _quiet = quiet


def write(text: str) -> None:
    """Escapes control characters on a terminal. A pipe gets the text unchanged."""
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_json(value: object) -> None:
    write(json.dumps(value, default=str) + "\n")


def notice(message: str) -> None:
    if not _quiet:
        _to_stderr(f"vlmcli: {message}")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def show_logged_notices() -> None:
    """Shows the notices that belong to no record, such as how a text file was read."""
    logger = logging.getLogger("vlmcli")
    logger.handlers, logger.propagate = [_Notices(logging.WARNING)], False


def error(message: str) -> None:
    _to_stderr(f"vlmcli: error: {message}")


def _to_stderr(line: str) -> None:
    with suppress(OSError, AttributeError):  # With stderr closed, the work and its exit code still matter.
        sys.stderr.write(printable(line).replace("\n", "\\n") + "\n")
        sys.stderr.flush()


def show(*blocks: RenderableType) -> None:
    """Text here is never read as Rich's markup."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    with console.capture() as capture:
        for block in blocks:
            console.print(printable(block) if isinstance(block, str) else block)
    sys.stdout.write("".join(line.rstrip() + "\n" for line in capture.get().splitlines()))


def table(rows: Sequence[Sequence[object]], headings: Sequence[str] = (), right: Sequence[int] = ()) -> Table:
    from rich.table import Table

    result = Table(box=None, show_header=bool(headings), pad_edge=False)
    for index in range(len(headings or rows[0])):
        heading = headings[index] if headings else ""
        result.add_column(heading, justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        result.add_row(*(printable(str(cell)) for cell in row))
    return result


class ProgressLine:
    """One bar that shows the current step, on a terminal only. It may be called from any thread."""

    def __init__(self) -> None:
        self.enabled = not _quiet and sys.stderr is not None and sys.stderr.isatty()
        if self.enabled:  # Imported now, so that its memory is counted in the budget.
            importlib.import_module("rich.progress")
        self._bar: Progress | None = None
        self._label = ""
        self._lock = threading.Lock()
        self._expected: tuple[float, float] | None = None

    def expect(self, seconds: float) -> None:
        """From now on the bar shows the whole run by the clock: a step of the engine may be silent for minutes."""
        self._expected = time.monotonic(), seconds

    def __call__(self, label: str, done: int, total: int | None) -> None:
        with self._lock:
            if not self.enabled:
                if label != self._label and label.startswith(("Downloading", "Converting", "Waiting")):
                    notice(f"{label} the model, once." if " " not in label else f"{label}.")
                self._label = label
                return
            if self._bar is None:
                self._bar = _new_bar(self._expected)
            (task,) = self._bar.task_ids
            if label != self._label:
                self._label = label
                self._bar.reset(task)
            self._bar.update(task, description=printable(label), completed=done, total=total)

    def clear(self, for_good: bool = False) -> None:
        """Call this before writing to the terminal. The bar comes back with the next step, unless `for_good`."""
        with self._lock:
            self.enabled = self.enabled and not for_good
            if self._bar:
                self._bar.stop()
                self._bar, self._label = None, ""


def _new_bar(expected: tuple[float, float] | None) -> Progress:
    from rich import progress
    from rich.console import Console

    class Bar(progress.Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            for task in self.tasks if expected else ():
                assert expected
                task.start_time, task.total = expected
                task.completed = min(time.monotonic() - expected[0], 0.99 * expected[1])
                task.finished_time = None
            return super().get_renderables()

    bar = Bar(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    bar.add_task("")
    bar.start()
    return bar


@contextmanager
def progress() -> Iterator[ProgressLine]:
    line = ProgressLine()
    try:
        yield line
    finally:
        line.clear(for_good=True)
