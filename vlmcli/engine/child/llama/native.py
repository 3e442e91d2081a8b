"""The engine's C API, and its log."""

from __future__ import annotations

import _ctypes
import ctypes
import importlib.machinery
import locale
import os
import sys
import types
from collections import deque
from ctypes import c_size_t, c_void_p
from itertools import chain
from pathlib import Path
from typing import Any

from vlmcli.engine.allocation import failed_allocation
from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.install import backend_libraries, library_dir, package_dir, rebuild_command


def _import_bindings() -> tuple[Any, Any, Any]:
    """The package's own `__init__` loads its high-level API with NumPy and Jinja, which costs time and memory."""
    folder = package_dir()
    if folder is None:
        raise ImportError("llama-cpp-python is not installed")
    os.environ.setdefault("MTMD_CPP_LIB", str(library_dir()))  # All libraries must come from one build.
    if "llama_cpp" not in sys.modules:
        package = sys.modules["llama_cpp"] = types.ModuleType("llama_cpp")
        package.__path__, package.__spec__ = [str(folder)], importlib.machinery.ModuleSpec("llama_cpp", None)
        package.__spec__.origin = str(folder / "__init__.py")
        bindings = importlib.import_module("llama_cpp.llama_cpp")
        vars(package).update((name, value) for name, value in vars(bindings).items() if not name.startswith("__"))
    load = importlib.import_module("llama_cpp._ctypes_extensions").load_shared_library
    libraries = [load(name, library_dir()) for name in ("ggml", "ggml-base")]
    return importlib.import_module("llama_cpp.llama_cpp"), importlib.import_module("llama_cpp.mtmd_cpp"), libraries


llama, mtmd, _ggml_libraries = _import_bindings()

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=6)
_verbose = False


def ggml(name: str, result: Any, *arguments: Any) -> Any:
    """Call a function of ggml's backend API, which the Python package does not bind."""
    function = next(getattr(library, name) for library in _ggml_libraries if hasattr(library, name))
    function.restype = result
    return function(*arguments)


def _on_log(level: int, text: bytes | None, _: object) -> None:
    if level == _ERROR_LEVEL and text:
        _errors.append(text.decode(errors="replace").strip())
    if text and (_verbose or level == _ERROR_LEVEL):  # After an abort, the supervisor has only these to go by.
        os.write(2, text)


_log_callback = llama.llama_log_callback(_on_log)


def start(verbose: bool) -> None:
    global _verbose
    _verbose = verbose
    for set_log in (llama.llama_log_set, mtmd.mtmd_helper_log_set):
        set_log(_log_callback, None)
    _load_backends()
    llama.llama_backend_init()


def _load_backends() -> None:
    """A portable engine has each backend in a module. Left to itself, it would look for them in the current folder."""
    if ggml("ggml_backend_reg_count", c_size_t):
        return
    if sys.platform == "win32":  # Or Microsoft's C++ library reads a module's path in the system's code page.
        locale.setlocale(locale.LC_CTYPE, ".UTF8")
    modules = backend_libraries()
    scores = {path: _score(path) for path in modules.pop("cpu", [])}
    wanted = modules.get("rpc", []) if os.environ.get("VLMCLI_CPU_ONLY") else chain(*modules.values())
    for path in (*wanted, *sorted(scores, key=scores.__getitem__)[-1:]):
        ggml("ggml_backend_load", c_void_p, str(path).encode(errors="surrogateescape"))
    if not ggml("ggml_backend_reg_by_name", c_void_p, b"CPU"):
        cause = "".join(f" ({error})" for error in logged_errors()[-1:])
        raise FatalError(
            "install", f"The engine's CPU backend does not load{cause}. Reinstall it with: {rebuild_command()}"
        )


def _score(variant: Path) -> int:
    """How well a build of the CPU backend suits this CPU: 0 if it cannot run here."""
    try:
        library = ctypes.CDLL(str(variant))
        score = int(library.ggml_backend_score())
    except (OSError, AttributeError):
        return 0
    getattr(_ctypes, "FreeLibrary" if os.name == "nt" else "dlclose")(library._handle)
    return score


def logged_errors() -> list[str]:
    errors = list(_errors)
    _errors.clear()
    return errors


def failure(action: str, kind: str) -> FatalError:
    """The engine only returns NULL or a number; its log tells a lack of memory from a refusal."""
    errors = logged_errors()
    log = " ".join(errors).lower()
    if reason := failed_allocation(errors):
        kind, errors = "memory", [reason]
    elif "backend" in log and "initialize" in log:
        kind = "backend"
    return FatalError(kind, f"The engine could not {action}" + (f" ({errors[0][:300]})" if errors else ""))
