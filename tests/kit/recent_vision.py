"""Today's projectors, with the keys that upstream's converter writes."""


def _keys(draft, **keys):
    """In a keyword, two underscores stand for a dot."""
    draft.keys |= {f"clip.vision.{key.replace('__', '.')}": value for key, value in keys.items()}


def siglip_parts(draft, width, positions):
    draft.floats("v.patch_embd.bias", width)
    draft.floats("v.position_embd.weight", width, positions)
    draft.norm("v.post_ln", width)


def _convolution(draft, stem, side, inputs, outputs):
    draft.tensors[f"{stem}.weight"] = ((side, side, inputs, outputs), "F16")
    draft.floats(f"{stem}.bias", outputs)


def _merger(draft, inputs, output, first="mm.1", second="mm.2"):
    draft.matrix(first, inputs, inputs, bias=True)
    draft.matrix(second, inputs, output, bias=True)


def _head_norms(draft, width, value=1.0):
    for layer in range(draft.keys["clip.vision.block_count"]):
        for name in ("attn_q_norm", "attn_k_norm"):
            draft.floats(f"v.blk.{layer}.{name}.weight", width // draft.keys["clip.vision.attention.head_count"])
            draft.constants[f"v.blk.{layer}.{name}.weight"] = value


def _gemma4_audio(draft, width, output):
    """The published projector holds this second encoder, which the engine loads though no sound is given."""
    sizes = {"embedding_length": width, "attention.head_count": 1, "feed_forward_length": 2 * width, "block_count": 1}
    keys = sizes | {"projection_dim": output, "attention.layer_norm_epsilon": 1e-6, "num_mel_bins": 128}
    draft.keys |= {f"clip.audio.{key}": value for key, value in keys.items()}
    draft.keys |= {"clip.has_audio_encoder": True, "clip.audio.projector_type": "gemma4a"}
    for index, (inputs, outputs) in enumerate([(1, 8), (8, 4)]):
        draft.floats(f"a.conv1d.{index}.weight", 3, 3, inputs, outputs)
    draft.matrix("a.input_projection", 128, width)
    for part in ("attn_q", "attn_k", "attn_v", "attn_out", "conv_pw2"):
        draft.matrix(f"a.blk.0.{part}", width, width)
    draft.matrix("a.blk.0.conv_pw1", width, 2 * width)
    draft.floats("a.blk.0.conv_dw.weight", 5, width)
    for half in ("", "_1"):
        draft.norm(f"a.blk.0.ffn_norm{half}", width, bias=False)
        draft.matrix(f"a.blk.0.ffn_up{half}", width, 2 * width)
        draft.matrix(f"a.blk.0.ffn_down{half}", 2 * width, width)
    draft.matrix("mm.a.input_projection", width, output)


def _gemma4(draft, family, width, output, patches, audio_width=32):
    """Neither its merge of 3 nor its limits are in the file."""
    if audio_width:
        _gemma4_audio(draft, audio_width, output)
    draft.keys["clip.vision.projector_type"] = draft.keys.pop("clip.projector_type")
    draft.floats("v.position_embd.weight", width, 10240, 2)
    _head_norms(draft, width, 0.4)
    for layer in range(draft.keys["clip.vision.block_count"]):
        for name in ("attn_post_norm", "ffn_post_norm"):
            draft.norm(f"v.blk.{layer}.{name}", width, bias=False)
    draft.matrix("mm.input_projection", width, output)


def _minicpmv46(draft, family, width, output, patches):
    siglip_parts(draft, width, 4900)
    _keys(draft, projector__scale_factor=4, max_slice_nums=9, wa_layer_indexes=[0])
    draft.norm("v.vit_merger.ln1", width)
    for part in ("q", "k", "v", "out"):
        draft.matrix(f"v.vit_merger.attn_{part}", width, width, bias=True)
    draft.norm("v.vit_merger.ds_ln", 4 * width)
    _merger(draft, 4 * width, width, "v.vit_merger.ds_ffn_up", "v.vit_merger.ds_ffn_down")
    draft.norm("mm.input_norm", 4 * width)
    _merger(draft, 4 * width, output, "mm.up", "mm.down")


def _lfm2(draft, family, width, output, patches):
    siglip_parts(draft, width, patches)
    _keys(draft, projector__scale_factor=2, image_resize_algo="bilinear", preproc_min_tiles=2, preproc_max_tiles=10)
    _keys(draft, preproc_tile_size=512, preproc_max_pixels_tolerance=2.0)
    draft.norm("mm.input_norm", 4 * width)
    draft.matrix("mm.1", 4 * width, output, bias=True)
    draft.matrix("mm.2", output, output, bias=True)


def _lfm3(draft, family, width, output, patches):
    """Every other layer is a convolution."""
    draft.tensors["v.patch_embd.weight.1"] = draft.tensors["v.patch_embd.weight"]
    _keys(draft, image_resize_algo="bicubic", spatial_merge_size=2, image_min_pixels=65536, image_max_pixels=16777216)
    _keys(draft, attention__head_count_kv=draft.keys["clip.vision.attention.head_count"])
    draft.norm("v.embedding_norm", width, bias=False)
    for stem in (f"v.blk.{layer}" for layer in range(0, draft.keys["clip.vision.block_count"], 2)):
        draft.tensors = {name: one for name, one in draft.tensors.items() if not name.startswith(f"{stem}.attn_")}
        draft.matrix(f"{stem}.conv2d_in_proj", width, 3 * width)
        draft.floats(f"{stem}.conv2d_spatial.weight", 3, 3, 1, width)
        draft.matrix(f"{stem}.conv2d_out_proj", width, width)
    draft.norm("mm.input_norm", width)
    _merger(draft, 4 * width, output, "mm.0")


def _paddleocr(draft, family, width, output, patches):
    siglip_parts(draft, width, 27 * 27)
    _keys(draft, image_min_pixels=112896, image_max_pixels=1003520)
    draft.norm("mm.input_norm", width)
    _merger(draft, 4 * width, output)


def _glmocr(draft, family, width, output, patches):
    draft.keys["clip.use_silu"] = draft.keys.pop("clip.use_gelu")
    draft.tensors["v.patch_embd.weight.1"] = draft.tensors["v.patch_embd.weight"]
    draft.floats("v.patch_embd.bias", width)
    draft.norm("v.post_ln", width, bias=False)
    _head_norms(draft, width)
    _convolution(draft, "mm.patch_merger", 2, width, output)
    draft.matrix("mm.model.fc", output, output)
    draft.norm("mm.post_norm", output)
    for part in ("up", "gate"):
        draft.matrix(f"mm.{part}", output, 3 * output)
    draft.matrix("mm.down", 3 * output, output)


def _hunyuanocr(draft, family, width, output, patches):
    draft.floats("v.patch_embd.bias", width)
    draft.floats("v.position_embd.weight", width, patches)
    _keys(draft, spatial_merge_size=2, image_min_pixels=262144, image_max_pixels=4194304)
    draft.norm("mm.pre_norm", width, bias=False)
    _convolution(draft, "mm.0", 2, width, 2 * width)
    _convolution(draft, "mm.2", 1, 2 * width, 4 * width)
    draft.floats("v.image_newline", 4 * width)
    draft.matrix("mm.model.fc", 4 * width, output, bias=True)
    for name in ("mm.image_begin", "mm.image_end", "mm.post_norm.weight"):
        draft.floats(name, output)


def _dotsocr(draft, family, width, output, patches):
    draft.keys["clip.use_silu"] = draft.keys.pop("clip.use_gelu")
    _keys(draft, projector__scale_factor=2, image_min_pixels=3136, image_max_pixels=11289600)
    draft.floats("v.patch_embd.bias", width)
    for name in ("v.pre_ln", "mm.post_norm"):
        draft.norm(name, width, bias=False)
    draft.norm("mm.input_norm", width)
    _merger(draft, 4 * width, output, "mm.0")


def _granite4(draft, family, width, output, patches):
    """Two layers' features, each through a small transformer of its own, stand side by side in an embedding."""
    siglip_parts(draft, width, patches)
    side = draft.keys["clip.vision.image_size"]
    grids = [(columns, rows) for columns in range(1, 11) for rows in range(1, 11) if columns * rows <= 10]
    _keys(draft, preproc_image_size=side, projector__query_side=4, projector__window_side=8, feature_layer=[1, 0])
    _keys(draft, projector__spatial_offsets=[-1, 0], image_grid_pinpoints=[side * n for grid in grids for n in grid])
    draft.floats("v.image_newline", output)
    for stem in ("v.proj_blk.0", "v.proj_blk.1"):
        draft.floats(f"{stem}.img_pos", width, 8 * 8)
        draft.floats(f"{stem}.query", width, 4 * 4)
        draft.matrix(f"{stem}.linear", width, output, bias=True)
        for name in ("norm", "post_norm", "self_attn_norm", "cross_attn_norm", "ffn_norm"):
            draft.norm(f"{stem}.{name}", width)
        for name in (f"{kind}_attn_{part}" for kind in ("self", "cross") for part in ("q", "k", "v", "out")):
            draft.matrix(f"{stem}.{name}", width, width, bias=True)
        draft.matrix(f"{stem}.ffn_up", width, 2 * width, bias=True)
        draft.matrix(f"{stem}.ffn_down", 2 * width, width, bias=True)


def _kimivl(draft, family, width, output, patches):
    siglip_parts(draft, width, patches)
    _keys(draft, projector__scale_factor=2)
    draft.norm("mm.input_norm", width)
    _merger(draft, 4 * width, output)


def _cohere(draft, family, width, output, patches):
    siglip_parts(draft, width, patches)
    _keys(draft, projector__scale_factor=2, preproc_max_tiles=12)
    draft.matrix("mm.1", 4 * width, 4 * width, bias=True)
    draft.matrix("mm.2", 2 * width, output, bias=True)


def _step3(draft, family, width, output, patches):
    draft.floats("v.position_embd.weight", width, patches)
    _keys(draft, projector__scale_factor=4, preproc_image_size=3024)
    _convolution(draft, "mm.0", 3, width, 2 * width)
    _convolution(draft, "mm.1", 3, 2 * width, 4 * width)
    draft.matrix("mm.model.fc", 4 * width, output)


FINISHERS = {
    "kimivl": _kimivl,
    "cohere": _cohere,
    "step3": _step3,
    "gemma4": _gemma4,
    "minicpmv46": _minicpmv46,
    "lfm2": _lfm2,
    "lfm3": _lfm3,
    "paddleocr": _paddleocr,
    "glmocr": _glmocr,
    "hunyuanocr": _hunyuanocr,
    "dotsocr": _dotsocr,
    "granite4": _granite4,
}
