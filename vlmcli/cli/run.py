"""`vlmcli run`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from vlmcli.cli import output
from vlmcli.cli.images import ImageOpt, image_names, sources_of
from vlmcli.cli.options import (
    EVERYTHING,
    JsonOpt,
    PagesOpt,
    PromptFilesOpt,
    PromptsOpt,
    TaskOpt,
    gather_prompts,
    with_settings,
)
from vlmcli.errors import ERRORS, VlmError
from vlmcli.images import parse_pages
from vlmcli.record import Record, failure_record
from vlmcli.session.link import early_link
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.session.request import Request
    from vlmcli.session.runner import Runner

_ALWAYS_ON = "Accepted for llama-mtmd-cli's sake; vlmcli always does this."


@with_settings(*EVERYTHING)
def run(
    settings: Settings,
    images: Annotated[
        list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Pictures or documents; - reads stdin.")
    ] = None,
    prompts: PromptsOpt = None,
    prompt_files: PromptFilesOpt = None,
    task: TaskOpt = None,
    image: ImageOpt = None,
    pages: PagesOpt = None,
    as_json: JsonOpt = False,
    jinja: Annotated[bool, typer.Option("--jinja", help=_ALWAYS_ON)] = False,
    no_warmup: Annotated[bool, typer.Option("--no-warmup", help=_ALWAYS_ON)] = False,
) -> None:
    """Answer a question about images. Without a prompt it describes them; without an image it answers from text.

    \b
    Examples:
      vlmcli run receipt.jpg -p "What is the total?"
      cat page.png | vlmcli run - --task ocr --ram 1G
      vlmcli run door.jpg -p "Is the door open?" --choices yes,no --json
    """
    questions, selection = gather_prompts(prompts, prompt_files, task), parse_pages(pages) if pages else None
    sources = sources_of(image_names(images, image))
    with closing(early_link(settings)) as link, output.progress() as progress:
        # The child starts up while these are imported.
        from vlmcli.planning.admission import Workload
        from vlmcli.session.items import items_of
        from vlmcli.session.request import question
        from vlmcli.session.runner import Runner

        try:
            items = items_of(sources, selection)
            requests = [question(item, prompt, settings) for item in items for prompt in questions]
            workload = Workload.of(requests=len(requests), items=len(items), tiled=settings.fit == "tile")
            with Runner(settings, workload, owns_process=True, on_progress=progress, link=link) as runner:
                if len(requests) == 1 and not as_json:
                    _stream(runner, requests[0], progress)
                else:
                    _answer_all(runner, requests, progress, as_json)
        except VlmError as error:
            error.record = failure_record(error, [source.name for source in sources], questions[0])
            raise


def _stream(runner: Runner, request: Request, progress: output.ProgressLine) -> None:
    from vlmcli.session.stream import Stream

    told: set[str] = set()
    stream = Stream(runner, request, lambda notice: _tell([notice], told, progress))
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


def _answer_all(runner: Runner, requests: Sequence[Request], progress: output.ProgressLine, as_json: bool) -> None:
    """In the order asked. One failure does not cost the other answers, and decides the exit code."""
    told: set[str] = set()
    failures = []
    for record in runner.run_in_order(requests):
        progress.clear()
        _tell(record.notices, told, progress)
        if record.error:
            failures.append(record.error.kind)
            output.error(record.error.message)
        _show(record, as_json)
    if failures:
        raise typer.Exit(ERRORS[failures[0]].exit_code)


def _show(record: Record, as_json: bool) -> None:
    if as_json:
        output.write(record.to_json() + "\n")
    elif record.error is None:
        output.write(f"{record.text}\n")


def _tell(notices: Sequence[str], told: set[str], progress: output.ProgressLine) -> None:
    for notice in notices:
        if notice not in told:
            told.add(notice)
            progress.clear()
            output.notice(notice)
