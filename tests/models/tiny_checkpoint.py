"""Writes a SmolVLM checkpoint of random weights, small enough to convert in a few milliseconds."""

import json

import gguf
import numpy as np

WIDTH, HEADS, KV_HEADS, HEAD_WIDTH, FEED_FORWARD, VOCABULARY = 64, 4, 2, 16, 96, 288
VISION_WIDTH, VISION_FEED_FORWARD, IMAGE_SIZE, PATCH, MERGE = 32, 48, 32, 8, 2
SPECIAL_TOKENS = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>"]
TEMPLATE = "{% for message in messages %}{{ message['content'] }}<end_of_utterance>{% endfor %}"


def random_weights():
    """Every value is exact in float32, float16 and bfloat16."""
    text, vision = "model.text_model", "model.vision_model"
    shapes = {
        "lm_head.weight": (VOCABULARY, WIDTH),
        "model.connector.modality_projection.proj.weight": (WIDTH, VISION_WIDTH * MERGE**2),
        f"{text}.embed_tokens.weight": (VOCABULARY, WIDTH),
        f"{text}.norm.weight": (WIDTH,),
        f"{vision}.embeddings.position_embedding.weight": ((IMAGE_SIZE // PATCH) ** 2, VISION_WIDTH),
    }
    text_layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        **{f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qo"},
        **{f"self_attn.{name}_proj": (KV_HEADS * HEAD_WIDTH, WIDTH) for name in "kv"},
        **{f"mlp.{name}_proj": (FEED_FORWARD, WIDTH) for name in ("gate", "up")},
        "mlp.down_proj": (WIDTH, FEED_FORWARD),
    }
    shapes |= {f"{text}.layers.{n}.{name}.weight": shape for n in range(2) for name, shape in text_layer.items()}
    with_bias = {
        "embeddings.patch_embedding": (VISION_WIDTH, 3, PATCH, PATCH),
        "post_layernorm": (VISION_WIDTH,),
        **{f"encoder.layers.0.layer_norm{n}": (VISION_WIDTH,) for n in (1, 2)},
        **{f"encoder.layers.0.self_attn.{name}_proj": (VISION_WIDTH,) * 2 for name in ("q", "k", "v", "out")},
        "encoder.layers.0.mlp.fc1": (VISION_FEED_FORWARD, VISION_WIDTH),
        "encoder.layers.0.mlp.fc2": (VISION_WIDTH, VISION_FEED_FORWARD),
    }
    for name, shape in with_bias.items():
        shapes |= {f"{vision}.{name}.weight": shape, f"{vision}.{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {name: (random.integers(-128, 128, shape) / 256).astype(np.float32) for name, shape in shapes.items()}


def write_safetensors(path, weights, dtype="BF16"):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        stored = gguf.quantize(values, gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def _tokenizer():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    characters = [chr(code) for code in (*visible, *range(256, 512 - len(visible)))]
    vocab = {text: index for index, text in enumerate([*characters, "hi", "ĊĊ"])}
    added = [(text, True) for text in SPECIAL_TOKENS] + [("<plain>", False)]
    return {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]},
        "model": {"type": "BPE", "vocab": vocab, "merges": [["h", "i"], ["Ċ", "Ċ"]]},
        "added_tokens": [
            {"id": len(vocab) + n, "content": text, "special": special} for n, (text, special) in enumerate(added)
        ],
    }


def write_checkpoint(folder, dtype="BF16"):
    text = {
        "hidden_size": WIDTH,
        "intermediate_size": FEED_FORWARD,
        "num_hidden_layers": 2,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 512,
        "rope_theta": 100000,
    }
    vision = {
        "hidden_size": VISION_WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": IMAGE_SIZE,
        "patch_size": PATCH,
    }
    files = {
        "config": {"model_type": "idefics3", "scale_factor": MERGE, "text_config": text, "vision_config": vision},
        "preprocessor_config": {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": {"longest_edge": 128}},
        "tokenizer": _tokenizer(),
        "tokenizer_config": {"bos_token": "<|im_start|>", "eos_token": {"content": "<end_of_utterance>"}},
        "chat_template": {"chat_template": TEMPLATE},
    }
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    write_safetensors(folder / "model.safetensors", random_weights(), dtype)
    return folder
