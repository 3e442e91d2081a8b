"""Answering a batch's items with an engine on this machine."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from vlmcli.batch.tasks import Task
from vlmcli.errors import ERRORS, ContextError, VlmError
from vlmcli.planning.admission import Workload
from vlmcli.record import Record
from vlmcli.session.items import imagined
from vlmcli.session.request import Request, question
from vlmcli.session.runner import Runner
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.session.dispatcher import OnProgress


def answer_here(
    settings: Settings, on_progress: OnProgress | None, tasks: Iterator[Task], jobs: int
) -> Generator[tuple[Task, Record], None, None]:
    with open_runner(settings, jobs, owns_process=True, on_progress=on_progress) as runner:
        requests = ((task, request_for(task, settings)) for task in tasks)
        with closing(runner.run_many(requests)) as answers:
            for task, record in answers:
                raise_if_hopeless(runner, record)
                yield task, record


def open_runner(
    settings: Settings, jobs: int, *, owns_process: bool, plan_only: bool = False, on_progress: OnProgress | None = None
) -> Runner:
    """Raises when not even the smallest image would fit, which is one failure and not one for each item."""
    workload = Workload.of(requests=jobs, items=2, tiled=settings.fit == "tile")
    runner = Runner(settings, workload, owns_process=owns_process, plan_only=plan_only, on_progress=on_progress)
    least = replace(settings, detail="low", fit="shrink", resize=None, image_min_tokens=None, system_prompt=None)
    try:
        with suppress(ContextError):  # A plan only has an upper bound for the prompt's tokens.
            runner.plan(question([imagined("1x1")], "?", least))
    except BaseException:
        runner.close()
        raise
    return runner


def request_for(task: Task, settings: Settings) -> Request | Record:
    if isinstance(task.image, VlmError):
        return task.failure(task.image)
    try:
        return question([task.image], task.prompt, settings)
    except VlmError as error:
        return task.failure(error)


def raise_if_hopeless(runner: Runner, record: Record) -> None:
    """A model or an engine that cannot start would fail every item in the same way."""
    if record.error and record.error.kind != "input" and (record.error.kind == "model" or runner.is_unusable):
        raise ERRORS[record.error.kind](record.error.message)
