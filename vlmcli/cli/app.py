"""The commands, and the one boundary at which errors become a message, a record and an exit code."""

from __future__ import annotations

import errno
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from vlmcli import __version__
from vlmcli.cli.arguments.help import GroupedCommand
from vlmcli.cli.kept.client import INTERRUPTED
from vlmcli.errors import DoesNotFitError, EngineError, InputError, UsageError, VlmError
from vlmcli.system import heap

# Each command's module and summary. A module is imported only when its command runs, which keeps start-up short.
COMMANDS = {
    "run": ("run", "Answer a question about images."),
    "read": ("read", "Turn PDFs, scans and photos of pages into Markdown."),
    "batch": ("batch", "Answer for every image in folders, globs or lists; resumable."),
    "find": ("find", "List the images for which the answer to a question is yes."),
    "plan": ("plan", "Show what a run would do and cost, before anything loads."),
    "merge": ("merge", "Join the outputs of a sharded batch."),
    "report": ("report", "Make an HTML gallery of a batch's results."),
    "check": ("check", "Run a suite of assertions on answers, for CI."),
    "chat": ("chat", "Talk about images in the terminal."),
    "serve": ("serve", "Serve an OpenAI-compatible API."),
    "pull": ("models", "Download a model."),
    "convert": ("models", "Convert a checkpoint to GGUF, or store a model under a name."),
    "models": ("models", "List the catalogue, the stored models and those of other tools."),
    "inspect": ("inspect", "Check a model and its projector, and describe them."),
    "cache": ("cache", "Show or clear the cache of embeddings and prompt states."),
    "doctor": ("doctor", "Show this machine's problems and its best model, or test a model."),
}
_HELP = """Ask a local vision-language model about images, with the most detail that fits your memory.

\b
Examples:
  vlmcli run receipt.jpg -p "What is the total?"
  vlmcli read report.pdf > report.md
  vlmcli find photos/ -p "Is there a truck?"
  vlmcli plan scan.png --ram 1G
  vlmcli batch photos/ --task caption -o captions.jsonl
  vlmcli -m model.gguf --mmproj mmproj.gguf --image a.png -p "What is this?"
"""


def build_app(wanted: Callable[[str], bool] = lambda _: True) -> typer.Typer:
    """Commands that are not `wanted` are only listed."""
    app = typer.Typer(
        help=_HELP,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_global_options)
    for name, (module, summary) in COMMANDS.items():
        command = (
            getattr(importlib.import_module(f"vlmcli.cli.commands.{module}"), name) if wanted(name) else _listed_only
        )
        app.command(name, cls=GroupedCommand, short_help=summary)(command)
    return app


def _listed_only() -> None:
    raise UsageError("Put the command first: vlmcli COMMAND [OPTIONS].")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vlmcli {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@functools.cache  # A kept process parses one command after another.
def _parser(wanted: str | None) -> Any:
    return typer.main.get_command(build_app(lambda name: wanted in (None, name)))


def guarded(arguments: list[str], completing: bool) -> int:
    """Runs a command, and returns its exit code."""
    try:
        command = _parser(None if completing else arguments[0])
        if completing:
            command.main(arguments, "vlmcli")
        # Not `command.main`, which would turn Ctrl-C and a closed pipe into exit codes of its own.
        with command.make_context("vlmcli", list(arguments)) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as done:
        return done.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        _abandon_stdout()
    except Exception as error:
        return _report(error, arguments)
    return 0


def _abandon_stdout() -> None:
    """Python would try the flush again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(error: Exception, arguments: list[str]) -> int:
    from vlmcli.cli.terminal import output
    from vlmcli.record import failure_record

    if {"-v", "--verbose"} & set(arguments):
        sys.excepthook(type(error), error, error.__traceback__)
    known = _as_known(error, arguments)
    output.error(str(known))
    try:
        if "--json" in arguments:
            print(failure_record(known).to_json())
        sys.stdout.flush()
    except OSError:
        _abandon_stdout()
    return known.exit_code


def _as_known(error: Exception, arguments: list[str]) -> VlmError:
    if isinstance(error, VlmError):
        return error
    if isinstance(error, typer.TyperException):
        message = getattr(error, "format_message", error.__str__)().rstrip(".")
        if os.path.isfile(arguments[0]) and arguments[0] not in COMMANDS:
            return UsageError(f"{message}. To ask about this file, use `vlmcli run {arguments[0]}`.")
        command = f"{arguments[0]} " if arguments[0] in COMMANDS else ""
        return UsageError(f"{message}{'' if message[-1] in '?)' else '.'} See `vlmcli {command}--help`.")
    # Under a limit on address space, a thread or a library that finds no room does not raise MemoryError.
    no_room = heap.address_limit_advice() and re.search("start new thread|map segment|allocate memory", str(error))
    if isinstance(error, MemoryError) or no_room:
        return DoesNotFitError(f"Memory ran out. {heap.allocation_advice()}")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return InputError(f"Cannot write {error.filename or 'the output'}: {error.strerror}. Free some space.")
    if isinstance(error, OSError):
        return EngineError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    return EngineError(f"An internal error occurred ({error!r}). Run again with -v, and report its output.")
