import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.asking import plan
from tests.kit import make_pair
from tests.program import vlmcli
from vlmcli.errors import ContextError, DoesNotFitError
from vlmcli.families.geometry import Size
from vlmcli.planning.tiling import tile_boxes
from vlmcli.system.units import MIB


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """A real encoder's width and heads, on a model whose header declares a very long context."""
    vision = {"width": 1280, "heads": 16, "feed_forward": 5120}
    text = {"width": 1024, "layers": 8, "heads": 8, "feed_forward": 4096, "context": 262144}
    return make_pair(tmp_path_factory.mktemp("qwen"), vision=vision, text=text, sparse=True)


def sizes(record):
    return [(image.used_width, image.used_height, image.tokens, image.limited_by) for image in record.images]


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ("640x480", {}, (1024, 512, 192, None)),
        ("500x300", {}, (512, 512, 64, None)),
        ("640x480", {"detail": "low"}, (512, 512, 64, "user")),
        ("640x480", {"detail": "high"}, (2048, 1536, 832, None)),
        ("4132x5858", {}, (1536, 2048, 832, "model")),
        ("4132x5858", {"image_max_tokens": 400}, (1024, 1024, 320, "user")),
        ("500x300", {"image_min_tokens": 100}, (1024, 512, 192, None)),
        ("2000x2000", {"resize": "1024x512"}, (1024, 512, 192, "user")),
    ],
)
def test_smolvlm_detail(pairs, size, options, expected):
    assert sizes(plan(pairs("smolvlm"), [size], **options)) == [expected]


def test_a_bound_by_hand_replaces_the_models_limit(qwen):
    assert 8000 < plan(qwen, ["4132x5858"], image_max_tokens=8192, ram="20G").images[0].tokens <= 8192
    assert plan(qwen, ["280x280"], image_max_tokens=8192).images[0].tokens == 100
    assert plan(qwen, ["2800x2800"], image_max_tokens=4).images[0].tokens == 4


def test_a_bound_that_the_family_cannot_keep_is_reported(pairs):
    assert "at least 576 tokens" in plan(pairs("llava15"), ["300x300"], image_max_tokens=100).notices[0]
    assert "at most 576 tokens" in plan(pairs("llava15"), ["300x300"], image_min_tokens=1000).notices[0]


def test_more_memory_never_gives_less_and_is_used(qwen):
    records = [plan(qwen, ["2592x1944"], flash_attn="off", ram=f"{ram}M") for ram in range(450, 3000, 170)]
    tokens = [record.images[0].tokens for record in records]
    assert tokens == sorted(set(tokens))
    for record in records:
        assert 0.9 * record.memory.budget_ram_bytes < record.memory.estimated_ram_bytes
        assert sum(record.memory.parts.values()) == record.memory.estimated_ram_bytes <= record.memory.budget_ram_bytes
        assert record.images[0].limited_by == "memory"
        assert record.images[0].used_width / record.images[0].used_height == pytest.approx(4 / 3, rel=0.1)


@pytest.mark.parametrize("options", [{}, {"fit": "error"}, {"image_min_tokens": 900}, {"vram": "200M"}])
def test_the_named_budget_works_and_is_the_least(qwen, options):
    options = options | {"flash_attn": "off"}
    with pytest.raises(DoesNotFitError) as caught:
        plan(qwen, ["1400x1400"], ram="120M", **options)
    named = int(re.search(r"--ram (\d+)M", str(caught.value))[1])
    assert caught.value.budget_bytes == 120 * MIB
    least = 2500 if "fit" in options else options.get("image_min_tokens", 1)
    assert plan(qwen, ["1400x1400"], ram=f"{named}M", **options).images[0].tokens >= least
    with pytest.raises(DoesNotFitError):
        plan(qwen, ["1400x1400"], ram=f"{named - 3}M", **options)


def test_the_context_is_sized_to_the_job_and_gives_way_before_detail(qwen):
    assert plan(qwen, ["560x560"], ram="500M").usage.context == 1536
    assert plan(qwen, ["560x560"], ram="20G", ctx_size=0).usage.context == 262144
    record = plan(qwen, ["560x560"], ram="500M", ctx_size=0)
    assert sizes(record) == [(560, 560, 400, None)]
    assert "does not fit the memory" in record.notices[0]


def test_images_share_a_context_fairly(qwen):
    record = plan(qwen, ["140x140"] + ["1400x1400"] * 10, ctx_size=2048, max_tokens=100)
    small, *large = sizes(record)
    assert small == (140, 140, 25, None)
    assert set(large) == {(364, 364, 169, "context")}
    assert len(record.notices) == 10


def test_what_cannot_fit_the_context_is_counted(qwen, pairs):
    with pytest.raises(ContextError, match=r"6336 for the images.*-c allows 2048") as caught:
        plan(pairs("llava15"), ["300x300"] * 11, ctx_size=2048)
    assert plan(pairs("llava15"), ["300x300"] * 11, ctx_size=caught.value.needed_tokens).usage.context > 6336
    with pytest.raises(ContextError):
        plan(qwen, [], "word " * 200, ctx_size=256)


def test_a_long_prompt_is_planned_by_its_tokens_and_not_its_bytes(smolvlm):
    record = plan(smolvlm, ["800x16000"], "picture " * 500, ctx_size=2048, fit="tile")
    assert 500 < record.usage.prompt_tokens / len(record.tiles) < 2048


def test_a_strip_keeps_its_shape_and_is_read_in_pieces_that_go_across_it(pairs):
    record = plan(pairs("smolvlm"), ["800x16000"])
    assert sizes(record) == [(103, 2048, 320, "model")]
    assert "--" not in record.notices[0]  # Every command shows this notice, and no option suits them all.
    tiled = plan(pairs("smolvlm"), ["800x16000"], fit="tile")
    assert {(tile.box[0], tile.box[2], tile.box[3] - tile.box[1]) for tile in tiled.tiles} == {(0, 800, 2048)}
    assert not tiled.images[0].downscaled


def test_notices_about_size_are_news_and_make_sense(pairs):
    for options in ({"detail": "low"}, {"resize": "300x200"}, {"image_max_tokens": 64}):
        record = plan(pairs("smolvlm"), ["640x288"], **options)
        assert (record.images[0].limited_by, record.notices) == ("user", [])
    (notice,) = plan(pairs("smolvlm"), ["640x288"], ctx_size=200, max_tokens=20).notices
    assert "(640x288) is seen whole, but with its width squeezed, at 512x512" in notice


def test_a_notice_tells_a_files_own_size_from_that_of_its_crop(pairs, picture):
    options = ["plan", picture("full.png", (1440, 2700)), "-m", pairs("smolvlm").model]
    shown = vlmcli(*options, "--crop", "0,0,1400,2600")
    assert "full.png (1440x2700, cropped to 1400x2600) is seen whole, but with its height squeezed" in shown.err
    assert "1440x2700 cropped to 1400x2600 -> 1536x2048" in shown.out
    assert "tokens for each request; all the prompts together take" in vlmcli(*options, "--fit", "tile").out


def test_the_default_answer_length_gives_way_in_a_small_context(qwen):
    assert plan(qwen, ["280x280"], ctx_size=512).images[0].tokens == 100


@given(st.builds(Size, st.integers(1, 5000), st.integers(1, 5000)), st.builds(Size, *[st.integers(200, 900)] * 2))
def test_pieces_cover_the_page_and_overlap(size, piece):
    boxes = tile_boxes(size, piece)
    for axis in (0, 1):
        spans = sorted({(box[axis], box[axis + 2]) for box in boxes})
        assert (spans[0][0], spans[-1][1]) == (0, size[axis])
        assert all(end - start <= piece[axis] for start, end in spans)
        assert all(one[1] - other[0] >= piece[axis] // 8 - 1 for one, other in pairwise(spans))
