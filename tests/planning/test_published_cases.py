"""The cases in which other tools asked for more memory than there was."""

import pytest

from tests.asking import plan
from tests.kit import make_pair
from tests.kit.profiles import profiled_pair
from tests.kit.published import qwen2_vl_7b
from vlmcli.errors import DoesNotFitError
from vlmcli.system.units import GIB, MIB

PAGE = "4132x5858"
METAL_BUFFER = 21_743_271_936


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return qwen2_vl_7b(tmp_path_factory.mktemp("7b"))


def test_the_stand_in_has_the_published_sizes(qwen):
    pair = profiled_pair(qwen)
    assert pair.text.header.weight_bytes / MIB == pytest.approx(4460.45, abs=0.01)
    assert pair.family.header.weight_bytes / MIB == pytest.approx(2577.82, abs=0.01)
    assert sum(pair.language.cache_bytes(4096, 1, 512)) == 224 * MIB


@pytest.mark.parametrize(("flash", "least", "reason"), [("on", 4000, "model"), ("off", 1500, "memory")])
def test_the_page_on_an_11_gib_gpu(qwen, flash, least, reason):
    record = plan(qwen, [PAGE], vram="11117M", ram="16G", flash_attn=flash)
    (image,) = record.images
    assert least <= image.tokens <= 4096
    assert (image.downscaled, image.limited_by) == (True, reason)
    assert (record.model.backend, record.model.mmproj_backend, record.model.gpu_layers) == ("cuda", "cuda", 29)
    assert record.memory.estimated_vram_bytes <= record.memory.budget_vram_bytes == 11117 * MIB


def test_the_size_that_worked_is_kept(qwen):
    (image,) = plan(qwen, ["1131x1600"], vram="11117M", ram="16G", flash_attn="off").images
    assert (image.used_width, image.used_height, image.downscaled) == (1120, 1596, False)


def test_metal_gets_no_tensor_beyond_its_largest_buffer(qwen):
    options = {"backend": "metal", "ram": "128G", "flash_attn": "off", "image_max_tokens": 8000}
    assert plan(qwen, ["1978x2806"], **options).images[0].tokens == 7100
    (image,) = plan(qwen, ["1978x2806"], max_buffer=METAL_BUFFER, **options).images
    assert 0.95 * METAL_BUFFER < 16 * (4 * image.tokens) ** 2 * 4 <= METAL_BUFFER
    assert image.limited_by == "memory"


def test_unified_memory_counts_once(qwen):
    memory = plan(qwen, ["640x480"], backend="metal", ram="16G").memory
    assert 4460 * MIB < memory.estimated_ram_bytes < 5.5 * GIB
    with pytest.raises(DoesNotFitError):
        plan(qwen, ["640x480"], backend="metal", ram="4G", vram="16G")


def test_work_leaves_the_gpu_only_as_far_as_it_must(qwen):
    records = [plan(qwen, [PAGE], vram=vram, ram="16G") for vram in ("6G", "4G", "2G", "100M")]
    layers = [record.model.gpu_layers for record in records]
    assert layers[0] == 29 > layers[1] > layers[2] > layers[3] == 0
    assert [record.model.mmproj_backend for record in records] == ["cuda", "cuda", "cpu", "cpu"]
    assert all(record.images[0].tokens > 4000 for record in records)
    assert all(record.memory.estimated_vram_bytes <= record.memory.budget_vram_bytes for record in records)
    assert f"Only {layers[2]} of 29 layers" in " ".join(records[2].notices)
    assert "projector does not fit" in " ".join(records[2].notices)


def test_the_flags_for_offload_are_followed(qwen):
    model = plan(qwen, ["640x480"], vram="24G", ram="16G", n_gpu_layers=10, no_mmproj_offload=True).model
    assert (model.gpu_layers, model.mmproj_backend) == (10, "cpu")


def test_moondream2(tmp_path):
    text = {"width": 2048, "layers": 24, "heads": 32, "feed_forward": 8192, "context": 2048, "template": None}
    record = plan(make_pair(tmp_path, "moondream", text=text, sparse=True), ["800x600"], ctx_size=2048, ram="8G")
    assert (record.images[0].tokens, record.memory.parts["kv_cache"]) == (729, 384 * MIB)
    assert "moondream format" in record.notices[0]
