"""Every option that more than one command takes, declared once."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer

from vlmcli.cli.arguments import completion
from vlmcli.cli.terminal import output
from vlmcli.errors import ContextError, InputError, UsageError
from vlmcli.settings import DECLARATIONS, Declaration, values
from vlmcli.settings.config import load_settings
from vlmcli.system.textfiles import decode_text, read_text
from vlmcli.system.units import MIB

JsonOpt = Annotated[bool, typer.Option("--json", help="Print JSON instead of prose.")]
PagesOpt = Annotated[str | None, typer.Option("--pages", metavar="LIST", help="Pages of a PDF or TIFF: 1-3,7,10-.")]
PromptsOpt = Annotated[
    list[str] | None, typer.Option("-p", "--prompt", metavar="TEXT", help="The question. Repeat it to ask several.")
]
PromptFilesOpt = Annotated[
    list[str] | None,
    typer.Option("-f", "--file", metavar="FILE", help="A file with a prompt. - is piped text, as context for -p."),
]
TaskOpt = Annotated[
    list[str] | None,
    typer.Option(
        "--task",
        metavar="NAME",
        help="A named prompt, such as caption, ocr, tags or alt-text. May be repeated.",
        autocompletion=completion.tasks,
    ),
]

OptionGroup = dict[str, Declaration]
_MOST_PIPED_BYTES = 4 * MIB


def _group(title: str) -> OptionGroup:
    return {name: declared for name, declared in DECLARATIONS.items() if declared.group.title == title}


MODEL, INPUT, SAMPLING, STRUCTURE, ENGINE = map(_group, ("Model", "Input", "Answer", "Structure", "Machine"))
DETAIL = _group("Detail") | INPUT
_QUIET = replace(DECLARATIONS["verbose"], usage="-q --quiet", help="No notices and no progress.")
OUTPUT = {"quiet": _QUIET} | _group("Output")
KEPT = _group("Later runs")
EVERYTHING = (MODEL, STRUCTURE, DETAIL, SAMPLING, ENGINE)


def with_settings(
    *groups: OptionGroup, without: Sequence[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these groups' flags, and -q and -v. It receives them as one parameter, `settings`."""
    table = {name: row for group in (*groups, OUTPUT) for name, row in group.items() if name not in without}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in table}
            given = {name: value for name, value in given.items() if value or value is False}
            output.show_logged_notices()
            output.set_quiet(bool(given.pop("quiet", False)))
            settings = load_settings(given, lambda name: table[name].long_flag)
            from vlmcli.session.startup.budget import watch_for

            # Files are probed before there is a plan, and the budget holds then too.
            with watch_for(settings, owns_process=True).as_default():
                command(settings=settings, **arguments)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [parameter for name, parameter in own.items() if name != "settings"]
        parameters += [_parameter(name, row) for name, row in table.items()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(name: str, declared: Declaration) -> inspect.Parameter:
    """Values stay text here, so that a flag, a variable and a config key are checked by the same code."""
    flags, value = declared.flags, declared.value_name
    repeated = declared.kind in (values.TEXTS, values.PATHS)
    kind = bool | None if value is None else list[str] | None if repeated else str | None
    words = declared.kind.words
    offers = completion.models if name == "model" else completion.among(lambda: words) if words else None
    option = typer.Option(
        *flags,
        metavar=value,
        help=declared.help,
        show_default=False,
        rich_help_panel=declared.group.title,
        autocompletion=offers,
    )
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def gather_prompts(
    prompts: Sequence[str] | None, files: Sequence[str] | None, tasks: Sequence[str] | None, model: str | None = None
) -> list[str | None]:
    """The questions from -p, -f or --task. With none of them, one `None`, which describes the image."""
    named = [path for path in files or () if path != "-"]
    if tasks and (prompts or named):
        raise UsageError("--task stands for a prompt, so it conflicts with -p and -f. Give one of them.")
    if prompts and named:
        raise UsageError("-p and -f both give the prompt. Give one of them, or pipe the file to -f - as context.")
    questions = [*(prompts or ()), *map(_prompt_in, named)]
    if tasks:
        from vlmcli.settings.tasks import task_prompt

        questions = [task_prompt(task, model) for task in dict.fromkeys(tasks)]
    if "-" in (files or ()):
        context = _piped_text()
        questions = [f"{context}\n\n{question}" for question in questions] or [context]
    return [*questions] or [None]


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("-f - reads text from stdin, but nothing is piped in. Try: cat notes.txt | vlmcli run -f -")
    data = sys.stdin.buffer.read(_MOST_PIPED_BYTES + 1)
    if len(data) > _MOST_PIPED_BYTES:
        raise ContextError(
            f"The piped text is over {_MOST_PIPED_BYTES // MIB} MiB, more than any context holds. Send less."
        )
    if text := decode_text(data, "the piped text").strip():
        return text
    raise InputError("The text piped to -f - is empty. Check the command before the pipe.")


def _prompt_in(path: str) -> str:
    if text := read_text(path, "prompt file").strip():
        return text
    raise InputError(f"The prompt file {path} is empty. Write the prompt into it, or use -p.")
