"""A config as the engine's parameters. Each starts from the engine's defaults."""

from __future__ import annotations

import ctypes
from typing import Any

from vlmcli.engine.child.llama import devices, kernels
from vlmcli.engine.child.llama.native import ggml, llama, mtmd
from vlmcli.families.engine_types import TENSOR_TYPES
from vlmcli.planning.terms import DRAFT_ROWS, EXPERT_WEIGHTS, EngineConfig

_TYPE_NUMBERS = {kind.name.lower(): number for number, kind in TENSOR_TYPES.items()}


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def model_parameters(config: EngineConfig | None) -> Any:
    """The engine keeps pointers into the result, which therefore has to live as long as the model."""
    params = llama.llama_model_default_params()
    layers = config.offloaded if config else ()
    device_list = (ctypes.c_void_p * (len(layers) + 1))(*(devices.by_name(name) for name, _ in layers))
    params.devices = ctypes.addressof(device_list)
    params.n_gpu_layers = sum(count for _, count in layers)
    # Each boundary lies half a layer early, so that no rounding moves a layer to the neighbouring device.
    shares = (ctypes.c_float * llama.llama_max_devices())(*(count for _, count in layers))
    if len(layers) > 1:
        shares[0] -= 0.5
        shares[len(layers) - 1] += 0.5
    params.tensor_split = shares
    params.no_alloc = config is None
    params.load_mode = llama.LLAMA_LOAD_MODE_MMAP if config and config.mapped else llama.LLAMA_LOAD_MODE_NONE
    params.lazy_mode = llama.LLAMA_LAZY_MODE_ON
    params.use_extra_bufts = False  # The kernels read weights where they lie, so none is rearranged into a copy.
    overrides = (_Override * 2)()  # An empty one ends the list.
    if config and config.cpu_experts and layers:
        pattern = rf"blk\.({'|'.join(map(str, range(config.cpu_experts)))}){EXPERT_WEIGHTS}"
        overrides[0] = _Override(pattern.encode(), ggml("ggml_backend_cpu_buffer_type", ctypes.c_void_p))
        params.tensor_buft_overrides = ctypes.addressof(overrides)
    params.arrays = device_list, shares, overrides
    return params


def context_parameters(config: EngineConfig, threads: int) -> Any:
    params = llama.llama_context_default_params()
    params.n_ctx, params.n_seq_max = config.context, config.sequences
    params.n_batch = params.n_ubatch = config.micro_batch
    params.n_outputs_max = config.sequences + DRAFT_ROWS  # Otherwise logits are reserved for every token of a batch.
    params.n_threads = params.n_threads_batch = threads
    params.flash_attn_type = flash_type(config.flash)
    params.type_k, params.type_v = (_TYPE_NUMBERS[name] for name in config.cache_types)
    params.kv_unified, params.swa_full, params.no_perf = True, False, True
    params.op_offload = bool(config.gpu_layers)
    if config.uses_cpu:  # The hook would cost a GPU a wait in every batch.
        kernels.attach(params)
    return params


def projector_parameters(flash: bool, limits: tuple[int, int], threads: int, device: str | None = None) -> Any:
    params = mtmd.mtmd_context_params_default()
    params.use_gpu, params.device = device is not None, devices.by_name(device) if device else None
    params.n_threads = threads
    params.flash_attn_type = flash_type(flash)
    params.print_timings = params.warmup = False
    params.image_min_tokens, params.image_max_tokens = limits
    return params


def flash_type(enabled: bool) -> int:
    """Never the engine's `auto`: if that chose differently from the plan, the scores would not fit."""
    return int(llama.LLAMA_FLASH_ATTN_TYPE_ENABLED if enabled else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED)
