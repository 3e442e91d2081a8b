"""`vlmcli plan`."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from vlmcli.cli.arguments.images import ImageOpt, image_names, sources_of
from vlmcli.cli.arguments.options import (
    EVERYTHING,
    JsonOpt,
    PagesOpt,
    PromptFilesOpt,
    PromptsOpt,
    TaskOpt,
    gather_prompts,
    with_settings,
)
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError
from vlmcli.images import parse_pages
from vlmcli.settings import Settings


@with_settings(*EVERYTHING)
def plan(
    settings: Settings,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[IMAGE|DIR]...", help="Images as for run, or folders as for batch.")
    ] = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--size", metavar="WxH", help="Plan for an image of this size, with no file.")
    ] = None,
    prompts: PromptsOpt = None,
    prompt_files: PromptFilesOpt = None,
    tasks: TaskOpt = None,
    image: ImageOpt = None,
    pages: PagesOpt = None,
    as_json: JsonOpt = False,
) -> None:
    """Show what a run would do and what it would cost. It loads no weights and downloads nothing.

    \b
    Examples:
      vlmcli plan scan.png --ram 1G
      vlmcli plan --size 4132x5858 -m model.gguf --vram 11G
      vlmcli plan photos/
    """
    from vlmcli.cli.terminal.plan_view import show_plan
    from vlmcli.procedures import choosing
    from vlmcli.session.items import items_of, placeholder_image
    from vlmcli.session.request import DEFAULT_PROMPT, question
    from vlmcli.session.runner import Runner

    questions, selection = (
        gather_prompts(prompts, prompt_files, tasks, settings.model),
        parse_pages(pages) if pages else None,
    )
    names = image_names(paths, image)
    if any(map(os.path.isdir, names)):
        if sizes:
            raise UsageError("--size plans for one image, and a folder for a batch. Give one of them.")
        from vlmcli.cli.commands.plan_folder import plan_folder

        plan_folder(settings, names, questions, selection, as_json)
        return
    items = [
        [*item, *map(placeholder_image, sizes or ())]
        for item in items_of(sources_of(names, settings), selection, settings)
    ]
    requests = [question(item, prompt or DEFAULT_PROMPT, settings) for item in items for prompt in questions]
    workload = choosing.workload_of(requests, len(items))
    with Runner(settings, workload, plan_only=True, owns_process=True) as runner:
        for index, request in enumerate(requests):
            record = choosing.plan(runner, request)
            if as_json:
                output.write(record.to_json() + "\n")
            else:
                output.write("\n" if index else "")
                show_plan(record)
            for notice in record.notices:
                output.notice(notice)
