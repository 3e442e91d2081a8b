"""Where the workers go, and what each gets of its node. Pure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vlmcli.errors import UsageError
from vlmcli.settings import Settings
from vlmcli.system.units import Amount

_DEFAULT_SHARE = Amount(percent=90)
_GRAIN = 10_000  # Ray counts resources in these parts.


@dataclass(frozen=True)
class ClusterNode:
    id: str
    cpus: float
    gpus: float = 0


@dataclass(frozen=True)
class WorkerShare:
    """`among` workers are on this node."""

    node: str
    cpus: float
    gpus: float
    among: int

    def applied(self, settings: Settings, free_ram: int, cores: int) -> Settings:
        """`--ram` and `--vram` hold for a node. `free_ram` is from before any of its workers loaded a model."""
        threads = settings.threads or max(1, min(int(self.cpus), cores // self.among))
        if self.among == 1:
            return replace(settings, threads=threads)
        ram, vram = Amount((settings.ram or _DEFAULT_SHARE).of(free_ram) // self.among), settings.vram
        if vram and vram.percent is None:
            vram = Amount(vram.size // self.among)
        elif 0 < self.gpus < 1:
            vram = Amount(percent=((vram or _DEFAULT_SHARE).percent or 0) * self.gpus)
        return replace(settings, threads=threads, ram=ram, vram=vram)


def divide(nodes: Sequence[ClusterNode], workers: int | None, use_gpus: bool = True) -> list[WorkerShare]:
    """By default a worker for each GPU, or without GPUs for each node. Each goes where it gets the most."""
    nodes = [node if use_gpus else replace(node, gpus=0) for node in nodes if node.cpus > 0]
    if not nodes:
        raise UsageError("The Ray cluster has no node with a CPU for tasks. Start its worker nodes first.")
    counts: Counter[ClusterNode] = Counter()
    for _ in range(workers or int(sum(node.gpus for node in nodes)) or len(nodes)):
        best = max(nodes, key=lambda n: (n.gpus / (counts[n] + 1), not counts[n], n.cpus / (counts[n] + 1)))
        counts[best] += 1
    return [
        WorkerShare(node.id, _part(node.cpus, count), _part(node.gpus, count), count)
        for node, count in counts.items()
        for _ in range(count)
    ]


def _part(total: float, among: int) -> float:
    """Ray gives out whole units, or a fraction of a single one."""
    if total >= among or not total:
        return total // among
    return _GRAIN * min(1, total) // math.ceil(among / max(1, int(total))) / _GRAIN
