"""What is known about the installed engine without loading it."""

from __future__ import annotations

import importlib.util
import os
import re
from pathlib import Path

from vlmcli.installer import install_command

ENGINE_REQUIREMENT = "llama-cpp-python==0.3.38"
_NOT_GPUS = ("base", "cpu", "blas", "rpc")


def package_dir() -> Path | None:
    spec = importlib.util.find_spec("llama_cpp")
    return Path(spec.origin).parent if spec and spec.origin else None


def library_dir() -> Path | None:
    named, package = os.environ.get("LLAMA_CPP_LIB_PATH"), package_dir()
    return Path(named) if named else package / "lib" if package else None


def gpu_backends() -> list[str]:
    """The GPU backends that the engine was built with. With none, there is no need to ask it for devices."""
    folder = library_dir()
    names = (re.match(r"(?:lib)?ggml-([a-z]+)", path.name) for path in (folder.glob("*ggml-*") if folder else ()))
    return sorted({match[1] for match in names if match and match[1] not in _NOT_GPUS})


def rebuild_command(cmake_flag: str = "-DGGML_NATIVE=ON") -> str:
    """The command that compiles the engine again for this environment."""
    options = f"--force-reinstall --no-deps --no-cache-dir --no-binary llama-cpp-python {ENGINE_REQUIREMENT}"
    install = install_command(options)
    return f'$env:CMAKE_ARGS="{cmake_flag}"; {install}' if os.name == "nt" else f'CMAKE_ARGS="{cmake_flag}" {install}'
