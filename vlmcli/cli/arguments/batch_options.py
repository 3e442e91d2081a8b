"""The options of the commands that work through many files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vlmcli.errors import UsageError
from vlmcli.settings import Settings

if TYPE_CHECKING:
    from vlmcli.batch.inputs.listing import Listing

Texts = list[str] | None


def option(*flags: str, value: str | None = None, help: str, group: str | None = None, **rules: Any) -> object:
    return typer.Option(*flags, metavar=value, help=help, show_default=False, rich_help_panel=group, **rules)


_FILES, _MACHINES = "Files", "Many machines"
PathsArg = Annotated[
    Texts, typer.Argument(metavar="PATH...", help="Folders, files, globs, lists or manifests; - is a list on stdin.")
]
ManifestsOpt = Annotated[
    Texts, option("--manifest", value="FILE", help="A list or manifest of any name.", group=_FILES)
]
NullOpt = Annotated[bool, option("-0", "--null", help="The list on stdin is separated by NULs.", group=_FILES)]
IncludeOpt = Annotated[
    Texts, option("--include", value="GLOB", help="Only paths that match. Repeatable.", group=_FILES)
]
ExcludeOpt = Annotated[Texts, option("--exclude", value="GLOB", help="No paths that match. Repeatable.", group=_FILES)]
VideosOpt = Annotated[bool, option("--videos", help="Take a folder's clips too, as --frames does.", group=_FILES)]
RawOpt = Annotated[bool, option("--raw", help="Take a folder's camera raw files too.", group=_FILES)]
ShardOpt = Annotated[
    str | None, option("--shard", value="K/N", help="Only part K of N; K counts from 1.", group=_MACHINES)
]
RayOpt = Annotated[
    str | None,
    option("--ray", value="ADDRESS|local", help="Run on a Ray cluster, or on a private one here.", group=_MACHINES),
]
WorkersOpt = Annotated[
    int | None,
    option("--workers", value="N", min=1, help="Ray workers. Default: one a GPU, or else one a node.", group=_MACHINES),
]


def check_ray(ray: str | None, workers: int | None) -> None:
    if workers and not ray:
        raise UsageError("--workers counts Ray workers. Add --ray local, or use --parallel for one engine.")
    if ray:
        from vlmcli.batch.cluster.connection import require_ray

        require_ray()


def listing_for(
    settings: Settings,
    prompts: Sequence[str | None],
    include: Texts = None,
    exclude: Texts = None,
    videos: bool = False,
    raw: bool = False,
) -> Listing:
    from vlmcli.batch.inputs.listing import Listing
    from vlmcli.images.formats import CLIP_SUFFIXES, RAW_SUFFIXES
    from vlmcli.machine import free_ram_bytes
    from vlmcli.session.request import DEFAULT_PROMPT

    also = [*(CLIP_SUFFIXES if videos or settings.frames else ()), *(RAW_SUFFIXES if raw else ())]
    questions = tuple(dict.fromkeys(prompt or DEFAULT_PROMPT for prompt in prompts))
    ram_bytes = settings.ram.of(free_ram_bytes()) if settings.ram else None
    return Listing(questions, include or (), exclude or (), also, ram_bytes)
