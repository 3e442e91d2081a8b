"""Random weights in the shapes of published models. Memory and speed depend on the shapes alone."""

from __future__ import annotations

from pathlib import Path

from benchmarks.measure import WORK
from tests.kit import Files, make_pair

_TEXT = ("width", "layers", "heads", "kv_heads", "feed_forward", "vocabulary", "tied", "weights")
_VISION = ("width", "layers", "heads", "feed_forward", "weights")
_SHAPES = {
    "smolvlm-500m": ("smolvlm", (960, 32, 15, 5, 2560, 49280, False, "Q8_0"), (768, 12, 12, 3072, "Q8_0")),
    "qwen3-vl-2b": ("qwen3vl", (2048, 28, 16, 8, 6144, 151936, True, "F16"), (1024, 24, 16, 4096, "F16")),
    "qwen2.5-vl-3b": ("qwen25vl", (2048, 36, 16, 2, 11008, 151936, True, "Q4_K"), (1280, 32, 16, 3420, "F16")),
    # Ten heads give Gemma's head size of 256 with this width; it has eight.
    "gemma-3-4b": ("gemma3", (2560, 34, 10, 5, 10240, 262144, True, "Q4_K"), (1152, 27, 16, 4304, "F16")),
    "qwen2-vl-7b": ("qwen2vl", (3584, 28, 28, 4, 18944, 152064, False, "Q4_K"), (1280, 32, 16, 5120, "F16")),
    "tiny": ("qwen2vl", (256, 2, 4, 2, 512, 512, False, "F16"), (64, 2, 1, 128, "F16")),
}
PUBLISHED = [name for name in _SHAPES if name != "tiny"]


def model_files(name: str) -> Files:
    folder: Path = WORK / "gpu" / name
    if not (folder / "whole").exists():
        family, text, vision = _SHAPES[name]
        extra = {"deep_layers": (5, 11, 17)} if family == "qwen3vl" else {}
        text_shape = dict(zip(_TEXT, text, strict=True)) | {"window": 1024}
        make_pair(folder, family, text=text_shape, vision=dict(zip(_VISION, vision, strict=True)) | extra)
        (folder / "whole").touch()
    return Files(folder / "model.gguf", folder / "mmproj.gguf")
