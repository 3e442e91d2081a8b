"""Small ggml graphs, run through the engine's scheduler with or without the kernels, as a model's graph is."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from vlmcli import kernels
from vlmcli.engine.child.llama import native
from vlmcli.engine.child.llama.kernels import hook
from vlmcli.families.engine_types import TENSOR_TYPES

TYPES = {kind.name.lower().replace("_k", "_K"): number for number, kind in TENSOR_TYPES.items()}
_NODES = 2048


class _ContextParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def call(name, *arguments, result=c_void_p):
    """Python's integers go as 64 bits, which also suits a narrower parameter on every supported platform."""
    converted = [{int: c_int64, float: c_float}.get(type(value), lambda same: same)(value) for value in arguments]
    returned = native.ggml(f"ggml_{name}", result, *converted)
    return c_void_p(returned) if result is c_void_p else returned


def encode(values, kind):
    """Rows of floats as the bytes of a ggml type."""
    if kind == "i32":
        return np.ascontiguousarray(values, np.int32).view(np.uint8)
    values = np.ascontiguousarray(values, np.float32)
    width = values.shape[-1]
    data = np.empty((*values.shape[:-1], call("row_size", TYPES[kind], width, result=c_size_t)), np.uint8)
    call("quantize_chunk", TYPES[kind], values.ctypes, data.ctypes, 0, values.size // width, width, None)
    return data


class Graph:
    """Shapes are NumPy's: the reverse of ggml's."""

    def __init__(self, threads=2):
        native.start(verbose=False)
        self.threads, self._contents, self._buffer = threads, [], None
        self._inputs = self._context()
        self._backend = call("backend_init_by_type", 0, None)
        cpu = call("backend_reg_by_name", b"CPU")
        setter = call("backend_reg_get_proc_address", cpu, b"ggml_backend_set_n_threads")
        ctypes.CFUNCTYPE(None, c_void_p, c_int)(setter.value)(self._backend, threads)
        self._plans = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for plan in self._plans:
            call("backend_sched_free", plan.scheduler)
            call("free", plan.context)
        call("backend_buffer_free", self._buffer)
        call("free", self._inputs)
        call("backend_free", self._backend)

    def tensor(self, values, kind="f32", shape=None):
        """With a `shape`, the rows of `values` are repeated to fill it, which is quicker than quantising them all."""
        shape = shape or np.shape(values)
        tensor = call("new_tensor_4d", self._inputs, TYPES[kind], *(*reversed(shape), 1, 1, 1)[:4])
        data = encode(values, kind)
        self._contents.append((tensor, data, (*shape[:-1], data.shape[-1])))
        return tensor

    def plan(self, build, name):
        """`build(op)` returns the outputs, where `op("add", a, b)` makes a node. All tensors must exist by now."""
        if self._buffer is None:
            self._buffer = call("backend_alloc_ctx_tensors", self._inputs, self._backend)
            for tensor, data, shape in self._contents:
                filled = np.resize(data, shape)
                call("backend_tensor_set", tensor, filled.ctypes, 0, filled.nbytes)
        self._plans.append(Plan(self._context(), self._backend, build, name, self.threads))
        return self._plans[-1]

    @staticmethod
    def _context():
        return call("init", _ContextParameters(1024 * _NODES, None, True))


class Plan:
    def __init__(self, context, backend, build, name, threads):
        self.context, self._graph = context, call("new_graph", context)
        self._outputs = build(lambda op, *arguments: call(op, context, *arguments))
        for output in self._outputs:
            call("set_output", output)
            call("build_forward_expand", self._graph, output)
        self.scheduler = call("backend_sched_new", ctypes.byref(backend), None, 1, _NODES, 0, 0)
        self._hook = None if name == kernels.ENGINE else hook(name, threads)
        if self._hook:
            call("backend_sched_set_eval_callback", self.scheduler, kernels.library().kernels_rewrite, self._hook)

    def run(self):
        """Returns how many nodes the kernels took over in this run."""
        before = self._rewritten()
        assert call("backend_sched_graph_compute", self.scheduler, self._graph, result=c_int) == 0
        return self._rewritten() - before

    def outputs(self):
        arrays = [np.empty(call("nelements", output, result=c_int64), np.float32) for output in self._outputs]
        for output, array in zip(self._outputs, arrays, strict=True):
            call("backend_tensor_get", output, array.ctypes, 0, array.nbytes)
        return arrays

    def _rewritten(self):
        return kernels.library().kernels_rewritten(self._hook) if self._hook else 0
