"""The vision encoder: a bitmap in, embeddings out."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from vlmcli.engine.child.encoded import FLOAT_BYTES, Embeddings, Encoded
from vlmcli.engine.child.faults import JobError
from vlmcli.engine.child.llama import kernels
from vlmcli.engine.child.llama.interruption import Interruption
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.native import failure, logged_errors, mtmd
from vlmcli.engine.child.llama.parameters import projector_parameters
from vlmcli.engine.job_protocol import Bitmap
from vlmcli.engine.protocol import Open
from vlmcli.planning.terms import EngineConfig

_BLANK = Bitmap(0, 1, 1, b"")


class Projector:
    def __init__(self, files: Open, config: EngineConfig, model: Model) -> None:
        assert files.projector
        params = projector_parameters(config.flash, files.image_limits, files.threads, config.projector_device_name)
        self._interruption = Interruption()
        if not params.use_gpu:  # A GPU's passes are short, and pauses would slow them.
            kernels.attach(params)
            self._interruption.attach(params)
        self._handle = mtmd.mtmd_init_from_file(os.fsencode(files.projector), model.handle, params)
        if not self._handle:
            raise failure(f"load {files.projector}", "model")
        self._width, self._bare = model.input_width, files.bare_pieces

    def free(self) -> None:
        mtmd.mtmd_free(self._handle)

    def encode(self, bitmap: Bitmap, report: Callable[[float], None], is_cancelled: Callable[[], bool]) -> Encoded:
        assert len(bitmap.pixels) == 3 * bitmap.width * bitmap.height * bitmap.frames
        interruption = self._interruption
        interruption.is_due, interruption.happened = is_cancelled, False
        # The engine numbers the images of one call, so blank ones stand for those that came before.
        blanks = [_BLANK] * bitmap.number
        with _tokenized(self._handle, blanks) as chunks:
            skipped = len(self._units(chunks))
        with _tokenized(self._handle, [*blanks, bitmap]) as chunks:
            units = self._units(chunks)[skipped:]
            passes, done = sum(token is None for token, _ in units), 0
            pieces: list[int | Embeddings] = []
            for token, chunk in units:
                if token is not None:
                    pieces.append(token)
                    continue
                report(done / passes)
                if is_cancelled():
                    raise JobError("cancelled")
                pieces.append(self._embed(chunk))
                done += 1
            return Encoded(pieces)

    def _units(self, chunks: Any) -> list[tuple[int | None, Any]]:
        """Each separator token, and `None` for each piece of the image, with its chunk."""
        found = listed(chunks)
        if self._bare:
            found = [chunk for chunk in found if not is_text(chunk)][-1:]
        return [(token, chunk) for chunk in found for token in (self._separators(chunk) if is_text(chunk) else [None])]

    def _separators(self, chunk: Any) -> list[int]:
        tokens = text_tokens(chunk)
        if min(tokens, default=0) < 0:
            raise JobError("model", "The model's vocabulary lacks a separator of this projector. Check --mmproj.")
        return tokens

    def _embed(self, chunk: Any) -> Embeddings:
        if mtmd.mtmd_encode_chunk(self._handle, chunk) != 0:
            raise failure("encode an image", "engine")
        if self._interruption.happened:
            raise JobError("cancelled")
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


def tokenized(handle: Any, width: int, height: int, pixels: bytes | None) -> AbstractContextManager[Any]:
    """The engine's chunks for an image; without pixels they only tell its pieces and their tokens."""
    return _tokenized(handle, [Bitmap(0, width, height, pixels or b"")])


@contextmanager
def _tokenized(handle: Any, bitmaps: Sequence[Bitmap]) -> Iterator[Any]:
    frames = [_frame(bitmap, index) for bitmap in bitmaps for index in range(bitmap.frames)]
    parts = [ctypes.pointer(mtmd.mtmd_input_part(None, frame)) for frame in frames]
    array, chunks = (ctypes.POINTER(mtmd.mtmd_input_part) * len(parts))(*parts), mtmd.mtmd_input_chunks_init()
    status = mtmd.mtmd_tokenize_from_parts(handle, chunks, array, len(parts), False) if parts else 0
    for frame in frames:
        mtmd.mtmd_bitmap_free(frame)
    try:
        if status != 0:
            size, reason = f"{bitmaps[-1].width}x{bitmaps[-1].height}", "; ".join(logged_errors())
            raise JobError("input", f"The projector refuses an image of {size} ({reason}). Try --resize.")
        yield chunks
    finally:
        mtmd.mtmd_input_chunks_free(chunks)


def _frame(bitmap: Bitmap, index: int) -> Any:
    start = ctypes.cast(bitmap.pixels or None, ctypes.c_void_p).value  # type: ignore[arg-type]
    address = ctypes.c_void_p(start and start + index * 3 * bitmap.width * bitmap.height)
    frame = mtmd.mtmd_bitmap_init(bitmap.width, bitmap.height, ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)))
    if bitmap.frames > 1:
        mtmd.mtmd_bitmap_set_mergeable(frame, True)
        mtmd.mtmd_bitmap_set_is_video(frame, True)
    return frame


def listed(chunks: Any) -> list[Any]:
    return [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]


def text_tokens(chunk: Any) -> list[int]:
    count = ctypes.c_size_t(0)
    return list(mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value])


def is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
