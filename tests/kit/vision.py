"""Projectors."""

import gguf

from tests.kit.files import Draft
from tests.kit.recent_vision import FINISHERS, siglip_parts

# The projector type, image size and patch size of each real model.
_KINDS = {
    "qwen2vl": ("qwen2vl_merger", 560, 14),
    "qwen25vl": ("qwen2.5vl_merger", 560, 14),
    "qwen3vl": ("qwen3vl_merger", 768, 16),
    "smolvlm": ("idefics3", 512, 16),
    "llava15": ("mlp", 336, 14),
    "llava16": ("mlp", 336, 14),
    "moondream": ("mlp", 378, 14),
    "minicpmv": ("resampler", 448, 14),
    "gemma3": ("gemma3", 896, 14),
    "internvl": ("internvl", 448, 14),
    "pixtral": ("pixtral", 1024, 16),
    "mistral3": ("pixtral", 1540, 14),
    "lfm2": ("lfm2", 256, 16),
    "lfm3": ("lfm3vl", 256, 16),
    "gemma4": ("gemma4v", 224, 16),
    "qwen35": ("qwen3vl_merger", 768, 16),
    "qwen3moe": ("qwen3vl_merger", 768, 16),
    "minicpmv46": ("minicpmv4_6", 448, 14),
    "paddleocr": ("paddleocr", 1001, 14),
    "glmocr": ("glm4v", 336, 14),
    "hunyuanocr": ("hunyuanvl", 2048, 16),
    "dotsocr": ("dots_ocr", 0, 14),
    "granite4": ("granite4_vision", 384, 16),
    "kimivl": ("kimivl", 896, 14),
    "cohere": ("cohere2v", 512, 16),
    "step3": ("step3vl", 728, 14),
}


def projector(
    family, output=128, *, width=32, layers=2, heads=1, feed_forward=64, image_size=None, weights="F16", seed=0, **extra
):
    kind, usual_size, patch = _KINDS[family]
    image_size = image_size or usual_size
    width = max(width, 64) if family == "granite4" else width  # Its projector's heads are 64 wide.
    keys = {
        "embedding_length": width,
        "attention.head_count": heads,
        "feed_forward_length": 0 if family == "qwen2vl" else feed_forward,  # As in the published files.
        "block_count": layers,
        "projection_dim": output,
        "image_size": image_size,
        "patch_size": patch,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    keys = {f"clip.vision.{key}": value for key, value in keys.items()}
    keys |= {"clip.has_vision_encoder": True, "clip.projector_type": kind, "clip.use_gelu": True}
    draft = Draft("clip", keys, weights=weights, seed=seed)
    draft.tensors["v.patch_embd.weight"] = ((patch, patch, 3, width), "F32" if weights == "F32" else "F16")
    bias, fused = kind not in ("pixtral", "gemma4v", "dots_ocr"), kind in ("qwen3vl_merger", "glm4v", "dots_ocr")
    gated = family in ("qwen25vl", "pixtral", "mistral3", "gemma4", "glmocr", "dotsocr")
    for layer in range(layers):
        stem = f"v.blk.{layer}"
        if fused:
            draft.matrix(f"{stem}.attn_qkv", width, 3 * width, bias)
        for part in ("out",) if fused else ("q", "k", "v", "out"):
            draft.matrix(f"{stem}.attn_{part}", width, width, bias)
        draft.norm(f"{stem}.ln1", width, not gated)
        draft.norm(f"{stem}.ln2", width, not gated)
        # LLaVA's published projectors have the two names exchanged.
        up, down = ("ffn_down", "ffn_up") if kind == "mlp" else ("ffn_up", "ffn_down")
        draft.matrix(f"{stem}.{up}", width, feed_forward, bias)
        draft.matrix(f"{stem}.{down}", feed_forward, width, bias)
        if gated:
            draft.matrix(f"{stem}.ffn_gate", width, feed_forward, bias)
    finish = {"mlp": _llava, "pixtral": _pixtral}.get(kind) or _FINISHERS.get(family, _qwen)
    finish(draft, family, width, output, (image_size // patch) ** 2, **extra)
    return draft


def _qwen(draft, family, width, output, patches, deep_layers=(0,)):
    draft.tensors["v.patch_embd.weight.1"] = draft.tensors["v.patch_embd.weight"]
    draft.norm("v.post_ln", width, family != "qwen25vl")
    draft.matrix("mm.0", 4 * width, 4 * width, bias=True)
    draft.matrix("mm.2", 4 * width, output, bias=True)
    if family == "qwen25vl":
        draft.keys["clip.vision.n_wa_pattern"] = min(8, max(2, draft.keys["clip.vision.block_count"]))
    if family.startswith("qwen3"):
        siglip_parts(draft, width, patches)
        deep_layers = () if family == "qwen35" else deep_layers
        draft.keys["clip.vision.spatial_merge_size"] = 2
        layers = range(draft.keys["clip.vision.block_count"])
        draft.keys["clip.vision.is_deepstack_layers"] = [layer in deep_layers for layer in layers]
        for layer in deep_layers:
            draft.norm(f"v.deepstack.{layer}.norm", 4 * width)
            draft.matrix(f"v.deepstack.{layer}.fc1", 4 * width, 4 * width, bias=True)
            draft.matrix(f"v.deepstack.{layer}.fc2", 4 * width, output, bias=True)


def _smolvlm(draft, family, width, output, patches):
    siglip_parts(draft, width, patches)
    draft.keys["clip.vision.projector.scale_factor"] = 4
    draft.keys["clip.vision.preproc_image_size"] = 4 * draft.keys["clip.vision.image_size"]
    draft.matrix("mm.model.fc", 16 * width, output)


def _llava(draft, family, width, output, patches):
    if family == "moondream":
        siglip_parts(draft, width, patches)
    else:
        draft.floats("v.class_embd", width)
        draft.tensors["v.position_embd.weight"] = ((width, patches + 1), "F16")
        draft.norm("v.pre_ln", width)
    if family == "llava16":
        side = draft.keys["clip.vision.image_size"]
        draft.keys["clip.vision.image_grid_pinpoints"] = [side * count for count in (1, 2, 2, 1, 2, 2, 3, 1, 1, 3)]
    draft.matrix("mm.0", width, output, bias=True)
    draft.matrix("mm.2", output, output, bias=True)


def _minicpmv(draft, family, width, output, patches):
    siglip_parts(draft, width, 4900)
    draft.keys["clip.minicpmv_version"] = (3, gguf.GGUFValueType.INT32)
    draft.floats("resampler.pos_embed_k", output, 4900)
    draft.floats("resampler.query", output, 64)
    draft.matrix("resampler.kv", width, output)
    draft.matrix("resampler.proj", output, output)
    for part in ("q", "k", "v", "out"):
        draft.matrix(f"resampler.attn.{part}", output, output, bias=True)
    for part in ("q", "kv", "post"):
        draft.norm(f"resampler.ln_{part}", output)


def _gemma3(draft, family, width, output, patches, pool=4):
    siglip_parts(draft, width, patches)
    draft.keys["clip.vision.projector.scale_factor"] = pool
    draft.floats("mm.soft_emb_norm.weight", width)
    draft.tensors["mm.input_projection.weight"] = ((output, width), "F16")


def _internvl(draft, family, width, output, patches):
    draft.floats("v.patch_embd.bias", width)
    draft.floats("v.class_embd", width, 1, 1)
    draft.floats("v.position_embd.weight", width, patches + 1, 1)
    draft.keys["clip.vision.projector.scale_factor"] = 2
    draft.norm("mm.model.mlp.0", 4 * width)
    draft.matrix("mm.model.mlp.1", 4 * width, output, bias=True)
    draft.matrix("mm.model.mlp.3", output, output, bias=True)


def _pixtral(draft, family, width, output, patches):
    draft.norm("v.pre_ln", width, bias=False)
    draft.matrix("mm.1", width, output, bias=True)
    draft.matrix("mm.2", output, output, bias=True)
    draft.floats("v.token_embd.img_break", output)
    if family == "mistral3":
        draft.keys["clip.vision.spatial_merge_size"] = 2
        draft.keys["clip.vision.preproc_image_size"] = draft.keys["clip.vision.image_size"]
        draft.floats("mm.input_norm.weight", width)
        draft.matrix("mm.patch_merger", 4 * width, width)


_FINISHERS = {"smolvlm": _smolvlm, "minicpmv": _minicpmv, "gemma3": _gemma3, "internvl": _internvl} | FINISHERS
