"""Answering a batch's items with an engine on this machine."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace

from vlmcli.batch.items import BatchItem
from vlmcli.errors import ContextError, VlmError
from vlmcli.procedures.asker import Procedure
from vlmcli.procedures.choosing import plan, takes_many_looks
from vlmcli.procedures.running import raise_if_hopeless, run_many
from vlmcli.record import Record
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import Request, question
from vlmcli.session.runner import OnProgress, Runner, Workload
from vlmcli.settings import Settings

# Called once the model is available, with the notices that every record will carry.
OnReady = Callable[[list[str]], None]


def answer_here(
    settings: Settings,
    on_progress: OnProgress | None,
    items: Iterator[BatchItem],
    jobs: int,
    *,
    procedure: Procedure,
    on_ready: OnReady = lambda _: None,
) -> Generator[tuple[BatchItem, Record], None, None]:
    with open_runner(settings, jobs, on_progress=on_progress) as runner:
        on_ready(general_notices(runner))
        requests = ((item, request_for(item, settings)) for item in items)
        with closing(run_many(runner, requests, procedure)) as records:
            for item, record in records:
                raise_if_hopeless(runner, record)
                yield item, record


def open_runner(
    settings: Settings,
    jobs: int,
    *,
    owns_process: bool = True,
    plan_only: bool = False,
    on_progress: OnProgress | None = None,
) -> Runner:
    """Raises when not even the smallest image would fit, which is one failure and not one for each item."""
    requests = jobs * len(settings.fields or (None,))
    workload = Workload.of(requests=requests, items=2, many_looks=takes_many_looks(settings))
    runner = Runner(settings, workload, owns_process=owns_process, plan_only=plan_only, on_progress=on_progress)
    try:
        general_notices(runner)
    except BaseException:
        runner.close()
        raise
    return runner


def general_notices(runner: Runner) -> list[str]:
    """The notices that even the smallest image gets."""
    least = replace(runner.settings, detail="low", fit="shrink", resize=None, image_min_tokens=None, system_prompt=None)
    try:
        return plan(runner, question([placeholder_image("1x1")], "?", least)).notices
    except ContextError:  # A plan only has an upper bound for the prompt's tokens.
        return []


def request_for(item: BatchItem, settings: Settings) -> Request | Record:
    if item.error:
        return item.failure(item.error)
    try:
        return question(item.images, item.prompt, settings)
    except VlmError as error:
        return item.failure(error)
