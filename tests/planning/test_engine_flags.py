"""llama.cpp's flags for caches, adapters and experts: counted in the plan, and followed by the engine."""

import pytest

from tests.asking import ask, noise, plan, scores
from tests.kit import lora_for, make_pair, oracle, text_model
from vlmcli.errors import ModelError, UsageError

ASKING = {"images": [noise()], "top_logprobs": 5, "max_tokens": 1}


def test_a_quantised_cache_is_smaller_and_has_prefixes_of_its_own(tiny):
    types = {"cache_type_k": "q8_0", "cache_type_v": "q4_0"}
    _, allocated = oracle.text_buffers(tiny.model, context=32768, cache_types=tuple(types.values()))
    planned, usual = (plan(tiny, ctx_size=32768, **options).memory.parts["kv_cache"] for options in (types, {}))
    assert planned == pytest.approx(allocated, rel=0.005) == usual * (34 + 18) / 128
    plain, quantised = ask(tiny, **ASKING), ask(tiny, **ASKING, **types)
    assert quantised.usage.cached_tokens == 0
    assert scores(plain) != scores(quantised) == pytest.approx(scores(plain), abs=0.3)


def test_a_cache_type_that_the_model_cannot_have_is_a_usage_error(tiny, tmp_path):
    with pytest.raises(UsageError, match="needs flash attention"):
        plan(tiny, cache_type_v="q8_0", flash_attn="off")
    with pytest.raises(UsageError, match="Leave out -ctk"):
        plan(make_pair(tmp_path, "llava15", text={"heads": 8}, sparse=True), cache_type_k="q8_0")


def test_an_adapter_changes_the_answer_and_is_counted(tiny, tmp_path):
    paths = [lora_for(text_model("qwen2vl"), seed=seed).write(tmp_path / f"{seed}.gguf") for seed in (1, 2)]
    plain, adapted, both = (ask(tiny, **ASKING, lora=[str(path) for path in paths[:count]]) for count in range(3))
    assert adapted.usage.cached_tokens == both.usage.cached_tokens == 0
    assert scores(plain) != pytest.approx(scores(adapted), abs=0.01)
    assert scores(both) != pytest.approx(scores(adapted), abs=0.01)
    with_it, without = (plan(tiny, lora=lora).memory.parts["model_weights"] for lora in ([str(paths[0])], []))
    assert with_it - without == 2 * 3 * (128 + 256) * 8 * 2


def test_a_file_that_is_no_adapter_for_this_model_is_refused(tiny, tmp_path):
    with pytest.raises(ModelError, match="not a LoRA adapter"):
        plan(tiny, lora=[str(tiny.mmproj)])
    for other in (text_model("qwen2vl", width=256), text_model("llama")):
        with pytest.raises(ModelError, match=r"lora\.gguf was not made for"):
            plan(tiny, lora=[str(lora_for(other).write(tmp_path / "lora.gguf"))])


def test_experts_that_stay_on_the_cpu_leave_the_gpu(pairs):
    each_layer = 3 * 8 * 128 * 64 * 2
    flags = ({}, {"n_cpu_moe": 1}, {"cpu_moe": True}, {"n_cpu_moe": 99})
    memories = [plan(pairs("qwen3moe"), vram="8G", **options).memory for options in flags]
    for memory, moved in zip(memories, (0, 1, 2, 2), strict=True):
        assert memories[0].vram_parts["model_weights"] - memory.vram_parts["model_weights"] == moved * each_layer
        assert memory.parts["model_weights"] - memories[0].parts["model_weights"] == moved * each_layer
