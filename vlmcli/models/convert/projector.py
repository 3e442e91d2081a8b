"""The vision encoder and connector, in the engine's `idefics3` layout."""

from __future__ import annotations

from gguf import GGMLQuantizationType as TensorType

from vlmcli.models.convert.checkpoint import Checkpoint
from vlmcli.models.convert.config import Config
from vlmcli.models.convert.output import GgufFile

_PREFIX = "model.vision_model."
_CONNECTOR = "model.connector.modality_projection.proj.weight"


def projector(checkpoint: Checkpoint, weight_type: str) -> GgufFile:
    # A checkpoint may omit a value that equals the default of transformers' Idefics3VisionConfig.
    config = checkpoint.config.section("vision_config")
    layers = config.count("num_hidden_layers", 12)
    width = config.count("hidden_size", 1152)
    image_size = config.count("image_size", 224)
    patch = config.count("patch_size", 32)
    feed_forward = checkpoint.tensor(f"{_PREFIX}encoder.layers.0.mlp.fc1.weight").shape[0]
    merge = checkpoint.config.count("scale_factor", 2)
    text_width = checkpoint.config.section("text_config").count("hidden_size", 4096)

    output = GgufFile("clip", "mmproj", checkpoint.folder.resolve().name, weight_type)

    def add_with_bias(name: str, source_name: str, shape: tuple[int, ...], wanted: TensorType | None = None) -> None:
        output.add(f"v.{name}.weight", checkpoint.tensor(f"{_PREFIX}{source_name}.weight", shape), wanted)
        output.add(f"v.{name}.bias", checkpoint.tensor(f"{_PREFIX}{source_name}.bias", shape[:1]))

    # The engine convolves with the one and adds the other, and can do neither in a quantised type.
    add_with_bias("patch_embd", "embeddings.patch_embedding", (width, 3, patch, patch), TensorType.F32)
    positions = checkpoint.tensor(f"{_PREFIX}embeddings.position_embedding.weight", ((image_size // patch) ** 2, width))
    output.add("v.position_embd.weight", positions, TensorType.F32)
    layer_tensors = {
        "ln1": ("layer_norm1", (width,)),
        "attn_q": ("self_attn.q_proj", (width, width)),
        "attn_k": ("self_attn.k_proj", (width, width)),
        "attn_v": ("self_attn.v_proj", (width, width)),
        "attn_out": ("self_attn.out_proj", (width, width)),
        "ln2": ("layer_norm2", (width,)),
        "ffn_up": ("mlp.fc1", (feed_forward, width)),
        "ffn_down": ("mlp.fc2", (width, feed_forward)),
    }
    for layer in range(layers):
        for name, (source_name, shape) in layer_tensors.items():
            add_with_bias(f"blk.{layer}.{name}", f"encoder.layers.{layer}.{source_name}", shape)
    add_with_bias("post_ln", "post_layernorm", (width,))
    output.add("mm.model.fc.weight", checkpoint.tensor(_CONNECTOR, (text_width, width * merge**2)))
    checkpoint.require_all_used(_PREFIX, output.source_names)

    preprocessing = Config.read(checkpoint.folder / "preprocessor_config.json")
    keys = output.keys
    keys.add_clip_has_vision_encoder(True)
    keys.add_clip_projector_type("idefics3")
    keys.add_vision_use_gelu(True)
    keys.add_vision_block_count(layers)
    keys.add_vision_embedding_length(width)
    keys.add_vision_feed_forward_length(feed_forward)
    keys.add_vision_head_count(config.count("num_attention_heads", 16))
    keys.add_vision_attention_layernorm_eps(config.number("layer_norm_eps", 1e-6))
    keys.add_vision_image_size(image_size)
    keys.add_vision_patch_size(patch)
    keys.add_vision_projection_dim(text_width)
    keys.add_vision_projector_scale_factor(merge)
    keys.add_vision_image_mean(preprocessing.per_channel("image_mean"))
    keys.add_vision_image_std(preprocessing.per_channel("image_std"))
    keys.add_vision_preproc_image_size(preprocessing.section("size").count("longest_edge", image_size))
    return output
