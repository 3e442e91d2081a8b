"""How each family takes a clip's frames: as the engine's own video helper lays them out, or in SmolVLM2's words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ClipFormat:
    wording: Literal["default", "seconds", "smolvlm"] = "default"
    merges_frames: bool = False  # Two frames in a row are encoded as one, in the tokens of one.
    opening: str = ""
    closing: str = ""


# By projector type.
CLIP_FORMATS = {
    "idefics3": ClipFormat("smolvlm"),
    "lfm3vl": ClipFormat("seconds", True, "<|vision_start|>", "<|vision_end|>"),
    "qwen2vl_merger": ClipFormat("default", True),
    "qwen2.5vl_merger": ClipFormat("default", True),
    "qwen3vl_merger": ClipFormat("seconds", True),
}
