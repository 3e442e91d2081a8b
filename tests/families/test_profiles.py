"""Where a profile comes from, what is kept of it, and what becomes of files that the engine refuses."""

import pytest

from tests.asking import ask, noise, plan
from tests.kit import Files, make_pair, projector, text_model
from tests.kit.profiles import profiled_pair
from tests.program import vlmcli
from tests.sabotage import named, sabotage
from tests.systems import PROFILES_WITHOUT_WEIGHTS
from vlmcli.errors import ModelError
from vlmcli.families.geometry import Size
from vlmcli.session.startup import profiles
from vlmcli.session.startup.link import Link

WITHOUT_SYMBOLS = "from vlmcli.engine.child.llama import private; private.function = lambda name: None"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMCLI_PROFILE_DIR", str(tmp_path / "profiles"))
    return tmp_path / "profiles"


def written(folder, text, vision):
    return Files(text.write(folder / "model.gguf", sparse=True), vision.write(folder / "mmproj.gguf", sparse=True))


def refusal(files):
    with pytest.raises(ModelError) as caught:
        profiled_pair(files)
    return str(caught.value)


def test_a_profile_serves_any_file_with_that_header_until_it_is_damaged(tmp_path, store, monkeypatch):
    first = plan(make_pair(tmp_path / "sparse", "llava15", sparse=True), ["640x480"])
    whole = make_pair(tmp_path / "whole", "llava15")
    with monkeypatch.context() as patch:
        patch.setattr(Link, "child", lambda _: pytest.fail("the engine was started"))
        assert plan(whole, ["640x480"]).memory.parts == first.memory.parts
    profile, rates = store.iterdir()
    for entry in (profile, rates):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert plan(whole, ["640x480"]).memory.parts == first.memory.parts


def test_a_stored_profile_can_name_no_other_class(tmp_path):
    path = tmp_path / "entry"
    path.write_bytes(b"cos\ngetcwd\n(tR.")
    assert profiles._read(path) is None


@pytest.mark.parametrize("side", ["text", "vision"])
def test_an_unknown_type_is_unsupported_not_damaged(tmp_path, side):
    text, vision = text_model("hologram" if side == "text" else "llama"), projector("lfm2")
    vision.keys["clip.projector_type"] = "hologram" if side == "vision" else "lfm2"
    message = refusal(written(tmp_path, text, vision))
    assert all(word in message for word in ("'hologram'", "unsupported", "model.gguf" if side == "text" else "mmproj"))


def test_a_missing_tensor_is_named(tmp_path):
    vision = projector("paddleocr")
    del vision.tensors["mm.2.bias"]
    message = refusal(written(tmp_path, text_model(), vision))
    assert "mmproj.gguf cannot be used" in message
    assert "mm.2.bias" in message


@pytest.mark.parametrize("side", ["model", "mmproj"])
def test_a_crash_while_profiling_is_a_refusal_of_that_file(tmp_path, side):
    text, vision = text_model(heads=4, kv_heads=3 if side == "model" else 2), projector("paddleocr")
    vision.matrix("v.blk.1.attn_out", 32 + (side == "mmproj"), 32)
    outcome = vlmcli("plan", "--size", "640x480", *written(tmp_path, text, vision).flags, expect=4)
    assert f"{side}.gguf cannot be used" in outcome.err
    assert named("SIGABRT") in outcome.err


def test_a_projector_of_another_width_is_not_paired(tmp_path):
    files = written(tmp_path, text_model(), projector("paddleocr", output=96))
    assert all(word in refusal(files) for word in ("mmproj.gguf", "96 wide", "takes 128"))
    beside = profiled_pair(files, mmproj=None)
    assert beside.projector is None
    assert "96 wide" in str(beside.fault)
    projector("paddleocr").write(tmp_path / "other.gguf", sparse=True)
    assert profiled_pair(files, mmproj=None).family.header.path.name == "other.gguf"


def test_without_the_private_symbols_the_public_way_gives_the_same_plan(pairs, tmp_path, monkeypatch):
    files = pairs("qwen35")
    usual = profiled_pair(files)
    monkeypatch.setenv("VLMCLI_PROFILE_DIR", str(tmp_path / "profiles"))
    sabotage(tmp_path, monkeypatch, "profiling.measure.Measure.__getattribute__", WITHOUT_SYMBOLS)
    record = ask(files, [noise()])
    assert ("they were read" in record.notices[0]) == PROFILES_WITHOUT_WEIGHTS
    assert not record.memory.exact
    public = profiled_pair(files)
    assert public.vision.geometry == usual.vision.geometry
    for area in (Size(640, 480).area, Size(2048, 2048).area):
        assert public.vision.cost(area) == pytest.approx(usual.vision.cost(area), rel=0.05)
    assert sum(public.language.cache_bytes(8192, 4, 512)) == pytest.approx(
        sum(usual.language.cache_bytes(8192, 4, 512)), rel=0.02
    )
