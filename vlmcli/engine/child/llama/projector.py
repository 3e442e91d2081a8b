"""The vision encoder: a bitmap in, embeddings out."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vlmcli.engine.child.encoded import FLOAT_BYTES, Embeddings, Encoded
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama import kernels
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.native import failure, logged_errors, mtmd
from vlmcli.engine.child.llama.parameters import projector_parameters
from vlmcli.engine.job_protocol import Bitmap
from vlmcli.engine.protocol import Open
from vlmcli.planning.terms import EngineConfig


class Projector:
    def __init__(self, files: Open, config: EngineConfig, model: Model) -> None:
        assert files.projector
        params = projector_parameters(config.flash, files.image_limits, files.threads, config.projector_device_name)
        if not params.use_gpu:
            kernels.attach(params)
        self._handle = mtmd.mtmd_init_from_file(os.fsencode(files.projector), model.handle, params)
        if not self._handle:
            raise failure(f"load {files.projector}", "model")
        self._width, self._bare = model.input_width, files.bare_pieces

    def free(self) -> None:
        mtmd.mtmd_free(self._handle)

    def encode(self, bitmap: Bitmap, report: Callable[[float], None]) -> Encoded:
        assert len(bitmap.pixels) == 3 * bitmap.width * bitmap.height
        with tokenized(self._handle, bitmap.width, bitmap.height, bitmap.pixels) as chunks:
            found = listed(chunks)
            if self._bare:
                found = [chunk for chunk in found if not is_text(chunk)][-1:]
            pieces: list[int | Embeddings] = []
            for index, chunk in enumerate(found):
                report(index / len(found))
                pieces += self._separators(chunk) if is_text(chunk) else [self._embed(chunk)]
            return Encoded(pieces)

    def _separators(self, chunk: Any) -> list[int]:
        tokens = text_tokens(chunk)
        if min(tokens, default=0) < 0:
            raise JobError("model", "The model's vocabulary lacks a separator of this projector. Check --mmproj.")
        return tokens

    def _embed(self, chunk: Any) -> Embeddings:
        if mtmd.mtmd_encode_chunk(self._handle, chunk) != 0:
            raise failure("encode an image", "engine")
        count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        data = bytearray(count * self._width * FLOAT_BYTES)
        ctypes.memmove(
            (ctypes.c_char * len(data)).from_buffer(data), mtmd.mtmd_get_output_embd(self._handle), len(data)
        )
        grid: list[list[int]] | None = None
        if mtmd.mtmd_decode_use_mrope(self._handle):
            image = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
            grid = [[], []]
            for start, flat in enumerate(grid):
                for row in range(count):
                    place = mtmd.mtmd_image_tokens_get_decoder_pos(image, start, row)
                    flat += place.t, place.y, place.x, place.z
        non_causal = mtmd.mtmd_decode_use_non_causal(self._handle, chunk)
        return Embeddings(count, mtmd.mtmd_input_chunk_get_n_pos(chunk), non_causal, grid, data)


@contextmanager
def tokenized(handle: Any, width: int, height: int, pixels: bytes | None) -> Iterator[Any]:
    """The engine's chunks for an image; without pixels they only tell its pieces and their tokens."""
    bitmap = mtmd.mtmd_bitmap_init(width, height, ctypes.cast(pixels, ctypes.POINTER(ctypes.c_uint8)))  # type: ignore[arg-type]
    chunks = mtmd.mtmd_input_chunks_init()
    parts = (ctypes.POINTER(mtmd.mtmd_input_part) * 1)(ctypes.pointer(mtmd.mtmd_input_part(None, bitmap)))
    status = mtmd.mtmd_tokenize_from_parts(handle, chunks, parts, 1, False)
    mtmd.mtmd_bitmap_free(bitmap)
    try:
        if status != 0:
            reason = "; ".join(logged_errors())
            raise JobError("input", f"The projector refuses an image of {width}x{height} ({reason}). Try --resize.")
        yield chunks
    finally:
        mtmd.mtmd_input_chunks_free(chunks)


def listed(chunks: Any) -> list[Any]:
    return [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]


def text_tokens(chunk: Any) -> list[int]:
    count = ctypes.c_size_t(0)
    return list(mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value])


def is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
