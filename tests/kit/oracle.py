"""Ask the real engine, in this process, what vlmcli predicts: token counts and buffer sizes."""

import ctypes
import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from vlmcli.engine.child.decoding.sampler import log_softmax
from vlmcli.engine.child.llama import native
from vlmcli.engine.child.llama.context import Context
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.child.llama.native import llama, mtmd
from vlmcli.engine.child.llama.parameters import flash_type
from vlmcli.engine.child.llama.projector import Projector, is_text, listed, text_tokens, tokenized
from vlmcli.families.header import TensorType
from vlmcli.planning.terms import EngineConfig

HEADERS = Path(sys.prefix, "share", "llama.cpp", "include")  # From `make setup`.

_M_PERTURB = -6

native.start(verbose=False)


def _config(context=256, sequences=1, micro_batch=256, flash=True, cache_types=("f16", "f16")):
    return EngineConfig(context, sequences, micro_batch, flash, False, cache_types=cache_types)


def _opening(files, limits=(-1, -1)):
    return SimpleNamespace(
        projector=str(files.mmproj), threads=1, image_limits=limits, bare_pieces=False, kernels="engine"
    )


@contextmanager
def chunker(files, limits=(-1, -1)):
    """A function from a size to the engine's chunks for it: a list of tokens for text, a count for an image."""
    model = Model(str(files.model))
    projector = Projector(_opening(files, limits), _config(), model)

    def chunks_of(size):
        with tokenized(projector._handle, *size, None) as chunks:
            return [
                text_tokens(one) if is_text(one) else mtmd.mtmd_input_chunk_get_n_tokens(one) for one in listed(chunks)
            ]

    chunks_of.model = model
    yield chunks_of
    projector.free()
    model.free()


@contextmanager
def _log():
    lines = []
    callback = llama.llama_log_callback(lambda level, text, _: lines.append(text.decode(errors="replace")))
    for set_log in (llama.llama_log_set, mtmd.mtmd_helper_log_set):
        set_log(callback, None)
    try:
        yield lines
    finally:
        native.start(verbose=False)


def logged_bytes(log, what):
    return sum(float(size) for size in re.findall(rf"{what} buffer size = +([\d.]+) MiB", log)) * 2**20


def encoder_buffer(files, flash, tokens=-1):
    """The side of the square that the engine's warm-up reserves for, and the size of that buffer."""
    model, params = Model(str(files.model)), mtmd.mtmd_context_params_default()
    params.use_gpu, params.warmup, params.flash_attn_type = False, True, flash_type(flash)
    params.image_max_tokens = tokens
    with _log() as lines:
        mtmd.mtmd_free(mtmd.mtmd_init_from_file(os.fsencode(files.mmproj), model.handle, params))
    model.free()
    log = "".join(lines)
    return int(re.search(r"warmup with image size = (\d+)", log)[1]), logged_bytes(log, "compute")


def text_buffers(path, **config):
    """The compute buffer and the KV cache that the engine allocates."""
    model = Model(str(path), _config(**config))
    with _log() as lines:
        context = Context(model, _config(**config), 1, True)
        log = "".join(lines)
        context.free()
    model.free()
    return logged_bytes(log, "compute"), logged_bytes(log, "(?:KV|RS)")


@contextmanager
def _zeroed_allocations():
    """The engine's Pixtral graph clears a tensor by multiplying it with 0, and this process's heap may hold a NaN."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    perturb = mallopt or (lambda *_: None)
    perturb(_M_PERTURB, 0xFF)
    try:
        yield
    finally:
        perturb(_M_PERTURB, 0)


class Clip:
    """A video for the engine's own helper, which chooses the frames and writes what goes between them."""

    def __init__(self, frames, fps, stamp_every):
        rest = iter(frames)

        def describe(_, path, data, length, info):
            info[0] = mtmd.mtmd_helper_video_stream_info(*frames[0].size, fps, len(frames), len(frames) / fps)
            return 1

        def read(_, pixels, width, height):
            frame = next(rest, None)
            if frame and pixels:
                ctypes.memmove(pixels, frame.resize((width, height)).tobytes(), 3 * width * height)
            return frame is not None

        self._decoder = mtmd.mtmd_helper_video_decoder(
            open=mtmd.mtmd_helper_video_open_callback(describe),
            read_frame=mtmd.mtmd_helper_video_read_frame_callback(read),
            close=mtmd.mtmd_helper_video_close_callback(lambda _: None),
        )
        self._video = mtmd.mtmd_helper_video_init_params(
            fps, None, round(1000 * stamp_every / fps), True, ctypes.pointer(self._decoder)
        )

    def bitmap(self, handle):
        data, options = (ctypes.c_uint8 * 64)(), mtmd.mtmd_helper_init_opt(self._video)
        return mtmd.mtmd_helper_bitmap_init_from_buf(handle, data, len(data), False, options)


def _bitmap(handle, image):
    if isinstance(image, Clip):
        return image.bitmap(handle)
    pixels = image.tobytes()
    return mtmd.mtmd_bitmap_init(*image.size, ctypes.cast(pixels, ctypes.POINTER(ctypes.c_uint8)))


def reference_logprobs(files, before, image, after):
    return reference(files, before, [image], after)[0]


@_zeroed_allocations()
def reference(files, before, images, after):
    """The first answer token's log probabilities and the prompt's length, by the engine's own helpers alone."""
    config = _config(context=8192, micro_batch=512)
    model = Model(str(files.model), config)
    context = Context(model, config, 1, False)
    projector = Projector(_opening(files), config, model)
    prompt = f"{before}{'<__media__>' * len(images)}{after}".encode()
    text, chunks, past = (
        mtmd.mtmd_input_text(prompt, len(prompt), True, True),
        mtmd.mtmd_input_chunks_init(),
        llama.llama_pos(0),
    )
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * len(images))(*(_bitmap(projector._handle, image) for image in images))
    assert mtmd.mtmd_tokenize(projector._handle, chunks, ctypes.byref(text), bitmaps, len(images)) == 0
    status = mtmd.mtmd_helper_eval_chunks(
        projector._handle, context.handle, chunks, 0, 0, 512, True, ctypes.byref(past)
    )
    assert status == 0
    scores, tokens = log_softmax(context.logits(-1)), mtmd.mtmd_helper_get_n_tokens(chunks)
    mtmd.mtmd_input_chunks_free(chunks)
    for bitmap in bitmaps:
        mtmd.mtmd_bitmap_free(bitmap)
    for part in (projector, context, model):
        part.free()
    return scores, tokens


def tensor_types():
    """Every type that ggml has not retired, by its number."""
    header, types = (HEADERS / "ggml.h").read_text(), {}
    for number in range(int(re.search(r"GGML_TYPE_COUNT += (\d+)", header)[1])):
        name = native.ggml("ggml_type_name", ctypes.c_char_p, number).decode().upper()
        sizes = [native.ggml(function, ctypes.c_int64, number) for function in ("ggml_blck_size", "ggml_type_size")]
        types |= {number: TensorType(name, *sizes)} if sizes[0] else {}
    return types
