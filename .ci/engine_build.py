"""Builds the llama-cpp-python wheel, once, into a cache outside the checkout.

CMake runs on llama.cpp itself. The package's own build also compiles the `common` library, which takes as long as all
the rest, packs every library several times over, and leaves out backends that are modules.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import engine_source
from engine_source import STEM, VERSION
from shared import ROOT, SetupError, output, path_with, pip, run

GPU_OPTION = re.compile(r"GGML_(CUDA|METAL|VULKAN|HIP|SYCL|MUSA|OPENCL)(:BOOL)?=")
_COMPILER_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDACXX")
_QUICK_BUILD = ROOT / ".ci" / "engine.cmake"
QUICKLY = f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_QUICK_BUILD.as_posix()}"
_JOB_BYTES = 1 << 30
OLDEST_MACOS = "14.0"

_ALWAYS = """
    CMAKE_BUILD_TYPE=Release BUILD_SHARED_LIBS=ON CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS=ON
    CMAKE_PLATFORM_NO_VERSIONED_SONAME=ON CMAKE_BUILD_WITH_INSTALL_RPATH=ON CMAKE_INSTALL_RPATH_USE_LINK_PATH=ON
    LLAMA_BUILD_MTMD=ON LLAMA_BUILD_TESTS=OFF LLAMA_BUILD_EXAMPLES=OFF LLAMA_BUILD_SERVER=OFF LLAMA_BUILD_APP=OFF
    LLAMA_ALL_WARNINGS=OFF LLAMA_OPENSSL=OFF GGML_CUDA_NCCL=OFF GGML_RPC=ON GGML_RPC_RDMA=OFF
"""
_WITH_PEERS = "LLAMA_BUILD_COMMON=ON LLAMA_BUILD_TOOLS=ON"
_ALONE = "LLAMA_BUILD_COMMON=OFF LLAMA_BUILD_TOOLS=OFF LLAMA_SUBPROCESS=OFF"
# Every Mac that the wheel installs on has the instructions that the compiler assumes.
_PORTABLE = "GGML_NATIVE=OFF " + (
    f"CMAKE_OSX_DEPLOYMENT_TARGET={OLDEST_MACOS}"
    if sys.platform == "darwin"
    else "GGML_BACKEND_DL=ON GGML_CPU_ALL_VARIANTS=ON"
)


@dataclass(frozen=True)
class EngineBuild:
    backend: str
    backend_args: tuple[str, ...]
    gpus: str = ""
    portable: bool = False  # It chooses its CPU's kernels at run time.
    peers: bool = False  # With llama-mtmd-cli and its `common` library, all optimised as llama.cpp ships them.

    @property
    def cmake_args(self) -> list[str]:
        options = [_ALWAYS, _WITH_PEERS if self.peers else _ALONE, _PORTABLE if self.portable else "GGML_NATIVE=ON"]
        return [*(f"-D{option}" for option in " ".join(options).split()), *self.backend_args]

    @property
    def key(self) -> str:
        """Differs between any two builds that could not stand in for each other. The wheel suits every Python."""
        system = [sys.platform, platform.machine(), *platform.libc_ver(), "" if self.portable else cpu_features()]
        compiler = [os.environ.get(name, "") for name in _COMPILER_VARIABLES]
        changes = _QUICK_BUILD.read_text(), repr(engine_source.PATCHES)
        facts = "\n".join([*self.cmake_args, *changes, self.gpus, *system, *compiler])
        return f"{VERSION}-{self.backend}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"

    @property
    def cached_wheel(self) -> Path | None:
        return next((cache_dir() / self.key).glob("*.whl"), None)

    def wheel(self, python: Path) -> Path:
        """The cached wheel. If there is none it is built, with tools from this Python's pip."""
        folder = cache_dir() / self.key
        if cached := self.cached_wheel:
            return cached
        require_tools(python)
        print(f"Building the engine ({self.backend}) into {folder}. This takes a few minutes, once.", flush=True)
        source, work = engine_source.unpacked(cache_dir(), python), folder / "work"  # A broken-off build resumes.
        self._compile(source / "vendor" / "llama.cpp", work, python)
        built = pack(source, work, python, self.portable)
        built = built.replace(folder / built.name)
        shutil.rmtree(work, ignore_errors=True)
        return built

    def configure(self, source: Path, work: Path, python: Path, *arguments: str) -> None:
        path = path_with(python)
        origin = "@loader_path" if sys.platform == "darwin" else "$ORIGIN"
        command = [shutil.which("cmake", path=path["PATH"]), "-S", source, "-B", work]
        command += [f"-DCMAKE_INSTALL_RPATH={origin}", *arguments, *self.cmake_args]
        # The source is in no repository, and must not take its version from one around the cache.
        run(*command, failure=self.failure, env=path | {"GIT_DIR": str(source)}, quiet=True)

    @property
    def failure(self) -> str:
        return (
            f"The engine did not build with {shlex.join(self.backend_args) or 'the usual options'}; the cause is "
            "above. See docs/install.md. CMAKE_ARGS=-DGGML_CUDA=OFF turns off the search for a GPU."
        )

    def _compile(self, source: Path, work: Path, python: Path) -> None:
        arguments = [] if self.peers else [QUICKLY]
        arguments += [] if sys.platform == "win32" else ["-GNinja"]
        self.configure(source, work, python, *arguments)
        path, target = path_with(python), "llama-mtmd-cli" if self.peers else "mtmd"
        command = [shutil.which("cmake", path=path["PATH"]), "--build", work, "--config", "Release", "-t", target]
        run(*command, "-j", jobs(), failure=self.failure, env=path)


def choose_build(*, portable: bool = False, peers: bool = False, find_gpu: bool = True) -> EngineBuild:
    """CUDA, Metal or the CPU, unless CMAKE_ARGS names a backend. The user's arguments come last, so they win."""
    user_args = os.environ.get("CMAKE_ARGS", "")
    gpus = output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") if find_gpu else ""
    if GPU_OPTION.search(user_args):
        backend, args = "custom", []
    elif sys.platform == "darwin":
        backend, args = "metal", ["-DGGML_METAL=ON"]
    elif gpus and (nvcc := find_nvcc()):
        compiler = f"-DCMAKE_CUDA_COMPILER={Path(nvcc).as_posix()}"
        backend, args = "cuda", ["-DGGML_CUDA=ON", compiler, "-DCMAKE_CUDA_ARCHITECTURES=native"]
        gpus += output(nvcc, "--version")
    else:
        backend, args = "cpu", []
    return EngineBuild(backend, (*args, *shlex.split(user_args)), gpus, portable, peers)


def require_tools(python: Path) -> None:
    _require_compilers()
    path = path_with(python)["PATH"]
    cmake = re.findall(r"\d+", output(shutil.which("cmake", path=path), "--version"))
    present = {
        "cmake>=3.24": list(map(int, cmake[:2])) >= [3, 24],
        "ninja": shutil.which("ninja", path=path) or sys.platform == "win32",
        "wheel": output(python, "-m", "wheel", "version"),
    }
    if missing := [tool for tool, found in present.items() if not found]:
        pip(python, "install", *missing)


def cache_dir() -> Path:
    if sys.platform == "win32":
        usual = Path(os.environ["LOCALAPPDATA"])
    else:
        usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "vlmcli" / "engine"


def pack(source: Path, work: Path, python: Path, portable: bool) -> Path:
    tree = work / "wheel"
    shutil.rmtree(tree, ignore_errors=True)
    libraries, about = tree / "llama_cpp" / "lib", tree / f"{STEM}.dist-info"
    shutil.copytree(source / "llama_cpp", libraries.parent)
    libraries.mkdir(exist_ok=True)
    for file in (work / "bin").rglob("*"):
        if file.suffix in (".so", ".dylib", ".dll") or file.name in ("llama-mtmd-cli", "llama-mtmd-cli.exe"):
            shutil.copy(file, libraries)
    shutil.copytree(source / "vendor/llama.cpp/licenses", about / "licenses")
    shutil.copy(source / "vendor/llama.cpp/LICENSE", about / "licenses" / "LICENSE-llama.cpp")
    shutil.copy(source / "LICENSE.md", about / "licenses")
    shutil.copy(source / "PKG-INFO", about / "METADATA")
    tag = _platform_tag(portable)
    facts = ["Wheel-Version: 1.0", "Generator: vlmcli", "Root-Is-Purelib: false", f"Tag: py3-none-{tag}"]
    (about / "WHEEL").write_text("\n".join([*facts, ""]))
    run(python, "-m", "wheel", "pack", tree, "--dest-dir", work, failure="The wheel could not be packed.", quiet=True)
    return next(work.glob("*.whl"))


def _platform_tag(portable: bool) -> str:
    if sys.platform == "darwin":
        release = (OLDEST_MACOS if portable else platform.mac_ver()[0]).split(".")[0]
        return f"macosx_{release}_0_{platform.machine()}"
    return re.sub(r"[-.]", "_", sysconfig.get_platform())


def find_nvcc() -> str | None:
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
        if not any(output(*command, "--version") for command in commands):
            raise SetupError(
                f"No {language} compiler works here (tried {f'{variable}={chosen}' if chosen else ', '.join(usual)}). "
                "Name prebuilt wheels with `make WHEELS=FOLDER_OR_URL`, or install a compiler:\n"
                "  Debian, Ubuntu: sudo apt-get install build-essential\n"
                "  Fedora:         sudo dnf install gcc-c++\n"
                "  macOS:          xcode-select --install"
            )


def cpu_features() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (match := re.search(r"^(?:flags|Features|isa)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE)):
        return " ".join(sorted(match[1].split()))
    return output("sysctl", "-n", "machdep.cpu.brand_string") or platform.processor() or platform.node()


def jobs() -> int:
    """A container may see many more cores than it has memory for."""
    if chosen := os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL"):
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")] if hasattr(os, "sysconf") else []
    container = Path("/sys/fs/cgroup/memory.max")
    limits += map(int, re.findall(r"\d+", container.read_text())) if container.exists() else []
    return max(1, min([cores, *(limit // _JOB_BYTES for limit in limits)]))
