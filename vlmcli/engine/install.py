"""What is known about the installed engine without loading it."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import sys
from pathlib import Path

from vlmcli.machine.cpus import cpu_flags
from vlmcli.system.installer import extra_index, install_command, installed_from, quoted

ENGINE_REQUIREMENT = "llama-cpp-python==0.3.38"
_MAKERS_WHEELS = "https://abetlen.github.io/llama-cpp-python/whl/"
_CUDA_VARIANTS = {"11": "cu118", "12": "cu124", "13": "cu130"}
_CMAKE_NAMES = {"cpu": "native", "rocm": "hip"}
_NOT_GPUS = ("cpu", "blas", "rpc")


def package_dir() -> Path | None:
    spec = importlib.util.find_spec("llama_cpp")
    return Path(spec.origin).parent if spec and spec.origin else None


def library_dir() -> Path | None:
    named, package = os.environ.get("LLAMA_CPP_LIB_PATH"), package_dir()
    return Path(named) if named else package / "lib" if package else None


def backend_libraries() -> dict[str, list[Path]]:
    """The files of each backend that the engine was built with. A portable build has several for the CPU."""
    folder = library_dir()
    libraries: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*ggml-*")) if folder else ():
        match = re.fullmatch(r"(?:lib)?ggml-([a-z]+)(-.+)?\.(so|dylib|dll)", path.name)
        if match and match[1] != "base":
            libraries.setdefault("rocm" if match[1] == "hip" else match[1], []).append(path)
    return libraries


def gpu_backends() -> list[str]:
    """With none, there is no need to ask the engine for devices."""
    return [backend for backend in backend_libraries() if backend not in _NOT_GPUS]


def rebuild_command(backend: str | None = None, *, prebuilt: bool = True) -> str:
    """The shortest command that gives this environment a working engine: for `backend`, or for the GPU that it has."""
    backend = backend or next(iter(gpu_backends()), "cpu")
    options = "--force-reinstall --no-deps"
    if backend == "cpu" and (wheel := _portable_wheel()):
        return install_command(f"{options} {quoted(str(wheel))}")
    variant = _makers_variant(backend) if prebuilt else None
    source = extra_index(_MAKERS_WHEELS + variant) if variant else "--no-binary llama-cpp-python"
    # If the index has no wheel for this machine, the same command compiles one.
    install = install_command(f"{options} --no-cache-dir {source} {ENGINE_REQUIREMENT}")
    flag = f"-DGGML_{_CMAKE_NAMES.get(backend, backend).upper()}=ON"
    return f'$env:CMAKE_ARGS="{flag}"; & {install}' if os.name == "nt" else f'CMAKE_ARGS="{flag}" {install}'


def _portable_wheel() -> Path | None:
    """The one that `make dist` wrote: beside the wheel that vlmcli came from, or in its clone."""
    origin = installed_from("vlmcli")
    name = ENGINE_REQUIREMENT.replace("-", "_").replace("==", "-")
    folder = origin and (origin.parent if origin.suffix == ".whl" else origin / "dist")
    system = {"linux": "manylinux", "darwin": "macosx", "win32": "win"}.get(sys.platform)
    return next(folder.glob(f"{name}-*-{system}*_{platform.machine().lower()}.whl"), None) if folder else None


def _makers_variant(backend: str) -> str | None:
    """Their CPU wheel needs AVX2, and their CUDA wheels the toolkit's libraries."""
    if backend == "cuda":
        from ctypes.util import find_library

        major = re.search(r"\d+", find_library("cudart") or Path(os.environ.get("CUDA_PATH", "")).name)
        return _CUDA_VARIANTS.get(major[0]) if major else None
    if backend == "cpu":
        return "cpu" if "avx2" in cpu_flags() else None
    return backend if backend in ("metal", "vulkan") else None
