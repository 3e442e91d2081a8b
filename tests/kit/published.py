"""The shapes of published models, on sparse files unless they are to be run."""

import re

from tests.kit.pairs import make_pair
from tests.kit.text import text_model


def q4_k_m(architecture, **shape):
    """That mix keeps the output, and the values and down projections of half the layers, in Q6_K."""
    text = text_model(architecture, weights="Q4_K", **shape)
    output = "output" if "output.weight" in text.tensors else "token_embd"
    for name, (size, _) in text.tensors.items():
        if re.fullmatch(rf"({output}|blk\.\d*[02468]\.(attn_v|attn_qkv|ffn_down))\.weight", name):
            text.tensors[name] = size, "Q6_K"
    return text


def qwen2_vl_7b(folder, *, projector="F32", keys=(), sparse=True):
    shape = {"width": 3584, "layers": 28, "heads": 28, "kv_heads": 4, "feed_forward": 18944, "vocabulary": 152064}
    text = q4_k_m("qwen2vl", **shape)
    text.keys.update(keys)
    vision = {"width": 1280, "heads": 16, "layers": 32, "feed_forward": 5120, "weights": projector}
    return make_pair(folder, "qwen2vl", language=text, vision=vision, sparse=sparse)


def qwen35_2b(folder, *, keys=(), sparse=True):
    shape = {"width": 2048, "layers": 24, "heads": 8, "kv_heads": 2, "head": 256, "feed_forward": 6144}
    text = q4_k_m("qwen35", vocabulary=248320, tied=True, context=262144, state=(16, 16, 128), **shape)
    text.keys.update(keys)
    vision = {"width": 1024, "heads": 16, "layers": 24, "feed_forward": 4096}
    return make_pair(folder, "qwen35", language=text, vision=vision, sparse=sparse)


def qwen35_27b(folder):
    shape = {"width": 5120, "layers": 64, "heads": 24, "kv_heads": 4, "head": 256, "feed_forward": 17408}
    text = {"weights": "Q4_K", "context": 262144, "state": (16, 48, 128), **shape}
    return make_pair(folder, "qwen35", text=text, sparse=True)


def gemma4_e2b(folder, *, vocabulary=288, keys=(), sparse=True):
    shape = {"width": 1536, "layers": 35, "heads": 8, "kv_heads": 1, "head": 256, "feed_forward": 6144}
    extra = {"context": 131072, "window": 512, "shared": 20, "per_layer": 256}
    text = text_model("gemma4", weights="Q4_0", vocabulary=vocabulary, **shape, **extra)
    text.keys.update(keys)
    vision = {"width": 768, "heads": 12, "layers": 16, "feed_forward": 3072, "weights": "Q8_0"}
    return make_pair(folder, "gemma4", language=text, vision=vision, sparse=sparse)
