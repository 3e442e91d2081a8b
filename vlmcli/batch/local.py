"""Answering a batch's items with an engine on this machine."""

from __future__ import annotations

import queue
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from vlmcli.batch.items import BatchItem
from vlmcli.errors import ERRORS, ContextError, VlmError
from vlmcli.record import Record
from vlmcli.session.items import placeholder_image
from vlmcli.session.records import failed
from vlmcli.session.request import Request, question
from vlmcli.session.runner import OnProgress, Runner, Workload
from vlmcli.settings import Settings

# Hears that the model is there, and the notices that every record will carry.
OnReady = Callable[[list[str]], None]
# Answers an item in place of `Runner.run`, with as many requests as it needs. For Ray it must be picklable.
Procedure = Callable[[Runner, Request], Record]

SEQUENCES = 16  # An engine's usual most.
_SPARE_THREADS = 2


def answer_here(
    settings: Settings,
    on_progress: OnProgress | None,
    items: Iterator[BatchItem],
    jobs: int,
    *,
    procedure: Procedure | None = None,
    on_ready: OnReady = lambda _: None,
) -> Generator[tuple[BatchItem, Record], None, None]:
    width = min(jobs, (settings.parallel or SEQUENCES) + _SPARE_THREADS)
    # The runner closes first, which ends the procedures that the pool then waits for.
    with ThreadPoolExecutor(width) as pool, open_runner(settings, jobs, on_progress=on_progress) as runner:
        on_ready(general_notices(runner))
        requests = ((item, request_for(item, settings)) for item in items)
        records = _side_by_side(runner, procedure, requests, pool, width) if procedure else runner.run_many(requests)
        with closing(records):
            for item, record in records:
                raise_if_hopeless(runner, record)
                yield item, record


def _side_by_side(
    runner: Runner,
    procedure: Procedure,
    requests: Iterator[tuple[BatchItem, Request | Record]],
    pool: ThreadPoolExecutor,
    width: int,
) -> Generator[tuple[BatchItem, Record], None, None]:
    running: dict[Future[Record], BatchItem] = {}
    finished: queue.SimpleQueue[Future[Record]] = queue.SimpleQueue()

    def collect() -> tuple[BatchItem, Record]:
        future = finished.get()
        return running.pop(future), future.result()

    for item, request in requests:
        future = pool.submit(answer_with, procedure, runner, request)
        running[future] = item
        future.add_done_callback(finished.put)
        while len(running) >= width or not finished.empty():
            yield collect()
    while running:
        yield collect()


def answer_with(procedure: Procedure, runner: Runner, request: Request | Record) -> Record:
    """A failure is a record too."""
    if isinstance(request, Record):
        return request
    try:
        return procedure(runner, request)
    except VlmError as error:
        return failed(error, request)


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
    workload = Workload.of(requests=requests, items=2, tiled=settings.fit == "tile")
    runner = Runner(settings, workload, owns_process=owns_process, plan_only=plan_only, on_progress=on_progress)
    try:
        general_notices(runner)
    except BaseException:
        runner.close()
        raise
    return runner


def general_notices(runner: Runner) -> list[str]:
    """Those that even the smallest image gets."""
    least = replace(runner.settings, detail="low", fit="shrink", resize=None, image_min_tokens=None, system_prompt=None)
    try:
        return runner.plan(question([placeholder_image("1x1")], "?", least)).notices
    except ContextError:  # A plan only has an upper bound for the prompt's tokens.
        return []


def request_for(item: BatchItem, settings: Settings) -> Request | Record:
    if item.error:
        return item.failure(item.error)
    try:
        return question(item.images, item.prompt, settings)
    except VlmError as error:
        return item.failure(error)


def raise_if_hopeless(runner: Runner, record: Record) -> None:
    """A model or an engine that cannot start would fail every item in the same way."""
    if record.error and record.error.kind != "input" and (record.error.kind == "model" or runner.is_unusable):
        raise ERRORS[record.error.kind](record.error.message)
