"""Every prediction from a profile is held to what the real engine does."""

import random
import sys

import pytest

from tests.kit import FAMILIES, OTHER_FAMILIES, make_pair, oracle
from tests.kit.profiles import profiled_pair
from vlmcli.engine.child.llama import private
from vlmcli.engine.job_protocol import Text
from vlmcli.families import engine_types
from vlmcli.families.geometry import Size
from vlmcli.families.grid import Grid
from vlmcli.models.pairing import open_pair
from vlmcli.planning.detail import detail_range
from vlmcli.settings import Settings

EDGES = [Size(1, 1), Size(10000, 1), Size(1, 10000), Size(42, 70), Size(4132, 5858)]
DRAWN_SLOWLY = ("granite4", "step3")  # The engine draws their pieces even without pixels.


def image_tokens(chunks):
    return sum(chunk for chunk in chunks if isinstance(chunk, int))


def sizes_for(family):
    dice = random.Random(family)
    count = 6 if family in DRAWN_SLOWLY else 150
    return [Size(*(round(2 ** dice.uniform(5, 12.5)) for _ in "wh")) for _ in range(count)]


@pytest.mark.parametrize("family", [family for family in (*FAMILIES, *OTHER_FAMILIES) if family != "smolvlm"])
def test_the_engine_makes_the_planned_tokens_of_what_it_is_handed(pairs, family):
    pair, dice = profiled_pair(pairs(family)), random.Random(0)
    with oracle.chunker(pairs(family), pair.vision.load_limits) as chunks_of:
        for size in EDGES + sizes_for(family):
            detail = detail_range(pair, size, Settings(detail=dice.choice(["low", "auto", "auto", "high"])))
            cap = dice.choice([dice.randrange(2000), 20000])
            view = detail.within(cap)
            chunks = chunks_of(view.pixels)
            assert image_tokens(chunks) == view.tokens <= max(cap, detail.least.tokens), (size, view)
            assert sum(len(chunk) for chunk in chunks if isinstance(chunk, list)) <= view.marker_tokens


@pytest.mark.parametrize("family", FAMILIES)
def test_high_detail_has_the_tokens_of_the_engines_own_preprocessing(pairs, family):
    """A picture close to where a tiled model changes its grid may fall on the other side."""
    geometry = profiled_pair(pairs(family)).vision.geometry
    sizes = [size for size in sizes_for(family) if max(size) < 8 * min(size)]
    common = [Size(640, 480), Size(1920, 1080), Size(4032, 3024), Size(2480, 3508), Size(1024, 1024)]
    with oracle.chunker(pairs(family)) as chunks_of:
        ratios = [geometry.high_view(size).tokens / image_tokens(chunks_of(size)) for size in common + sizes]
    if isinstance(geometry, Grid) or family == "smolvlm":
        assert set(ratios) == {1}
    assert ratios[: len(common)] == pytest.approx([1] * len(common), rel=0.03)
    assert sum(abs(ratio - 1) > 0.05 for ratio in ratios) <= len(ratios) // 8


@pytest.mark.parametrize("size", [Size(640, 480), Size(300, 1000), Size(900, 900)])
def test_smolvlm_separators_are_the_engines_own(smolvlm, size):
    tiles = open_pair(smolvlm.model, smolvlm.mmproj).family.geometry
    view = tiles.high_view(size)
    with oracle.chunker(smolvlm) as chunks_of:
        expected = [unit for chunk in chunks_of(size) for unit in (chunk if isinstance(chunk, list) else [b""])]
        parts = [Text(cut, trusted=True) if isinstance(cut, str) else b"" for cut in tiles.cuts(view)]
        assert chunks_of.model.prompt_units(parts) == expected
    assert len(expected) - view.passes <= view.marker_tokens


@pytest.mark.parametrize(("family", "flash"), [("qwen25vl", True), ("qwen3vl", False), ("gemma4", False)])
def test_buffers_at_sizes_that_were_not_measured(tmp_path, family, flash):
    vision = {"width": 192, "heads": 3, "feed_forward": 544, "layers": 5}
    # The oracle's warm-up would size the shared buffer for sound, which vlmcli never encodes.
    vision |= {"audio_width": 0} if family == "gemma4" else {}
    text = {"width": 256, "heads": 4, "feed_forward": 900, "layers": 7, "window": 512}
    files = make_pair(tmp_path, family, vision=vision, text=text, sparse=True)
    pair = profiled_pair(files, flash_attn="on" if flash else "off")
    for tokens in (81, 169, 900):
        side, allocated = oracle.encoder_buffer(files, flash, tokens)
        assert 0.99 * allocated <= pair.vision.cost(side**2).buffer <= 1.06 * allocated
    compute, cache = oracle.text_buffers(files.model, context=5120, sequences=2, micro_batch=200, flash=flash)
    assert 0.98 * compute <= pair.language.buffers.at(200, 5120, 2) <= 1.1 * compute
    assert sum(pair.language.cache_bytes(5120, 2, 200)) == pytest.approx(cache, rel=0.01)


@pytest.mark.parametrize("family", ["qwen35", "lfm2", "gemma3", "glmocr", "qwen3moe"])
def test_caches_and_recurrent_states(pairs, family):
    _, cache = oracle.text_buffers(pairs(family).model, context=16384, sequences=9, micro_batch=1024)
    assert sum(profiled_pair(pairs(family)).language.cache_bytes(16384, 9, 1024)) == pytest.approx(cache, abs=2**14)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere some are not exported, and the public way is taken")
def test_the_private_symbols_are_those_of_the_pinned_engine():
    assert [name for name in private.SYMBOLS if private.function(name) is None] == []
    assert private.mixes_batches("llama")
    assert not private.mixes_batches("cogvlm")
    assert not private.mixes_batches("hologram")


def test_the_tensor_types_are_all_of_the_engines():
    assert oracle.tensor_types() == engine_types.TENSOR_TYPES
