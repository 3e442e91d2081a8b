"""GPUs as their drivers see them, whatever the engine was built for."""

from __future__ import annotations

import sys
from functools import cache
from pathlib import Path
from typing import Any

from vlmcli.machine.kernel_files import ROOT, read

_DRIVER_TIMEOUT_SECONDS = 10


def nvidia_gpu_names(root: Path = ROOT) -> list[str]:
    return _from_nvidia_smi() or _from_driver_files(root)


def _from_nvidia_smi() -> list[str]:
    import subprocess

    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DRIVER_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in listing.stdout.decode(errors="replace").splitlines() if line.strip()]


def _from_driver_files(root: Path) -> list[str]:
    files = sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
    lines = (line for file in files for line in read(file).splitlines())
    return [line.removeprefix("Model:").strip() for line in lines if line.startswith("Model:")]


def has_amd_gpu(root: Path = ROOT) -> bool:
    return any(root.glob("sys/bus/pci/drivers/amdgpu/*:*"))


def reserved_gpu_bytes(bus_id: str, root: Path = ROOT) -> int:
    """What is free of the memory that the firmware sets aside for an integrated AMD GPU. It is not part of RAM."""
    total, used = (read(root / f"sys/bus/pci/devices/{bus_id}/mem_info_vram_{name}") for name in ("total", "used"))
    return max(0, int(total) - int(used)) if total.strip().isdecimal() and used.strip().isdecimal() else 0


def nvidia_used_bytes() -> dict[str, int]:
    """The memory in use on each card, by its PCI address. Unlike CUDA, the management library takes none itself."""
    from ctypes import byref, c_uint, c_ulonglong, c_void_p

    nvml, count, used = _nvml(), c_uint(0), {}
    if nvml is None or nvml.nvmlDeviceGetCount_v2(byref(count)) != 0:
        return {}
    for index in range(count.value):
        card, address, memory = c_void_p(), (c_uint * 17)(), (c_ulonglong * 3)()  # nvmlPciInfo_t and nvmlMemory_t.
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(card))
            or nvml.nvmlDeviceGetPciInfo_v3(card, address)
            or nvml.nvmlDeviceGetMemoryInfo(card, memory)
        ):
            used["{:04x}:{:02x}:{:02x}.0".format(*address[4:7])] = memory[2]
    return used


@cache
def _nvml() -> Any:
    import ctypes

    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return None
    return library if library.nvmlInit_v2() == 0 else None
