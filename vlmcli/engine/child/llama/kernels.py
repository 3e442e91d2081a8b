"""Hooks vlmcli's CPU kernels into the engine's graphs."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from vlmcli import kernels
from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.child.llama.native import _ggml_libraries, ggml
from vlmcli.engine.store import file_identity

# `Engine` in native/engine.h: these functions, and then the accelerators.
_FUNCTIONS = (
    *("init", "free", "custom_4d", "op_desc", "get_type_traits"),
    *("backend_buffer_is_host", "backend_buffer_name", "backend_dev_supports_op"),
)
_MAX_ACCELERATORS = 4
_ACCELERATOR = 3  # In `ggml_backend_dev_type`.


_name = kernels.ENGINE


def select(name: str) -> None:
    """Names the kernels for whatever this process loads from now on."""
    global _name
    _name = name


def identity() -> object:
    """For the cache's keys: each set of kernels rounds in its own way, and so may each build."""
    return _name if _name == kernels.ENGINE else (_name, file_identity(str(kernels.LIBRARY)))


def attach(params: Any) -> None:
    """Makes the context or projector that is created from `params` use them. Its threads must be set."""
    if _name != kernels.ENGINE:
        params.cb_eval = ctypes.cast(kernels.library().kernels_rewrite, type(params.cb_eval))
        params.cb_eval_user_data = hook(_name, params.n_threads)


def takes_product(name: str, node: ctypes.Structure) -> bool:
    """Whether these kernels would compute that node of a graph, in place of the engine's."""
    return name != kernels.ENGINE and bool(kernels.library().kernels_want(hook(name, 1), ctypes.byref(node)) & 0xFF)


@cache
def hook(name: str, threads: int) -> ctypes.c_void_p:
    """The encoder and the language model never run at once, so they share one hook and its scratch memory."""
    library, engine = kernels.library(), _engine()
    if not library.kernels_fit(engine) & 0xFF:
        raise FatalError("engine", "The engine's libraries are not those of its version. Try --kernels engine")
    library.kernels_open.restype = ctypes.c_void_p
    opened = library.kernels_open(engine, kernels.instruction_sets().index(name), threads)
    if not opened:
        raise FatalError("memory", "The kernels could not allocate their scratch memory")
    return ctypes.c_void_p(opened)


def _engine() -> ctypes.Array[ctypes.c_void_p]:
    functions = [ctypes.cast(getattr(_ggml_libraries[-1], f"ggml_{name}"), ctypes.c_void_p) for name in _FUNCTIONS]
    count = ggml("ggml_backend_dev_count", ctypes.c_size_t)
    devices = [
        ctypes.c_void_p(ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(at))) for at in range(count)
    ]
    accelerators = [device for device in devices if ggml("ggml_backend_dev_type", ctypes.c_int, device) == _ACCELERATOR]
    return (ctypes.c_void_p * (len(functions) + _MAX_ACCELERATORS))(*functions, *accelerators[:_MAX_ACCELERATORS])
