"""Memory of the machine and of single processes."""

from __future__ import annotations

import mmap
import sys
from pathlib import Path

from vlmcli.machine.cgroups import memory_limits
from vlmcli.machine.kernel_files import ROOT, read, read_counters

_KIB = 1024


def free_ram_bytes(root: Path = ROOT) -> int:
    """What can be taken without swapping or being killed: the lower of the host's room and the container's."""
    return min([_host_bytes(root)[1], *(limit.room_bytes for limit in memory_limits(root))])


def total_ram_bytes(root: Path = ROOT) -> int:
    """The host's memory, whatever a container may use of it."""
    return _host_bytes(root)[0]


def container_limit_bytes(root: Path = ROOT) -> int | None:
    return min((limit.limit_bytes for limit in memory_limits(root)), default=None)


def resident_bytes(pid: int) -> int:
    """A process's resident memory, or 0 when it is gone."""
    if pages := read(ROOT / f"proc/{pid}/statm").split()[1:2]:
        return int(pages[0]) * mmap.PAGESIZE
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def peak_resident_bytes() -> int:
    """The most that this process has held."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    # On Linux, ru_maxrss starts at the peak of the process that started this one.
    if peak_kib := read_counters(ROOT / "proc/self/status").get("VmHWM"):
        return peak_kib * _KIB
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else _KIB)


def _host_bytes(root: Path) -> tuple[int, int]:
    """Total and available memory. /proc first, which spares start-up the import of psutil."""
    counters = read_counters(root / "proc/meminfo")
    if counters.get("MemTotal") and counters.get("MemAvailable"):
        return counters["MemTotal"] * _KIB, counters["MemAvailable"] * _KIB
    import psutil

    memory = psutil.virtual_memory()
    return memory.total, memory.available
