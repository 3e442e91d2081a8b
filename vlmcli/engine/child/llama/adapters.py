"""LoRA adapters. The model that they are loaded for frees them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from vlmcli.engine.child.llama.native import failure, llama


def load_adapters(model: Any, paths: Sequence[str]) -> list[int]:
    adapters = []
    for path in paths:
        if not (adapter := llama.llama_adapter_lora_init(model, os.fsencode(path))):
            raise failure(f"apply the adapter {path}", "model")
        adapters.append(adapter)
    return adapters


def apply_adapters(context: Any, adapters: Sequence[int]) -> None:
    if count := len(adapters):
        handles, scales = (llama.llama_adapter_lora_p_ctypes * count)(*adapters), (ctypes.c_float * count)(*[1] * count)
        llama.llama_set_adapters_lora(context, handles, count, scales)
