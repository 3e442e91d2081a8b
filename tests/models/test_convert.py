import json
import random
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.models import tiny_checkpoint as tiny
from vlmcli.errors import ModelError, UsageError
from vlmcli.models.convert import convert_checkpoint


@pytest.fixture
def checkpoint(tmp_path):
    return tiny.write_checkpoint(tmp_path / "tiny")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def tensors_of(*paths):
    return {tensor.name: tensor for path in paths for tensor in gguf.GGUFReader(path).tensors}


def keys_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def edit_json(path, dotted_key, value):
    target = content = json.loads(path.read_text())
    *parents, key = dotted_key.split(".")
    for parent in parents:
        target = target[parent]
    target[key] = value
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("stored_as", "weight_type", "tolerance"),
    [("BF16", "f32", 0), ("F32", "f16", 0), ("F16", "bf16", 0), ("BF16", "q8_0", 0.003), ("BF16", "q4_0", 0.07)],
)
def test_every_tensor_arrives_under_the_name_that_gguf_gives_it(tmp_path, out, stored_as, weight_type, tolerance):
    source = tiny.write_checkpoint(tmp_path / "tiny", stored_as)
    files = convert_checkpoint(source, out, text_type=weight_type, projector_type=weight_type)

    written = tensors_of(files.model, files.mmproj)
    assert written["blk.0.ffn_up.weight"].tensor_type.name == weight_type.upper()
    assert written["v.blk.0.ffn_up.weight"].tensor_type.name == weight_type.upper()
    maps = [gguf.get_tensor_name_map(arch, 2) for arch in (gguf.MODEL_ARCH.LLAMA, gguf.MODEL_ARCH.MMPROJ)]
    for name, expected in tiny.random_weights().items():
        is_vision = "vision" in name or "connector" in name
        tensor = written.pop(maps[is_vision].get_name(name.replace("text_model.", ""), (".weight", ".bias")))
        if not is_vision and ("q_proj" in name or "k_proj" in name):
            pairs = [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15]
            expected = expected[[head + row for head in range(0, len(expected), tiny.HEAD_WIDTH) for row in pairs]]
        np.testing.assert_allclose(gguf.dequantize(tensor.data, tensor.tensor_type), expected, atol=tolerance, rtol=0)
    assert not written


def test_tensors_that_cannot_be_quantised_keep_a_wider_type(checkpoint, out):
    files = convert_checkpoint(checkpoint, out, text_type="q4_0", projector_type="q4_0")
    types = {name: tensor.tensor_type.name for name, tensor in tensors_of(files.model, files.mmproj).items()}
    for name in ("output_norm.weight", "v.patch_embd.weight", "v.position_embd.weight", "v.blk.0.attn_q.bias"):
        assert types[name] == "F32"
    assert types["v.blk.0.ffn_down.weight"] == "F16"  # Rows of 48 are not whole blocks of 32.
    assert types["output.weight"] == "Q8_0"


def test_keys_describe_the_model_and_its_tokenizer(checkpoint, out):
    files = convert_checkpoint(checkpoint, out)
    model, projector = keys_of(files.model), keys_of(files.mmproj)
    assert model["llama.attention.head_count_kv"] == tiny.KV_HEADS
    assert model["llama.rope.freq_base"] == 100000
    assert model["tokenizer.chat_template"] == tiny.TEMPLATE
    assert model["tokenizer.ggml.tokens"][model["tokenizer.ggml.eos_token_id"]] == "<end_of_utterance>"
    types = dict(zip(model["tokenizer.ggml.tokens"], model["tokenizer.ggml.token_type"], strict=True))
    kinds = [gguf.TokenType(types[token]).name for token in ("hi", "<global-img>", "<plain>", "[PAD287]")]
    assert kinds == ["NORMAL", "CONTROL", "USER_DEFINED", "UNUSED"]
    assert projector["clip.projector_type"] == "idefics3"
    assert projector["clip.vision.projection_dim"] == tiny.WIDTH
    assert projector["clip.vision.projector.scale_factor"] == tiny.MERGE
    assert projector["clip.vision.preproc_image_size"] == 128
    assert projector["clip.vision.image_std"] == [0.25] * 3


def test_granite_doclings_tokenizer_is_named_as_the_engine_knows_it(checkpoint, out):
    edit_json(checkpoint / "tokenizer.json", "pre_tokenizer", {"type": "ByteLevel", "use_regex": True})
    assert keys_of(convert_checkpoint(checkpoint, out).model)["tokenizer.ggml.pre"] == "granite-docling"


def test_hollow_files_have_the_header_and_the_size_of_whole_ones(checkpoint, out, tmp_path):
    whole, hollow = convert_checkpoint(checkpoint, out), convert_checkpoint(checkpoint, tmp_path / "h", hollow=True)
    for real, empty in ((whole.model, hollow.model), (whole.mmproj, hollow.mmproj)):
        start = gguf.GGUFReader(real).data_offset
        assert empty.read_bytes() == real.read_bytes()[:start].ljust(real.stat().st_size, b"\0")


def test_the_engine_loads_both_files(checkpoint, out):
    files = convert_checkpoint(checkpoint, out)
    script = """
import sys
from llama_cpp import Llama, mtmd_cpp as mtmd
from vlmcli.engine.child.llama import native
native.start(False)  # A portable engine has its backends in modules.
llm = Llama(sys.argv[1], n_ctx=64, n_threads=1, verbose=False)
tokens = llm.tokenize(b"hi<end_of_utterance>", add_bos=False, special=True)
llm.eval(tokens)
projector = mtmd.mtmd_init_from_file(sys.argv[2].encode(), llm.model, mtmd.mtmd_context_params_default())
print(tokens, mtmd.mtmd_support_vision(projector))
"""
    result = subprocess.run([sys.executable, "-c", script, files.model, files.mmproj], capture_output=True, text=True)
    assert result.stdout.strip() == "[256, 259] True", result.stderr


def test_a_sharded_checkpoint_gives_the_same_files(checkpoint, out, tmp_path):
    whole = convert_checkpoint(checkpoint, tmp_path / "whole")
    (checkpoint / "model.safetensors").unlink()
    weights, weight_map = list(tiny.random_weights().items()), {}
    for number in (1, 2):
        shard, name = dict(weights[number - 1 :: 2]), f"model-0000{number}-of-00002.safetensors"
        tiny.write_safetensors(checkpoint / name, shard)
        weight_map |= dict.fromkeys(shard, name)
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    sharded = convert_checkpoint(checkpoint, out)
    assert sharded.model.read_bytes() == whole.model.read_bytes()
    assert sharded.mmproj.read_bytes() == whole.mmproj.read_bytes()


def test_an_interrupted_conversion_leaves_the_folder_as_it_was(checkpoint, out):
    def interrupt_at_the_end(label, done, total):
        if done == total:
            raise KeyboardInterrupt

    convert_checkpoint(checkpoint, out, text_type="f16", projector_type="f16")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        convert_checkpoint(checkpoint, out, on_progress=interrupt_at_the_end)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.parametrize(
    ("file", "key", "value", "message"),
    [
        ("config", "model_type", "qwen2_vl", "type 'qwen2_vl'"),
        ("config", "text_config.rope_scaling", {"rope_type": "llama3"}, "scaled rotary"),
        ("config", "text_config.hidden_size", "wide", "hidden_size should be a positive whole number"),
        ("config", "text_config.intermediate_size", 128, "config.json implies"),
        ("config", "text_config.num_hidden_layers", 3, "lacks the tensor"),
        ("config", "text_config.num_hidden_layers", 1, "extra tensor"),
        ("preprocessor_config", "image_mean", None, "three numbers"),
        ("tokenizer", "pre_tokenizer", {"type": "Metaspace"}, "Cannot convert the tokenizer"),
        ("tokenizer", "pre_tokenizer", {"type": "ByteLevel", "use_regex": False}, "Cannot convert the tokenizer"),
        ("tokenizer", "model.vocab", {"a": 9999}, "id 9999"),
        ("tokenizer", "added_tokens", [7], "malformed"),
        ("tokenizer_config", "eos_token", "<absent>", "end token"),
    ],
)
def test_a_wrong_configuration_is_refused_by_name(checkpoint, out, file, key, value, message):
    edit_json(checkpoint / f"{file}.json", key, value)
    with pytest.raises(ModelError, match=message):
        convert_checkpoint(checkpoint, out)
    assert not out.exists()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "empty", "half", "pointer"])
def test_a_damaged_file_is_named(checkpoint, out, name, damage):
    path = checkpoint / name
    data = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes({"empty": b"", "half": data[: len(data) // 2], "pointer": b"version git-lfs\n"}[damage])
    with pytest.raises(ModelError, match=name):
        convert_checkpoint(checkpoint, out)


def test_weights_that_are_not_finite_are_refused(checkpoint, out):
    weights = tiny.random_weights()
    weights["lm_head.weight"][5, 5] = np.nan
    tiny.write_safetensors(checkpoint / "model.safetensors", weights)
    with pytest.raises(ModelError, match="not finite"):
        convert_checkpoint(checkpoint, out)
    assert not list(out.iterdir())


def test_a_cut_or_shifted_header_is_always_a_model_error(checkpoint, out):
    path = checkpoint / "model.safetensors"
    data, seeded = path.read_bytes(), random.Random(0)
    for _ in range(40):
        position = seeded.randrange(8 + int.from_bytes(data[:8], "little"))
        path.write_bytes(data[:position] + data[position + seeded.randint(1, 9) :])
        with pytest.raises(ModelError):
            convert_checkpoint(checkpoint, out)


def test_wrong_arguments_are_explained(checkpoint, out):
    with pytest.raises(UsageError, match="q8_0"):
        convert_checkpoint(checkpoint, out, text_type="q3")
    with pytest.raises(ModelError, match="not a folder"):
        convert_checkpoint(checkpoint / "config.json", out)
    with pytest.raises(ModelError, match="Cannot write"):
        convert_checkpoint(checkpoint, checkpoint / "config.json")
