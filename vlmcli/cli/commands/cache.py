"""`vlmcli cache`."""

from __future__ import annotations

from typing import Annotated

import typer

from vlmcli.cli.arguments.options import JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.engine.store import Store
from vlmcli.errors import UsageError
from vlmcli.settings import Settings
from vlmcli.system.paths import cache_dir
from vlmcli.system.units import format_bytes


@with_settings()
def cache(
    settings: Settings,
    action: Annotated[str, typer.Argument(metavar="[show|clear]", help="What to do.")] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as clear.")] = False,
    as_json: JsonOpt = False,
) -> None:
    """Show or clear the disk cache of image embeddings and prompt states."""
    if action not in ("show", "clear"):
        raise UsageError(f"The cache knows show and clear, not {action!r}.")
    store = Store(cache_dir(), settings.cache_size, may_grow="cache_size" not in settings.given)
    if clear or action == "clear":
        store.clear()
    entries, size = store.usage()
    limit = store.limit(size)
    if as_json:
        output.write_json({"path": store.folder, "entries": entries, "bytes": size, "limit_bytes": limit})
    else:
        output.write(f"{store.folder}: {entries} entries, {format_bytes(size)} of {format_bytes(limit)}\n")
