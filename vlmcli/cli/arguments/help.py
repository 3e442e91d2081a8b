"""Help in groups, with what most people need first."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand

COMMON = "Options"
_ALSO_COMMON = ("model", "detail", "ram", "max_tokens", "choices", "fields")


def grouped(parameters: list[Any]) -> dict[str, list[Any]]:
    """A command's own options come first, unless they name a group. A short list needs no groups."""
    groups: dict[str, list[Any]] = {"Arguments": [], COMMON: []}
    for parameter in parameters:
        title = (
            None
            if len(parameters) < 16 or parameter.name in _ALSO_COMMON
            else getattr(parameter, "rich_help_panel", None)
        )
        title = "Arguments" if parameter.param_type_name == "argument" else title or COMMON
        if not getattr(parameter, "hidden", False):
            groups.setdefault(title, []).append(parameter)
    return {title: members for title, members in groups.items() if members}


class GroupedCommand(TyperCommand):
    """Typer groups options only through Rich, whose import alone would double the time that help takes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, members in grouped(self.get_params(ctx)).items():
            with formatter.section(title):
                formatter.write_dl([parameter.get_help_record(ctx) for parameter in members])
