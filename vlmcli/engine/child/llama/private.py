"""The engine's C++ symbols, which open a projector without its weights and build graphs without running them.

They are no stable API. Each is used only in the pinned version, and its caller has a public way for when it is absent.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_bool, c_char_p, c_int, c_uint32, c_void_p
from functools import cache
from typing import Any

from vlmcli.engine.child.llama.native import llama, mtmd
from vlmcli.engine.install import ENGINE_REQUIREMENT, package_dir

_CONTEXT_WORDS = 8192  # Many times the size of an `mtmd_context`.
_BATCH_OFFSET = 24  # Of `batch_f32` in `mtmd_image_tokens`.
_DELETE, _BUILD = 1, 2  # In the table of `mtmd_graph`'s virtual functions.
_ARCHITECTURES = 1024


class _Returned(ctypes.Structure):
    """Too large for registers, so it comes back through a hidden pointer, as a `unique_ptr` does."""

    _fields_ = (("pointer", c_void_p), ("unused", c_void_p * 3))


SYMBOLS: dict[str, tuple[str, Any]] = {
    "reserve": ("_Z19llama_graph_reserveP13llama_contextjjj", CFUNCTYPE(c_void_p, c_void_p, *[c_uint32] * 3)),
    "arch_name": ("_Z15llama_arch_name8llm_arch", CFUNCTYPE(c_char_p, c_int)),
    "arch_mixes": ("_Z31llama_arch_supports_mixed_batch8llm_arch", CFUNCTYPE(c_bool, c_int)),
    "open": (
        "_ZN12mtmd_contextC1EPKcPK11llama_modelRK19mtmd_context_paramsb",
        CFUNCTYPE(None, c_void_p, c_char_p, c_void_p, c_void_p, c_bool),
    ),
    "close": ("_ZN12mtmd_contextD1Ev", CFUNCTYPE(None, c_void_p)),
    "width": ("_ZNK10mtmd_model13n_mmproj_embdEv", CFUNCTYPE(c_int, c_void_p)),
    "builder": (
        "_Z22mtmd_get_graph_builderP15mtmd_subcontextRK20mtmd_image_f32_batchPK25mtmd_subctx_encode_params",
        CFUNCTYPE(_Returned, c_void_p, c_void_p, c_void_p),
    ),
}


@cache
def function(name: str) -> Any:
    """`None` where the symbol is not exported, or may have another meaning."""
    folder, (symbol, prototype) = package_dir(), SYMBOLS[name]
    if not folder or f'"{ENGINE_REQUIREMENT.split("==")[1]}"' not in (folder / "__init__.py").read_text():
        return None
    library = mtmd._libmtmd if "mtmd" in symbol else llama._lib
    return prototype((symbol, library)) if hasattr(library, symbol) else None


def text_graph(context: int, rows: int, sequences: int) -> int | None:
    reserve = function("reserve")
    graph: int | None = reserve(context, rows, sequences, sequences) if reserve else None
    return graph


def mixes_batches(architecture: str) -> bool:
    """False if the symbol is missing: separate batches are only a little slower."""
    name, mixes = function("arch_name"), function("arch_mixes")
    return bool(name and mixes) and any(mixes(n) for n in range(_ARCHITECTURES) if name(n) == architecture.encode())


def opens_without_weights() -> bool:
    """The offsets of the context's members are known only for Linux."""
    return sys.platform == "linux" and all(map(function, ("open", "close", "width", "builder")))


class WeightlessProjector:
    """An `mtmd_context` that has read no weights. A C++ exception on the way ends the process."""

    def __init__(self, path: str, model: int | None, params: Any) -> None:
        self._words = words = (c_void_p * _CONTEXT_WORDS)()
        self.handle = ctypes.addressof(words)
        function("open")(self.handle, os.fsencode(path), model, byref(params), True)
        # Three models and the backends come first, then a mutex of zeros, then the encoder.
        self._encoder = next(word for word in words[4:] if word)
        assert (c_void_p * 2).from_address(self._encoder)[:] == [words[0], words[3]]
        self.width: int = function("width")(words[0])

    def free(self) -> None:
        function("close")(self.handle)

    @contextmanager
    def graph(self, chunk: Any, index: int, count: int) -> Iterator[int]:
        """For one of the `count` pieces of an image's chunk."""
        first, end = (ctypes.c_size_t * 2).from_address(mtmd.mtmd_input_chunk_get_tokens_image(chunk) + _BATCH_OFFSET)
        stride = (end - first) // count
        start = first + index * stride
        batch = (c_void_p * 4)(start, start + stride, start + stride, None)  # A vector of that piece, and two flags.
        builder = function("builder")(self._encoder, batch, None).pointer
        virtual = ctypes.cast(builder, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
        yield CFUNCTYPE(c_void_p, c_void_p)(virtual[_BUILD])(builder)
        CFUNCTYPE(None, c_void_p)(virtual[_DELETE])(builder)
