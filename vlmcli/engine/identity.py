"""Identifies the engine's build, for the keys of the cache and of profiles."""

from __future__ import annotations

from vlmcli.engine.install import ENGINE_REQUIREMENT, library_dir
from vlmcli.engine.store import file_identity


def engine_identity() -> tuple[object, ...]:
    folder = library_dir()
    libraries = sorted(str(path) for path in (folder.glob("*") if folder else ()) if path.is_file())
    return ENGINE_REQUIREMENT, *map(file_identity, libraries)
