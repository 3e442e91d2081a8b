"""A language model's profile, from contexts of several sizes that allocate nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from vlmcli.engine.child.llama import private
from vlmcli.engine.child.llama.native import failure, llama
from vlmcli.engine.child.llama.parameters import context_parameters, model_parameters
from vlmcli.engine.child.profiling import graphs
from vlmcli.engine.protocol import Measure
from vlmcli.families.profile import PROBED_CELLS, PROBED_ROWS, Buffers, LayerCache, TextProfile, window_cells
from vlmcli.planning.terms import EngineConfig
from vlmcli.settings import DEFAULT_SEQUENCES
from vlmcli.system.units import MIB

_ALL_LAYERS = 1 << 20
_CACHE_NAME = re.compile(rb"_l(\d+)$")


class _Shape(NamedTuple):
    rows: int
    cells: int
    sequences: int = 1


_SMALL = _Shape(PROBED_ROWS[0], PROBED_CELLS[0])
_CROWDED = _SMALL._replace(sequences=DEFAULT_SEQUENCES)
_LONG, _LONG_AND_WIDE = (_Shape(rows, PROBED_CELLS[-1]) for rows in PROBED_ROWS)
_WIDE = _Shape(PROBED_ROWS[-1], PROBED_CELLS[0])


@contextmanager
def weightless_model(request: Measure, device: str | None = None) -> Iterator[int]:
    config = _config(request, _SMALL)
    params = model_parameters(replace(config, layers=(_ALL_LAYERS,), device_names=(device,)) if device else config)
    params.no_alloc, params.load_mode = True, llama.LLAMA_LOAD_MODE_NONE
    model = llama.llama_model_load_from_file(os.fsencode(request.model), params)
    if not model:
        raise failure(f"load {request.model}", "model")
    yield model
    llama.llama_model_free(model)


def measure_text(request: Measure, model: int) -> TextProfile:
    layers, window = llama.llama_model_n_layer(model), llama.llama_model_n_swa(model)
    sizes: dict[_Shape, int] = {}
    caches: dict[_Shape, list[float]] = {}
    work = widest = 0.0
    lazy: frozenset[str] = frozenset()
    for shape, context, log in _contexts(request, model):
        sizes[shape] = _buffer_bytes(log)
        if shape in (_SMALL, _CROWDED, _LONG, _LONG_AND_WIDE):
            caches[shape] = _cache_by_layer(private.text_graph(context, *[shape.sequences] * 2), log, layers)
        if shape == _WIDE and (graph := private.text_graph(context, shape.rows, 1)):
            nodes = graphs.nodes_of(graph)
            work = graphs.work_bytes(nodes, request.kernels) / shape.rows
            widest = graphs.largest_bytes(nodes) / shape.rows
            lazy = _lazy(nodes)
    buffers = device_buffers = _buffers(sizes)
    if request.device:
        with weightless_model(request, request.device) as offloaded:
            device_buffers = _buffers({shape: _buffer_bytes(log) for shape, _, log in _contexts(request, offloaded)})
    return TextProfile(
        input_width=llama.llama_model_n_embd_inp(model),
        heads=llama.llama_model_n_head(model),
        window=window,
        mixes_batches=private.mixes_batches(request.architecture),
        caches=tuple(_solve(window, {shape: held[n] for shape, held in caches.items()}) for n in range(layers)),
        buffers=buffers,
        device_buffers=device_buffers,
        work_row_bytes=work,
        widest_row_bytes=widest,
        lazy=lazy,
    )


def _config(request: Measure, shape: _Shape) -> EngineConfig:
    return EngineConfig(shape.cells, shape.sequences, shape.rows, request.flash, False, cache_types=request.cache_types)


def _contexts(request: Measure, model: int) -> Iterator[tuple[_Shape, int, graphs.Log]]:
    for shape in (*(_Shape(rows, cells) for rows in PROBED_ROWS for cells in PROBED_CELLS), _CROWDED):
        params = context_parameters(_config(request, shape), threads=1)
        params.n_outputs_max = shape.sequences
        with graphs.listening() as log:
            context = llama.llama_init_from_model(model, params)
        if not context:
            raise failure(f"create a context for {request.model}", "model")
        yield shape, context, log
        llama.llama_free(context)


def _buffer_bytes(log: graphs.Log) -> int:
    """A device's comes before the host's. The log rounds to a hundredth of a MiB."""
    return int((log.numbers(r"compute buffer size = +([\d.]+) MiB")[0] + 0.005) * MIB)


def _buffers(sizes: dict[_Shape, int]) -> Buffers:
    table = tuple(tuple(sizes[_Shape(rows, cells)] for cells in PROBED_CELLS) for rows in PROBED_ROWS)
    return Buffers(table, max(0, sizes[_CROWDED] - sizes[_SMALL]) // (DEFAULT_SEQUENCES - 1))


def _cache_by_layer(graph: int | None, log: graphs.Log, layers: int) -> list[float]:
    """The log has only the sum, so without the graph every layer gets an equal share."""
    if graph is None:
        return [sum(log.numbers(r"[:,] size = +([\d.]+) MiB")) * MIB / layers] * layers
    sizes = [0.0] * layers
    for tensor in map(graphs.Node.from_address, {node.view_src for node in graphs.nodes_of(graph)} - {None}):
        if tensor.buffer and not tensor.op and (found := _CACHE_NAME.search(tensor.name)):
            sizes[min(int(found[1]), layers - 1)] += tensor.size
    return sizes


def _solve(window: int, held: dict[_Shape, float]) -> LayerCache:
    """A wider batch widens only the window, and more sequences add only states to a context that is smaller than it."""
    cells = {shape: window_cells(window, shape.cells, shape.sequences, shape.rows) for shape in held}
    wider = cells[_LONG_AND_WIDE] - cells[_LONG]
    window_cell = (held[_LONG_AND_WIDE] - held[_LONG]) / wider if wider else 0.0
    rest = {shape: size - window_cell * cells[shape] for shape, size in held.items()}
    state = max(0.0, rest[_CROWDED] - rest[_SMALL]) / (DEFAULT_SEQUENCES - 1)
    return LayerCache(max(0.0, rest[_LONG] - state) / _LONG.cells, window_cell, state)


def _lazy(nodes: list[graphs.Node]) -> frozenset[str]:
    """The engine gives the weights that stay on disk a buffer apart from that of the embeddings."""
    sources = map(graphs.Node.from_address, {node.view_src or node.src[0] for node in nodes} - {None})
    buffers = {one.name.decode(errors="replace"): one.buffer for one in sources if one.name.endswith(b"embd.weight")}
    return frozenset(name for name, buffer in buffers.items() if buffer != buffers.get("token_embd.weight", buffer))
