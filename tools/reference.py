"""docs/reference.md, from the program's own declarations.

It formats them itself, because the layout of --help depends on the terminal.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import Any

import typer

from vlmcli.cli.main import COMMANDS, build_app

_HEAD = """# Command reference

<!-- Generated. To update it: python -m tools.generate -->

Every command also takes `-h` or `--help`. Most options can be set by a variable or a file as well: see
[Configuration](configuration.md)."""


def render() -> str:
    program: Any = typer.main.get_command(build_app())
    index = [f"| [`{name}`](#vlmcli-{name}) | {_prose(summary)} |" for name, (_, summary) in COMMANDS.items()]
    blocks = [_HEAD, "\n".join(["| command | does |", "|---|---|", *index]), *_section("vlmcli", program)]
    for name in COMMANDS:
        blocks += _section(f"vlmcli {name}", program.commands[name])
    return "\n\n".join(blocks) + "\n"


def _section(title: str, command: Any) -> list[str]:
    parameters = [parameter for parameter in command.params if not getattr(parameter, "hidden", False)]
    arguments = [_spelling(parameter) for parameter in parameters if parameter.param_type_name == "argument"]
    usage = " ".join([title, "[OPTIONS]", *(["COMMAND"] if hasattr(command, "commands") else arguments)])
    blocks = [f"## {title}", f"```text\n{usage}\n```"]
    # Python 3.13 strips a docstring's indentation, and earlier versions do not.
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):
            verbatim = textwrap.dedent(paragraph.removeprefix("\b\n").removeprefix("Examples:\n"))
            blocks.append(f"```sh\n{verbatim}\n```")
        else:
            blocks.append(_prose(paragraph))
    rows = [f"| `{_spelling(parameter)}` | {_prose(parameter.help or '')} |" for parameter in parameters]
    cells = [re.sub(r"(?<=\S)\|(?=\S)", r"\\|", row) for row in rows]
    return [*blocks, "\n".join(["| option | meaning |", "|---|---|", *cells])] if rows else blocks


def _spelling(parameter: Any) -> str:
    value = str(parameter.metavar or parameter.name.upper())
    if parameter.param_type_name == "argument":
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _prose(text: str) -> str:
    """Plain text as Markdown: outside backticks, nothing in it is markup."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"[<*\\]|(?<![a-zA-Z])_|_(?![a-zA-Z])", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)
