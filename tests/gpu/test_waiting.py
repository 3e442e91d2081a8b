"""A device that is slow to answer, while the engine uses no CPU."""

from tests.asking import ask, noise
from tests.kit import make_pair
from tests.sabotage import sabotage
from vlmcli.engine import supervisor


def test_a_wait_that_would_be_a_hang_on_the_cpu_is_none_on_a_gpu(gpu, tmp_path, monkeypatch):
    files = make_pair(tmp_path, vision={"width": 64})
    monkeypatch.setattr(supervisor, "_HANG_SECONDS", 1)
    calls = sabotage(tmp_path, monkeypatch, "llama.native.llama.llama_process", "if calls == 1: time.sleep(3)")
    record = ask(files, [noise()])
    assert calls() > 0
    assert (record.attempts, record.model.backend) == (1, gpu["backend"])
