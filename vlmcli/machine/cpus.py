"""How many threads can really run at once."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path

from vlmcli.machine.cgroups import cpu_quotas
from vlmcli.machine.kernel_files import ROOT, read

_SPARE_CORES = 0.4  # What a desktop's idle programs take without getting in the way.


def usable_cpus(root: Path = ROOT) -> int:
    """Physical cores within the affinity mask and the CPU quota.

    A part of a CPU is dropped: the engine's threads wait for each other, so one that is throttled stalls them all.
    """
    return max(1, int(min([_allowed_cores(root), *cpu_quotas(root)])))


def _allowed_cores(root: Path) -> int:
    allowed = allowed_cpus()
    # Threads of one core have the same list of siblings.
    cores = {read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in allowed}
    if "" not in cores:
        return len(cores)
    import psutil

    return min(len(allowed), psutil.cpu_count(logical=False) or len(allowed))


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    import psutil

    process = psutil.Process()
    mask = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None  # macOS has no masks.
    return set(mask or range(os.cpu_count() or 1))


def cpu_seconds(pid: int) -> float:
    """The processor time that a process has used, or 0 when it is gone."""
    import psutil

    try:
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    except psutil.Error:
        return 0


@dataclass(frozen=True)
class CpuUse:
    """In cores, on average."""

    own: float
    others: float

    @property
    def own_share(self) -> float:
        """Of the time that one thread would have had on an idle machine."""
        return min(1.0, self.own)

    def is_crowded(self, threads: int) -> bool:
        return threads + self.others > (os.cpu_count() or 1) + _SPARE_CORES


class CpuMeter:
    """How much a child has computed since now, and how much the machine's other programs have."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._before = self._seconds()

    def read(self) -> CpuUse:
        wall, own, parent, busy = (now - before for now, before in zip(self._seconds(), self._before, strict=True))
        return CpuUse(own / max(wall, 1e-3), (busy - own - parent) / max(wall, 1e-3))

    def _seconds(self) -> tuple[float, ...]:
        import psutil

        times = psutil.cpu_times()
        busy = sum(getattr(times, name, 0) for name in ("user", "nice", "system", "steal"))
        return time.monotonic(), cpu_seconds(self._pid), time.process_time(), busy


def cpu_flags() -> frozenset[str]:
    """The instruction sets that Linux lists for this processor; nothing elsewhere."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            return frozenset(next((line for line in file if line.startswith("flags")), "").split()[2:])
    except OSError:
        return frozenset()
