"""The wheels of `make dist`: the time to a first answer, older CPUs, and their speed against a native build.

Needs Linux on x86-64, qemu-user, and the default model in the store. Run it from an environment with a native engine.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import Measurement, measure, save
from tests.kit import make_pair, scripted_model
from vlmcli.engine.install import library_dir
from vlmcli.sample import draw_sample

WHEELS = sorted((Path(__file__).parents[1] / "dist").glob("*.whl"))
_QUESTION = ("-p", "What does the sign say?", "--no-cache")
_OLD_CPUS = ("Nehalem", "SandyBridge", "Haswell")
_MOST_SECONDS, _MOST_SLOWDOWN = 60, 1.05


def run(*command: object, **env: str) -> Measurement:
    done = measure(command, {"PYTHONPATH": "", **env}, interval=None)
    if done.code != 0:
        raise SystemExit(f"{command} exited {done.code}: {done.err[-2000:]}")
    return done


def first_answer(installer: str, venv: Path, image: Path) -> dict:
    """With an empty download cache, and nothing on the PATH but the new environment."""
    bare, uv = {"PATH": str(venv / "bin")}, shutil.which("uv", path=Path(sys.executable).parent)
    create, install = {
        "pip": ([sys.executable, "-m", "venv"], [venv / "bin/pip", "install", "--no-cache-dir"]),
        "uv": ([uv, "venv", "-p", sys.executable], [uv, "pip", "install", "--no-cache", "-p", venv]),
    }[installer]
    seconds = run(*create, venv, **bare).seconds + run(*install, *WHEELS, **bare).seconds
    answer = run(venv / "bin/vlmcli", "run", image, *_QUESTION, **bare)
    return {"install_s": round(seconds, 1), "answer_s": round(answer.seconds, 1), "answer": answer.out.strip()}


def emulated(cpu: str, venv: Path, image: Path) -> dict:
    """qemu does not follow an exec, so vlmcli is told that the emulator is its interpreter."""
    python = venv / "bin" / cpu
    python.write_text(f'#!/bin/sh\nexec {shutil.which("qemu-x86_64")} -cpu {cpu} {venv}/bin/python "$@"\n')
    python.chmod(0o755)
    vlmcli = [python, "-c", f"import sys; sys.executable = {str(python)!r}; from vlmcli.cli.main import main; main()"]
    files = make_pair(venv / "model", language=scripted_model("OPEN"), vision={"weights": "Q8_0"})
    done = run(*vlmcli, "run", image, *_QUESTION, *files.flags, "--resize", "112x84", "--json", "-v")
    record = json.loads(done.out)
    variant = re.search(r"libggml-cpu-(\w+)", done.err)[1]
    return {"variant": variant, "kernels": record["model"]["kernels"], "answer": record["text"]}


def slowdown(venv: Path, image: Path, kernels: str, rounds: int) -> dict:
    """The same vlmcli on both engines, in turns."""
    line = [venv / "bin/vlmcli", "run", image, *_QUESTION, "--detail", "low", "-n", 64, "--ignore-eos"]
    engines = next(venv.glob("lib/*/site-packages/llama_cpp/lib")), library_dir()
    pairs = [
        [round(run(*line, "--kernels", kernels, LLAMA_CPP_LIB_PATH=str(engine)).seconds, 3) for engine in engines]
        for _ in range(rounds)
    ]
    return {"ratio": round(median(portable / native for portable, native in pairs), 3), "portable_native_s": pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if not WHEELS:
        raise SystemExit("There are no wheels. Run `make dist` first.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.chdir(folder)  # Away from the checkout, which must not stand in for the wheel.
        draw_sample().save(image := folder / "sign.png")
        installs = {installer: first_answer(installer, folder / installer, image) for installer in ("pip", "uv")}
        speeds = {kernels: slowdown(folder / "pip", image, kernels, rounds) for kernels in ("auto", "engine")}
        cpus = {cpu: emulated(cpu, folder / "pip", image) for cpu in _OLD_CPUS}
    met = (
        all(row["install_s"] + row["answer_s"] < _MOST_SECONDS for row in installs.values())
        and all("OPEN" in row["answer"].upper() for row in (*installs.values(), *cpus.values()))
        and all(row["ratio"] <= _MOST_SLOWDOWN for row in speeds.values())
    )
    sizes = {wheel.name: wheel.stat().st_size for wheel in WHEELS}
    results = {"wheels": sizes, "installs": installs, "speeds": speeds, "cpus": cpus, "targets_met": met}
    print(json.dumps(results, indent=1))
    save("install", results)
    sys.exit(not met)


if __name__ == "__main__":
    main()
