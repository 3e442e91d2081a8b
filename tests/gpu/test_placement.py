"""What goes on a real GPU, and that it computes there what the CPU does."""

import re

import pytest

from tests.asking import ask, noise, plan, scores
from tests.kit import make_pair
from tests.program import vlmcli
from vlmcli.system.units import MIB

SHAPE = {"width": 512, "heads": 8, "layers": 6, "feed_forward": 1024}
EVERY_LAYER = SHAPE["layers"] + 1
ENCODER = {"width": 64}  # A head of a size that every backend has a flash attention kernel for.


@pytest.fixture(scope="module")
def files(gpu, tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("gpu"), text=SHAPE | {"weights": "Q4_0"}, vision=ENCODER)


@pytest.fixture
def run(files, tmp_path):
    noise().save(tmp_path / "a.png")
    line = ["run", tmp_path / "a.png", "-p", "What?", *files.flags, "-n", 2, "-t", 2, "-c", 1024, "--json", "-v"]
    return lambda *flags: vlmcli(*line, *flags)


def logged(outcome, gpu, what):
    """The last size of this buffer on the device: earlier ones are from asking without weights."""
    return float(re.findall(rf"{gpu['name']}\S* +{what} buffer size = +([\d.]+) MiB", outcome.err)[-1]) * MIB


def test_doctor_finds_the_device_and_no_problem(gpu):
    assert 0 < gpu["free"] <= gpu["total"]
    assert vlmcli("doctor", "--json").record["problems"] == []


@pytest.mark.parametrize(("family", "flash"), [("qwen2vl", "on"), ("qwen3vl", "off"), ("smolvlm", "on")])
def test_it_scores_tokens_as_the_cpu_does(gpu, tmp_path, family, flash):
    files = make_pair(tmp_path, family, text=SHAPE, vision=ENCODER)
    options = {"top_logprobs": 5, "flash_attn": flash, "max_tokens": 1, "no_cache": True, "detail": "low"}
    on_gpu, on_cpu = (ask(files, [noise()], backend=backend, **options) for backend in (gpu["backend"], "cpu"))
    model = on_gpu.model
    assert (model.backend, model.mmproj_backend, model.gpu_layers) == (gpu["backend"], gpu["backend"], EVERY_LAYER)
    assert (on_gpu.attempts, on_cpu.model.backend) == (1, "cpu")
    assert scores(on_gpu) == pytest.approx(scores(on_cpu), abs=0.03)


@pytest.mark.parametrize("layers", [EVERY_LAYER, 3])
def test_the_plan_has_the_buffers_that_the_engine_reports(gpu, run, layers):
    outcome = run("-ngl", layers, "--no-mmproj-offload")
    model, parts = outcome.record["model"], outcome.record["memory"]["vram_parts"]
    assert (model["gpu_layers"], model["mmproj_backend"], outcome.record["attempts"]) == (layers, "cpu", 1)
    assert f"offloaded {layers}/{EVERY_LAYER} layers" in outcome.err
    assert parts["model_weights"] == pytest.approx(logged(outcome, gpu, "model"), abs=0.1 * MIB)
    assert parts["kv_cache"] == pytest.approx(logged(outcome, gpu, "KV"), abs=0.1 * MIB)
    assert -0.01 * MIB <= parts["model_buffers"] - logged(outcome, gpu, "compute") <= 4 * MIB


def test_layers_that_stay_behind_are_not_repacked_so_that_the_gpu_can_borrow_them(run):
    sizes = dict(re.findall(r"(\w+) +model buffer size = +(?!0.00)([\d.]+)", run("-ngl", 3).err))
    assert len(sizes) > 1
    assert not sizes.keys() & {"CPU_REPACK", "AMX"}


def test_a_small_budget_leaves_layers_on_the_cpu(gpu, tmp_path):
    files = make_pair(tmp_path, text=SHAPE | {"feed_forward": 8192}, vision=ENCODER)
    budget = plan(files, [noise()], max_tokens=6).memory.estimated_vram_bytes - 60 * MIB
    record = ask(files, [noise()], vram=f"{budget // MIB}M")
    assert 0 < record.model.gpu_layers < EVERY_LAYER
    assert record.attempts == 1
    assert record.memory.estimated_vram_bytes <= budget
