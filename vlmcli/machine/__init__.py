"""What this machine has to spare: memory, CPUs and GPUs, within any container's limits."""

from vlmcli.machine.cpus import cpu_flags, cpu_seconds, usable_cpus
from vlmcli.machine.gpus import nvidia_gpu_names
from vlmcli.machine.memory import (
    container_limit_bytes,
    free_ram_bytes,
    peak_resident_bytes,
    total_ram_bytes,
)
from vlmcli.system.watch import resident_bytes

__all__ = [
    "container_limit_bytes",
    "cpu_flags",
    "cpu_seconds",
    "free_ram_bytes",
    "nvidia_gpu_names",
    "peak_resident_bytes",
    "resident_bytes",
    "total_ram_bytes",
    "usable_cpus",
]
