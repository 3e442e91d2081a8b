"""How far the first token's probabilities are from those of the engine on f32 weights, by total variation distance.

Each photo is one tile and an overview, and is asked its own question from questions.csv.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.answers import read_questions
from benchmarks.measure import WORK, save
from vlmcli import kernels
from vlmcli.engine.child.llama import kernels as hook
from vlmcli.engine.child.llama import native
from vlmcli.engine.child.llama.native import llama, mtmd
from vlmcli.machine import usable_cpus
from vlmcli.models.convert import convert_checkpoint
from vlmcli.models.store import ModelFiles

_FILES = (("f32", "f32"), ("q8_0", "f16"), ("q8_0", "q8_0"))  # The types of the model and of the projector.
_TILE = 512


def converted(checkpoint: Path, text_type: str, projector_type: str) -> ModelFiles:
    """The projector is told not to enlarge images."""
    folder = WORK / f"precision-{text_type}-{projector_type}"
    files = convert_checkpoint(checkpoint, folder, text_type=text_type, projector_type=projector_type)
    with files.mmproj.open("r+b") as file:
        key = b"clip.vision.preproc_image_size"
        file.seek(file.read(1 << 16).index(key) + len(key) + struct.calcsize("<I"))
        file.write(struct.pack("<I", _TILE))
    return files


def first_tokens(files: ModelFiles, name: str, questions: list[tuple[bytes, str]], threads: int) -> np.ndarray:
    model = llama.llama_model_load_from_file(os.fsencode(files.model), llama.llama_model_default_params())
    text, vision = llama.llama_context_default_params(), mtmd.mtmd_context_params_default()
    text.n_ctx, vision.warmup = 512, False
    text.n_threads_batch = threads
    hook.select(name)
    for params in (text, vision):
        params.n_threads, params.flash_attn_type = threads, llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        hook.attach(params)
    context = llama.llama_init_from_model(model, text)
    projector = mtmd.mtmd_init_from_file(os.fsencode(files.mmproj), model, vision)
    rows = [probabilities(model, context, projector, *question) for question in questions]
    mtmd.mtmd_free(projector)
    llama.llama_free(context)
    llama.llama_model_free(model)
    return np.array(rows)


def probabilities(model: int, context: int, projector: int, pixels: bytes, question: str) -> np.ndarray:
    bitmap = mtmd.mtmd_bitmap_init(_TILE, _TILE, ctypes.cast(pixels, ctypes.POINTER(ctypes.c_uint8)))
    words = f"<|im_start|>User:<__media__>{question}<end_of_utterance>\nAssistant:".encode()
    prompt = mtmd.mtmd_input_text(text=words, text_len=len(words), add_special=False, parse_special=True)
    chunks, end = mtmd.mtmd_input_chunks_init(), llama.llama_pos()
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    if mtmd.mtmd_tokenize(projector, chunks, prompt, (ctypes.c_void_p * 1)(bitmap), 1) or mtmd.mtmd_helper_eval_chunks(
        projector, context, chunks, 0, 0, 512, True, ctypes.byref(end)
    ):
        raise SystemExit(f"The engine failed: {native.logged_errors()}")
    mtmd.mtmd_input_chunks_free(chunks)
    mtmd.mtmd_bitmap_free(bitmap)
    count = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (count,)).astype(np.float64)
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="SmolVLM's safetensors")
    parser.add_argument("folder", type=Path, help="images, and a questions.csv of image, question and answer")
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--threads", type=int, default=usable_cpus())
    arguments = parser.parse_args()
    asked = {row["image"]: row["question"] for row in read_questions(arguments.folder).values()}
    questions = [
        (
            ImageOps.exif_transpose(Image.open(arguments.folder / name))
            .convert("RGB")
            .resize((_TILE, _TILE))
            .tobytes(),
            question,
        )
        for name, question in list(asked.items())[: arguments.photos]
    ]
    native.start(verbose=False)
    exact, rows = None, {}
    for types in _FILES:
        files = converted(arguments.checkpoint, *types)
        for name in (kernels.ENGINE, kernels.status().name):
            found = first_tokens(files, name, questions, arguments.threads)
            exact = found if exact is None else exact
            distances = abs(found - exact).sum(axis=1) / 2
            error = distances.std(ddof=1) / len(distances) ** 0.5
            figures = {"mean": distances.mean(), "standard_error": error, "most": distances.max()}
            label = f"{' and '.join(types)}, {name}"
            rows[label] = {key: round(float(value), 4) for key, value in figures.items()}
            print(label, rows[label], flush=True)
    save("kernels-precision", {"photos": len(questions), "rows": rows})


if __name__ == "__main__":
    main()
