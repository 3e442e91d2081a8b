"""NVIDIA GPUs as the driver sees them, whatever the engine was built for."""

from __future__ import annotations

from pathlib import Path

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
