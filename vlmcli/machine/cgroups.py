"""The memory and CPU limits of this process's control group and of each group above it, in v1 and v2."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vlmcli.machine.kernel_files import read, read_counters, read_number

_V1_UNLIMITED = 1 << 60  # v1 shows "no limit" as a number near 2**63.
_UNIFIED = ""  # v2 lists no controllers in /proc/self/cgroup.


@dataclass(frozen=True)
class MemoryLimit:
    limit_bytes: int
    room_bytes: int


def memory_limits(root: Path) -> Iterator[MemoryLimit]:
    for group in _groups("memory", root):
        # Above memory.high a group is not killed, but it is slowed to a crawl.
        found = (read_number(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes"))
        stat = read_counters(group / "memory.stat")
        # In v1 this also tells of parents that a container cannot see.
        limits = [n for n in (*found, stat.get("hierarchical_memory_limit")) if n is not None and n < _V1_UNLIMITED]
        if not limits:
            continue
        used = read_number(group / "memory.current") or read_number(group / "memory.usage_in_bytes") or 0
        held = max(0, used - _reclaimable_bytes(stat))
        yield MemoryLimit(min(limits), max(0, min(limits) - held))


def cpu_quotas(root: Path) -> Iterator[float]:
    """Each quota, in CPUs."""
    for group in _groups("cpu", root):
        fields = read(group / "cpu.max").split() or [read(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            yield int(fields[0]) / int(fields[1])


def _reclaimable_bytes(stat: dict[str, int]) -> int:
    """Page cache that the kernel drops before it kills. Shared memory and tmpfs are not on these lists."""
    prefix = "total_" if "total_inactive_file" in stat else ""  # v1's plain counters leave out child groups.
    return sum(stat.get(prefix + name, 0) for name in ("inactive_file", "active_file", "slab_reclaimable"))


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folder of this process's group, and those above it as far as they are mounted."""
    memberships = {}
    for line in read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        memberships.update(dict.fromkeys(controllers.split(","), path))
    hierarchy = controller if controller in memberships else _UNIFIED
    own = PurePosixPath(memberships.get(hierarchy, "/"))
    for mounted, mount_point in _mounts(hierarchy, controller, root):
        inside = own.relative_to(mounted).parts if own.is_relative_to(mounted) and ".." not in own.parts else ()
        for depth in range(len(inside) + 1):
            yield root.joinpath(mount_point.lstrip("/"), *inside[:depth])


def _mounts(hierarchy: str, controller: str, root: Path) -> list[tuple[str, str]]:
    """Which group is mounted where; the usual places if the mount table does not say."""
    mounts = []
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(filesystem) < 2:
            continue
        kind, options = filesystem[0], filesystem[-1].split(",")
        if kind == "cgroup2" if hierarchy == _UNIFIED else kind == "cgroup" and hierarchy in options:
            mounts.append((_unescape(mount[3]), _unescape(mount[4])))
    return mounts or [("/", "/sys/fs/cgroup"), ("/", f"/sys/fs/cgroup/{controller}")]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
