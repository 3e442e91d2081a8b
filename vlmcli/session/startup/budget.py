"""How much memory a run may use, and on which devices."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from vlmcli.engine.install import gpu_backends
from vlmcli.machine import free_ram_bytes, resident_bytes, total_ram_bytes
from vlmcli.machine.sharing import MachineShare
from vlmcli.planning.backends import driver_ram_bytes, usable_devices
from vlmcli.planning.terms import Budget, Device
from vlmcli.session.startup.link import wants_gpus
from vlmcli.settings import Settings
from vlmcli.system.heap import return_large_blocks
from vlmcli.system.units import MIB, format_bytes
from vlmcli.system.watch import Watch

# Resident on Linux with CPython 3.11 and 3.13: vlmcli with Pillow and Jinja, and the child before it loads a file.
# The first has room to spare, since beyond it the measured size counts, and that differs from run to run.
HOST_BYTES = 40 * MIB
ENGINE_BYTES = (30 if sys.version_info < (3, 12) else 31) * MIB
_HOST_GROWTH = 3 * MIB  # Decoders and threads that load after the budget is computed.
_MARGIN, _LEAST_MARGIN = 0.05, 64 * MIB
_NO_LIMIT = 1 << 62


def wants_devices(settings: Settings) -> bool:
    """Whether the engine has to be asked, which takes a child process."""
    return wants_gpus(settings) and bool(settings.rpc or gpu_backends())


def watch_for(settings: Settings, *, owns_process: bool) -> Watch:
    """Holds from the first header that is read. A program that embeds vlmcli counts as an idle command would."""
    if owns_process:
        return_large_blocks()
    free = free_ram_bytes() + HOST_BYTES
    limit = settings.ram.of(free) if settings.ram else free
    return Watch(limit, settings.timeout, None if owns_process else HOST_BYTES - _HOST_GROWTH)


def compute_budget(
    settings: Settings,
    found: Sequence[Device],
    share: MachineShare | None,
    *,
    owns_process: bool,
    reserved_bytes: int = 0,
    held_bytes: int = 0,
) -> tuple[Budget, list[str]]:
    """As if no other vlmcli were running: a job waits for them, and does not shrink.

    Without a `share` nothing will run, and the budget may describe another machine. `held_bytes` is what this
    session's own engine has already.
    """
    notices, hypothetical = [], share is None
    own = resident_bytes(os.getpid())
    free = free_ram_bytes() + min(own, HOST_BYTES) + held_bytes + (share.ram_of_others() if share else 0)
    ram = settings.ram.of(free) if settings.ram else _less_margin(free)
    if ram > free and not hypothetical:
        asked = f"--ram allows {format_bytes(ram)}, but only {format_bytes(free)} is free"
        if sys.platform == "darwin" and ram <= total_ram_bytes():
            notices.append(f"{asked}; macOS will compress or swap other programs' memory.")
        else:
            notices.append(f"{asked}; that is the budget.")
            ram = free

    devices = usable_devices(found, settings.backend)
    if share:
        alone = share.vram_alone({device_key(device): device.free for device in devices})
        devices = [replace(device, free=alone[device_key(device)]) for device in devices]
    if devices:
        devices = _share_vram(devices, settings, hypothetical)
    elif hypothetical and settings.backend != "cpu" and (settings.vram or settings.backend):
        backend = settings.backend or "cuda"
        vram = settings.vram.of(ram) if settings.vram else ram
        devices = [Device(backend.upper() + "0", backend, vram, vram, _NO_LIMIT, unified=backend == "metal")]
        ram = max(ram, vram) if backend == "metal" and not settings.ram else ram
    elif settings.backend not in (None, "cpu") or (settings.backend is None and settings.vram):
        notices.append("The engine finds no such GPU, so the CPU does the work. `vlmcli doctor` says why.")
    if settings.max_buffer:
        devices = [replace(device, max_buffer=settings.max_buffer) for device in devices]

    driver = driver_ram_bytes(devices)
    host = max(HOST_BYTES, own + _HOST_GROWTH) if owns_process else HOST_BYTES
    return Budget(ram, host + reserved_bytes, ENGINE_BYTES + driver, tuple(devices)), notices


def device_key(device: Device) -> str:
    """Names such as CUDA0 depend on which devices a process is allowed to see."""
    return device.bus_id or device.name


def _less_margin(free: int) -> int:
    return max(0, free - max(_LEAST_MARGIN, int(free * _MARGIN)))


def _share_vram(devices: list[Device], settings: Settings, hypothetical: bool) -> list[Device]:
    """`--vram` is for all devices together, and is divided among them by what each has free."""
    free = max(1, sum(device.free for device in devices))
    allowed = settings.vram.of(free) if settings.vram else None
    if allowed is not None and not hypothetical:
        allowed = min(allowed, free)
    shares = [
        replace(device, free=_less_margin(device.free) if allowed is None else device.free * allowed // free)
        for device in devices
    ]
    return sorted(shares, key=lambda device: device.free)
