"""vlmcli's own CPU kernels, as far as they can be known without loading the engine. Their source is in native/."""

from __future__ import annotations

import ctypes
import importlib.util
import itertools
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vlmcli.kernels.scratch import ENGINE, scratch_bytes

__all__ = ["ENGINE", "LIBRARY", "KernelStatus", "chosen", "instruction_sets", "library", "scratch_bytes", "status"]

LIBRARY = Path(__file__).with_name("libvlmcli-kernels.so")
ENGINE_VERSION = "0.3.38"  # The hook reads this engine's tensors in place; see native/engine.h.


@dataclass(frozen=True)
class KernelStatus:
    name: str  # An instruction set, or ENGINE.
    reason: str = ""  # Why the engine's kernels are used, and what to do about it.


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(os.fspath(LIBRARY))
    loaded.kernels_name.restype = ctypes.c_char_p
    return loaded


def instruction_sets() -> list[str]:
    """Those that this CPU can run, best first."""
    return [name.decode() for name in itertools.takewhile(bool, map(library().kernels_name, itertools.count()))]


@cache
def status() -> KernelStatus:
    if not LIBRARY.exists():
        return KernelStatus(ENGINE, "vlmcli was installed without its own. Install GCC or Clang, then vlmcli again.")
    try:
        names = instruction_sets()
    except OSError as error:
        return KernelStatus(ENGINE, f"vlmcli's own do not load ({error}). Install vlmcli again on this machine.")
    if not names:
        return KernelStatus(ENGINE, "vlmcli's own need AVX2, or NEON with dot products, and this CPU has neither.")
    if not _engine_is_pinned():
        return KernelStatus(
            ENGINE, f"vlmcli's own work only with llama-cpp-python {ENGINE_VERSION}. Install that version."
        )
    return KernelStatus(names[0])


def chosen(setting: str) -> str:
    """The kernels that `--kernels` selects here."""
    return ENGINE if setting == ENGINE else status().name


def _engine_is_pinned() -> bool:
    """From the package's source: importing it would load the engine, and its metadata takes 50 ms to find."""
    spec = importlib.util.find_spec("llama_cpp")
    return bool(spec and spec.origin and f'__version__ = "{ENGINE_VERSION}"' in Path(spec.origin).read_text("utf-8"))
