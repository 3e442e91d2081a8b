"""Scripted models with the real vocabularies and chat templates of the engine's source release."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.kit import make_pair, text_model
from vlmcli.families.header import Array
from vlmcli.models.reader import read_header

FOLDER = Path(sys.prefix, "share", "llama.cpp")
needs_real_vocabularies = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"`make setup` unpacks them into {FOLDER}")
_WIDTH, _USER_DEFINED = 32, 4


def template(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def scripted_pair(folder, vocabulary, template_name, follows, added=()):
    """`follows` maps each token's spelling to the next one's. `added` tags replace the last, unused tokens."""
    path = FOLDER / f"ggml-vocab-{vocabulary}.gguf"
    data, values = path.read_bytes(), read_header(path).values
    arrays = {key: value for key, value in values.items() if key.startswith("tokenizer.") and isinstance(value, Array)}
    raw = {key: data[array.start : array.end] for key, array in arrays.items()}
    size = arrays["tokenizer.ggml.tokens"].length
    for number, tag in enumerate(added, size - len(added)):
        raw["tokenizer.ggml.tokens"] = raw["tokenizer.ggml.tokens"].replace(_string(f"[PAD{number}]"), _string(tag))
        kinds = raw["tokenizer.ggml.token_type"]
        raw["tokenizer.ggml.token_type"] = (
            kinds[: 4 * number] + struct.pack("<i", _USER_DEFINED) + kinds[4 * number + 4 :]
        )
    numbers, offset, tokens = {}, 0, raw["tokenizer.ggml.tokens"]
    for number in range(size):
        end = offset + 8 + struct.unpack_from("<Q", tokens, offset)[0]
        numbers[tokens[offset + 8 : end]], offset = number, end

    draft = text_model(width=_WIDTH, layers=1, heads=1, kv_heads=1, feed_forward=32, weights="F32")
    draft.keys = {key: value for key, value in draft.keys.items() if not key.startswith("tokenizer.")}
    draft.keys |= {key: value for key, value in values.items() if key.startswith("tokenizer.") and key not in arrays}
    draft.keys["tokenizer.chat_template"] = template(template_name)
    embedding, output = np.zeros((2, size, _WIDTH), np.float32)
    for axis, (token, following) in enumerate(follows.items()):
        embedding[numbers[token.encode()], axis], output[numbers[following.encode()], axis] = 1, 4
    for stem in ("token_embd", "output"):
        draft.matrix(stem, _WIDTH, size)
    draft.contents = {
        "token_embd.weight": embedding,
        "output.weight": output,
        "output_norm.weight": np.ones(_WIDTH),
        "blk.0.attn_output.weight": np.zeros((_WIDTH, _WIDTH)),
        "blk.0.ffn_down.weight": np.zeros((_WIDTH, 32)),
    }
    files = make_pair(folder, "llava15", language=draft)
    _insert(files.model, arrays, raw)
    return files


def _insert(path, arrays, raw):
    """The gguf package takes seconds to write so many strings. A filler keeps the tensors aligned."""
    keys = b"".join(
        _string(key) + struct.pack("<IIQ", 9, array.item_type, array.length) + raw[key] for key, array in arrays.items()
    )
    keys += _string("general.description") + struct.pack("<I", 8)
    keys += _string(" " * (-(len(keys) + 8) % 32))
    file = path.read_bytes()
    count = struct.unpack_from("<Q", file, 16)[0] + len(arrays) + 1
    path.write_bytes(file[:16] + struct.pack("<Q", count) + keys + file[24:])
