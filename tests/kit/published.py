"""The models of the published failures, as headers on sparse files."""

from tests.kit.pairs import Files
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
