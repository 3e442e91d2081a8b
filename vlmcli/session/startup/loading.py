"""The commands that tell the child which files to load, and how."""

from __future__ import annotations

from vlmcli.engine.protocol import Open
from vlmcli.families.pair import Pair
from vlmcli.machine import usable_cpus
from vlmcli.settings import Settings
from vlmcli.system.paths import cache_dir


def thread_count(settings: Settings) -> int:
    return settings.threads if settings.threads and settings.threads > 0 else usable_cpus()


def open_command(pair: Pair, settings: Settings) -> Open:
    family = pair.projector
    return Open(
        model=str(pair.text.header.path.absolute()),
        shards=tuple(str(path.absolute()) for path in pair.text.header.shards),
        projector=str(family.header.path.absolute()) if family else None,
        threads=thread_count(settings),
        adapters=tuple(str(header.path.absolute()) for header in pair.adapters),
        input_width=pair.language.input_width,
        image_limits=pair.vision.load_limits if family else (-1, -1),
        bare_pieces=bool(family and family.geometry and family.geometry.cuts_itself),
        mixes_batches=pair.language.mixes_batches,
        cache_dir=settings.private_cache or (None if settings.no_cache else str(cache_dir())),
        cache_bytes=settings.cache_size,
        cache_may_grow="cache_size" not in settings.given,
        kernels=pair.kernels,
    )
