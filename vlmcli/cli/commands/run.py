"""`vlmcli run`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.cli.arguments.expectation import ExpectOpt, MinProbabilityOpt, expecting
from vlmcli.cli.arguments.images import ImageOpt, image_names, sources_of, unread_pipe_notice
from vlmcli.cli.arguments.options import (
    EVERYTHING,
    KEPT,
    JsonOpt,
    PagesOpt,
    PromptFilesOpt,
    PromptsOpt,
    TaskOpt,
    gather_prompts,
    with_settings,
)
from vlmcli.cli.kept.model import runners_for
from vlmcli.cli.terminal import output
from vlmcli.errors import ERRORS, UsageError, VlmError
from vlmcli.images import parse_pages
from vlmcli.record import Record, failure_record
from vlmcli.settings import Settings
from vlmcli.system.units import format_duration

if TYPE_CHECKING:
    from vlmcli.session.request import Request
    from vlmcli.session.runner import Runner

_ALWAYS_ON = "Accepted for llama-mtmd-cli's sake; vlmcli always does this."
_LONG_SECONDS, _SUGGESTED_TIME = 30, "20s"
_SAMPLED_ITEMS = 3


@with_settings(*EVERYTHING, KEPT)
def run(
    settings: Settings,
    images: Annotated[
        list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Pictures or documents; - reads stdin.")
    ] = None,
    prompts: PromptsOpt = None,
    prompt_files: PromptFilesOpt = None,
    tasks: TaskOpt = None,
    image: ImageOpt = None,
    pages: PagesOpt = None,
    as_json: JsonOpt = False,
    expect: ExpectOpt = None,
    min_probability: MinProbabilityOpt = None,
    jinja: Annotated[bool, typer.Option("--jinja", help=_ALWAYS_ON, rich_help_panel="Model")] = False,
    no_warmup: Annotated[bool, typer.Option("--no-warmup", help=_ALWAYS_ON, rich_help_panel="Model")] = False,
) -> None:
    """Answer a question about images. Without a prompt it describes them; without an image it answers from text.

    \b
    Examples:
      vlmcli run receipt.jpg -p "What is the total?"
      cat page.png | vlmcli run - --task ocr --ram 1G
      vlmcli run door.jpg -p "Is the door open?" --choices yes,no --json
      if vlmcli run door.jpg -p "Is the door open?" --expect yes; then ...
      vlmcli run photo.jpg -p "What is this?" --time 20s --keep-alive 5m
    """
    runners, names = runners_for(settings), image_names(images, image)
    if settings.keep_alive == 0 and not (names or prompts or prompt_files or tasks):
        return
    if "-" in names and "-" in (prompt_files or ()):
        raise UsageError("Only one thing can come from stdin, the image or the text. Give the other as a file.")
    expectations, settings = expecting(expect, min_probability, settings)
    questions, selection = (
        gather_prompts(prompts, prompt_files, tasks, settings.model),
        parse_pages(pages) if pages else None,
    )
    if "-" not in (prompt_files or ()) and (unread := unread_pipe_notice(names)):
        output.notice(unread)
    sources = sources_of(names, settings)
    with output.progress() as progress, runners(settings, progress) as open_runner:
        # The child starts up while these are imported.
        from vlmcli.procedures.choosing import workload_of
        from vlmcli.session.items import items_of
        from vlmcli.session.request import question

        on_terminal = progress.enabled
        try:
            items = items_of(sources, selection, settings)
            requests = [question(item, prompt, settings) for item in items for prompt in questions]
            runner = open_runner(workload_of(requests, len(items)))
            _announce_if_long(runner, requests, len(questions), progress)
            if len(requests) == 1 and not as_json:
                records = [_stream(runner, requests[0], progress)]
            else:
                records = _answer_all(runner, requests, progress, as_json)
        except VlmError as error:
            error.record = failure_record(error, [source.name for source in sources], questions[0])
            raise
    if on_terminal and not settings.model:
        from vlmcli.diagnostics.best_model import stronger_model_notice

        if advice := stronger_model_notice(settings):
            output.notice(advice)
    if expectations and any(map(expectations.mismatches, records)):
        raise typer.Exit(1)


def _announce_if_long(runner: Runner, requests: Sequence[Request], each: int, progress: output.ProgressLine) -> None:
    """`requests` hold `each` questions about every item."""
    from vlmcli.procedures.choosing import plan

    settings, firsts = requests[0].settings, requests[::each]
    if settings.timeout and settings.timeout * len(requests) <= _LONG_SECONDS:
        return
    sample, seconds = firsts[:: -(-len(firsts) // _SAMPLED_ITEMS)], 0.0
    for request in sample:
        with suppress(VlmError):  # The run reports it.
            seconds += (plan(runner, request).estimated_seconds or 0) - runner.forecast.startup_seconds
            seconds += sum(runner.plan(later, seen=True).estimated_seconds or 0 for later in requests[1:each])
    seconds = runner.startup_seconds + max(0, seconds) * len(firsts) / len(sample)
    if seconds <= _LONG_SECONDS:
        return
    if not requests[0].pictures:
        advice = ""
    elif runner.time_allowed(requests[0]) is not None:
        advice = " A shorter --time is faster."
    elif settings.keeps_detail or settings.fit == "tile":
        advice = f" Without --fit {settings.fit}, --time trades detail for speed."
    else:
        advice = f" With --time {_SUGGESTED_TIME}, each item gets the most detail that fits that time."
    progress.clear()
    output.notice(f"This takes about {format_duration(seconds)}, or less if the cache holds a part of it.{advice}")
    progress.expect(seconds)


def _stream(runner: Runner, request: Request, progress: output.ProgressLine) -> Record:
    from vlmcli.procedures.stream import AnswerStream

    told: set[str] = set()
    stream = AnswerStream(runner, request, lambda notice: _tell([notice], told, progress))
    written = False
    try:
        for piece in stream:
            progress.clear(for_good=True)
            output.write(piece)
            written = True
    except VlmError:
        if written:
            output.write("\n")
        raise
    progress.clear(for_good=True)
    output.write("\n")
    _tell(stream.record.notices, told, progress)
    return stream.record


def _answer_all(
    runner: Runner, requests: Sequence[Request], progress: output.ProgressLine, as_json: bool
) -> list[Record]:
    """In the order asked. One failure does not cost the other answers, and decides the exit code."""
    from vlmcli.procedures.running import run_in_order

    told: set[str] = set()
    records = []
    several_prompts = len({request.prompt for request in requests}) > 1
    for record in run_in_order(runner, requests):
        records.append(record)
        progress.clear()
        _tell(record.notices, told, progress)
        if record.error:
            output.error(record.error.message)
        if as_json:
            output.write(record.to_json() + "\n")
        elif record.error is None:
            label = _label(record, several_prompts) if sys.stdout.isatty() else ""
            output.write(f"{label}{record.text}\n")
    if failure := next((record.error for record in records if record.error), None):
        raise typer.Exit(ERRORS[failure.kind].exit_code)
    return records


def _label(record: Record, with_prompt: bool) -> str:
    """Labels are only for a terminal: a pipe gets the answers alone."""
    parts = [f"{image.source} page {image.page}" for image in record.images if image.page][:1]
    if with_prompt and record.prompt:
        parts.append(record.prompt.splitlines()[-1][:80])
    return f"==> {': '.join(parts)} <==\n" if parts else ""


def _tell(notices: Sequence[str], told: set[str], progress: output.ProgressLine) -> None:
    for notice in notices:
        if notice not in told:
            told.add(notice)
            progress.clear()
            output.notice(notice)
