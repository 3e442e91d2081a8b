"""Eight runs started together, against the same eight one after the other: time, memory and answers.

With `--free`, the runs see a machine with that much free memory, less what they hold. Nothing stops them from taking
more, so the peak shows whether they kept within it.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measure import VLMCLI, family_of, save
from vlmcli.machine.memory import private_bytes
from vlmcli.system.units import MIB, parse_amount

_RUNS = 8
_SMALL_MACHINE = """
import os, psutil
def virtual_memory(real=psutil.virtual_memory):
    held = 0
    for process in psutil.Process({root}).children(recursive=True):
        try:
            memory = process.memory_info()
            held += memory.rss - memory.shared
        except psutil.Error:
            pass
    return real()._replace(available=max(0, {free} - held))
psutil.virtual_memory = virtual_memory
"""


def run_all(commands: Sequence[list[str]], at_once: int, environment: Mapping[str, str]) -> dict[str, Any]:
    def run(command: list[str]) -> dict[str, Any]:
        record = json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)
        if record["error"]:
            raise SystemExit(record["error"]["message"])
        return record

    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(run, command) for command in commands]
        while wait_for(futures, timeout=0.1).not_done:
            peak = max(peak, sum(private_bytes(member.pid) for member in family_of(psutil.Process())[1:]))
    records = [future.result() for future in futures]
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "peak_private_mib": round(peak / MIB),
        "waited": sum(any("Waiting" in notice for notice in record["notices"]) for record in records),
        "answers": [(record["text"], record["images"][0]["tokens"]) for record in records],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--free", type=parse_amount, help="such as 900M; Linux only")
    parser.add_argument("--name", default="sharing", help="of the results file")
    options, flags = parser.parse_known_args()
    photos = sorted(options.photos.glob("*.jp*g"))[:_RUNS]
    commands = [[*VLMCLI, "run", str(photo), "--json", "--no-cache", *flags] for photo in photos]
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
        environment["VLMCLI_CLAIMS_DIR"] = str(Path(folder, "claims"))
        if options.free:
            Path(folder, "sitecustomize.py").write_text(_SMALL_MACHINE.format(root=os.getpid(), free=options.free.size))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        run_all(commands[:1], 1, environment)  # The model's files and its profile are at hand for both.
        in_turn, together = (run_all(commands, at_once, environment) for at_once in (1, _RUNS))
    same = sum(one == other for one, other in zip(in_turn.pop("answers"), together.pop("answers"), strict=True))
    results = {
        "flags": flags,
        "free_mib": options.free and options.free.size // MIB,
        "one_after_the_other": in_turn,
        "together": together,
        "ratio": round(together["seconds"] / in_turn["seconds"], 2),
        "same_answers": same,
    }
    print(json.dumps(results, indent=1))
    save(options.name, results)


if __name__ == "__main__":
    main()
