"""How fast one thread multiplies by each type of weight, through the same kernels as a model's graph."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import CFUNCTYPE, Structure, byref, c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from vlmcli import kernels
from vlmcli.engine.child.llama.kernels import hook
from vlmcli.engine.child.llama.native import ggml
from vlmcli.engine.protocol import MeasuredRates, MeasureRates
from vlmcli.families.engine_types import TENSOR_TYPES
from vlmcli.planning.timing import ATTENTION
from vlmcli.system.heap import trim_heap

_DEPTH, _COLUMNS, _ROWS = 1024, 768, 384  # Large enough to be as fast as a model's, in a few MiB.
_HEAD, _HEADS, _CELLS = 64, 2, 1024
_ROUNDS, _LEAST_SECONDS = 5, 0.3
_NODES = 16
_FILLER = 0x3C  # Repeated, this byte is a finite, normal number in every weight type.
_TYPE_NUMBERS = {kind.name: number for number, kind in TENSOR_TYPES.items()}


class _ContextParameters(Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def measure_rates(request: MeasureRates) -> MeasuredRates:
    """The best of several rounds, in the thread's own processor time: a busy machine gives the same figures."""
    backend = _call("backend_init_by_type", 0, None)
    setter = _call("backend_reg_get_proc_address", _call("backend_reg_by_name", b"CPU"), b"ggml_backend_set_n_threads")
    CFUNCTYPE(None, c_void_p, c_int)(setter.value or 0)(backend, 1)
    rates = dict.fromkeys(request.types, 0.0)
    started = time.thread_time()
    while time.thread_time() - started < _LEAST_SECONDS:  # Take turns, so that a slow moment penalises no type.
        for kind in request.types:
            rates[kind] = max(rates[kind], _rate(backend, kind, request.kernels))
    _call("backend_free", backend)
    trim_heap()
    return MeasuredRates(rates)


def _rate(backend: c_void_p, kind: str, kernels_name: str) -> float:
    with ExitStack() as cleanup:
        inputs, nodes = (_call("init", _ContextParameters(1 << 18, None, True)) for _ in range(2))

        def tensor(type_name: str, *shape: int) -> c_void_p:
            return _call("new_tensor_3d", inputs, _TYPE_NUMBERS[type_name], *shape)

        if kind == ATTENTION:
            operands = [tensor(name, _HEAD, _CELLS, _HEADS) for name in ("F32", "F16", "F16")]
            result = _call("flash_attn_ext", nodes, *operands, None, c_float(_HEAD**-0.5), c_float(0), c_float(0))
            operations = 4 * _HEAD * _HEADS * _CELLS**2
        else:
            result = _call("mul_mat", nodes, tensor(kind, _DEPTH, _COLUMNS, 1), tensor("F32", _DEPTH, _ROWS, 1))
            operations = 2 * _DEPTH * _COLUMNS * _ROWS
        buffer = _call("backend_alloc_ctx_tensors", inputs, backend)
        _call("backend_buffer_clear", buffer, _FILLER)
        graph = _call("new_graph", nodes)
        _call("build_forward_expand", graph, result)
        scheduler = _call("backend_sched_new", byref(backend), None, 1, _NODES, 0, 0)
        if kernels_name != kernels.ENGINE:
            _call(
                "backend_sched_set_eval_callback", scheduler, kernels.library().kernels_rewrite, hook(kernels_name, 1)
            )
        for name, handle in (("free", inputs), ("free", nodes), ("backend_buffer_free", buffer)):
            cleanup.callback(_call, name, handle)
        cleanup.callback(_call, "backend_sched_free", scheduler)
        return operations / min(
            _seconds(lambda: _call("backend_sched_graph_compute", scheduler, graph)) for _ in range(_ROUNDS)
        )


def _seconds(work: Callable[[], object]) -> float:
    wall, own = time.perf_counter(), time.thread_time()
    work()
    wall, own = time.perf_counter() - wall, time.thread_time() - own
    return min(wall, own or wall)  # Windows counts a thread's time in steps that are longer than this.


def _call(name: str, *arguments: Any) -> c_void_p:
    """Integers go as 64 bits, which also suits a narrower parameter."""
    return c_void_p(ggml(f"ggml_{name}", c_void_p, *(c_int64(one) if type(one) is int else one for one in arguments)))
