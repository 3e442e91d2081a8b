"""What today's language models have beside a Llama's keys and tensors, as upstream's converter writes them."""

from tests.kit.files import Draft

_SECTIONS = ("qwen2vl", "qwen3vl", "qwen3vlmoe", "qwen35", "paddleocr", "glm4", "hunyuan_vl")


def _set(draft, **keys):
    """In a keyword, two underscores stand for a dot."""
    draft.keys |= {f"{draft.architecture}.{key.replace('__', '.')}": value for key, value in keys.items()}


def _get(draft, key):
    return draft.keys[f"{draft.architecture}.{key}"]


def _drop(draft, *starts):
    draft.tensors = {name: tensor for name, tensor in draft.tensors.items() if not name.startswith(starts)}


def _drop_attention(draft, stem):
    _drop(draft, *(f"{stem}.attn_{part}" for part in ("q", "k", "v", "output")))


def _qwen35(draft, width, head, layers, state=(2, 4, 32)):
    """Three layers in four are recurrent. `state` is their key heads, their value heads and the length of each."""
    groups, value_heads, length = state
    recurrent = [(layer + 1) % min(4, layers) != 0 for layer in range(layers)]
    _set(draft, ssm__conv_kernel=4, ssm__state_size=length, ssm__group_count=groups, ssm__time_step_rank=value_heads)
    _set(draft, ssm__inner_size=length * value_heads, full_attention_interval=min(4, layers))
    _set(draft, attention__recurrent_layers=recurrent, rope__dimension_count=head // 4)
    _set(draft, rope__dimension_sections=[head // 16, head // 32, head // 32, 0])
    values, mixed = length * value_heads, length * (2 * groups + value_heads)
    for layer in range(layers):
        stem = f"blk.{layer}"
        draft.tensors[f"{stem}.post_attention_norm.weight"] = draft.tensors.pop(f"{stem}.ffn_norm.weight")
        if not recurrent[layer]:
            draft.matrix(f"{stem}.attn_q", width, 2 * head * _get(draft, "attention.head_count"))  # With its gate.
            continue
        _drop_attention(draft, stem)
        for name, outputs in (
            ("attn_qkv", mixed),
            ("attn_gate", values),
            ("ssm_beta", value_heads),
            ("ssm_alpha", value_heads),
        ):
            draft.matrix(f"{stem}.{name}", width, outputs)
        draft.matrix(f"{stem}.ssm_out", values, width)
        draft.floats(f"{stem}.ssm_conv1d.weight", 4, mixed)
        draft.floats(f"{stem}.ssm_dt.bias", value_heads)
        draft.floats(f"{stem}.ssm_a", value_heads)
        draft.constants[f"{stem}.ssm_a"] = -0.05  # A decay, which is never positive.
        draft.norm(f"{stem}.ssm_norm", length, bias=False)


def _gemma4(draft, width, head, layers, shared=0, per_layer=32):
    """Layers with a window have heads half as long, and the last `shared` layers read the cache of earlier ones."""
    windowed = [(layer + 1) % min(5, layers - shared) != 0 for layer in range(layers)]
    heads, kv_heads = _get(draft, "attention.head_count"), _get(draft, "attention.head_count_kv")
    _set(draft, attention__shared_kv_layers=shared, embedding_length_per_layer_input=per_layer)
    _set(draft, attention__sliding_window_pattern=windowed, final_logit_softcapping=30.0)
    _set(draft, attention__key_length=2 * head, attention__value_length=2 * head, rope__dimension_count=2 * head)
    _set(draft, attention__key_length_swa=head, attention__value_length_swa=head, rope__dimension_count_swa=head)
    _drop(draft, "output.")
    draft.matrix("per_layer_token_embd", per_layer * layers, len(draft.keys["tokenizer.ggml.tokens"]))
    draft.matrix("per_layer_model_proj", width, per_layer * layers)
    draft.norm("per_layer_proj_norm", per_layer, bias=False)
    draft.floats("rope_freqs.weight", head)
    for layer in range(layers):
        stem, length = f"blk.{layer}", head if windowed[layer] else 2 * head
        for part, count in (("q", heads), ("k", kv_heads), ("v", kv_heads)):
            draft.matrix(f"{stem}.attn_{part}", width, count * length)
        draft.matrix(f"{stem}.attn_output", heads * length, width)
        draft.matrix(f"{stem}.inp_gate", width, per_layer)
        draft.matrix(f"{stem}.proj", per_layer, width)
        for name in ("attn_q_norm", "attn_k_norm"):
            draft.norm(f"{stem}.{name}", length, bias=False)
            draft.constants[f"{stem}.{name}.weight"] = length**-0.25  # It has no other scale on its scores.
        for name in ("post_attention_norm", "post_ffw_norm", "post_norm"):
            draft.norm(f"{stem}.{name}", width, bias=False)


def _lfm2(draft, width, head, layers):
    """Most layers are short convolutions."""
    attends = [(layer + 1) % min(3, layers) == 0 for layer in range(layers)]
    kv_heads = _get(draft, "attention.head_count_kv")
    _set(draft, shortconv__l_cache=3, attention__head_count_kv=[kv_heads * one for one in attends])
    draft.tensors["token_embd_norm.weight"] = draft.tensors.pop("output_norm.weight")
    for stem in (f"blk.{layer}" for layer in range(layers) if not attends[layer]):
        _drop_attention(draft, stem)
        draft.floats(f"{stem}.shortconv.conv.weight", 3, width)
        draft.matrix(f"{stem}.shortconv.in_proj", width, 3 * width)
        draft.matrix(f"{stem}.shortconv.out_proj", width, width)


def _glm4(draft, width, head, layers):
    """GLM-OCR, whose last block is a head for drafts."""
    feed_forward, last = _get(draft, "feed_forward_length"), f"blk.{layers}"
    for stem in (f"blk.{layer}" for layer in range(layers)):
        _drop(draft, f"{stem}.ffn_gate")
        draft.matrix(f"{stem}.ffn_up", width, 2 * feed_forward)
        for name in ("post_attention_norm", "post_ffw_norm"):
            draft.norm(f"{stem}.{name}", width, bias=False)
    _set(draft, block_count=layers + 1, nextn_predict_layers=1)
    draft.tensors |= {name.replace("blk.0", last): one for name, one in draft.tensors.items() if "blk.0." in name}
    draft.matrix(f"{last}.nextn.eh_proj", 2 * width, width)
    for name in ("enorm", "hnorm"):
        draft.norm(f"{last}.nextn.{name}", width, bias=False)


def _hunyuan(draft, width, head, layers):
    _set(draft, rope__dimension_sections=[head // 8] * 4, rope__scaling__alpha=1000.0, rope__scaling__type="none")


def _granite(draft, width, head, layers):
    """Granite 4 Vision: one more stream of the projector's enters at each mapped layer."""
    _set(draft, logit_scale=1.0, embedding_scale=1.0, residual_scale=0.5, attention__scale=head**-0.5)
    _set(draft, deepstack_mapping=[-1, 1] + [-1] * (layers - 2))


def _experts(draft, width, head, layers, experts=8):
    inner = _get(draft, "feed_forward_length") // 4
    _set(draft, expert_count=experts, expert_used_count=2, expert_feed_forward_length=inner)
    for stem in (f"blk.{layer}" for layer in range(layers)):
        _drop(draft, *(f"{stem}.ffn_{part}." for part in ("gate", "up", "down")))
        draft.floats(f"{stem}.ffn_gate_inp.weight", width, experts)
        for part, shape in (("gate", (width, inner)), ("up", (width, inner)), ("down", (inner, width))):
            draft.matrix(f"{stem}.ffn_{part}_exps", *shape)
            kind = draft.tensors[f"{stem}.ffn_{part}_exps.weight"][1]
            draft.tensors[f"{stem}.ffn_{part}_exps.weight"] = ((*shape, experts), kind)


_FINISHERS = {
    "qwen35": _qwen35,
    "gemma4": _gemma4,
    "lfm2": _lfm2,
    "glm4": _glm4,
    "hunyuan_vl": _hunyuan,
    "granite": _granite,
    "qwen3vlmoe": _experts,
}


def finish(draft, width, head, layers, **extra):
    if draft.architecture in _SECTIONS:
        _set(draft, rope__dimension_sections=[head // 8, 3 * head // 16, 3 * head // 16, 0])
    if finisher := _FINISHERS.get(draft.architecture):
        finisher(draft, width, head, layers, **extra)


def lora_for(model, rank=8, seed=1):
    """An adapter for every feed-forward matrix of this draft."""
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(rank)}
    draft = Draft(model.architecture, keys, seed=seed)
    for name, (shape, _) in model.tensors.items():
        is_draft_head = f"{name.split('.ffn_')[0]}.nextn.enorm.weight" in model.tensors
        if ".ffn_" in name and len(shape) == 2 and not is_draft_head:
            draft.tensors[f"{name}.lora_a"] = ((shape[0], rank), "F16")
            draft.tensors[f"{name}.lora_b"] = ((rank, shape[1]), "F16")
    return draft
