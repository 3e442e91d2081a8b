"""Queries a projector: how it tokenizes an image of a given size, and what one pass costs."""

from __future__ import annotations

import ctypes
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.child.llama import devices, private
from vlmcli.engine.child.llama.native import failure, ggml, llama, logged_errors, mtmd
from vlmcli.engine.child.llama.parameters import projector_parameters
from vlmcli.engine.child.llama.projector import is_text, listed, text_tokens, tokenized
from vlmcli.engine.child.profiling import graphs
from vlmcli.engine.protocol import Measure
from vlmcli.families.geometry import Size
from vlmcli.families.lattice import Outcome
from vlmcli.families.profile import EncoderCost

# A saved chunk: its format's version, and the number of pieces. Then each piece, with its size.
_SAVED_VERSION = 5
_SAVED_HEAD, _SAVED_PIECE = struct.Struct("=Q42xQ"), struct.Struct("=26x2i4x")
_MASK_COPIES = 3  # An f16 mask is drawn as f32, and converted before it is copied in.


def check_projector(request: Measure, model: int) -> None:
    """Raises for a projector that would abort the process if it were opened without weights."""
    assert request.projector
    params = projector_parameters(request.flash, (-1, -1), threads=1)
    started: list[float] = []

    def stop(done: float, _: object) -> bool:
        started.append(done)
        return False

    params.progress_callback = type(params.progress_callback)(stop)
    mtmd.mtmd_init_from_file(os.fsencode(request.projector), None, params)
    if not started:
        raise failure(f"load {request.projector}", "model")
    logged_errors()
    params = projector_parameters(request.flash, (-1, -1), threads=1)
    alone, wanted = private.WeightlessProjector(request.projector, None, params), llama.llama_model_n_embd_inp(model)
    alone.free()
    if alone.width != wanted:
        raise FatalError(
            "model", f"mismatch between text model (n_embd = {wanted}) and mmproj (n_embd = {alone.width})"
        )


class EncoderProbe:
    def __init__(self, request: Measure, model: int, limits: tuple[int, int]) -> None:
        assert request.projector
        self._request, self.limits = request, limits
        self._saved = ctypes.create_string_buffer(1 << 16)
        self._nodes: list[graphs.Node] = []
        self._weightless = None
        params = self._params = projector_parameters(request.flash, limits, threads=1)
        with graphs.listening() as self._log:
            if private.opens_without_weights():
                self._weightless = private.WeightlessProjector(request.projector, model, params)
                self.handle = self._weightless.handle
            else:
                params.cb_eval = llama.ggml_backend_sched_eval_callback(self._skip_node)
                self.handle = mtmd.mtmd_init_from_file(os.fsencode(request.projector), model, params)
        if not self.handle:
            raise failure(f"load {request.projector}", "model")
        self.read_weights = self._weightless is None
        self.patch = self.figure("patch_size:")

    def free(self) -> None:
        if self._weightless:
            self._weightless.free()
        else:
            mtmd.mtmd_free(self.handle)

    def figure(self, label: str) -> int:
        """From the log of its loading; 0 if this type has no such figure."""
        return int(next(iter(self._log.numbers(rf" {label} +(\d+)")), 0))

    def outcome(self, size: Size) -> Outcome:
        counts, sizes, markers = [], [], 0
        with self._chunks(size, None) as chunks:
            for chunk in chunks:
                if not is_text(chunk):
                    counts.append(mtmd.mtmd_input_chunk_get_n_tokens(chunk))
                    sizes += self._pieces(chunk)
                elif min(tokens := text_tokens(chunk), default=0) >= 0:
                    markers += len(tokens)
                else:
                    raise FatalError("model", "it needs a separator token that the model's vocabulary lacks")
        largest = max(sizes, key=lambda size: size.area)
        # The overview is the first piece or the last.
        tile, tiles = (sizes[1], len(sizes) - 1) if len(sizes) > 2 else (largest, 1)
        if len(sizes) > 1 and tile.height % tile.width == 0:  # A row of tiles, one above the other.
            tile, tiles = Size(tile.width, tile.width), tiles * tile.height // tile.width
        area = sum(size.area for size in sizes)
        return Outcome(sum(counts), len(sizes), tiles, tile, largest, max(counts), area, markers)

    def cost(self, size: Size) -> EncoderCost:
        """Of the largest piece of an image of this size. Without the private symbols, sizes have to rise."""
        with self._chunks(size, None if self._weightless else bytes(3 * size.area)) as chunks:
            found = [(chunk, self._pieces(chunk)) for chunk in chunks if not is_text(chunk)]
            chunk, pieces = max(found, key=lambda one: max(size.area for size in one[1]))
            area, index = max((size.area, index) for index, size in enumerate(pieces))
            if self._weightless is None:
                self._nodes.clear()
                if mtmd.mtmd_encode_chunk(self.handle, chunk) != 0:
                    raise failure(f"encode an image with {self._request.projector}", "model")
                buffer = ctypes.c_void_p(self._nodes[-1].buffer)
                held = ggml("ggml_backend_buffer_get_size", ctypes.c_size_t, buffer)
                return _cost(area, held, held, self._nodes, self._request.kernels)
            with self._weightless.graph(chunk, index, len(pieces)) as graph:
                held, device = graphs.cpu_buffer_bytes(graph), self._request.device
                on_device = graphs.device_buffer_bytes(graph, devices.by_name(device)) if device else held
                return _cost(area, held, on_device, graphs.nodes_of(graph), self._request.kernels)

    def _skip_node(self, address: int, asked: bool, _: Any) -> bool:
        """The scheduler shows each node before it runs. A copy is kept, and the node itself is made to do nothing."""
        node = graphs.Node.from_address(address)
        self._nodes.append(graphs.Node.from_buffer_copy(node))
        node.op = 0
        return not asked

    @contextmanager
    def _chunks(self, size: Size, pixels: bytes | None) -> Iterator[list[Any]]:
        with tokenized(self.handle, size.width, size.height, pixels) as chunks:
            found = listed(chunks)
            # Where vlmcli cuts the tiles, only the last piece of each is used.
            yield (
                [chunk for chunk in found if not is_text(chunk)][-1:]
                if self._request.geometry and self._request.geometry.cuts_itself
                else found
            )

    def _pieces(self, chunk: Any) -> list[Size]:
        saved = self._saved
        status = mtmd.mtmd_input_chunk_save(chunk, saved, len(saved), None)
        version, count = _SAVED_HEAD.unpack_from(saved)
        if status != 0 or version != _SAVED_VERSION:  # Assume one square piece with that many tokens.
            cell = self.patch * max(1, self.figure("n_merge:"))
            side = max(self.figure("image_size:"), math.isqrt(mtmd.mtmd_input_chunk_get_n_tokens(chunk)) * cell + cell)
            return [Size(side, side)]
        fields = (_SAVED_PIECE.unpack_from(saved, _SAVED_HEAD.size + n * _SAVED_PIECE.size) for n in range(count))
        return [Size(*one) for one in fields]


def _cost(area: int, buffer: int, device_buffer: int, nodes: list[graphs.Node], kernels: str) -> EncoderCost:
    inputs, (products, attention) = graphs.inputs_of(nodes), graphs.operations(nodes)
    return EncoderCost(
        area=area,
        buffer=buffer,
        device_buffer=device_buffer,
        inputs=sum(one.size for one in inputs),
        staging=max(one.size * (_MASK_COPIES if one.type_name == "F16" else 1) for one in inputs),
        work=graphs.work_bytes(nodes, kernels),
        largest=max(graphs.largest_bytes(nodes), graphs.largest_bytes(inputs)),
        products=products,
        attention=attention,
    )
