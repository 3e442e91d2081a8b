"""Which family serves which projector type."""

from __future__ import annotations

from vlmcli.errors import ModelError
from vlmcli.families.base import Family
from vlmcli.families.engine_types import VISION_PROJECTORS
from vlmcli.families.gemma3 import Gemma3
from vlmcli.families.generic import Generic
from vlmcli.families.header import Header
from vlmcli.families.idefics3 import Idefics3
from vlmcli.families.internvl import InternVL
from vlmcli.families.llava import Llava
from vlmcli.families.minicpmv import MiniCPMV
from vlmcli.families.pixtral import Pixtral
from vlmcli.families.qwen2vl import Qwen2VL
from vlmcli.families.qwen3vl import Qwen3VL
from vlmcli.families.qwen25vl import Qwen25VL

FAMILIES: dict[str, type[Family]] = {
    "gemma3": Gemma3,
    "idefics3": Idefics3,
    "internvl": InternVL,
    "mlp": Llava,
    "pixtral": Pixtral,
    "qwen2vl_merger": Qwen2VL,
    "qwen2.5vl_merger": Qwen25VL,
    "qwen3vl_merger": Qwen3VL,
    "resampler": MiniCPMV,
}

_MISSING_FROM_ENGINE = {"mllama": "Llama 3.2 Vision (mllama)", "paligemma": "PaliGemma"}


def projector_type(header: Header) -> str:
    return header.text("clip.projector_type") or header.text("clip.vision.projector_type")


def refuse_missing_family(header: Header) -> None:
    """For the popular models that the engine lacks, say so and name one that works."""
    words = f"{header.text('general.architecture')} {projector_type(header)}".lower()
    for word, name in _MISSING_FROM_ENGINE.items():
        if word in words:
            raise ModelError(
                f"{header.path} is {name}, which is unsupported by the engine. "
                "Use -m ggml-org/gemma-3-4b-it-GGUF or the default, smolvlm-500m, instead."
            )


def family_of(header: Header) -> Family:
    refuse_missing_family(header)
    kind = projector_type(header)
    if header.values.get("clip.has_vision_encoder") is not True:
        raise ModelError(f"{header.path} has no vision encoder. Give the model's image projector with --mmproj.")
    if kind not in VISION_PROJECTORS:
        raise ModelError(
            f"{header.path} has the projector type {kind!r}, which is unsupported by the engine. "
            "Choose a model from `vlmcli models`."
        )
    return FAMILIES.get(kind, Generic)(header)
