"""Writes to dist/ the two wheels that install with no compiler: vlmcli with its kernels, and the pinned engine."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from engine_build import OLDEST_MACOS, choose_build
from shared import ROOT, create_venv, exit_with, path_with, pip, run

DIST = ROOT / "dist"


def repair(python: Path, wheel: Path, folder: Path) -> None:
    """Copies OpenMP's runtime into the wheel, and tags it with the oldest Linux that its symbols allow."""
    command = [python, "-m", "auditwheel", "repair", "--plat", "auto", "--only-plat"]
    run(*command, "-w", folder, wheel, env=path_with(python), failure=f"auditwheel refused {wheel.name}.", quiet=True)


def main() -> None:
    python = create_venv(ROOT / "build" / "dist-tools")
    pip(python, "install", "wheel", *(["auditwheel>=6.4", "patchelf"] if sys.platform == "linux" else []))
    build = choose_build(portable=True, find_gpu=False)
    engine = build.wheel(python)
    if sys.platform == "darwin":  # A universal Python would claim both architectures for the kernels.
        host = f"macosx-{OLDEST_MACOS}-{platform.machine()}"
        os.environ.update(MACOSX_DEPLOYMENT_TARGET=OLDEST_MACOS, _PYTHON_HOST_PLATFORM=host)
    with tempfile.TemporaryDirectory() as draft:
        pip(python, "wheel", "--no-deps", "--wheel-dir", draft, ROOT)
        (own,) = Path(draft).glob("*.whl")
        DIST.mkdir(exist_ok=True)
        for stale in (*DIST.glob("vlmcli-*.whl"), *DIST.glob("llama_cpp_python-*.whl")):
            stale.unlink()
        # A GPU's libraries are not ours to copy, so such an engine keeps the tag of this one machine.
        for wheel, is_whole in ((own, "none-any" not in own.name), (engine, build.backend == "cpu")):
            if sys.platform == "linux" and is_whole:
                repair(python, wheel, DIST)
            else:
                shutil.copy(wheel, DIST)
    print(*sorted(DIST.glob("*.whl")), "Install them with: pip install dist/*.whl", sep="\n")


if __name__ == "__main__":
    exit_with(main)
