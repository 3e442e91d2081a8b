"""Memory of the machine and of single processes."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from vlmcli.machine.cgroups import memory_limits
from vlmcli.machine.kernel_files import ROOT
from vlmcli.system.watch import high_water_bytes


def free_ram_bytes(root: Path = ROOT) -> int:
    """What can be taken without swapping or being killed: the lower of the host's room and the container's."""
    import psutil  # Late, because the engine's process imports this module too, and has no use for it.

    memory = psutil.virtual_memory()
    # On macOS "available" leaves out what the system would compress or purge, which is often most of it.
    host = max(memory.available, memory.total * _macos_free_percent() // 100)
    return int(min([host, *(limit.room_bytes for limit in memory_limits(root))]))


def total_ram_bytes() -> int:
    """The host's memory, whatever a container may use of it."""
    import psutil

    return int(psutil.virtual_memory().total)


def container_limit_bytes(root: Path = ROOT) -> int | None:
    return min((limit.limit_bytes for limit in memory_limits(root)), default=None)


def private_bytes(pid: int) -> int:
    """What a process's end would add to the free memory. Pages of mapped files count as free already."""
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def peak_resident_bytes() -> int:
    """The most that this process has held."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # There ru_maxrss starts at the peak of the process that started this one.
        return high_water_bytes(os.getpid())
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _macos_free_percent() -> int:
    """The figure that `memory_pressure` prints."""
    if sys.platform != "darwin":
        return 0
    import ctypes

    level = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(level))
    ctypes.CDLL(None).sysctlbyname(b"kern.memorystatus_level", ctypes.byref(level), ctypes.byref(size), None, 0)
    return level.value
