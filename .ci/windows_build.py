"""Cross-compiles for Windows with MinGW: the engine, the kernels, and a library that Wine lacks."""

from __future__ import annotations

import hashlib
import runpy
import zipfile
from pathlib import Path

from engine_build import EngineBuild
from shared import ROOT, SetupError, output, run

CC, CXX = "x86_64-w64-mingw32-gcc-posix", "x86_64-w64-mingw32-g++-posix"
_OPTIONS = (
    "CMAKE_SYSTEM_NAME=Windows",
    "CMAKE_SYSTEM_PROCESSOR=AMD64",
    f"CMAKE_C_COMPILER={CC}",
    f"CMAKE_CXX_COMPILER={CXX}",
    # GCC does not align its stack for wide vectors there (its bug 54412), and its headers lack Windows 8's throttling.
    "CMAKE_C_FLAGS=-Wa,-muse-unaligned-vector-move -D_WIN32_WINNT=0x0601",
    "CMAKE_CXX_FLAGS=-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj",
    # Backends are modules, as in the release's wheel, but there is only one for the CPU.
    "GGML_CPU_ALL_VARIANTS=OFF",
    *(f"GGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")),
)
ENGINE = EngineBuild("windows", tuple(f"-D{option}" for option in _OPTIONS), portable=True)
_RUNTIME = ("libgcc_s_seh-1.dll", "libgomp-1.dll", "libstdc++-6.dll", "libwinpthread-1.dll")
_PROCESS_PRNG = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, size); }
"""


def install_engine(packages: Path, python: Path) -> None:
    """Unpacked, and not installed, because the wheel's tag is that of the machine that built it."""
    with zipfile.ZipFile(ENGINE.wheel(python)) as wheel:
        wheel.extractall(packages)
    for name in _RUNTIME:  # Stripped, because Wine would load their debugging information too.
        found, copy = output(CXX, f"-print-file-name={name}"), packages / "llama_cpp" / "lib" / name
        run("x86_64-w64-mingw32-strip", found, "-o", copy, failure=f"MinGW lacks {name}.")


def kernels(cache: Path) -> Path:
    """The library, which is built again when a source has changed."""
    native = runpy.run_path(str(ROOT / "native" / "build.py"))
    sources = sorted([ROOT / "native" / "build.py", *native["SOURCES"].rglob("*.[ch]")])
    digest = hashlib.sha256(b"\0".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    library = cache / f"kernels-{digest}" / native["LIBRARY"].name
    if not library.exists():
        print("Building the kernels for Windows", flush=True)
        library.parent.mkdir(exist_ok=True)
        try:
            native["build_library"](library, ["-Werror"], CC)
        except native["BuildError"] as error:
            raise SetupError(f"The kernels did not build for Windows:\n{error}") from None
    return library


def add_random_numbers(folder: Path) -> None:
    """Wheels that are built with Rust take theirs from a library that Wine 8 lacks."""
    source = folder / "bcryptprimitives.c"
    source.write_text(_PROCESS_PRNG)
    run(CC, "-shared", source, "-o", source.with_suffix(".dll"), failure=f"{source} did not compile.")
