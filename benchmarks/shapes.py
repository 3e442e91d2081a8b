"""Models with the full shapes and real vocabularies of published ones, and random weights. Each is written once."""

from __future__ import annotations

import sys
from pathlib import Path

import gguf

from benchmarks.measure import WORK
from tests.kit import published
from tests.kit.pairs import Files

_SAMPLES = Path(sys.prefix, "share", "llama.cpp")  # From `make setup`.
_UNUSED = 5  # A token's type.
# The writer, its options, and the vocabulary with its size and template.
_SHAPES = {
    "qwen3.5-2b": (published.qwen35_2b, {}, ("qwen35", 248320, "Qwen-Qwen2.5-7B-Instruct")),
    "gemma-4-e2b": (published.gemma4_e2b, {"vocabulary": 262144}, ("gemma-4", 262144, "google-gemma-4-31B-it")),
    "qwen2-vl-7b": (published.qwen2_vl_7b, {"projector": "F16"}, ("qwen35", 152064, "Qwen-Qwen2.5-7B-Instruct")),
}


def files_of(name: str) -> Files:
    folder = WORK / name
    if not folder.exists():
        print(f"Writing a model of the shape of {name}, once.", flush=True)
        write, options, vocabulary = _SHAPES[name]
        write(WORK / "unfinished", keys=_tokenizer(*vocabulary), sparse=False, **options)
        (WORK / "unfinished").rename(folder)
    return Files(folder / "model.gguf", folder / "mmproj.gguf")


def _tokenizer(name: str, size: int, template: str) -> dict:
    fields = gguf.GGUFReader(_SAMPLES / f"ggml-vocab-{name}.gguf").fields
    keys = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    spare = range(len(keys["tokenizer.ggml.tokens"]), size)
    keys["tokenizer.ggml.tokens"] += [f"[PAD{number}]" for number in spare]
    keys["tokenizer.ggml.token_type"] += [_UNUSED] * len(spare)
    return keys | {"tokenizer.chat_template": (_SAMPLES / f"{template}.jinja").read_text(encoding="utf-8")}
