"""Time and memory of a process tree, measured from outside."""

from __future__ import annotations

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from vlmcli.machine import usable_cpus

VLMCLI = [sys.executable, "-m", "vlmcli"]
RESULTS = Path(__file__).parent / "results"
WORK = Path(__file__).parent / "work"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    code: int
    out: str = ""
    err: str = ""


def tree_bytes(members: Sequence[psutil.Process]) -> int:
    """Resident memory, summed."""
    total = 0
    for member in members:
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def family_of(root: psutil.Process) -> list[psutil.Process]:
    """A child between fork and exec only shows its parent's pages, and is left out."""
    with suppress(psutil.Error, OSError):
        return [root, *(child for child in root.children(recursive=True) if child.cmdline() != root.cmdline())]
    return [root]


def cpu_seconds(members: Sequence[psutil.Process] = ()) -> float:
    """By default, of this process and its children."""
    total = 0.0
    for member in members or family_of(psutil.Process()):
        with suppress(psutil.Error):
            total += sum(member.cpu_times()[:2])
    return total


def watch(process: subprocess.Popen[bytes], interval: float = 0.002) -> int:
    """Wait for the process, and return the largest sum of resident memory that its tree was seen to hold."""
    root, peak, listed = psutil.Process(process.pid), 0, 0.0
    while process.poll() is None:
        if time.monotonic() - listed > max(0.05, 2 * interval):  # Listing children reads all of /proc.
            members, listed = family_of(root), time.monotonic()
        peak = max(peak, tree_bytes(members))
        time.sleep(interval)
    return peak


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, interval: float | None = 0.002
) -> Measurement:
    """Without an `interval` memory is not sampled, and nothing competes with the command for the CPU."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=out, stderr=err, env={**os.environ, **(env or {})}
        )
        peak = watch(process, interval) if interval else 0
        code = process.wait()
        return Measurement(time.perf_counter() - started, peak, code, text_in(out), text_in(err))


def text_in(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode(errors="replace")


def cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.machine()


def save(name: str, results: Mapping[str, object]) -> None:
    RESULTS.mkdir(exist_ok=True)
    machine = f"{usable_cpus()} cores of {cpu_name()}, {platform.system()}, Python {platform.python_version()}"
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine, **results}, indent=1) + "\n")
