"""Builds the llama-cpp-python wheel for this machine, once, into a cache outside the checkout."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = "llama-cpp-python"
_GPU_OPTION = re.compile(r"GGML_(CUDA|METAL|VULKAN|HIP|SYCL|MUSA|OPENCL)(:BOOL)?=")
_COMPILER_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDACXX", "SKBUILD_CMAKE_ARGS")
_MAX_JOBS = 8  # A job can take 1 GiB, and a container may see many more cores than it has memory for.


class SetupError(Exception):
    """Set-up cannot go on. The message says why, and what to do."""


@dataclass(frozen=True)
class EngineBuild:
    version: str
    backend: str
    cmake_args: str
    gpus: str = ""

    @property
    def key(self) -> str:
        """Differs between any two builds that could not stand in for each other. The wheel suits every Python."""
        system = [sys.platform, platform.machine(), *platform.libc_ver()]
        compiler = [os.environ.get(name, "") for name in _COMPILER_VARIABLES]
        facts = "\n".join([self.cmake_args, self.gpus, _cpu_features(), *system, *compiler])
        return f"{self.version}-{self.backend}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"

    def wheel(self, python: Path) -> Path:
        """The cached wheel, which is built with this Python's pip if there is none."""
        folder = _cache_dir() / self.key
        if cached := next(folder.glob("*.whl"), None):
            return cached
        _require_compilers()
        print(f"Building the engine ({self.backend}) into {folder}. This takes several minutes, once.", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(_jobs()), **os.environ, "CMAKE_ARGS": self.cmake_args}
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            # Neither pip's cache nor an index may supply a wheel: it could have been built for another CPU.
            options = ["--no-deps", "--no-cache-dir", "--no-binary", _PACKAGE, "--wheel-dir", draft]
            command = [str(python), "-m", "pip", "wheel", *options, f"{_PACKAGE}=={self.version}"]
            if subprocess.run(command, env=environment).returncode != 0:
                raise SetupError(
                    f"The engine did not build with CMAKE_ARGS={self.cmake_args!r}; the cause is above. "
                    "See docs/install.md. CMAKE_ARGS=-DGGML_CUDA=OFF turns off the search for a GPU."
                )
            built = next(Path(draft).glob("*.whl"))
            return built.replace(folder / built.name)


def choose_build(pyproject: str) -> EngineBuild:
    """CUDA, Metal or this CPU, unless CMAKE_ARGS names a backend. The user's arguments come last, so they win."""
    version = re.findall(rf'"{_PACKAGE}==([^"]+)"', pyproject)[0]
    user_args = os.environ.get("CMAKE_ARGS", "")
    gpus = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    if _GPU_OPTION.search(user_args):
        backend, args = "custom", []
    elif sys.platform == "darwin":
        backend, args = "metal", ["-DGGML_METAL=ON"]
    elif gpus and (nvcc := _find_nvcc()):
        backend, args = "cuda", ["-DGGML_CUDA=ON", shlex.quote(f"-DCMAKE_CUDA_COMPILER={Path(nvcc).as_posix()}")]
        gpus += _output(nvcc, "--version")
    else:
        backend, args = "cpu", []
    # The tests use ggml's RPC backend on loopback as a device that is not the CPU.
    cmake_args = " ".join(["-DGGML_NATIVE=ON", "-DGGML_RPC=ON", *args, user_args]).strip()
    return EngineBuild(version, backend, cmake_args, gpus)


def _find_nvcc() -> str | None:
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda")
    candidates = [os.environ.get("CUDACXX") or "nvcc", *(f"{toolkit}/bin/nvcc" for toolkit in toolkits if toolkit)]
    return next(filter(None, map(shutil.which, candidates)), None)


def _require_compilers() -> None:
    if sys.platform == "win32":  # CMake finds Visual Studio without its being on the PATH, and says so if it cannot.
        return
    for language, variable, usual in (("C", "CC", ("cc", "gcc", "clang")), ("C++", "CXX", ("c++", "g++", "clang++"))):
        chosen = os.environ.get(variable)
        commands = [shlex.split(chosen)] if chosen else [[name] for name in usual]
        # Run, not just found: macOS has stubs by these names before its tools are installed.
        if not any(_output(*command, "--version") for command in commands):
            raise SetupError(
                f"The engine is compiled from source, and no {language} compiler works here "
                f"(tried {f'{variable}={chosen}' if chosen else ', '.join(usual)}). Install one, then run make again:\n"
                "  Debian, Ubuntu: sudo apt-get install build-essential\n"
                "  Fedora:         sudo dnf install gcc-c++\n"
                "  macOS:          xcode-select --install"
            )


def _cpu_features() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (match := re.search(r"^(?:flags|Features|isa)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE)):
        return " ".join(sorted(match[1].split()))
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.processor() or platform.node()


def _cache_dir() -> Path:
    if sys.platform == "win32":
        usual = Path(os.environ["LOCALAPPDATA"])
    else:
        usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "vlmcli" / "engine"


def _jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_JOBS)


def _output(*command: str) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
