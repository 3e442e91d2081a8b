"""The projector types whose tensors are checked. The engine reads past the end of some, or aborts in mid-image."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from vlmcli.families import checks
from vlmcli.families.anyres import AnyResolution
from vlmcli.families.checks import Vit
from vlmcli.families.family import Family
from vlmcli.families.geometry import Size
from vlmcli.families.header import Header
from vlmcli.families.idefics3 import FENCE, Tiles

_MERGE = "clip.vision.projector.scale_factor"
_MINICPM_VERSIONS = (2, 3, 4, 5, 6, 100045)
_RESAMPLER_HEAD = 128
_QWEN_WINDOW_PIXELS = 112


def _gemma3(header: Header, vit: Vit) -> Family:
    side = vit.patches_per_side(checks.unsigned(header, _MERGE, 4, least=1))
    checks.transformer(vit)
    checks.positions(vit, side**2, f"an image of {side}×{side} patches")
    checks.vector(header, "mm.soft_emb_norm.weight", vit.width)
    projection = checks.expect(header, "mm.input_projection.weight", None, vit.width, types=checks.FLOATS)
    return Family(header, "Gemma 3", "gemma", projection.length(0))


def _frames(header: Header, vit: Vit) -> tuple[Size, ...]:
    sides = header.integers("clip.vision.image_grid_pinpoints")
    if len(sides) % 2 or any(not 0 < side <= 16384 or side % vit.image_size for side in sides):
        raise header.refusal(
            f"clip.vision.image_grid_pinpoints is {list(sides)}, not pairs of multiples of {vit.image_size}"
        )
    return tuple(Size(*pair) for pair in zip(sides[::2], sides[1::2], strict=True))


def _granite4(header: Header, vit: Vit) -> Family:
    window, queries = (
        checks.unsigned(header, f"clip.vision.projector.{key}_side", least=1) for key in ("window", "query")
    )
    side_tokens, frames = vit.patches_per_side(window) // window * queries, _frames(header, vit)
    if not frames:
        raise header.refusal("its key clip.vision.image_grid_pinpoints is missing")
    return Family(header, "Granite 4 Vision", geometry=AnyResolution(vit.image_size, side_tokens, frames))


def _idefics3(header: Header, vit: Vit) -> Family:
    merge = checks.unsigned(header, _MERGE, 1, least=2)
    side = vit.patches_per_side(merge)
    longest = checks.unsigned(header, "clip.vision.preproc_image_size", 0, most=32768)
    checks.transformer(vit)
    checks.positions(vit, side**2, f"a tile of {side}×{side} patches")
    width = checks.linear(header, "mm.model.fc", vit.width * merge**2)
    tiles = Tiles(vit.image_size, (side // merge) ** 2, longest)
    return Family(header, "SmolVLM", "smolvlm", width, (FENCE,), "<image>", tiles)


def _internvl(header: Header, vit: Vit) -> Family:
    merge = checks.unsigned(header, _MERGE, 1, least=1)
    side = vit.patches_per_side(merge)
    least = checks.unsigned(header, "clip.vision.preproc_min_tiles", 1, least=1, most=256)
    most = checks.unsigned(header, "clip.vision.preproc_max_tiles", 12, least=least, most=256)
    if least**2 > most:
        raise header.refusal(f"no grid has between {least} and {most} tiles")
    checks.transformer(vit, swappable=False)
    checks.vector(header, "v.class_embd", vit.width)
    checks.positions(vit, side**2 + 1, f"a tile of {side}×{side} patches and a class token")
    checks.norm(header, "mm.model.mlp.0", vit.width * merge**2, required=True)
    inner = checks.linear(header, "mm.model.mlp.1", vit.width * merge**2, bias=True)
    return Family(header, "InternVL", output_width=checks.linear(header, "mm.model.mlp.3", inner, bias=True))


def _llava(header: Header, vit: Vit) -> Family:
    """LLaVA 1.5, LLaVA 1.6 (with a list of tile grids) and moondream2 (without a class token)."""
    patches, has_class_token = vit.patches_per_side() ** 2, "v.class_embd" in header.tensors
    frames = _frames(header, vit)
    checks.transformer(vit, fused=False)
    checks.vector(header, "v.class_embd", vit.width, required=False)
    why = f"an image of {patches} patches" + (" and a class token" if has_class_token else "")
    checks.positions(vit, patches + has_class_token, why, looked_up=True)
    feature_layers = {layer for layer in header.integers("clip.vision.feature_layer") if layer >= 0}
    if max(feature_layers, default=0) > vit.layers:
        raise header.refusal(f"clip.vision.feature_layer names a layer beyond its {vit.layers}")
    inner = checks.linear(header, "mm.0", vit.width * max(1, len(feature_layers)), bias=True)
    has_norms = "mm.3.weight" in header.tensors
    width = checks.linear(header, "mm.3" if has_norms else "mm.2", inner, bias=True)
    if has_norms:
        checks.norm(header, "mm.1", inner, required=True)
        checks.norm(header, "mm.4", width, required=True)
    if not frames and not has_class_token:
        return Family(header, "moondream2", "moondream", width)
    return Family(header, "LLaVA 1.6" if frames else "LLaVA 1.5", "vicuna", width)


def _minicpmv(header: Header, vit: Vit) -> Family:
    version = header.integer("clip.minicpmv_version", 0) or 2
    if version not in _MINICPM_VERSIONS:
        raise header.refusal(f"clip.minicpmv_version is {version}, which is unsupported")
    queries = header.integer("clip.minicpmv_query_num", 0) or (96 if version == 2 else 64)
    checks.unsigned(header, "clip.vision.max_slice_nums", 0, most=256)
    vit.patches_per_side()
    checks.transformer(vit)
    checks.forbid(header, "v.class_embd")
    checks.positions(vit, 70 * 70, "the resampler's 70×70 grid", looked_up=True)
    header.tensor("resampler.pos_embed_k")
    width = checks.linear(header, "resampler.kv", vit.width)
    if width % _RESAMPLER_HEAD:
        raise header.refusal(f"its resampler is {width} wide, not a multiple of {_RESAMPLER_HEAD}")
    checks.expect(header, "resampler.query", width, queries, types=("F32",))
    checks.linear(header, "resampler.proj", width, width)
    for part in ("q", "k", "v", "out"):
        checks.linear(header, f"resampler.attn.{part}", width, width, bias=True)
    for part in ("q", "kv", "post"):
        checks.norm(header, f"resampler.ln_{part}", width, required=True)
    return Family(header, "MiniCPM-V", "chatml", width, ("<image>", "</image>", "<slice>", "</slice>"))


def _pixtral(header: Header, vit: Vit) -> Family:
    merge = checks.unsigned(header, "clip.vision.spatial_merge_size", 1, least=1, most=16)
    checks.unsigned(header, "clip.vision.preproc_image_size", 0, most=46000)
    checks.transformer(vit, swappable=False)
    checks.rotary(vit)
    width = vit.width
    if merge > 1 or "mm.patch_merger.weight" in header.tensors:
        checks.vector(header, "mm.input_norm.weight", width)
        width = checks.linear(header, "mm.patch_merger", width * merge**2)
    width = checks.linear(header, "mm.2", checks.linear(header, "mm.1", width))
    checks.vector(header, "v.token_embd.img_break", width)
    return Family(header, "Pixtral", "mistral", width)


def _qwen_width(header: Header, vit: Vit) -> int:
    checks.unsigned(header, "clip.vision.spatial_merge_size", 2, least=2, most=2)
    least = checks.unsigned(header, "clip.vision.image_min_pixels", 1, least=1)
    checks.unsigned(header, "clip.vision.image_max_pixels", least, least)
    checks.forbid(header, "v.class_embd")
    checks.expect(header, "v.patch_embd.weight.1", vit.patch, vit.patch, 3, vit.width, types=checks.FLOATS)
    checks.rotary(vit)
    return checks.linear(header, "mm.2", checks.linear(header, "mm.0", 4 * vit.width, bias=True), bias=True)


def _qwen2vl(header: Header, vit: Vit) -> Family:
    width = _qwen_width(header, vit)
    checks.forbid(header, "v.patch_embd.bias")
    checks.transformer(vit, biases=True, fused=False)
    return Family(header, "Qwen2-VL", output_width=width)


def _qwen25vl(header: Header, vit: Vit) -> Family:
    family = _qwen2vl(header, vit)
    if full_every := checks.unsigned(header, "clip.vision.n_wa_pattern"):
        checks.unsigned(header, "clip.vision.projection_dim", None, family.output_width, family.output_width)
        if full_every == 1 or not vit.layers or 2 * vit.patch > _QWEN_WINDOW_PIXELS:
            raise header.refusal(f"clip.vision.n_wa_pattern is {full_every}, but no layer has a window")
    return replace(family, name="Qwen2.5-VL")


def _qwen3vl(header: Header, vit: Vit) -> Family:
    """Features from inner layers ("deepstack") stand beside each embedding."""
    width = _qwen_width(header, vit)
    checks.transformer(vit, biases=True, fused=True, swappable=False)
    checks.vector(header, "v.patch_embd.bias", vit.width)
    checks.positions(vit, math.isqrt(header.tensor("v.position_embd.weight").length(1)) ** 2, "a square grid")
    stems = [
        f"v.deepstack.{layer}" for layer in range(vit.layers) if f"v.deepstack.{layer}.fc1.weight" in header.tensors
    ]
    for stem in stems:
        checks.norm(header, f"{stem}.norm", 4 * vit.width)
        checks.linear(header, f"{stem}.fc2", checks.linear(header, f"{stem}.fc1", 4 * vit.width), width)
    return Family(header, "Qwen3-VL", output_width=width * (1 + len(stems)))


KNOWN: dict[str, Callable[[Header, Vit], Family]] = {
    "gemma3": _gemma3,
    "granite4_vision": _granite4,
    "idefics3": _idefics3,
    "internvl": _internvl,
    "mlp": _llava,
    "pixtral": _pixtral,
    "qwen2vl_merger": _qwen2vl,
    "qwen2.5vl_merger": _qwen25vl,
    "qwen3vl_merger": _qwen3vl,
    "resampler": _minicpmv,
}
