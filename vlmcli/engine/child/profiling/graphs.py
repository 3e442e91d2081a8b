"""Read what a graph of the engine's will take, without running it. Only ggml's public API is used."""

from __future__ import annotations

import ctypes
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from vlmcli.engine.child.llama.kernels import takes_product
from vlmcli.engine.child.llama.native import ggml, llama, mtmd
from vlmcli.families.engine_types import TENSOR_TYPES

INPUT_FLAG = 1
_CPU_DEVICE = 0
_ERROR_LEVEL = 4
# A matrix product first converts its activations to match the weights: bytes for each element.
_CONVERTED_BYTES = {"F32": 0.0, "F16": 2.0, "BF16": 2.0}
_QUANTISED_BYTES = 292 / 256
_CPU_MIXES_FLOATS = platform.machine() in ("x86_64", "AMD64")  # There a kernel takes f16 weights with f32 activations.


class Node(ctypes.Structure):
    """`ggml_tensor`, as far as it is read."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", ctypes.c_int32 * 16),
        ("flags", ctypes.c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    )

    @property
    def elements(self) -> int:
        ne = self.ne
        return int(ne[0] * ne[1] * ne[2] * ne[3])

    @property
    def size(self) -> int:
        """Of a tensor that is no view."""
        return int(self.ne[3] * self.nb[3])

    @property
    def type_name(self) -> str:
        return TENSOR_TYPES[self.type].name


def nodes_of(graph: int) -> list[Node]:
    count = ggml("ggml_graph_n_nodes", c_int, c_void_p(graph))
    first = ggml("ggml_graph_nodes", ctypes.POINTER(c_void_p), c_void_p(graph))
    return [Node.from_address(address) for address in first[:count]]


def operations(nodes: Iterable[Node]) -> tuple[int, int]:
    """The multiplications and additions of the matrix products, and those of flash attention."""
    in_products = in_attention = 0
    for node in nodes:
        if _op_name(node.op).startswith(b"MUL_MAT"):
            in_products += 2 * node.elements * Node.from_address(node.src[0]).ne[0]
        elif _op_name(node.op) == b"FLASH_ATTN_EXT":
            in_attention += 4 * node.elements * Node.from_address(node.src[1]).ne[1]
    return in_products, in_attention


@cache
def _op_name(op: int) -> bytes:
    return bytes(ggml("ggml_op_name", c_char_p, op))


def work_bytes(nodes: Iterable[Node], kernels: str) -> int:
    """The part of the CPU's work buffer that is written, by the products that `kernels` leave to the engine."""
    most = 0.0
    for node in nodes:
        if _op_name(node.op).startswith(b"MUL_MAT") and not takes_product(kernels, node):
            weights, activations = map(Node.from_address, node.src[:2])
            if not (_CPU_MIXES_FLOATS and weights.type_name == "F16"):
                most = max(most, activations.elements * _CONVERTED_BYTES.get(weights.type_name, _QUANTISED_BYTES))
    return int(most)


def inputs_of(nodes: Iterable[Node]) -> list[Node]:
    sources = {address for node in nodes for address in node.src[:5] if address}
    return [source for source in map(Node.from_address, sources) if source.flags & INPUT_FLAG]


def largest_bytes(nodes: Iterable[Node]) -> int:
    return max(node.size for node in nodes if not node.view_src)


def cpu_device() -> c_void_p:
    return c_void_p(ggml("ggml_backend_dev_by_type", c_void_p, _CPU_DEVICE))


def cpu_buffer_bytes(graph: int) -> int:
    """Through a scheduler, which reorders the nodes as it will in a run."""
    backend, size = c_void_p(ggml("ggml_backend_dev_init", c_void_p, cpu_device(), None)), c_size_t(0)
    room = c_size_t(2 * ggml("ggml_graph_n_nodes", c_int, c_void_p(graph)) + 256)
    scheduler = c_void_p(
        ggml("ggml_backend_sched_new", c_void_p, byref(backend), None, 1, room, c_bool(False), c_bool(True))
    )
    ggml("ggml_backend_sched_reserve_size", None, scheduler, c_void_p(graph), byref(size))
    ggml("ggml_backend_sched_free", None, scheduler)
    ggml("ggml_backend_free", None, backend)
    return size.value


def device_buffer_bytes(graph: int, device: int) -> int:
    """A device pads some tensors, and keeps scratch beside others."""
    kind, size = c_void_p(ggml("ggml_backend_dev_buffer_type", c_void_p, c_void_p(device))), c_size_t(0)
    allocator = c_void_p(ggml("ggml_gallocr_new", c_void_p, kind))
    ggml("ggml_gallocr_reserve_n_size", None, allocator, c_void_p(graph), None, None, byref(size))
    ggml("ggml_gallocr_free", None, allocator)
    return size.value


class Log(list[bytes]):
    def numbers(self, pattern: str) -> list[float]:
        return [float(found) for found in re.findall(pattern, b"".join(self).decode(errors="replace"))]


@contextmanager
def listening(keep: bool = True) -> Iterator[Log]:
    """Captures the engine's log, which has figures that its C API does not give. Normally only errors are kept."""
    usual, data, log = llama.llama_log_callback(), c_void_p(), Log()
    llama.llama_log_get(byref(usual), byref(data))

    def on_line(level: int, text: bytes | None, _: Any) -> None:
        if keep and text:
            log.append(text)
        if level == _ERROR_LEVEL:
            usual(level, text, data)

    def set_reader(reader: Any) -> None:
        llama.llama_log_set(reader, data)
        mtmd.mtmd_helper_log_set(reader, data)

    listener = llama.llama_log_callback(on_line)
    set_reader(listener)
    try:
        yield log
    finally:
        set_reader(usual)
