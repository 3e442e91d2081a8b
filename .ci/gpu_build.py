"""The engine that `make test-gpu` builds: for the GPU at hand alone, in a build that may be stopped at any time."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import engine_source
import saved_objects
from engine_build import (
    GPU_OPTION,
    QUICKLY,
    EngineBuild,
    cache_dir,
    cpu_features,
    find_nvcc,
    jobs,
    pack,
    require_tools,
)
from shared import SetupError, output, path_with

LIBRARIES, PEERS = "mtmd", "llama-mtmd-cli"
_ON = ("=ON", "=1", "=TRUE", "=YES")


@dataclass(frozen=True)
class GpuBuild(EngineBuild):
    """Both targets share one configuration, so the peers only add their own objects."""

    def wheel_of(self, target: str, python: Path, objects: Path | None, deadline: float | None) -> Path:
        """Stops at `deadline` on the monotonic clock. Goes on from the folder `objects`, and saves to it."""
        require_tools(python)
        source, work = engine_source.unpacked(cache_dir(), python), cache_dir() / self.key / "work"
        archive = objects and objects / f"{self.key}.zip"
        if archive and archive.exists():
            saved_objects.restore(archive, work)
        elif objects and any(objects.glob("*.zip")):
            print(f"{objects} has no {archive.name}: its objects are of other options or compilers.")
        done = len(saved_objects.finished(work))
        print(f"Building {target} ({self.backend}) in {work}, where {done} objects are done.", flush=True)
        # Not in the key: the same nvcc may be elsewhere on the next machine.
        nvcc = [f"-DCMAKE_CUDA_COMPILER={Path(find_nvcc()).as_posix()}"] if self.backend == "cuda" else []
        self.configure(source / "vendor" / "llama.cpp", work, python, "-GNinja", QUICKLY, *nvcc)
        try:
            self.compile(target, work, python, deadline)
        finally:
            if archive:
                saved_objects.save(work, archive)
                print(f"Saved the objects to {archive} ({archive.stat().st_size / 2**20:.1f} MiB).", flush=True)
        return pack(source, work, python, self.portable)

    def compile(self, target: str, work: Path, python: Path, deadline: float | None) -> None:
        path = path_with(python)
        command = [shutil.which("ninja", path=path["PATH"]), "-f", saved_objects.remaining_build(work), target]
        ninja = subprocess.Popen([*command, f"-j{jobs()}"], cwd=work, env=os.environ | path)
        try:
            if ninja.wait(deadline and deadline - time.monotonic()):
                raise SetupError(self.failure)
        except subprocess.TimeoutExpired:
            raise SetupError("The build reached its TIME_LIMIT. The same command goes on from there.") from None
        finally:
            ninja.terminate()  # It ends its compilers.
            ninja.wait()


def choose_gpu_build() -> GpuBuild:
    """Metal, CUDA or Vulkan, unless CMAKE_ARGS names a backend. The user's arguments come last, so they win."""
    user_args = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    switches = {match[1]: arg.upper().endswith(_ON) for arg in user_args if (match := GPU_OPTION.search(arg))}
    cards = output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    compilers = {"CUDA": find_nvcc(), "VULKAN": shutil.which("glslc") or _in_vulkan_sdk("glslc")}
    at_hand = {"METAL": sys.platform == "darwin", "CUDA": cards and compilers["CUDA"], "VULKAN": compilers["VULKAN"]}
    named = [name for name, on in switches.items() if on]
    backend = next(iter(named or (name for name, found in at_hand.items() if found and name not in switches)), None)
    if not backend:
        raise SetupError(
            "Found neither an NVIDIA GPU with nvcc, nor glslc for Vulkan. Name another backend, as in "
            "CMAKE_ARGS=-DGGML_HIP=ON, or a folder with an engine that was built elsewhere, in WHEELS."
        )
    if backend == "CUDA" and not compilers["CUDA"]:
        raise SetupError("Found no nvcc. Install the CUDA toolkit, or name it in CUDACXX.")
    # One CPU variant, AVX2 on x86, so that the objects and the wheel also suit the next machine.
    is_old = platform.machine() == "x86_64" and sys.platform == "linux" and "avx2" not in cpu_features()
    options = [f"GGML_{backend}=ON", "GGML_CPU_ALL_VARIANTS=OFF", "GGML_RPC=OFF", *["GGML_NATIVE=ON"] * is_old]
    if backend == "CUDA" and cards:
        architectures = {f"{major}{minor}-real" for major, minor in re.findall(r"(\d+)\.(\d)", cards)}
        options.append(f"CMAKE_CUDA_ARCHITECTURES={';'.join(sorted(architectures)) or 'native'}")
    version = output(compilers.get(backend), "--version")
    args = (*(f"-D{option}" for option in options), *user_args)
    return GpuBuild(backend.lower(), args, version, portable=True, peers=True)


def _in_vulkan_sdk(program: str) -> str | None:
    sdk = os.environ.get("VULKAN_SDK")
    return sdk and shutil.which(program, path=Path(sdk, "bin"))
