"""The language model, in the engine's `llama` layout."""

from __future__ import annotations

from gguf import GGMLQuantizationType as TensorType

from vlmcli.models.convert.checkpoint import Checkpoint
from vlmcli.models.convert.config import damaged
from vlmcli.models.convert.output import GgufFile
from vlmcli.models.convert.tokenizer import add_tokenizer

_PREFIX = "model.text_model."


def language_model(checkpoint: Checkpoint, weight_type: str) -> GgufFile:
    # A checkpoint may omit a value that equals the default of transformers' LlamaConfig.
    config = checkpoint.config.section("text_config")
    layers = config.count("num_hidden_layers", 32)
    width = config.count("hidden_size", 4096)
    feed_forward = config.count("intermediate_size", 11008)
    heads = config.count("num_attention_heads", 32)
    kv_heads = config.count("num_key_value_heads", heads)
    head_width = config.count("head_dim", width // heads)
    vocabulary = config.count("vocab_size", 32000)
    if head_width % 2:
        raise damaged(config.path, f"rotary positions need an even head width, not {head_width}")

    output = GgufFile("llama", "model", checkpoint.folder.resolve().name, weight_type)
    output.add("token_embd.weight", checkpoint.tensor(f"{_PREFIX}embed_tokens.weight", (vocabulary, width)))
    layer_tensors = {
        "attn_norm": ("input_layernorm", (width,)),
        "attn_q": ("self_attn.q_proj", (heads * head_width, width)),
        "attn_k": ("self_attn.k_proj", (kv_heads * head_width, width)),
        "attn_v": ("self_attn.v_proj", (kv_heads * head_width, width)),
        "attn_output": ("self_attn.o_proj", (width, heads * head_width)),
        "ffn_norm": ("post_attention_layernorm", (width,)),
        "ffn_gate": ("mlp.gate_proj", (feed_forward, width)),
        "ffn_up": ("mlp.up_proj", (feed_forward, width)),
        "ffn_down": ("mlp.down_proj", (width, feed_forward)),
    }
    for layer in range(layers):
        for name, (source_name, shape) in layer_tensors.items():
            output.add(
                f"blk.{layer}.{name}.weight",
                checkpoint.tensor(f"{_PREFIX}layers.{layer}.{source_name}.weight", shape),
                rotary_head_rows=head_width if name in ("attn_q", "attn_k") else None,
            )
    output.add("output_norm.weight", checkpoint.tensor(f"{_PREFIX}norm.weight", (width,)))
    if "lm_head.weight" in checkpoint.tensors or not checkpoint.config.get("tie_word_embeddings"):
        # Rounding here goes straight into the logits, so this tensor keeps at least 8 bits.
        head_type = TensorType.Q8_0 if output.weight_type == TensorType.Q4_0 else output.weight_type
        output.add("output.weight", checkpoint.tensor("lm_head.weight", (vocabulary, width)), head_type)
    checkpoint.require_all_used(_PREFIX, output.source_names)

    keys = output.keys
    keys.add_block_count(layers)
    keys.add_context_length(config.count("max_position_embeddings", 2048))
    keys.add_embedding_length(width)
    keys.add_feed_forward_length(feed_forward)
    keys.add_head_count(heads)
    keys.add_head_count_kv(kv_heads)
    keys.add_key_length(head_width)
    keys.add_value_length(head_width)
    keys.add_rope_dimension_count(head_width)
    keys.add_rope_freq_base(config.section("rope_parameters").number("rope_theta", config.number("rope_theta", 1e4)))
    keys.add_layer_norm_rms_eps(config.number("rms_norm_eps", 1e-6))
    keys.add_vocab_size(vocabulary)
    add_tokenizer(keys, checkpoint.folder, vocabulary)
    return output
