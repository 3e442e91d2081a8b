"""Stops the encoder in the middle of a pass, which on a CPU can take minutes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from vlmcli.engine.child.llama.native import _ggml_libraries

_Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p)
# Each layer has one, and neither the engine nor the kernels fuse it with a later node.
_ATTENTION = (b"FLASH_ATTN_EXT", b"SOFT_MAX")


class Interruption:
    """The engine pauses after each node that its callback asks for, and drops the rest of the graph if told to."""

    def __init__(self) -> None:
        self.is_due: Callable[[], bool] = lambda: False
        self.happened = False

    def attach(self, params: Any) -> None:
        """Wraps the callback that `params` has. The engine does not keep this object alive."""
        inner = _Callback(address) if (address := ctypes.cast(params.cb_eval, ctypes.c_void_p).value) else None
        operation = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("ggml_op_desc", _ggml_libraries[-1]))

        def on_node(node: int, asks: bool, data: int | None) -> bool:
            if not asks:
                self.happened = self.is_due()
                return not self.happened
            pauses = operation(node) in _ATTENTION  # Before the kernels rename it.
            if inner:
                inner(node, asks, data)
            return pauses

        self._callback = _Callback(on_node)
        params.cb_eval = ctypes.cast(self._callback, type(params.cb_eval))
