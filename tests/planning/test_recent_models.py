"""Models whose limits and caches are the engine's to know: their headers do not tell, or mislead."""

import pytest

from tests.asking import ask, noise, plan, scores
from tests.kit.published import gemma4_e2b, qwen35_27b
from vlmcli.system.units import MIB

PAGE = "4132x5858"


def seen(files, size, **options):
    (image,) = plan(files, [size], **({"ram": "64G"} | options)).images
    return image


def test_gemma4_merges_by_three_and_takes_70_to_1120_tokens(pairs):
    files = pairs("gemma4")
    page = seen(files, PAGE)
    assert (page.used_width, page.used_height, page.tokens, page.limited_by) == (1344, 1872, 1092, "model")
    assert 1050 < seen(files, PAGE, image_max_tokens=1120).tokens <= 1120
    assert 70 <= seen(files, "100x75").tokens <= 90


@pytest.mark.parametrize(("family", "photo", "strip"), [("hunyuanocr", 282, 298), ("paddleocr", 154, 162)])
def test_an_image_size_that_is_a_maximum_is_no_floor(pairs, family, photo, strip):
    record = plan(pairs(family), ["320x240"], ram="200M")
    assert (record.images[0].tokens, record.images[0].limited_by) == (photo, None)
    assert seen(pairs(family), "320x64").tokens == strip


@pytest.mark.parametrize(("family", "tokens"), [("dotsocr", 14200), ("glmocr", 4028)])
def test_an_ocr_model_gets_its_own_limit(pairs, family, tokens):
    page = seen(pairs(family), PAGE)
    assert (page.tokens, page.limited_by) == (tokens, "model")
    assert page.used_width * page.used_height == tokens * 28 * 28


def test_only_every_fourth_layer_of_qwen35_has_a_kv_cache(tmp_path):
    parts = plan(qwen35_27b(tmp_path), [], ctx_size=32768, ram="64G").memory.parts
    states = 48 * (48 * 128 * 128 + 3 * (2 * 16 + 48) * 128) * 4
    assert parts["kv_cache"] == 16 * 32768 * 4 * 256 * 2 * 2 + states
    assert parts["kv_cache"] / MIB == pytest.approx(2200, rel=0.01)


def test_gemma4_has_short_heads_in_its_windows_and_shares_caches(tmp_path):
    parts = plan(gemma4_e2b(tmp_path), [], ctx_size=32768, ram="64G").memory.parts
    assert parts["kv_cache"] == (3 * 32768 * 512 + 12 * 1024 * 256) * 2 * 2


def test_granite4_reads_a_cached_embedding_at_its_full_width(pairs):
    options = {"images": [noise((384, 300))], "top_logprobs": 5, "max_tokens": 1}
    fresh = ask(pairs("granite4"), no_cache=True, system_prompt="Second.", **options)
    ask(pairs("granite4"), system_prompt="First.", **options)
    cached = ask(pairs("granite4"), system_prompt="Second.", **options)
    assert (cached.usage.cached_tokens, cached.attempts) == (0, 1)
    assert scores(cached) == scores(fresh)
