"""A request that is given up stops the encoder, and costs no other request anything."""

import pytest

from tests.asking import ask, noise, request, runner_for, scores
from tests.program import wait_for
from tests.sabotage import sabotage
from vlmcli.planning.admission import Workload
from vlmcli.procedures import running

_PASS = "llama.projector.Projector._embed"
# The first pass waits at its start until it is cancelled, and then each pause between its layers is counted.
_HOLD = """
if calls == 1:
    is_due = self._interruption.is_due
    while not is_due():
        time.sleep(0.01)
    self._interruption.is_due = lambda: open({pauses!r}, "a").write("x") and is_due()
"""


@pytest.mark.parametrize(("family", "options"), [("qwen2vl", {}), ("llava16", {"flash_attn": "off"})])
def test_the_encoder_stops_after_the_layer_that_it_is_in(pairs, tmp_path, monkeypatch, family, options):
    image, pauses, options = noise((672, 336)), tmp_path / "pauses", options | {"top_logprobs": 5}
    expected = scores(ask(pairs(family), [image], no_cache=True, **options))
    passes = sabotage(tmp_path, monkeypatch, _PASS, _HOLD.format(pauses=str(pauses)))
    with runner_for(pairs(family), Workload(jobs=2, keep_encoder_loaded=True), **options) as runner:
        abandoned = runner.submit(request(runner, [image]))
        wait_for(passes)
        other = runner.submit(request(runner, [image]))
        abandoned.cancel()
        record = other.result(60)
        assert running.run(runner, request(runner)).attempts == 1
    assert pauses.read_text() == "x"
    assert passes() == 1 + (3 if family == "llava16" else 1)  # Half a pass is not kept.
    assert (scores(record), record.attempts) == (pytest.approx(expected, abs=0.002), 1)
