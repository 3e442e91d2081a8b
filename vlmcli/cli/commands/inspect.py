"""`vlmcli inspect`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from vlmcli.cli.arguments.options import MODEL, JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.settings import Settings
from vlmcli.system.units import format_bytes


@with_settings(MODEL)
def inspect(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="As for -m.")] = None,
    as_json: JsonOpt = False,
) -> None:
    """Check a model and its projector as run does before it loads them, and describe them. A fault exits 4."""
    from vlmcli.diagnostics.model import describe

    facts = describe(replace(settings, model=name) if name else settings)
    if as_json:
        output.write_json(facts)
        return
    rows = [
        (key.removesuffix("_bytes").replace("_", " "), format_bytes(value) if key.endswith("_bytes") else _plain(value))
        for key, value in facts.items()
    ]
    output.show(output.table(rows))


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "\n".join(value) or "none" if isinstance(value, list) else str(value)
