"""One Ray worker on a private cluster against a local batch: the same images, model and threads.

The steady rate is taken between the first record and the last, so starting Ray is reported apart from it.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.batch_scale import write_images
from benchmarks.measure import VLMCLI, cpu_seconds, family_of, save
from vlmcli.models.store import pull

_WARM_UP_ITEMS = 2


def run(command: list[object], items: int) -> dict[str, float]:
    """The CPU time is read a few records before the end, while every process is still there."""
    started, marks, last = time.perf_counter(), [], items - _WARM_UP_ITEMS
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        for count, _ in enumerate(process.stdout, 1):
            if count == _WARM_UP_ITEMS:
                members = family_of(psutil.Process(process.pid))
            if count in (_WARM_UP_ITEMS, last):
                marks.append((time.perf_counter(), cpu_seconds(members)))
    if process.returncode:
        raise SystemExit(process.returncode)
    (wall_before, cpu_before), (wall_after, cpu_after) = marks
    seconds, each = time.perf_counter() - started, (wall_after - wall_before) / (last - _WARM_UP_ITEMS)
    return {
        "seconds": round(seconds, 2),
        "start_and_stop_seconds": round(seconds - each * items, 2),
        "seconds_an_item": round(each, 4),
        "cpu_seconds_an_item": round((cpu_after - cpu_before) / (last - _WARM_UP_ITEMS), 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smolvlm-256m")
    parser.add_argument("--items", type=int, default=24)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_images(Path(name, "images"), options.items, [(512, 512)])
        flags = ["-m", pull(options.model).model, "-n", 32, "--ignore-eos", "--parallel", 1, "--no-cache", "-q"]
        command = [*VLMCLI, "batch", name, *flags]
        local, ray = run(command, options.items), run([*command, "--ray", "local", "--workers", "1"], options.items)
    compared = ("seconds", "seconds_an_item", "cpu_seconds_an_item")
    overhead = {name: round(100 * (ray[name] / local[name] - 1), 1) for name in compared}
    results = {**vars(options), "local": local, "ray": ray, "overhead_percent": overhead}
    save("ray_overhead", results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
