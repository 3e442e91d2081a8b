"""The models that vlmcli knows by name, from `configs/catalogue.toml`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from vlmcli.settings.recipes import read_catalogue
from vlmcli.system.units import MIB

DEFAULT_MODEL = "smolvlm-500m"
DOCUMENT_MODEL = "granite-docling-258m"


@dataclass(frozen=True)
class CatalogueEntry:
    """The catalogue's first lines explain the fields."""

    name: str
    description: str
    repo: str
    good_for: Sequence[str]
    licence: str
    download_mib: int
    ram_mib: int
    quant: str | None = None
    formerly: str | None = None
    ollama: str | None = None
    strength: int = 0
    tested: bool = False

    @property
    def source(self) -> str:
        return f"{self.repo}:{self.quant}" if self.quant else self.repo

    @property
    def ram_bytes(self) -> int:
        return self.ram_mib * MIB


@functools.cache
def entries() -> tuple[CatalogueEntry, ...]:
    return tuple(CatalogueEntry(name, **fields) for name, fields in read_catalogue()["models"].items())


def names() -> list[str]:
    return [entry.name for entry in entries()]


def lookup(name: str) -> CatalogueEntry | None:
    """The entry with this name, or with this `owner/repo[:QUANT]` as its source, in any letter case."""
    return next((entry for entry in entries() if name.lower() in (entry.name, entry.source.lower())), None)


def canonical_name(name: str) -> str:
    """One spelling for all that a model has gone by, in this release or an earlier one."""
    former = (entry for entry in entries() if name.lower() == (entry.formerly or entry.name).lower())
    entry = lookup(name) or next(former, None)
    return entry.name if entry else name


def nearest_to(architecture: str, size: int) -> CatalogueEntry:
    """What stands in for a model in Ollama's one-file format: one of its family, or else of the strongest family."""
    strongest = max(entries(), key=lambda entry: entry.strength)
    family = [entry for entry in entries() if entry.ollama and architecture.startswith(entry.ollama)]
    family = family or [entry for entry in entries() if entry.ollama == strongest.ollama]
    return min(family, key=lambda entry: abs(math.log(entry.download_mib * MIB / size)))


def strongest_that_fits(ram_bytes: int) -> CatalogueEntry | None:
    """The best model for questions that needs no more memory than this."""
    fitting = [entry for entry in entries() if entry.strength and entry.ram_bytes <= ram_bytes]
    return max(fitting, key=lambda entry: entry.strength, default=None)
