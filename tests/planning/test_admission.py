"""How the engine is loaded for a workload, when memory is no limit."""

from dataclasses import replace

import pytest

from tests.asking import request, runner_for
from tests.kit import make_pair
from vlmcli.planning.admission import Admission, Workload
from vlmcli.session.prepare.planner import Planner

SHORT, LONG = "What?", "What is it? " * 40


def admission_for(files, workload, prompt=SHORT, kernels="engine"):
    """As on a CPU that has these kernels, and can repack the first layer's weights."""
    with runner_for(files, plan_only=True) as runner:
        language = replace(runner.pair.language, repacked=frozenset({"blk.0.ffn_up.weight"}))
        pair = replace(runner.pair, kernels=kernels, profile=replace(runner.pair.profile, text=language))
        planned = Planner(pair, runner.settings).plan(request(runner, ["112x84"], prompt), runner.budget)
        return Admission(pair, runner.budget, runner.settings, workload).open(None, planned.plan)


@pytest.mark.parametrize(
    ("weights", "kernels", "workload", "prompt", "repacks"),
    [
        ("Q4_K", "avx512", Workload(), LONG, False),
        ("Q4_K", "avx2", Workload(), SHORT, False),
        ("Q4_K", "avx2", Workload(), LONG, True),
        ("Q4_K", "neon", Workload(), SHORT, True),
        ("Q4_K", "avx512", Workload(jobs=4), SHORT, True),
        ("Q4_K", "avx512", Workload(keep_encoder_loaded=True), SHORT, True),
        ("Q4_K", "avx512", Workload(conversation=True), SHORT, True),
        ("Q8_0", "avx512", Workload(), SHORT, True),
    ],
)
def test_weights_are_repacked_where_that_pays(tmp_path, weights, kernels, workload, prompt, repacks):
    files = make_pair(tmp_path, text={"width": 256, "weights": weights})
    assert admission_for(files, workload, prompt, kernels).config.repack is repacks


@pytest.mark.parametrize(("vocabulary", "swaps"), [(32_000, True), (152_064, False)])
def test_a_large_vocabulary_is_not_loaded_twice_to_free_the_encoder(tmp_path, vocabulary, swaps):
    files = make_pair(tmp_path, text={"vocabulary": vocabulary}, sparse=True)
    assert admission_for(files, Workload()).config.swap is swaps


def test_a_kept_encoder_has_finished_with_its_pixels_before_the_first_batch(tmp_path):
    phases = admission_for(make_pair(tmp_path, text={"vocabulary": 152_064}, sparse=True), Workload()).estimate.phases
    encode, generate, both = phases["encode"].keys(), phases["generate"].keys(), {"projector_weights", "kv_cache"}
    assert both <= encode & generate
    assert "pixels" in encode - generate
    assert {"model_buffers", "encoder_buffers"} <= generate
    assert "model_buffers" not in encode
