"""What the set-up scripts share. Like them, it needs only the standard library."""

from __future__ import annotations

import ast
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = ROOT / "pyproject.toml"
CONSTRAINTS = ROOT / ".ci" / "constraints.txt"
_OLDEST_PYTHON = (3, 10)


class SetupError(Exception):
    """Set-up cannot go on. The message says why, and what to do."""


def run(*command: object, failure: str, env: Mapping[str, str] | None = None, quiet: bool = False) -> None:
    """A `quiet` command's output is shown only if it fails."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if quiet else {}
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env={**os.environ, **(env or {})}, **pipes)
    if done.returncode != 0:
        sys.stderr.buffer.write(done.stdout or b"")
        raise SetupError(failure)


def output(*command: object) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()


def requirements(key: str = "dependencies") -> list[str]:
    """A list in pyproject.toml, without the engine. Python 3.10 has no TOML parser, but can read such a list."""
    listed = re.search(rf"^{key} = (\[.*?\]) *(#[^\n]*)?$", PYPROJECT.read_text(encoding="utf-8"), re.M | re.S)
    return [name for name in ast.literal_eval(listed[1]) if not name.startswith("llama-cpp-python")]


def python_of(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def path_with(python: Path) -> dict[str, str]:
    """The environment in which the programs that this Python's pip installed are found."""
    return {"PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])}


def create_venv(venv: Path) -> Path:
    python = python_of(venv)
    if not (python.exists() and any(python.parent.glob("pip*"))):
        if sys.version_info < _OLDEST_PYTHON:
            found = sys.version.split()[0]
            raise SetupError(f"vlmcli needs Python 3.10 or later, not {found}. Try make PYTHON=python3.12")
        failure = f"Could not create {venv}. On Debian and Ubuntu: sudo apt-get install python3-venv"
        run(sys.executable, "-m", "venv", "--clear", venv, failure=failure)
    return python


def pip(python: Path, command: str, *arguments: object) -> None:
    failure = f"pip could not {command} the packages; the cause is above."
    run(python, "-m", "pip", "--disable-pip-version-check", command, "--quiet", *arguments, failure=failure)


def once(stamp: Path, state: str, action: Callable[[], None]) -> None:
    """Does nothing if the stamp says that the action was finished for this state."""
    if state_in(stamp) != state:
        stamp.unlink(missing_ok=True)
        action()
        stamp.write_text(state)


def state_in(stamp: Path) -> str | None:
    return stamp.read_text() if stamp.exists() else None


def exit_with(main: Callable[[], None]) -> None:
    try:
        main()
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
