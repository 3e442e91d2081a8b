"""Compiles the kernels into vlmcli/kernels/. It needs GCC or Clang, and only Python's standard library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
LIBRARY = SOURCES.parent / "vlmcli" / "kernels" / "libvlmcli-kernels.so"

_COMPILERS = ("cc", "gcc", "clang")  # MinGW may have no cc.
_FLAGS = (
    "-std=gnu11 -O2 -Wall -Wextra -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-math-errno -ffp-contract=fast"
)
_AVX2 = "-mavx2 -mfma -mf16c -mprfchw"
_AVX512 = f"{_AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni"
_X86 = {"amx.c": f"{_AVX512} -mavx512vbmi", "avx512.c": _AVX512, "avx2.c": _AVX2}
_ARM = {"neon.c": "-march=armv8.2-a+dotprod"}
_INSTRUCTION_SETS = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}


class BuildError(Exception):
    """There is no compiler, or it failed."""


def build(output: Path, sources: Sequence[str], flags: Sequence[str], compiler: str | None = None) -> None:
    """Links `sources` with the kernels for the compiler's target. Only an instruction set's own file may use it."""
    command = shlex.split(compiler or os.environ.get("CC") or next(filter(shutil.which, _COMPILERS), "cc"))
    target = _run(*command, "-dumpmachine")
    files = _INSTRUCTION_SETS.get(target.split("-")[0], {}) | dict.fromkeys(["cpu.c", "team.c", *sources], "")
    command += [*_FLAGS.split(), *flags]
    if "mingw" in target:  # GCC does not align its stack for wide vectors there (its bug 54412).
        command.append("-Wa,-muse-unaligned-vector-move")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder, ThreadPoolExecutor() as pool:

        def compile_file(name: str) -> Path:
            made = Path(folder, Path(name).stem + ".o")
            _run(
                *(word for word in command if word != "-shared"), *files[name].split(), "-c", SOURCES / name, "-o", made
            )
            return made

        _run(*command, *pool.map(compile_file, files), "-lm", "-o", Path(folder, output.name))
        Path(folder, output.name).replace(output)  # A running program keeps the file that it has loaded.


def build_library(output: Path = LIBRARY, flags: Sequence[str] = (), compiler: str | None = None) -> None:
    build(output, ["hook.c"], ["-shared", *flags], compiler)


def _run(*command: object) -> str:
    try:
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    except OSError as error:
        raise BuildError(f"{command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise BuildError(error.stderr or f"{command[0]} exited {error.returncode}") from None


def main() -> None:
    """For a checkout: builds the library again if a source is newer, with warnings as errors."""
    newest = max(path.stat().st_mtime for path in [Path(__file__), *SOURCES.rglob("*.[ch]")])
    if not LIBRARY.exists() or LIBRARY.stat().st_mtime < newest:
        try:
            build_library(flags=["-Werror"])
        except BuildError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
