"""What a batch shows on stderr while it runs, and when it ends."""

from __future__ import annotations

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from vlmcli.cli import output

if TYPE_CHECKING:
    from rich.progress import Progress

    from vlmcli.batch.job import Tally
    from vlmcli.batch.rows import Fields

_MOST_NOTICES = 20
_LOG_SECONDS = 60


class BatchProgress:
    """A bar on a terminal, and a line a minute in a log. `steps` shows downloading and loading until then."""

    def __init__(self, tally: Tally, steps: output.ProgressLine) -> None:
        self._tally, self._steps = tally, steps
        self._has_bar = steps.enabled
        self._bar: Progress | None = None
        self._started = self._logged = time.monotonic()
        self._told: set[str] = set()
        self._cut_answers, self._first_cut = 0, ""

    def notice(self, message: str) -> None:
        self.hide()
        output.notice(message)

    def tell(self, fields: Fields, problem: str | None) -> None:
        source = fields["images"][0]["source"]
        if problem:
            self.hide()
            output.error(problem if source in problem else f"{source}: {problem}")
        if fields.get("finish_reason") in ("length", "repetition"):
            self._cut_answers += 1
            self._first_cut = self._first_cut or source
        for notice in fields["notices"]:
            if notice not in self._told and len(self._told) <= _MOST_NOTICES:
                self._told.add(notice)
                self.notice(notice if len(self._told) <= _MOST_NOTICES else "Further notices are only in the records.")

    def show(self) -> None:
        tally = self._tally
        if self._has_bar and tally.done:
            self._steps.clear(for_good=True)
            self._bar = self._bar or _new_bar()
            finished = tally.done + tally.failed
            self._bar.update(self._bar.task_ids[0], completed=finished, total=tally.expected, description=self._state())
        elif not self._has_bar and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            output.notice(self._state())

    def hide(self) -> None:
        """Call this before writing to the terminal."""
        self._steps.clear()
        bar, self._bar = self._bar, None
        if bar:
            bar.stop()

    def summarise(self) -> None:
        tally = self._tally
        self.hide()
        if self._cut_answers:
            output.notice(f"Answers cut for length or repetition: {self._cut_answers:,}, first for {self._first_cut}.")
        skipped = f", {tally.skipped:,} skipped as already done" if tally.skipped else ""
        spent = timedelta(seconds=round(time.monotonic() - self._started))
        counts = f"{tally.done:,} done, {tally.failed:,} failed, {tally.downscaled:,} downscaled"
        output.notice(f"{counts}{skipped} ({spent}).")
        if tally.sidecars_kept:
            output.notice(f"{tally.sidecars_kept:,} sidecars existed and were kept. --overwrite replaces them.")

    def _state(self) -> str:
        tally = self._tally
        finished = tally.done + tally.failed
        seconds_each = max(1e-6, time.monotonic() - self._started) / finished
        rate = f"{1 / seconds_each:.1f} items/s" if seconds_each <= 1 else f"{seconds_each:.1f} s/item"
        left = timedelta(seconds=round(max(0, tally.expected - finished) * seconds_each))
        return f"{finished:,}/{tally.expected:,}, {tally.failed:,} failed, {rate}, {left} left"


def _new_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(bar_width=24),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(file=sys.stderr),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar
