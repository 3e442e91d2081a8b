"""The best model for this machine: the strongest that fits its memory and does not keep the user waiting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from vlmcli.diagnostics.timing import question_seconds
from vlmcli.machine import free_ram_bytes
from vlmcli.models import catalogue
from vlmcli.models.catalogue import DEFAULT_MODEL, CatalogueEntry
from vlmcli.planning.terms import Device
from vlmcli.settings import Settings
from vlmcli.system.paths import models_dir

_PATIENCE_SECONDS = 30
_SLOWER_THAN_DEFAULT = 2  # Where even the default is slow, a little more waiting is worth a better answer.


@dataclass(frozen=True)
class Best:
    entry: CatalogueEntry
    cpu_seconds: float
    on_gpu: bool


def best_model(settings: Settings, devices: Sequence[Device] = ()) -> Best | None:
    seconds = question_seconds(settings, dict.fromkeys(catalogue.names(), (None, None)))
    ram_bytes = _ram_bytes(settings)
    free = [min(device.free, ram_bytes + device.dedicated) if device.unified else device.free for device in devices]
    return choose(seconds, ram_bytes, max(free, default=0))


def choose(seconds: Mapping[str, float], ram_bytes: int, vram_bytes: int) -> Best | None:
    """`seconds` are for one question on the CPU. A model that fits a GPU whole counts as fast enough."""
    limit = max(_PATIENCE_SECONDS, _SLOWER_THAN_DEFAULT * seconds[DEFAULT_MODEL])
    usable = [
        Best(entry, seconds[entry.name], on_gpu)
        for entry in catalogue.entries()
        if entry.strength
        and (
            (on_gpu := entry.ram_bytes <= vram_bytes) or (entry.ram_bytes <= ram_bytes and seconds[entry.name] <= limit)
        )
    ]
    return max(usable, key=lambda best: best.entry.strength, default=None)


def stronger_model_notice(settings: Settings) -> str | None:
    """For someone who has chosen no model, once. A file beside the store notes that it was considered."""
    marker, default = models_dir().with_name("stronger-model-considered"), catalogue.lookup(DEFAULT_MODEL)
    assert default
    if settings.model or marker.exists():
        return None
    strongest = catalogue.strongest_that_fits(_ram_bytes(settings))
    if strongest and strongest.strength > default.strength:
        with suppress(OSError):  # If the marker cannot be written, the notice would appear on every run.
            marker.touch(exist_ok=False)
            if (best := best_model(settings)) and best.entry.strength > default.strength:
                return f"{DEFAULT_MODEL} is small, and a stronger model fits here. `vlmcli doctor` says how to get it."
    return None


def _ram_bytes(settings: Settings) -> int:
    free = free_ram_bytes()
    return settings.ram.of(free) if settings.ram else free
