"""Runs the tests with Windows' Python under Wine, on x86-64 Linux. The arguments are pytest's.

Everything is kept in the cache, and a step that was broken off is taken up again by the next run.
"""

from __future__ import annotations

import os
import platform
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import engine_source
import windows_build
from engine_build import cache_dir
from shared import (
    CONSTRAINTS,
    PYPROJECT,
    ROOT,
    SetupError,
    create_venv,
    exit_with,
    once,
    output,
    pip,
    requirements,
    run,
)

CACHE = cache_dir().with_name("windows")
PYTHON_VERSION = "3.11"  # Later ones call a function that Debian 12's Wine lacks.
PREFIX, PYTHON = CACHE / "wine", CACHE / "python"
PACKAGES = PYTHON / "Lib" / "site-packages"
_DEBIAN_PACKAGES = {
    "wine": "wine wine64",
    windows_build.CXX: "g++-mingw-w64-x86-64-posix",
    "c++": "build-essential",  # pip configures the engine's source as it fetches it.
    "git": "git",
}
_EXTRAS = ("pdf", "server", "video", "svg", "jxl", "raw")
_TEST_TOOLS = ("build", "hatchling", "hypothesis", "langchain-openai", "matplotlib", "openai", "pytest", "pytest-xdist")
_HANG_SECONDS = 600  # Then a test's stacks are printed, and its process ends.
_LONGEST_TIMEOUT_SECONDS = 2_000_000  # Of a socket on Windows.
_USER = "Zoë 李"  # In the path of the code and of every test's files. No single code page has both letters.


def require_programs() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SetupError("make test-windows needs Linux on x86-64. On Windows itself, run make test.")
    if not (PYTHON / "python.exe").exists() and not shutil.which("micromamba"):
        raise SetupError("Windows' Python comes from conda-forge. Install micromamba: https://mamba.readthedocs.io")
    missing = [
        name for program, names in _DEBIAN_PACKAGES.items() if not shutil.which(program) for name in names.split()
    ]
    missing += [] if output(sys.executable, "-m", "ensurepip", "--version") else ["python3-venv"]
    if missing:
        failure = f"Some programs are missing. On Debian: sudo apt-get install {' '.join(missing)}"
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            raise SetupError(failure)
        run("apt-get", "update", "-qq", failure=failure)
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing]
        run(*install, failure=failure, env={"DEBIAN_FRONTEND": "noninteractive"})


def install_python() -> None:
    print(f"Installing Windows' Python into {PYTHON}", flush=True)
    shutil.rmtree(PYTHON, ignore_errors=True)
    source = ["--platform", "win-64", "--override-channels", "-c", "conda-forge", f"python={PYTHON_VERSION}"]
    run("micromamba", "create", "-qy", "--no-pyc", "-p", PYTHON, *source, failure="micromamba failed.", quiet=True)
    shutil.rmtree(PYTHON / "lib", ignore_errors=True)  # Laid out for Linux, and to Wine the same name as Lib.
    windows_build.add_random_numbers(PYTHON)


def install_packages(tools: Path) -> None:
    """With uv, because pip would choose the dependencies that Linux needs."""
    print("Installing the packages for Windows", flush=True)
    pip(tools, "install", "-c", CONSTRAINTS, "uv")
    extras = (name for extra in _EXTRAS for name in requirements(extra))
    target = ["--python-platform", "windows", "--python-version", PYTHON_VERSION, "--target", PACKAGES]
    wanted = ["-c", CONSTRAINTS, *requirements(), *extras, *engine_source.DEPENDENCIES, *_TEST_TOOLS]
    run(tools, "-m", "uv", "pip", "install", "-q", "--no-build", *target, *wanted, failure="uv failed.")
    engine_source.share(engine_source.unpacked(cache_dir(), tools), PYTHON)


def on_windows(path: Path) -> str:
    drive_c = PREFIX / "drive_c"
    named = f"C:/{path.relative_to(drive_c)}" if path.is_relative_to(drive_c) else f"Z:{path}"
    return named.replace("/", "\\")


def wine_environment() -> dict[str, str]:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    ours = {
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        # Microsoft's own libraries, and no offer to download .NET or a browser, to debug, or to make menu entries.
        "WINEDLLOVERRIDES": "ucrtbase,vcomp140=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
        "WINEPATH": on_windows(PYTHON / "Library" / "bin"),
        "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine claims to make them, and does not.
        "LC_ALL": "C.UTF-8",  # Wine's file names. Programs see code page 1252.
        "VLMCLI_HOME": on_windows(Path(os.environ.get("VLMCLI_HOME") or data / "vlmcli").absolute()),  # Real weights.
    }
    for name, value in os.environ.items():
        if name == "SSL_CERT_FILE":
            ours[name] = on_windows(Path(value))
        elif name.startswith("HF_HUB_") and name.endswith("_TIMEOUT"):
            ours[name] = str(min(int(value), _LONGEST_TIMEOUT_SECONDS))
    left_out = ("PYTHON", "DISPLAY", "WAYLAND_DISPLAY", "XDG_", "SHELL")
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)} | ours


def create_prefix() -> None:
    print(f"Setting up Wine in {PREFIX}", flush=True)
    shutil.rmtree(PREFIX, ignore_errors=True)
    done = subprocess.run(["wine", "winecfg", "-v", "win10"], env=wine_environment(), stdout=subprocess.DEVNULL)
    if done.returncode != 0:
        raise SetupError("Wine does not start; the cause is above.")


def copy_checkout(folder: Path) -> None:
    """Windows' kernels have the same file name as Linux's, so they cannot go into the checkout itself."""
    for name in output("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    if not (folder / PYPROJECT.name).exists():
        raise SetupError(f"git cannot list the files of {ROOT}. Run this in a clone.")
    shutil.copy(windows_build.kernels(CACHE), folder / "vlmcli" / "kernels")


def relay(command: list[str | Path], folder: Path, environment: dict[str, str]) -> int:
    """Runs a command through a pipe, because Python does not start with a Linux file as its output."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=environment, bufsize=0, **pipes) as process:
        try:
            while True:
                has_ended = process.poll() is not None  # Wine's own programs keep the pipe open after that.
                if select.select([process.stdout], [], [], 0.2)[0] and (piece := process.stdout.read(4096)):
                    os.write(1, piece)
                elif has_ended:
                    return process.returncode
        except BaseException:
            subprocess.run(["wineserver", "-k"], env=environment)  # The tests' own children too.
            raise


def run_tests(arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix=f"{_USER} ", dir=PREFIX / "drive_c", ignore_cleanup_errors=True) as user:
        code = Path(user, "code")
        copy_checkout(code)
        environment = wine_environment() | {"PYTHONPATH": on_windows(code)}
        options = ["-o", f"faulthandler_timeout={_HANG_SECONDS}", "-o", "faulthandler_exit_on_timeout=true"]
        options += ["--basetemp", on_windows(Path(user, "temp"))]
        command = ["wine", PYTHON / "python.exe", "-m", "pytest", "-ra", *options, *arguments]
        print(f"Testing under {output('wine', '--version')}, which is not Windows itself.", flush=True)
        return relay(command, code, environment)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    require_programs()
    CACHE.mkdir(parents=True, exist_ok=True)
    tools = create_venv(CACHE / "tools")
    # The stamps lie in Python's folder, so everything is done again with a new one.
    once(PYTHON / "python.stamp", PYTHON_VERSION, install_python)
    wanted = repr([PYPROJECT.read_bytes(), CONSTRAINTS.read_bytes(), _TEST_TOOLS])
    once(PYTHON / "packages.stamp", wanted, lambda: install_packages(tools))
    once(PYTHON / "wine.stamp", output("wine", "--version"), create_prefix)
    once(PYTHON / "engine.stamp", windows_build.ENGINE.key, lambda: windows_build.install_engine(PACKAGES, tools))
    sys.exit(run_tests(sys.argv[1:]))


if __name__ == "__main__":
    exit_with(main)
