"""How far the probabilities are from the engine's on the same weights in f32, by total variation distance.

The weights are SmolVLM's as it is stored, and then in 4 bits. Each photo is one tile and an overview, and is asked its
own question from questions.csv. Every run goes through the tokens that f32 answers with.
"""

from __future__ import annotations

import argparse
import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from PIL import Image, ImageOps

from benchmarks.answers import read_questions
from benchmarks.measure import WORK, save
from tests.kernels.graphs import encode
from tests.kit.pairs import Files
from vlmcli import kernels
from vlmcli.engine.child.llama import kernels as hook
from vlmcli.engine.child.llama import native
from vlmcli.engine.child.llama.native import llama, mtmd
from vlmcli.machine import usable_cpus
from vlmcli.models.store import pull

_TILE, _TOKENS = 512, 12
_Type = gguf.GGMLQuantizationType


def rewritten(source: Path, name: str, convert: Callable[[np.ndarray], tuple[np.ndarray, _Type]]) -> Path:
    """A copy whose matrices are converted from their values. A projector is told not to enlarge images."""
    reader, target = gguf.GGUFReader(source), WORK / f"precision-{name}.gguf"
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            value = _TILE if key == "clip.vision.preproc_image_size" else field.contents()
            writer.add_key_value(key, value, *field.types)
    for tensor in reader.tensors:
        data, kind = tensor.data, tensor.tensor_type
        if data.ndim == 2 and kind != _Type.F32:
            data, kind = convert(gguf.dequantize(data, kind))
        writer.add_tensor(tensor.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def in_four_bits(values: np.ndarray) -> tuple[np.ndarray, _Type]:
    kind = "q4_0" if values.shape[1] % 256 else "q4_K"
    return encode(values, kind), _Type[kind.upper()]


def answers(
    files: Files, name: str, questions: list[tuple[bytes, str]], threads: int, exact: np.ndarray | None
) -> np.ndarray:
    """The probabilities of each token of each answer."""
    stored = llama.llama_model_default_params()
    stored.use_extra_bufts = False
    model = llama.llama_model_load_from_file(os.fsencode(files.model), stored)
    text, vision = llama.llama_context_default_params(), mtmd.mtmd_context_params_default()
    text.n_ctx, vision.warmup = 512, False
    text.n_threads_batch = threads
    hook.select(name)
    for params in (text, vision):
        params.n_threads, params.flash_attn_type = threads, llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        hook.attach(params)
    context = llama.llama_init_from_model(model, text)
    projector = mtmd.mtmd_init_from_file(os.fsencode(files.mmproj), model, vision)
    rows = []
    for index, question in enumerate(questions):
        read_prompt(context, projector, *question)
        rows.append([])
        for place in range(_TOKENS):
            rows[-1].append(probabilities(model, context))
            token = llama.llama_token(int((rows[-1] if exact is None else exact[index])[place].argmax()))
            llama.llama_decode(context, llama.llama_batch_get_one(ctypes.pointer(token), 1))
    mtmd.mtmd_free(projector)
    llama.llama_free(context)
    llama.llama_model_free(model)
    return np.array(rows)


def read_prompt(context: int, projector: int, pixels: bytes, question: str) -> None:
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


def probabilities(model: int, context: int) -> np.ndarray:
    count = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (count,)).astype(np.float64)
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="images, and a questions.csv of image, question and answer")
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--kernels", nargs="+", default=kernels.instruction_sets())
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
    stored, rows = pull(arguments.model), {}
    # The engine's own products of f16 are in f32.
    projector = rewritten(stored.mmproj, "projector", lambda values: (values.astype(np.float16), _Type.F16))
    for label, model in (("Q8_0", stored.model), ("Q4_0 and Q4_K", rewritten(stored.model, "4-bit", in_four_bits))):
        wide = rewritten(model, "f32", lambda values: (values, _Type.F32))
        exact = answers(Files(wide, projector), kernels.ENGINE, questions, arguments.threads, None)
        for name in (kernels.ENGINE, *arguments.kernels):
            found = answers(Files(model, projector), name, questions, arguments.threads, exact)
            distances = abs(found - exact).sum(axis=2) / 2
            error = distances.mean(axis=1).std(ddof=1) / len(distances) ** 0.5
            figures = {"mean": distances.mean(), "standard_error": error, "most": distances.max()}
            rows[f"{label}, {name}"] = {key: round(float(value), 4) for key, value in figures.items()}
            print(label, name, rows[f"{label}, {name}"], flush=True)
    save("kernels-precision", {"model": arguments.model, "photos": len(questions), "tokens": _TOKENS, "rows": rows})


if __name__ == "__main__":
    main()
