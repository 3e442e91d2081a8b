"""The models of the published failures, as headers on sparse files."""

from tests.kit.pairs import Files, make_pair
from tests.kit.text import text_model
from tests.kit.vision import projector


def qwen2_vl_7b(folder):
    """Q4_K_M keeps the output, and the values and down projections of half the layers, in Q6_K."""
    shape = {"width": 3584, "layers": 28, "heads": 28, "kv_heads": 4, "feed_forward": 18944, "vocabulary": 152064}
    text = text_model("qwen2vl", weights="Q4_K", **shape)
    finer = [f"blk.{layer}.{part}.weight" for layer in range(0, 28, 2) for part in ("attn_v", "ffn_down")]
    for name in ("output.weight", *finer):
        text.tensors[name] = (text.tensors[name][0], "Q6_K")
    vision = projector("qwen2vl", 3584, width=1280, heads=16, layers=32, feed_forward=5120, weights="F32")
    return Files(text.write(folder / "model.gguf", sparse=True), vision.write(folder / "mmproj.gguf", sparse=True))


def qwen35_27b(folder):
    shape = {"width": 5120, "layers": 64, "heads": 24, "kv_heads": 4, "head": 256, "feed_forward": 17408}
    text = {"weights": "Q4_K", "context": 262144, "state": (16, 48, 128), **shape}
    return make_pair(folder, "qwen35", text=text, sparse=True)


def gemma4_e2b(folder):
    shape = {"width": 1536, "layers": 35, "heads": 8, "kv_heads": 1, "head": 256, "feed_forward": 6144}
    text = {"weights": "Q8_0", "context": 131072, "window": 512, "shared": 20, "per_layer": 256, **shape}
    vision = {"width": 768, "heads": 12, "layers": 16, "feed_forward": 3072}
    return make_pair(folder, "gemma4", text=text, vision=vision, sparse=True)
