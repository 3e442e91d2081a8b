"""Creates .venv with the engine and vlmcli. Needs only the standard library.

WHEELS names a folder or an index of prebuilt wheels, as `make dist` writes them. Then nothing is compiled.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import engine_source
from engine_build import EngineBuild, cache_dir, choose_build, require_tools
from shared import (
    CONSTRAINTS,
    PYPROJECT,
    ROOT,
    SetupError,
    create_venv,
    exit_with,
    once,
    pip,
    python_of,
    requirements,
    state_in,
)

VENV = ROOT / ".venv"
PYTHON = python_of(VENV)
DEV_REQUIREMENTS = ROOT / ".ci" / "requirements-dev.txt"
WHEELS = os.environ.get("WHEELS", "")
_PREBUILT = f"prebuilt {engine_source.VERSION} "
_EVERYDAY_EXTRAS = ("pdf", "server")
_PULL = "from vlmcli.models import catalogue, store; store.pull(catalogue.DEFAULT_MODEL)"


def digest(*paths: Path) -> str:
    """An editable install holds the checkout's path, so a moved checkout is installed again."""
    return hashlib.sha256(b"\0".join([bytes(ROOT), *(path.read_bytes() for path in paths)])).hexdigest()


def install_prebuilt(requirement: str) -> None:
    place = ["--index-url", WHEELS] if "://" in WHEELS else ["--no-index"]
    options = ["--force-reinstall", "--no-deps", "--only-binary", ":all:", *place, "--find-links", WHEELS]
    try:
        pip(PYTHON, "install", *options, requirement)
    except SetupError:
        raise SetupError(
            f"WHEELS={WHEELS} has no wheel of {requirement} for this machine. `make dist` builds one."
        ) from None


def install_engine(build: EngineBuild) -> None:
    if WHEELS and not build.peers:
        once(VENV / "engine.stamp", _PREBUILT + WHEELS, lambda: install_prebuilt(engine_source.REQUIREMENT))
        return
    if build.backend == "cpu" and build.gpus and state_in(VENV / "engine.stamp") != build.key:
        print("An NVIDIA GPU is here, but no CUDA toolkit (nvcc), so the engine is for the CPU.", flush=True)
    once(
        VENV / "engine.stamp",
        build.key,
        lambda: pip(PYTHON, "install", "--force-reinstall", "--no-deps", build.wheel(PYTHON)),
    )


def install_vlmcli(prebuilt: bool) -> None:
    """Without the engine, which pip would compile in its own way."""

    def install() -> None:
        print("Installing vlmcli into .venv", flush=True)
        extras = (name for extra in _EVERYDAY_EXTRAS for name in requirements(extra))
        pip(PYTHON, "install", "-c", CONSTRAINTS, *requirements(), *extras, *engine_source.DEPENDENCIES)
        if prebuilt:
            install_prebuilt("vlmcli")
        else:
            pip(PYTHON, "install", "--no-deps", "-e", ROOT)

    once(VENV / "vlmcli.stamp", _PREBUILT + WHEELS if prebuilt else digest(PYPROJECT, CONSTRAINTS), install)
    if prebuilt:
        return
    subprocess.run([PYTHON, ROOT / "native" / "build.py"], check=False)  # Without its kernels, vlmcli is only slower.
    # An editable install has no bytecode, and with PYTHONDONTWRITEBYTECODE every start would compile it again.
    subprocess.run([PYTHON, "-m", "compileall", "-q", "vlmcli"], cwd=ROOT, check=False)


def install_tools() -> None:
    print("Installing the other extras and the development tools into .venv", flush=True)
    (everything,) = requirements("all")
    extras = (name for extra in re.findall(r"\w+", everything)[1:] for name in requirements(extra))
    pip(PYTHON, "install", "-c", CONSTRAINTS, "-r", DEV_REQUIREMENTS, *extras)
    engine_source.share(engine_source.unpacked(cache_dir(), PYTHON), VENV)


def pull_model(prebuilt: bool) -> None:
    """A failure is left to the first answer, which tries again and explains it."""
    install_vlmcli(prebuilt)
    print("Fetching the default model meanwhile", flush=True)
    subprocess.run([PYTHON, "-c", _PULL], cwd=VENV, capture_output=True, check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--for-use", action="store_true", help="fetch the default model, and no development tools")
    parser.add_argument("--peers", action="store_true", help="build what llama.cpp's own tools need too")
    parser.add_argument("--engine-key", action="store_true", help="only print the key that the engine is cached under")
    options = parser.parse_args()
    build = choose_build(peers=options.peers)
    if options.engine_key:
        print(build.key)
        return
    create_venv(VENV)
    compiles = not (WHEELS or build.cached_wheel)
    if compiles:
        require_tools(PYTHON)  # Before a second pip starts.
    with ThreadPoolExecutor(1) as pool:
        beside = pull_model if compiles and options.for_use else install_vlmcli
        installed = pool.submit(beside, bool(WHEELS) and options.for_use)
        install_engine(build)
        installed.result()
    if not options.for_use:
        once(VENV / "tools.stamp", digest(PYPROJECT, CONSTRAINTS, DEV_REQUIREMENTS, Path(__file__)), install_tools)


if __name__ == "__main__":
    exit_with(main)
