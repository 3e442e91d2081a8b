"""The engine dies, hangs and overruns; every request still comes to an end."""

import functools
import sys
from contextlib import closing

import pytest

from tests.asking import ask, noise, request, runner_for
from tests.kit import make_pair, text_model
from tests.program import engines, is_gone, start
from tests.sabotage import ENCODING, LOADING, WRITING, dying_by, named, sabotage
from tests.systems import WINDOWS, needs_cpu_times
from vlmcli.engine import supervisor
from vlmcli.errors import EngineError, ModelError
from vlmcli.procedures import running
from vlmcli.procedures.stream import AnswerStream
from vlmcli.session.runner import Workload
from vlmcli.session.scheduling.job_events import Tick
from vlmcli.session.scheduling.job_queue import JobQueue
from vlmcli.session.startup import link
from vlmcli.settings import Settings


@pytest.fixture
def break_at(tmp_path, monkeypatch):
    return lambda target, action: sabotage(tmp_path, monkeypatch, target, action)


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGABRT", "SIGKILL"])
def test_a_child_that_keeps_dying_is_named_by_its_signal(tiny, break_at, name):
    calls = break_at(ENCODING, dying_by(name))
    with pytest.raises(EngineError, match=named(name)) as caught:
        ask(tiny, [noise()])
    assert 2 <= caught.value.record.attempts == calls() <= 4


def test_sigill_is_not_retried(tiny, break_at):
    calls = break_at(LOADING, dying_by("SIGILL"))
    with runner_for(tiny) as runner:
        for _ in range(2):
            with pytest.raises(EngineError, match=r"does not suit this CPU.*--force-reinstall"):
                running.run(runner, request(runner))
    assert calls() == 1


@pytest.mark.parametrize(
    "action",
    [
        pytest.param(dying_by("SIGKILL"), marks=pytest.mark.skipif(WINDOWS, reason="Windows kills nothing for memory")),
        "raise MemoryError",
        "held = b'x' * (400 << 20); time.sleep(60)",
    ],
    ids=["killed", "allocation fails", "outgrows its budget"],
)
def test_a_lack_of_memory_is_retried_smaller(tmp_path, break_at, action):
    files = make_pair(tmp_path, vision={"heads": 4, "layers": 1})
    break_at(ENCODING, f"if args[0].width > 780: {action}")
    record = ask(files, [noise((840, 840))], ram="350M", flash_attn="off")
    assert record.attempts == 2
    assert (record.images[0].downscaled, record.images[0].limited_by) == (True, "memory")
    assert "smaller plan" in record.notices[0]


def test_a_child_that_always_outgrows_its_budget_asks_for_more(tiny, break_at):
    break_at(LOADING, "held = b'x' * (150 << 20); time.sleep(60)")
    with pytest.raises(EngineError, match=r"outgrew.*Allow more with --ram"):
        ask(tiny, ram="150M")


@needs_cpu_times
def test_a_hung_child_is_noticed(tiny, break_at, monkeypatch):
    monkeypatch.setenv("VLMCLI_HANG_SECONDS", "1")
    break_at(ENCODING, "if calls == 1: __import__('psutil').Process().suspend()")
    record = ask(tiny, [noise()])
    assert record.attempts == 2
    assert "hung" in record.notices[0]


@needs_cpu_times
@pytest.mark.parametrize(("backends", "attempts"), [(["metal"], 1), ([], 2)])
def test_a_wait_is_no_hang_where_there_may_be_a_gpu(tiny, break_at, monkeypatch, backends, attempts):
    monkeypatch.setattr(link, "gpu_backends", lambda: backends)
    monkeypatch.setattr(supervisor, "_HANG_SECONDS", 1)
    break_at(ENCODING, f"if calls == 1: time.sleep({2.5 if backends else 60})")
    assert ask(tiny, [noise()]).attempts == attempts


def test_a_timeout_costs_one_item(tiny, break_at, monkeypatch):
    calls = break_at(ENCODING, "while args[0].width == 140: pass")
    handle, first_engine = JobQueue.handle, []

    def handle_in_own_time(queue, event):
        """Time passes only while the first item is stuck in the engine."""
        if isinstance(event, Tick):
            first_engine[:] = first_engine or engines()
            event = Tick(1.0 if calls() == 1 and not is_gone(first_engine[0]) else 0.0)
        handle(queue, event)

    monkeypatch.setattr(JobQueue, "handle", handle_in_own_time)
    with runner_for(tiny, Workload(jobs=2, keep_encoder_loaded=True), timeout=6) as runner:
        slow, quick = running.run_in_order(runner, (request(runner, [noise((width, 84))]) for width in (140, 112)))
    assert "timeout of 6 s" in slow.error.message
    assert (quick.error, calls()) == (None, 2)


def test_the_timeout_covers_questions_that_come_before_any_job(monkeypatch):
    monkeypatch.setattr(link, "_START_SECONDS", 0)
    monkeypatch.setattr(supervisor, "_BOOTSTRAP", "while True: pass")
    with closing(link.Link(Settings(timeout=0.2))) as engine, pytest.raises(EngineError, match=r"timeout of 0\.2 s"):
        engine.probe()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the limit is not enforced")
def test_a_limit_on_address_space_is_named(tiny, break_at, picture):
    import resource

    break_at(ENCODING, "b'x' * (4 << 30)")
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    process = start("run", picture(), *tiny.flags, "-t", 1, preexec_fn=limit)
    assert b"`ulimit -v` allows only 2048 MiB" in process.communicate()[1]
    assert process.returncode == 5


def test_a_crash_among_many_costs_only_the_guilty_item(tiny, break_at):
    break_at(ENCODING, f"if args[0].width == 140: {dying_by('SIGSEGV')}")
    with runner_for(tiny, Workload(jobs=5, keep_encoder_loaded=True), max_tokens=300, ignore_eos=True) as runner:
        requests = (request(runner, [noise((width, 84), width)]) for width in (84, 112, 140, 168, 196))
        records = list(running.run_in_order(runner, requests))
    assert [record.error and record.error.kind for record in records] == [None, None, "engine", None, None]
    assert not any(record.images[0].downscaled for record in records)


def test_a_streamed_answer_goes_on_where_the_engine_died(scripted, break_at):
    break_at(WRITING, f"if calls == 4: {dying_by('SIGKILL')}")
    with runner_for(scripted("abcdefgh"), max_tokens=20) as runner:
        stream = AnswerStream(runner, request(runner))
        assert "".join(stream) == stream.record.text == "abcdefgh"
    assert (stream.record.attempts, stream.record.usage.completion_tokens) == (2, 8)


def test_an_idle_child_that_dies_costs_nothing(tiny):
    with runner_for(tiny) as runner:
        first = running.run(runner, request(runner))
        engines()[0].kill()
        assert running.run(runner, request(runner)).text == first.text


def test_what_the_engine_refuses_to_load_is_the_models_fault(tmp_path):
    text = text_model("qwen2vl")
    text.matrix("blk.1.attn_q", 128, 96, bias=True)
    with pytest.raises(ModelError, match=r"blk\.1\.attn_q"):
        ask(make_pair(tmp_path, language=text), [noise()])


def test_native_prints_cannot_corrupt_the_answer(scripted, break_at, capfd):
    break_at(WRITING, "os.write(1, b'noise from C')")
    assert ask(scripted("Hi")).text == "Hi"
    assert capfd.readouterr() == ("", "")
