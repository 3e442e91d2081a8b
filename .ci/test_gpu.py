"""Everything that needs a GPU, in steps that can each be run alone. Their files are kept in build/gpu.

With ENGINE_SOURCE and WHEELS it needs no network; `fetch` gathers both, on a machine that has one.
"""

from __future__ import annotations

import argparse
import os
import shutil
import site
import sys
import venv
from pathlib import Path

import engine_source
from engine_build import cache_dir, choose_build
from shared import CONSTRAINTS, ROOT, SetupError, exit_with, pip, python_of, requirements, run

FOLDER = ROOT / "build" / "gpu"
PYTHON = python_of(FOLDER / "venv")
WHEELS = os.environ.get("WHEELS")
ENGINE_WHEEL = f"{engine_source.STEM}-*.whl"


def fetch() -> None:
    handed = FOLDER / "offline"
    packages = [
        *requirements(),
        *requirements("requires"),
        *engine_source.DEPENDENCIES,
        "editables",
        "pytest",
        "hypothesis",
    ]
    pip(PYTHON, "download", "--dest", handed, "-c", CONSTRAINTS, *packages, "cmake", "ninja", "wheel")
    archive = engine_source.pack(engine_source.unpacked(cache_dir(), PYTHON), handed)
    print(
        f"Copy {handed} along, and run: make test-gpu WHEELS={handed.name} ENGINE_SOURCE={handed.name}/{archive.name}"
    )


def build() -> None:
    """The portable build, so that its wheel can go to another machine with this kind of GPU, in WHEELS."""
    handed = next(Path(WHEELS).glob(ENGINE_WHEEL), None) if WHEELS else None
    engine = choose_build(portable=True, peers=True)
    if not handed and engine.backend == "cpu":
        raise SetupError("Found no NVIDIA GPU with nvcc. Name another backend, as in CMAKE_ARGS=-DGGML_VULKAN=ON.")
    shutil.copy(handed or engine.wheel(PYTHON), FOLDER)


def install() -> None:
    wheel = next(FOLDER.glob(ENGINE_WHEEL), None)
    if not wheel:
        raise SetupError("There is no engine yet: run the step `build` first.")
    pip(PYTHON, "install", "--force-reinstall", "--no-deps", wheel)
    pip(PYTHON, "install", "-e", ROOT, "pytest", "hypothesis")
    run(PYTHON, "-m", "compileall", "-q", "vlmcli", failure="vlmcli does not compile.")


def tests() -> None:
    run(PYTHON, "-m", "pytest", "-q", "tests/gpu", env={"REQUIRE_GPU": "1"}, failure="Tests failed on the GPU.")


def memory() -> None:
    _benchmark("memory")


def speed() -> None:
    _benchmark("speed")


def _benchmark(what: str) -> None:
    models = os.environ.get("MODELS", "").split()
    run(PYTHON, "-m", "benchmarks.gpu", what, *(["--models", *models] if models else []), failure=f"{what} failed.")


def _prepare() -> None:
    """The environment borrows this Python's packages, pip among them, so that fewer wheels have to be handed over."""
    if not PYTHON.exists():
        venv.create(FOLDER / "venv", symlinks=os.name != "nt")
        own = next((FOLDER / "venv").rglob("site-packages"))
        (own / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    if WHEELS:
        os.environ.update(
            PIP_NO_INDEX="1", PIP_FIND_LINKS=WHEELS if "://" in WHEELS else Path(WHEELS).resolve().as_uri()
        )


def main() -> None:
    usual = (build, install, tests, memory, speed)
    steps = {step.__name__: step for step in (fetch, *usual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(steps)}; by default all but the first")
    names = parser.parse_args().steps or [step.__name__ for step in usual]
    if unknown := set(names) - set(steps):
        parser.error(f"there is no step {min(unknown)}")
    _prepare()
    failures = []
    for name in names:
        print(f"== {name}", flush=True)
        try:
            steps[name]()
        except SetupError as error:
            if steps[name] in (fetch, build, install):
                raise
            failures.append(str(error))  # Time on a GPU is dear, so the other checks still run.
    sys.exit(" ".join(failures) or 0)


if __name__ == "__main__":
    exit_with(main)
