"""Creates .venv with the engine, vlmcli and the development tools. Needs only the standard library."""

from __future__ import annotations

import argparse
import hashlib
import subprocess
import sys
from pathlib import Path

from engine_build import EngineBuild, SetupError, choose_build

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
PYPROJECT = ROOT / "pyproject.toml"
CONSTRAINTS = ROOT / ".ci" / "constraints.txt"
DEV_REQUIREMENTS = ROOT / ".ci" / "requirements-dev.txt"
OLDEST_PYTHON = (3, 10)


def create_venv() -> None:
    if PYTHON.exists() and any(PYTHON.parent.glob("pip*")):
        return
    if sys.version_info < OLDEST_PYTHON:
        raise SetupError(f"vlmcli needs Python 3.10 or later, not {sys.version.split()[0]}. Try make PYTHON=python3.12")
    if subprocess.run([sys.executable, "-m", "venv", "--clear", str(VENV)]).returncode != 0:
        raise SetupError(f"Could not create {VENV}. On Debian and Ubuntu: sudo apt-get install python3-venv")


def install_engine(build: EngineBuild) -> None:
    stamp = VENV / "engine.stamp"
    if not is_current(stamp, build.key):
        wheel = build.wheel(PYTHON)
        if build.backend == "cpu" and build.gpus:
            print("An NVIDIA GPU is here, but no CUDA toolkit (nvcc), so the engine is for the CPU.", flush=True)
        pip_install(stamp, build.key, "--force-reinstall", "--no-deps", str(wheel))


def install_packages() -> None:
    stamp = VENV / "packages.stamp"
    # An editable install holds the checkout's path, so a moved checkout is installed again.
    inputs = [bytes(ROOT), *(path.read_bytes() for path in (PYPROJECT, CONSTRAINTS, DEV_REQUIREMENTS))]
    state = hashlib.sha256(b"\0".join(inputs)).hexdigest()
    if not is_current(stamp, state):
        print("Installing vlmcli and the development tools into .venv", flush=True)
        pip_install(stamp, state, "-c", str(CONSTRAINTS), "-r", str(DEV_REQUIREMENTS), "-e", ".[all]")


def is_current(stamp: Path, state: str) -> bool:
    return stamp.exists() and stamp.read_text() == state


def pip_install(stamp: Path, state: str, *arguments: str) -> None:
    stamp.unlink(missing_ok=True)
    if subprocess.run([str(PYTHON), "-m", "pip", "install", "--quiet", *arguments], cwd=ROOT).returncode != 0:
        raise SetupError("pip could not install the packages; the cause is above.")
    stamp.write_text(state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine-key", action="store_true", help="only print the key that the engine is cached under")
    options = parser.parse_args()
    build = choose_build(PYPROJECT.read_text(encoding="utf-8"))
    if options.engine_key:
        print(build.key)
        return
    create_venv()
    install_engine(build)
    install_packages()
    # An editable install has no bytecode, and with PYTHONDONTWRITEBYTECODE every start would compile it again.
    subprocess.run([str(PYTHON), "-m", "compileall", "-q", "vlmcli"], cwd=ROOT, check=False)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
