"""The models that vlmcli knows by name, from `configs/catalogue.toml`."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass

from vlmcli.errors import ModelError
from vlmcli.paths import shipped_file

DEFAULT_MODEL = "smolvlm-500m"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    description: str
    repo: str
    quant: str | None = None
    min_auto_tokens: int = 0

    @property
    def source(self) -> str:
        return f"{self.repo}:{self.quant}" if self.quant else self.repo


@functools.cache
def entries() -> tuple[CatalogueEntry, ...]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    path = shipped_file("catalogue.toml")
    catalogue = tomllib.loads(path.read_text(encoding="utf-8"))
    if catalogue["version"] > _FORMAT_VERSION:
        raise ModelError(
            f"{path} has format version {catalogue['version']}, and this vlmcli reads up to {_FORMAT_VERSION}. "
            "Upgrade vlmcli."
        )
    return tuple(CatalogueEntry(name, **fields) for name, fields in catalogue["models"].items())


def names() -> list[str]:
    return [entry.name for entry in entries()]


def lookup(name: str) -> CatalogueEntry | None:
    """The entry with this name, or with this `owner/repo[:QUANT]` as its source, in any letter case."""
    return next((entry for entry in entries() if name.lower() in (entry.name, entry.source.lower())), None)
