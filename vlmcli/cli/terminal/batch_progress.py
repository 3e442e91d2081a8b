"""What a batch shows on stderr while it runs, and when it ends."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing, redirect_stdout
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from vlmcli.batch.job import Answerer, Batch
from vlmcli.batch.local import answer_here
from vlmcli.batch.pace import Pace
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.cli.terminal import output
from vlmcli.procedures.asker import Procedure
from vlmcli.settings import Settings
from vlmcli.system.textfiles import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_MOST_NOTICES = 20
_FILES_FOR_A_NOTICE = 3
_LOG_SECONDS = 60
_BAR_WIDTH = 20


def watched(
    work: Batch,
    settings: Settings,
    *,
    procedure: Procedure,
    ray: str | None = None,
    workers: int | None = None,
    prints: bool = False,
    every_notice: bool = False,
) -> Generator[tuple[StoredRecord, str | None], None, None]:
    """Runs `work`, locally or on Ray, with progress, notices and a summary.

    Ray prints its own messages, so `sys.stdout` is stderr meanwhile: a caller that `prints` takes it beforehand.
    """
    shares_terminal = prints and sys.stdout.isatty()
    with output.progress() as steps, redirect_stdout(sys.stderr):
        progress = BatchProgress(work, steps, every_notice)
        answer: Answerer = partial(answer_here, settings, progress.step, procedure=procedure, on_ready=progress.begin)
        if ray:
            from vlmcli.batch.cluster.driver import answer_on_ray

            hooks = {"procedure": procedure, "on_ready": progress.begin}
            answer = partial(answer_on_ray, settings, ray, workers, progress.notice, **hooks)  # type: ignore[arg-type]
        try:
            with closing(work.run(answer)) as records:
                for record, problem in records:
                    progress.tell(record, problem)
                    if shares_terminal:
                        progress.hide()
                    yield record, problem
                    progress.show()
        except BaseException:
            progress.hide()
            if work.tally.done:
                progress.summarise()
            raise
        progress.summarise()


class BatchProgress:
    """A bar on a terminal, and a line a minute in a log. `steps` shows a download before that."""

    def __init__(self, work: Batch, steps: output.ProgressLine, every_notice: bool = False) -> None:
        """`every_notice` is for a command whose records nobody sees."""
        self._every_notice = every_notice
        self._tally, self._sidecars, self._steps = work.tally, work.sidecars, steps
        self._has_bar, self._has_begun = steps.enabled, False
        self._bar: Live | None = None
        self._step = ""
        self._pace = Pace()
        self._started = self._logged = time.monotonic()
        self._general: set[str] = set()
        self._told: Counter[str] = Counter()
        self._lines = 0
        self._cut_answers, self._first_cut = 0, ""

    def begin(self, general_notices: list[str]) -> None:
        """Those notices are about no file in particular."""
        self._general.update(general_notices)
        if not self._has_begun:
            self._has_begun, self._pace = True, Pace()
            self._steps.clear(for_good=True)
            self.show()

    def step(self, label: str, done: int, total: int | None) -> None:
        if self._has_begun and self._has_bar:
            self._step = label
        else:
            self._steps(label, done, total)

    def notice(self, message: str) -> None:
        self.hide()
        output.notice(message)

    def tell(self, record: StoredRecord, problem: str | None) -> None:
        source, page = record.source, record.page
        name = f"{source} page {page}" if page and record.pages > 1 else source
        self._pace.add(record.timings)
        if problem:
            self.hide()
            output.error(problem if source in problem else f"{name}: {problem}")
        is_cut = record.is_cut
        self._cut_answers, self._first_cut = self._cut_answers + is_cut, self._first_cut or name * is_cut
        if is_cut and self._sidecars and not problem:  # Always, since there may be no record to find it by.
            self.notice(f"The answer for {name}, in {self._sidecars[0].path_for(record)}, is cut short.")
        for notice in record.notices:
            is_general = notice in self._general
            named = notice if is_general or source in notice else f"{name}: {notice}"
            if self._every_notice and not is_general:
                self.notice(named)
            elif self._told[notice] < (1 if is_general else _FILES_FOR_A_NOTICE) and self._lines <= _MOST_NOTICES:
                self._told[notice], self._lines = self._told[notice] + 1, self._lines + 1
                self.notice(named if self._lines <= _MOST_NOTICES else "Further notices are only in the records.")
            elif notice in self._told and not is_general:
                self._told[notice] += 1

    def show(self) -> None:
        if self._has_bar and self._has_begun:
            from rich.console import Console
            from rich.live import Live

            if self._bar is None:
                self._bar = Live(
                    console=Console(file=sys.stderr),
                    get_renderable=self._draw,
                    transient=True,
                    refresh_per_second=2,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._bar.start(refresh=True)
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
        for notice, count in self._told.items():
            if count > _FILES_FOR_A_NOTICE:
                output.notice(f"Likewise for {count - _FILES_FOR_A_NOTICE:,} more: {notice}")
        if self._cut_answers:
            output.notice(f"Answers cut for length or repetition: {self._cut_answers:,}, first for {self._first_cut}.")
        skipped = f", {tally.skipped:,} skipped as already done" if tally.skipped else ""
        spent = timedelta(seconds=round(time.monotonic() - self._started))
        counts = f"{tally.done:,} done, {tally.failed:,} failed, {tally.downscaled:,} downscaled"
        output.notice(f"{counts}{skipped} ({spent}).")
        if tally.sidecars_kept:
            output.notice(f"Existing captions kept: {tally.sidecars_kept:,}. --overwrite replaces them.")

    def _draw(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        done, total = self._counts()
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(max(1, total), done, _BAR_WIDTH), Text(self._state(), no_wrap=True))
        return line

    def _counts(self) -> tuple[int, int]:
        tally = self._tally
        return tally.skipped + tally.done + tally.failed, tally.skipped + tally.expected

    def _state(self) -> str:
        tally, (done, total) = self._tally, self._counts()
        counts = f"{done:,}/{total:,}, {tally.failed:,} failed"
        estimate = self._pace.estimate(total - done, tally.under_way)
        if estimate is None:
            return f"{counts}, {printable(self._step.lower()) or 'starting'}"
        each, left = estimate
        rate = f"{1 / each:.1f} items/s" if each <= 1 else f"{each:.1f} s/item"
        return f"{counts}, {rate}, {timedelta(seconds=round(left))} left"
