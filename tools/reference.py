"""docs/reference.md, from the program's own declarations.

It formats them itself, because the layout of --help depends on the terminal.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections import Counter
from typing import Any

import typer

from vlmcli.cli.app import COMMANDS, build_app
from vlmcli.settings import DECLARATIONS, Declaration

_HEAD = """# Command reference

<!-- Generated. To update it: python -m tools.generate -->

Every command also takes `-h` or `--help`. Most options can be set by a variable or a file as well: see
[Set your defaults](configuration.md)."""


_Row = tuple[str, str]  # An option as it is spelled, and its help.

_FLAGS = {name: one for name, one in DECLARATIONS.items() if one.flags}
_GROUPS: dict[str, dict[str, Declaration]] = {}
for _name, _declared in _FLAGS.items():
    if _declared.group.title != "Output":
        _GROUPS.setdefault(_declared.group.title, {})[_name] = _declared


def render() -> str:
    program: Any = typer.main.get_command(build_app())
    commands = {"vlmcli": program} | {f"vlmcli {name}": program.commands[name] for name in COMMANDS}
    common = _common_rows([_own_options(command)[0] for command in commands.values()])
    index = [f"| [`{name}`](#vlmcli-{name}) | {_prose(summary)} |" for name, (_, summary) in COMMANDS.items()]
    blocks = [_HEAD, "\n".join(["| command | does |", "|---|---|", *index])]
    for title, command in commands.items():
        blocks += _section(title, command, common)
    blocks += "## Common options", _table(common)
    for title, members in _GROUPS.items():
        rows = [(" ".join(filter(None, [", ".join(one.flags), one.value_name])), one.help) for one in members.values()]
        blocks += f"## {title} options", _table(rows)
    return "\n\n".join(blocks) + "\n"


def _own_options(command: Any) -> tuple[list[_Row], list[str]]:
    """The rows that no group of settings covers, and links to the groups that cover the rest."""
    parameters = [parameter for parameter in command.params if not getattr(parameter, "hidden", False)]
    shared = {one.name for one in parameters if one.name in DECLARATIONS and one.help == DECLARATIONS[one.name].help}
    links = []
    for title, members in _GROUPS.items():
        left_out = [f"`{one.long_flag}`" for name, one in members.items() if name not in shared]
        if len(left_out) < len(members) / 2:
            anchor = title.lower().replace(" ", "-")
            links.append(f"[{title}](#{anchor}-options)" + (f" (without {', '.join(left_out)})" if left_out else ""))
            parameters = [one for one in parameters if one.name not in shared or one.name not in members]
    return [(_spelling(one), one.help or "") for one in parameters], links


def _common_rows(tables: list[list[_Row]]) -> list[_Row]:
    """The options that three or more commands describe in the same words."""
    counts = Counter(row for table in tables for row in table)
    return [row for row, count in counts.items() if count >= 3 and row[0].startswith("-")]


def _section(title: str, command: Any, common: list[_Row]) -> list[str]:
    arguments = [_spelling(parameter) for parameter in command.params if parameter.param_type_name == "argument"]
    usage = " ".join([title, "[OPTIONS]", *(["COMMAND"] if hasattr(command, "commands") else arguments)])
    blocks = [f"## {title}", f"```text\n{usage}\n```"]
    # Python 3.13 strips a docstring's indentation, and earlier versions do not.
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):
            verbatim = textwrap.dedent(re.sub(r"^\x08\n(?:Examples?:\n)?", "", paragraph))
            blocks.append(f"```sh\n{verbatim}\n```")
        else:
            blocks.append(_prose(paragraph))
    rows, links = _own_options(command)
    if own := [row for row in rows if row not in common]:
        blocks.append(_table(own))
    if flags := [f"`{re.findall(r'--[a-z-]+', row[0])[0]}`" for row in rows if row in common]:
        blocks.append(f"[Common options](#common-options): {', '.join(flags)}.")
    return [*blocks, f"Groups of options: {', '.join(links)}."] if links else blocks


def _table(rows: list[_Row]) -> str:
    cells = [re.sub(r"(?<=\S)\|(?=\S)", r"\\|", f"| `{option}` | {_prose(meaning)} |") for option, meaning in rows]
    return "\n".join(["| option | meaning |", "|---|---|", *cells])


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
