"""Whole models with and without the kernels, and what happens when there are none."""

import ctypes
import os

import pytest

from tests.asking import ask, noise, scores
from tests.kit import make_pair
from tests.sabotage import LOADING, sabotage
from tests.session.test_devices import servers  # noqa: F401
from vlmcli import kernels
from vlmcli.engine.install import ENGINE_REQUIREMENT
from vlmcli.system.units import MIB

PROMPT = "A question that is long enough to fill a panel of queries, and some more?"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    text = {"width": 512, "layers": 6, "heads": 8, "feed_forward": 1024, "weights": "F32"}
    vision = {"width": 160, "heads": 2, "feed_forward": 300, "weights": "F32"}
    return make_pair(tmp_path_factory.mktemp("kernels"), "qwen25vl", text=text, vision=vision)


def answer(files, **options):
    return ask(files, [noise((280, 196))], PROMPT, top_logprobs=5, **options)


def test_the_kernels_agree_with_the_engine_and_share_no_cache_entry_with_it(best, files):
    engine, own, again = (answer(files, kernels=name) for name in ("engine", "auto", "auto"))
    assert (engine.model.kernels, own.model.kernels) == ("engine", best)
    assert scores(own) != scores(engine)
    assert scores(own) == pytest.approx(scores(engine), abs=0.01)
    assert own.usage.cached_tokens == 0 < again.usage.cached_tokens
    assert again.logprobs == own.logprobs


def test_many_threads_repeat_themselves(best, files):
    first, second = (answer(files, threads=19, no_cache=True) for _ in range(2))
    assert first.logprobs == second.logprobs
    assert scores(first) == pytest.approx(scores(answer(files)), abs=0.01)


def test_part_of_the_model_may_be_on_another_device(best, files, servers):  # noqa: F811
    own, engine = (answer(files, rpc=servers[0], gpu_layers=3, kernels=name) for name in ("auto", "engine"))
    assert (own.model.backend, own.model.gpu_layers, own.model.kernels) == ("rpc", 3, best)
    assert scores(own) != scores(engine)
    assert scores(own) == pytest.approx(scores(engine), abs=0.01)


@pytest.mark.skipif(os.name == "nt", reason="needs RLIMIT_AS")
def test_a_failed_allocation_of_scratch_memory_is_a_retry(best, files, tmp_path, monkeypatch):
    too_much = """
from vlmcli.engine.child.llama import kernels
if calls == 1:
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 36, resource.getrlimit(resource.RLIMIT_AS)[1]))
    real = kernels.hook
    kernels.hook = lambda name, threads: real(name, 1 << 20)
"""
    sabotage(tmp_path, monkeypatch, LOADING, too_much)
    record = answer(files)
    assert (record.attempts, record.error, record.model.kernels) == (2, None, best)


@pytest.mark.parametrize("threads", [1, 64])
def test_the_plan_has_the_librarys_scratch_memory(best, threads):
    library = kernels.library()
    library.kernels_scratch_bytes.restype = ctypes.c_size_t
    assert 0 < kernels.scratch_bytes(best, threads) - library.kernels_scratch_bytes(threads) < MIB / 2


def test_the_hook_is_for_the_pinned_engine():
    assert ENGINE_REQUIREMENT.endswith(f"=={kernels.ENGINE_VERSION}")


@pytest.mark.parametrize(
    ("fault", "reason"), [("missing", "installed without"), ("damaged", "do not load"), ("version", "work only with")]
)
def test_without_its_kernels_vlmcli_uses_the_engines_and_says_why(best, tiny, tmp_path, monkeypatch, fault, reason):
    (tmp_path / "damaged").write_text("no library")
    monkeypatch.setattr(
        kernels, *(("ENGINE_VERSION", "0.0.1") if fault == "version" else ("LIBRARY", tmp_path / fault))
    )
    for name in ("library", "status"):
        monkeypatch.setattr(kernels, name, getattr(kernels, name).__wrapped__)
    assert reason in kernels.status().reason
    assert kernels.chosen("auto") == "engine"
    if fault == "missing":
        assert ask(tiny, [noise()]).model.kernels == "engine"


def test_gemma4s_table_for_each_layer_stays_on_disk(best, tmp_path):
    files = make_pair(tmp_path, "gemma4", text={"per_layer": 32768, "width": 64, "weights": "F16"})
    table, prompt = 288 * 2 * 32768 * 2, bytes(range(33, 127)).decode()
    own, engine = (ask(files, [], prompt, top_logprobs=5, kernels=name, ubatch_size=32) for name in ("auto", "engine"))
    assert scores(own) == pytest.approx(scores(engine), abs=0.01)
    assert engine.memory.parts["model_weights"] - own.memory.parts["model_weights"] == table - 4 * MIB
