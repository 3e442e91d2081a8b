"""Everything that needs a GPU, in steps that can each be run alone. Their files are kept in build/gpu.

WHEELS names a folder that `fetch` filled on another machine; with it no network is needed, and an engine in it is not
built again. OBJECTS names a folder that a build goes on from and saves to. TIME_LIMIT stops a build so many seconds
after the start. WITHOUT names packages that `fetch` leaves out, and MODELS those that `memory` and `speed` use.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import site
import time
import venv
import zipfile
from pathlib import Path

import engine_source
from engine_build import cache_dir
from gpu_build import LIBRARIES, PEERS, choose_gpu_build
from shared import CONSTRAINTS, ROOT, SetupError, exit_with, pip, python_of, requirements, run

FOLDER = ROOT / "build" / "gpu"
PYTHON = python_of(FOLDER / "venv")
WHEELS, OBJECTS, TIME_LIMIT = (os.environ.get(name) for name in ("WHEELS", "OBJECTS", "TIME_LIMIT"))
STARTED = time.monotonic()
_TEST_TOOLS = ("pytest", "hypothesis")


def fetch() -> None:
    """After `build` it hands over that engine; before it, the source and the tools that build one."""
    handed, engine = FOLDER / "offline", _engine_in(FOLDER)
    shutil.rmtree(handed, ignore_errors=True)
    packages = [*requirements(), *requirements("requires"), *engine_source.DEPENDENCIES, "editables", *_TEST_TOOLS]
    packages += [] if engine else ["cmake", "ninja", "wheel"]
    pip(PYTHON, "download", "--dest", handed, "-c", CONSTRAINTS, *packages)
    for name in os.environ.get("WITHOUT", "").lower().split():
        for wheel in handed.iterdir():
            if wheel.name.lower().startswith(re.sub(r"[-.]", "_", name) + "-"):
                wheel.unlink()
    command = f"make test-gpu WHEELS={handed.name}"
    if engine:
        shutil.copy(engine, handed)
    else:
        archive = engine_source.pack(engine_source.unpacked(cache_dir(), PYTHON), handed)
        command += f" ENGINE_SOURCE={handed.name}/{archive.name}"
    size = sum(file.stat().st_size for file in handed.iterdir()) / 2**20
    print(f"Copy {handed} ({size:.0f} MiB) into the checkout on the other machine, and run: {command}")


def build() -> None:
    _keep(_engine_in(WHEELS) or _compile(LIBRARIES))


def install() -> None:
    _install_engine()
    pip(PYTHON, "install", "-e", ROOT, *_TEST_TOOLS)
    run(PYTHON, "-m", "compileall", "-q", "vlmcli", failure="vlmcli does not compile.")


def answer() -> None:
    _benchmark("answer")


def tests() -> None:
    run(PYTHON, "-m", "pytest", "-q", "tests/gpu", env={"REQUIRE_GPU": "1"}, failure="Tests failed on the GPU.")


def memory() -> None:
    _benchmark("memory")


def peers() -> None:
    """Adds llama-mtmd-cli to the engine."""
    handed = _engine_in(WHEELS)
    if handed and not _has_peers(handed):
        raise SetupError(f'{handed} has no {PEERS}. Where it was built, run make test-gpu STEPS="peers fetch".')
    _keep(handed or _compile(PEERS))
    _install_engine()


def speed() -> None:
    if not _has_peers(_engine_in(FOLDER)):
        peers()
    _benchmark("speed")


def _engine_in(folder: Path | str | None) -> Path | None:
    return next(Path(folder).glob(f"{engine_source.STEM}-*.whl"), None) if folder else None


def _has_peers(wheel: Path | None) -> bool:
    if not wheel:
        return False
    with zipfile.ZipFile(wheel) as files:
        return any(Path(name).stem == PEERS for name in files.namelist())


def _compile(target: str) -> Path:
    deadline = STARTED + int(TIME_LIMIT) if TIME_LIMIT else None
    return choose_gpu_build().wheel_of(target, PYTHON, Path(OBJECTS) if OBJECTS else None, deadline)


def _keep(wheel: Path) -> None:
    if not zipfile.is_zipfile(wheel):
        raise SetupError(f"{wheel} is damaged. Copy it again.")
    old = _engine_in(FOLDER)
    if not (old and old.samefile(wheel)):
        if old:
            old.unlink()
        shutil.copy(wheel, FOLDER)


def _install_engine() -> None:
    if not (wheel := _engine_in(FOLDER)):
        raise SetupError("There is no engine yet: run the step `build` first.")
    pip(PYTHON, "install", "--force-reinstall", "--no-deps", wheel)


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
    usual = (build, install, answer, tests, memory, peers, speed)
    steps = {step.__name__: step for step in (fetch, *usual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(steps)}; by default all but the first")
    names = parser.parse_args().steps or [step.__name__ for step in usual]
    if unknown := set(names) - set(steps):
        parser.error(f"there is no step {min(unknown)}")
    if TIME_LIMIT and not TIME_LIMIT.isdecimal():
        parser.error(f"TIME_LIMIT is in whole seconds, as in 500, not {TIME_LIMIT}")
    if WHEELS and "://" not in WHEELS and not Path(WHEELS).is_dir():
        parser.error(f"WHEELS={WHEELS} is no folder")
    _prepare()
    failures = []
    for name in names:
        print(f"== {name}, at {time.monotonic() - STARTED:.0f} s", flush=True)
        try:
            steps[name]()
        except SetupError as error:
            failures.append(str(error))
            if steps[name] in (fetch, build, install, peers):  # Time on a GPU is dear, so a failed check stops nothing.
                break
    if failures:
        raise SetupError(" ".join(failures))


if __name__ == "__main__":
    exit_with(main)
