"""Which family serves which projector type."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.errors import ModelError
from vlmcli.families.checks import Vit
from vlmcli.families.clips import CLIP_FORMATS, ClipFormat
from vlmcli.families.family import Family
from vlmcli.families.header import Header
from vlmcli.families.known import KNOWN

_MISSING_FROM_ENGINE = {"mllama": "Llama 3.2 Vision (mllama)", "paligemma": "PaliGemma"}
_NUMBERING_IMAGES = ("hunyuanvl", "minicpm_ocr_1_0", "minicpmv4_6", "minicpmv4_7")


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
    vit = Vit(header)
    family = KNOWN[kind](header, vit) if kind in KNOWN else Family(header, kind)
    clips = CLIP_FORMATS.get(kind, ClipFormat())
    if "v.patch_embd.weight.1" not in header.tensors:  # For the second frame. Without it the engine aborts.
        clips = replace(clips, merges_frames=False)
    return replace(family, clip_format=clips, numbers_images=kind in _NUMBERING_IMAGES)
