"""How the engine is loaded for a workload, when memory is no limit."""

import pytest

from tests.asking import request, runner_for
from tests.kit import make_pair
from vlmcli.planning.admission import Admission, Workload
from vlmcli.session.prepare.planner import Planner


def admission_for(files, workload):
    with runner_for(files, plan_only=True) as runner:
        planned = Planner(runner.pair, runner.settings).plan(request(runner, ["112x84"], "What?"), runner.budget)
        return Admission(runner.pair, runner.budget, runner.settings, workload).open(None, planned.plan)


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
