"""The vision encoder: a bitmap in, embeddings out."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from vlmcli.engine.child import devices
from vlmcli.engine.child.encoded import FLOAT_BYTES, Embeddings, Encoded
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.model import Model
from vlmcli.engine.child.native import failure, logged_errors, mtmd
from vlmcli.engine.child.parameters import flash_type
from vlmcli.engine.job_protocol import Bitmap
from vlmcli.engine.protocol import Open
from vlmcli.planning.terms import Layout


class Projector:
    def __init__(self, files: Open, layout: Layout, model: Model) -> None:
        assert files.projector
        params = mtmd.mtmd_context_params_default()
        params.use_gpu = layout.projector_device is not None
        params.device = devices.by_name(layout.projector_device_name) if layout.projector_device_name else None
        params.n_threads = files.threads
        params.flash_attn_type = flash_type(layout.flash)
        params.print_timings = params.warmup = False
        params.image_min_tokens, params.image_max_tokens = files.image_limits
        self._handle = mtmd.mtmd_init_from_file(os.fsencode(files.projector), model.handle, params)
        if not self._handle:
            raise failure(f"load {files.projector}", "model")
        self._width, self._bare = model.input_width, files.bare_pieces

    def free(self) -> None:
        mtmd.mtmd_free(self._handle)

    def encode(self, bitmap: Bitmap, report: Callable[[float], None]) -> Encoded:
        assert len(bitmap.pixels) == 3 * bitmap.width * bitmap.height
        chunks = self.tokenize(bitmap.width, bitmap.height, bitmap.pixels)
        try:
            listed = [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]
            if self._bare:
                listed = [chunk for chunk in listed if not is_text(chunk)][-1:]
            pieces: list[int | Embeddings] = []
            for index, chunk in enumerate(listed):
                report(index / len(listed))
                pieces += self._separators(chunk) if is_text(chunk) else [self._embed(chunk)]
            return Encoded(pieces)
        finally:
            mtmd.mtmd_input_chunks_free(chunks)

    def tokenize(self, width: int, height: int, pixels: bytes | None) -> Any:
        """The engine's chunks for an image; without pixels they only tell its token count."""
        bitmap = mtmd.mtmd_bitmap_init(width, height, ctypes.cast(pixels, ctypes.POINTER(ctypes.c_uint8)))  # type: ignore[arg-type]
        chunks = mtmd.mtmd_input_chunks_init()
        part = mtmd.mtmd_input_part(None, bitmap)
        parts = (ctypes.POINTER(mtmd.mtmd_input_part) * 1)(ctypes.pointer(part))
        status = mtmd.mtmd_tokenize_from_parts(self._handle, chunks, parts, 1, False)
        mtmd.mtmd_bitmap_free(bitmap)
        if status != 0:
            mtmd.mtmd_input_chunks_free(chunks)
            reason = "; ".join(logged_errors())
            raise JobError("input", f"The projector refuses an image of {width}x{height} ({reason}). Try --resize.")
        return chunks

    def _separators(self, chunk: Any) -> list[int]:
        count = ctypes.c_size_t(0)
        tokens = list(mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value])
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


def is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
