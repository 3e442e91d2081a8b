"""Each family from an image to an answer, on the real engine."""

import pytest
from PIL import Image

from tests.asking import ask, noise, request, runner_for, scores
from tests.kit import Files, make_pair, oracle, scripted_model, text_model
from tests.systems import PROFILES_WITHOUT_WEIGHTS
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running
from vlmcli.session.prepare import pixels

OPENING, CLOSING = "<|im_start|>user\n", "What?<|im_end|>\n<|im_start|>assistant\n"
EDGES = [(1, 1), (10000, 1), (1, 10000)]
# Sizes that the engine takes as they are, so that both sides see the same pixels.
NATIVE = {"qwen2vl": (784, 560), "qwen25vl": (336, 252), "qwen3vl": (320, 256), "llava15": (336, 336)}
NATIVE |= {"llava16": (672, 336), "moondream": (378, 378), "minicpmv": (896, 448), "gemma3": (896, 896)}
NATIVE |= {"internvl": (896, 448), "pixtral": (320, 256), "mistral3": (336, 252), "lfm2": (320, 256)}
NATIVE |= {"gemma4": (480, 384), "qwen35": (320, 256), "qwen3moe": (320, 256), "minicpmv46": (896, 448)}
NATIVE |= {"paddleocr": (392, 308), "glmocr": (336, 252), "hunyuanocr": (608, 448), "dotsocr": (336, 252)}
NATIVE |= {"granite4": (384, 300), "kimivl": (336, 252), "cohere": (512, 512), "lfm3": (320, 256)}


@pytest.mark.parametrize("family", NATIVE)
def test_logits_equal_those_of_the_engines_own_helpers(pairs, family):
    image = noise(NATIVE[family])
    expected = sorted(oracle.reference_logprobs(pairs(family), OPENING, image, CLOSING), reverse=True)[:10]
    options = {"top_logprobs": 10, "ignore_eos": True, "max_tokens": 2, "kernels": "engine"}
    with runner_for(pairs(family), Workload(keep_encoder_loaded=True), **options) as runner:
        planned, record = runner.plan(request(runner, [image])), running.run(runner, request(runner, [image]))
        speck, *slivers = (running.run(runner, request(runner, [noise(size)], detail="low")) for size in EDGES)
    assert scores(record) == pytest.approx(expected, abs=0.004)
    assert scores(speck) != pytest.approx(expected, abs=0.004)
    assert record.memory.exact == PROFILES_WITHOUT_WEIGHTS
    assert record.images[0].tokens == planned.images[0].tokens
    assert record.usage.prompt_tokens <= planned.usage.prompt_tokens
    for size, (image,) in zip(EDGES, (one.images for one in (speck, *slivers)), strict=True):
        assert (image.width, image.height) == size
        assert min(image.used_width, image.used_height, image.tokens) >= 1


@pytest.mark.parametrize("family", ["minicpmv46", "hunyuanocr"])
def test_each_image_has_its_number_even_if_it_was_seen_before(pairs, family):
    images = [noise(NATIVE[family], seed) for seed in (0, 1, 0)]
    expected, tokens = oracle.reference(pairs(family), OPENING, images, CLOSING)
    record = ask(pairs(family), images, top_logprobs=10, max_tokens=1, kernels="engine")
    assert scores(record) == pytest.approx(sorted(expected, reverse=True)[:10], abs=0.002)
    assert record.usage.prompt_tokens == tokens


def test_the_plan_has_room_for_numbers_of_two_digits(pairs):
    images, prompt = [noise((56, 56))] * 14, "What? " * 100  # Long enough to be counted exactly.
    with runner_for(pairs("minicpmv46"), max_tokens=1) as runner:
        question = request(runner, images, prompt)
        one, many = (runner.plan(request(runner, images[:count], prompt)).usage.prompt_tokens for count in (1, 14))
        none, actual = runner.plan(request(runner, [], prompt)).usage.prompt_tokens, running.run(runner, question)
    assert actual.usage.prompt_tokens <= many == none + 14 * (one - none) + 4


@pytest.mark.parametrize(
    ("family", "size"), [("step3", (400, 4000)), ("step3", (1920, 1080)), ("internvl", (9000, 60))]
)
def test_a_shape_that_the_profile_lacks_is_padded(pairs, family, size):
    with runner_for(pairs(family), plan_only=True) as runner:
        question = request(runner, [Image.new("RGB", size, "white")])
        ((bitmap,),) = pixels.render_images(runner.pair, runner._plan(question), [], keep_helper=False)
        (seen,) = runner.plan(question).images
    box = Image.frombytes("RGB", (bitmap.width, bitmap.height), bitmap.pixels).getbbox()
    assert box[2] / box[3] == pytest.approx(size[0] / size[1], rel=0.04)
    assert seen.used_width / seen.used_height == pytest.approx(size[0] / size[1], rel=0.04)
    assert seen.used_width <= box[2]


def test_tokens_that_the_model_suppresses_are_never_written(tmp_path):
    language = scripted_model("Hi!")
    language.contents["output.weight"][ord("!"), ord("H")] = 0.5  # Its second choice.
    language.keys["tokenizer.ggml.suppress_tokens"] = [ord("i")]
    files = make_pair(tmp_path, language=language)
    with runner_for(files) as runner:
        for options in ({}, {"temp": 0.2, "seed": 1}, {"grammar": 'root ::= "H" [i!]+'}):
            assert running.run(runner, request(runner, **options)).text == "H!"


def test_smolvlm_answers_about_slivers_and_specks(pairs):
    with runner_for(pairs("smolvlm"), Workload(keep_encoder_loaded=True), max_tokens=1) as runner:
        assert [running.run(runner, request(runner, [noise(size)])).images[0].tokens for size in EDGES] == [
            64,
            320,
            320,
        ]


def test_a_non_causal_image_longer_than_the_micro_batch(tmp_path):
    files = make_pair(tmp_path, "gemma3", vision={"image_size": 448, "pool": 1})
    assert ask(files, [noise()], ubatch_size=64).images[0].tokens == 1024


def test_a_plan_that_is_too_short_is_made_again(tiny):
    with runner_for(tiny, max_tokens=200, ignore_eos=True) as runner:
        grid = runner.pair.vision.geometry
        object.__setattr__(grid, "token_terms", (0, 0, 0, 1))
        question = request(runner, [noise((560, 560))])
        planned, record = runner.plan(question), running.run(runner, question)
    assert record.usage.prompt_tokens > planned.usage.prompt_tokens + 300
    assert record.usage.completion_tokens == 200


def test_any_text_architecture_has_a_true_plan(tmp_path):
    record = ask(make_pair(tmp_path, "smolvlm", text={"architecture": "smollm3"}), [noise()], ignore_eos=True)
    assert (record.usage.completion_tokens, record.memory.exact) == (6, PROFILES_WITHOUT_WEIGHTS)


@pytest.mark.parametrize("weights", ["Q8_0", "Q4_0", "Q4_K", "BF16"])
def test_weight_types(tmp_path, weights):
    options = {"width": 256, "weights": weights}
    assert ask(make_pair(tmp_path, text=options, vision=options), [noise()], top_logprobs=1).finish_reason


def test_shards_answer_like_the_whole(tmp_path, tiny):
    _, second = text_model("qwen2vl").write_shards(tmp_path / "m.gguf", 2)
    assert scores(ask(Files(second, tiny.mmproj), [noise()], top_logprobs=5)) == scores(
        ask(tiny, [noise()], top_logprobs=5)
    )


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_a_long_prompt_is_the_same_across_prefill_boundaries(tmp_path, architecture):
    files, prompt = make_pair(tmp_path, "llava15", text={"architecture": architecture}), "A line of text. " * 350
    usual, other = (ask(files, [], prompt, top_logprobs=10, max_tokens=1, ubatch_size=size) for size in (512, 300))
    assert usual.usage.prompt_tokens > 5600
    assert scores(usual) == pytest.approx(scores(other), abs=0.004)
