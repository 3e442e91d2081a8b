"""Language models."""

import itertools

import numpy as np

from tests.kit.files import Draft
from tests.kit.recent_text import finish

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROL_TOKENS = """
    <|endoftext|> <|im_start|> <|im_end|> <|vision_start|> <|vision_end|> <fake_token_around_image> <global-img>
    <end_of_utterance> <image> </image> <slice> </slice> <start_of_image> <end_of_image> <start_of_turn> <end_of_turn>
    <img> </img> [IMG_END] <|turn_over|> <|img_thumbnail|>
""".split()  # noqa: SIM905
_CONTROL, _NORMAL = 3, 1


def _byte_spellings():
    """Byte-level vocabularies spell each byte as a printable character."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = itertools.count(256)
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


def _vocabulary(size):
    """Token n is byte n, so a text has a token for each of its bytes. Fillers are merges of bytes that UTF-8 lacks."""
    spellings = _byte_spellings()
    tokens, merges = [*spellings, *CONTROL_TOKENS, 2 * spellings[ord("\n")]], []
    stems = spellings[0xF8:]
    while len(tokens) < size:
        stem = stems.pop(0)
        for last in spellings[0xF8:][: size - len(tokens)]:
            tokens.append(stem + last)
            merges.append(f"{stem} {last}")
            stems.append(stem + last)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [_CONTROL if token in CONTROL_TOKENS else _NORMAL for token in tokens],
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.bos_token_id": 256,
        "tokenizer.ggml.eos_token_id": 256,
        "tokenizer.ggml.add_bos_token": False,
    }


def text_model(
    architecture="llama",
    *,
    width=128,
    layers=2,
    heads=4,
    kv_heads=2,
    feed_forward=256,
    vocabulary=288,
    context=32768,
    window=64,
    deep_layers=0,
    tied=False,
    weights="F16",
    template=CHATML,
    seed=0,
    head=None,
    **extra,
):
    head = head or width // heads
    kv_heads = heads if architecture == "phi2" else kv_heads
    keys = {
        "context_length": context,
        "embedding_length": width,
        "block_count": layers,
        "feed_forward_length": feed_forward,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.layer_norm_epsilon" if architecture == "phi2" else "attention.layer_norm_rms_epsilon": 1e-5,
    }
    if head * heads != width:
        keys |= {"attention.key_length": head, "attention.value_length": head}
    if architecture.startswith("qwen3vl"):
        keys["n_deepstack_layers"] = deep_layers
    if architecture in ("gemma3", "gemma4"):
        keys["attention.sliding_window"] = window
    keys = {f"{architecture}.{key}": value for key, value in keys.items()} | _vocabulary(vocabulary)
    if template:
        keys["tokenizer.chat_template"] = template
    draft = Draft(architecture, keys, weights=weights, seed=seed)
    draft.matrix("token_embd", width, vocabulary)
    draft.norm("output_norm", width, bias=architecture == "phi2")
    if not tied and architecture != "gemma3":
        draft.matrix("output", width, vocabulary, bias=architecture == "phi2")
    for layer in range(layers):
        _add_layer(draft, f"blk.{layer}", width, heads * head, kv_heads * head, head, feed_forward)
    finish(draft, width, head, layers, **extra)
    return draft


def _add_layer(draft, stem, width, query_width, kv_width, head, feed_forward):
    architecture = draft.architecture
    phi2 = architecture == "phi2"
    draft.norm(f"{stem}.attn_norm", width, bias=phi2)
    if architecture in ("phi2", "phi3"):
        draft.matrix(f"{stem}.attn_qkv", width, width + 2 * kv_width, bias=phi2)
    else:
        for part, outputs in (("q", query_width), ("k", kv_width), ("v", kv_width)):
            draft.matrix(f"{stem}.attn_{part}", width, outputs, bias=architecture.startswith("qwen2"))
    draft.matrix(f"{stem}.attn_output", query_width, width, bias=phi2)
    if architecture in ("gemma3", "lfm2", "hunyuan_vl") or architecture.startswith("qwen3"):
        draft.norm(f"{stem}.attn_q_norm", head, bias=False)
        draft.norm(f"{stem}.attn_k_norm", head, bias=False)
    if architecture == "gemma3":
        draft.norm(f"{stem}.post_attention_norm", width, bias=False)
        draft.norm(f"{stem}.post_ffw_norm", width, bias=False)
    if not phi2:
        draft.norm(f"{stem}.ffn_norm", width, bias=False)
    if architecture not in ("phi2", "phi3"):
        draft.matrix(f"{stem}.ffn_gate", width, feed_forward)
    draft.matrix(f"{stem}.ffn_up", width, feed_forward * (2 if architecture == "phi3" else 1), bias=phi2)
    draft.matrix(f"{stem}.ffn_down", feed_forward, width, bias=phi2)


def scripted_model(script, *, then="<|endoftext|>", template=CHATML):
    """A model of width 320 that answers `script` to anything, and `then` a control token, or again if that is None.

    Its only knowledge is which token follows which, so no byte may occur twice in the script.
    """
    width, vocabulary = 320, 288
    draft = text_model(width=width, layers=1, heads=5, kv_heads=1, weights="F32", template=template)
    tokens = list(script.encode() if isinstance(script, str) else script)
    assert len(set(tokens)) == len(tokens)
    follows = dict.fromkeys(range(vocabulary), tokens[0]) | dict(itertools.pairwise(tokens))
    follows[tokens[-1]] = tokens[0] if then is None else 256 + CONTROL_TOKENS.index(then)
    output = np.zeros((vocabulary, width))
    for token, following in follows.items():
        output[following, token] = 1
    draft.contents = {
        "token_embd.weight": np.eye(vocabulary, width),
        "output.weight": output,
        "output_norm.weight": np.ones(width),
        "blk.0.attn_output.weight": np.zeros((width, width)),
        "blk.0.ffn_down.weight": np.zeros((width, 256)),
    }
    return draft
