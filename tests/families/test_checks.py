"""Files that would abort the engine are refused from their headers, with the tensor and the numbers named."""

import gguf
import pytest

from tests.kit import projector, text_model
from vlmcli.errors import ModelError
from vlmcli.models.pairing import open_pair

CHECKED = "qwen2vl qwen25vl qwen3vl smolvlm llava15 llava16 moondream minicpmv gemma3 internvl pixtral mistral3".split()  # noqa: SIM905


def refusal(folder, vision, text=None):
    model = (text or text_model()).write(folder / "model.gguf", sparse=True)
    with pytest.raises(ModelError) as caught:
        open_pair(model, vision.write(folder / "mmproj.gguf", sparse=True))
    return str(caught.value)


@pytest.mark.parametrize(
    ("family", "needed"),
    [("moondream", 729), ("llava15", 577), ("minicpmv", 4900), ("smolvlm", 1024), ("gemma3", 4096), ("internvl", 1025)],
)
def test_a_short_position_table(tmp_path, family, needed):
    vision = projector(family)
    vision.floats("v.position_embd.weight", 32, needed - 1)
    message = refusal(tmp_path, vision)
    assert all(word in message for word in ("mmproj.gguf", "v.position_embd.weight", str(needed - 1), str(needed)))


@pytest.mark.parametrize("family", CHECKED)
def test_any_tensor_of_the_wrong_shape_or_type(tmp_path, family):
    whole = projector(family, layers=1)
    unused = ("resampler.pos_embed_k",)
    for name, (shape, kind) in whole.tensors.items():
        changes = [((shape[0] + 1, *shape[1:]), kind), (shape, "I32")] + [(shape, "F16")] * (len(shape) == 1)
        for change in () if name in unused else changes:
            vision = projector(family, layers=1)
            vision.tensors[name] = change
            assert "mmproj.gguf" in refusal(tmp_path, vision), (name, change)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("clip.vision.patch_size", (14, gguf.GGUFValueType.INT32), "INT32, not UINT32"),
        ("clip.vision.patch_size", 0, "patch size (0)"),
        ("clip.vision.attention.head_count", 0, "0 heads"),
        ("clip.vision.attention.layer_norm_epsilon", "small", "STRING, not FLOAT32"),
        ("clip.vision.image_mean", [0.5], "1 values"),
        ("clip.vision.image_std", None, "image_std is missing"),
        ("clip.vision.block_count", 3, "v.blk.2.attn_q.weight is missing"),
        ("clip.vision.spatial_merge_size", 3, "is 3"),
        ("clip.has_vision_encoder", False, "no vision encoder"),
    ],
)
def test_a_key_of_the_wrong_type_or_value(tmp_path, key, value, words):
    vision = projector("qwen2vl")
    vision.keys = {name: held for name, held in (vision.keys | {key: value}).items() if held is not None}
    assert words in refusal(tmp_path, vision)


def test_a_missing_separator_token(tmp_path):
    text = text_model()
    tokens = text.keys["tokenizer.ggml.tokens"]
    tokens[tokens.index("</slice>")] = "<other>"
    assert "</slice>" in refusal(tmp_path, projector("minicpmv"), text)


def test_a_projector_of_another_width(tmp_path):
    message = refusal(tmp_path, projector("smolvlm", output=96))
    assert all(word in message for word in ("mmproj.gguf", "96", "128"))


@pytest.mark.parametrize("name", ["mllama", "paligemma"])
@pytest.mark.parametrize("side", ["text", "vision"])
def test_a_popular_model_that_the_engine_lacks_is_unsupported_not_damaged(tmp_path, side, name):
    text, vision = text_model(name if side == "text" else "llama"), projector("smolvlm")
    vision.keys["clip.projector_type"] = name if side == "vision" else "idefics3"
    message = refusal(tmp_path, vision, text)
    assert name in message.lower()
    assert "unsupported" in message
    assert "damaged" not in message
    assert "gemma-3-4b-it-GGUF" in message
