"""Every prediction about a family is held to what the real engine does."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.kit import FAMILIES, make_pair, oracle, text_model
from vlmcli.engine.install import library_dir
from vlmcli.engine.job_protocol import Text
from vlmcli.families import engine_types
from vlmcli.families.geometry import Size
from vlmcli.families.text import Batch
from vlmcli.models.pairing import open_pair
from vlmcli.planning.detail import detail_range
from vlmcli.settings import Settings

MEASURED = [family for family in FAMILIES if family != "lfm2"]
SIDES = st.one_of(st.integers(1, 700), st.integers(1, 6000))
SIZES = st.builds(Size, SIDES, SIDES)


def image_tokens(chunks):
    return sum(chunk for chunk in chunks if isinstance(chunk, int))


@pytest.mark.parametrize("family", MEASURED)
def test_high_detail_has_the_tokens_of_the_engines_own_preprocessing(pairs, family):
    predicted = open_pair(pairs(family).model, None).family
    with oracle.chunker(pairs(family)) as chunks_of:

        @given(SIZES.filter(lambda size: max(size) < 40 * min(size)))
        @example(Size(4132, 5858))
        @example(Size(640, 480))
        @example(Size(42, 70))
        @example(Size(1, 1))
        def check(size):
            assert predicted.high_view(size).tokens == image_tokens(chunks_of(size))

        check()


@pytest.mark.parametrize("family", [family for family in MEASURED if family != "smolvlm"])
def test_the_engine_makes_the_planned_tokens_of_what_it_is_handed(pairs, family):
    pair = open_pair(pairs(family).model, None)
    with oracle.chunker(pairs(family), pair.family.load_limits) as chunks_of:

        @given(SIZES, st.sampled_from(["low", "auto", "high"]), st.integers(0, 5000))
        @example(Size(10000, 1), "auto", 5000)
        @example(Size(1, 10000), "high", 100)
        def check(size, detail, cap):
            wish = detail_range(pair, size, Settings(detail=detail))
            view = wish.within(cap)
            chunks = chunks_of(view.pixels)
            assert image_tokens(chunks) == view.tokens <= max(cap, wish.least.tokens)
            assert sum(len(chunk) for chunk in chunks if isinstance(chunk, list)) <= view.marker_tokens

        check()


@pytest.mark.parametrize("size", [Size(640, 480), Size(300, 1000), Size(900, 900)])
def test_smolvlm_separators_are_the_engines_own(smolvlm, size):
    family = open_pair(smolvlm.model, smolvlm.mmproj).family
    view = family.high_view(size)
    with oracle.chunker(smolvlm) as chunks_of:
        expected = [unit for chunk in chunks_of(size) for unit in (chunk if isinstance(chunk, list) else [b""])]
        parts = [Text(cut, trusted=True) if isinstance(cut, str) else b"" for cut in family.cuts(view)]
        assert chunks_of.model.prompt_units(parts) == expected
    assert len(expected) - view.passes <= view.marker_tokens


@pytest.mark.parametrize("flash", [True, False])
@pytest.mark.parametrize("family", MEASURED)
def test_encoder_buffer(tmp_path, family, flash):
    vision = {"width": 192, "heads": 3, "feed_forward": 544, "layers": 9}
    vision |= {"deep_layers": (2, 4, 6)} if family == "qwen3vl" else {}
    files = make_pair(tmp_path, family, vision=vision, text={"width": 256, "layers": 4}, sparse=True)
    side, allocated = oracle.encoder_buffer(files, flash, 900 if "qwen" in family else -1)
    cost = open_pair(files.model, files.mmproj).family.encoder_cost(Size(side, side), flash)
    assert 0.96 * allocated <= cost.buffer <= 1.1 * allocated


@pytest.mark.parametrize("flash", [True, False])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen2vl", "qwen3vl", "phi2", "phi3", "gemma3"])
def test_language_buffers(tmp_path, architecture, flash):
    draft = text_model(architecture, width=256, heads=8, feed_forward=900, layers=7, window=512, deep_layers=3)
    path = draft.write(tmp_path / "model.gguf", sparse=True)
    compute, cache = oracle.text_buffers(path, context=4096, sequences=2, micro_batch=512, flash=flash)
    text = open_pair(path, None).text
    assert text.cost(4096, 2, 512, flash, (Batch(512, 4096),)).buffer == pytest.approx(compute, rel=0.04)
    assert sum(text.kv_bytes(4096, 2, 512)) == pytest.approx(cache, rel=0.01)


def test_the_lists_of_types_are_the_engines():
    def library(name):
        return min(library_dir().glob(f"*{name}.*")).read_bytes()

    llama, mtmd = library("llama"), library("mtmd")
    assert [name for name in engine_types.TEXT_ARCHITECTURES if name.encode() not in llama] == []
    assert [name for name in engine_types.VISION_PROJECTORS if name.encode() not in mtmd] == []
    assert set(engine_types.UNMIXED_ARCHITECTURES) < set(engine_types.TEXT_ARCHITECTURES)
    for number, known in engine_types.TENSOR_TYPES.items():
        assert oracle.tensor_type(number) == known
