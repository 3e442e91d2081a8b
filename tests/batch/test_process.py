"""The real program, with things done to it from outside."""

import functools
import os
import shutil
import signal
import sys
from contextlib import contextmanager

import pytest

from tests.batch.driving import names_in, quick, records_in, write_pictures
from tests.program import engines, is_gone, start, vlmcli, wait_for
from tests.sabotage import dying_by
from tests.systems import WINDOWS, with_slashes


@contextmanager
def paused_after_a_record(process, out):
    """A fast machine would otherwise finish the batch while the test looks for the engine."""
    size = out.stat().st_size
    wait_for(lambda: out.stat().st_size > size)
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.mark.skipif(WINDOWS, reason="needs POSIX signals and limits; tests/windows kills a batch")
def test_kills_a_full_disk_and_ctrl_c_lose_and_double_nothing(tmp_path, tiny):
    import resource

    names, out = write_pictures(tmp_path / "p", 50), tmp_path / "o.jsonl"
    line = ["batch", "p", "-o", out, "--sidecar", "--parallel", "1", "--no-cache", *quick(tiny)]

    # Under this limit Python would leave half a .pyc behind, and fail on it ever after.
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (5000, 5000))
    full = start(*line, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=limit)
    assert b"What was finished is kept" in full.communicate()[1]
    assert (full.returncode, bool(records_in(out))) == (3, True)

    for number, code in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before = out.read_bytes()
        process = start(*line, cwd=tmp_path)
        with paused_after_a_record(process, out):
            children = engines(process.pid)
            process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == code
        wait_for(lambda children=children: all(map(is_gone, children)))
        assert out.read_bytes().startswith(before)

    before = out.read_bytes()
    process = start(*line, cwd=tmp_path)
    with paused_after_a_record(process, out):
        engines(process.pid)[0].send_signal(signal.SIGSEGV)
    process.communicate()
    assert process.returncode == 0
    assert out.read_bytes().startswith(before)
    assert names_in(out) == names
    for record in records_in(out):
        sidecar = (tmp_path / record["images"][0]["source"]).with_suffix(".txt")
        assert sidecar.read_bytes().decode() == record["text"].strip() + "\n"


def test_an_engine_that_dies_on_every_attempt_costs_one_item(cli, tmp_path, tiny, monkeypatch):
    from vlmcli.engine.job_protocol import Job, Text
    from vlmcli.engine.supervisor import Supervisor

    send = Supervisor.send

    def sabotaged(child, command):
        if isinstance(command, Job) and any(isinstance(part, Text) and "Boom" in part.text for part in command.parts):
            os.kill(engines()[0].pid, signal.SIGABRT)
        send(child, command)

    monkeypatch.setattr(Supervisor, "send", sabotaged)
    write_pictures(tmp_path / "p", 3)
    (tmp_path / "m.csv").write_text("path,prompt\np/000.png,Boom\np/001.png,Fine\np/002.png,Fine\n")
    outcome = cli("batch", "m.csv", *quick(tiny), expect=1)
    errors = {record["images"][0]["source"]: record["error"] for record in outcome.records}
    assert (f"status {signal.SIGABRT:d}" if WINDOWS else "SIGABRT") in errors.pop("p/000.png")["message"]
    assert errors == {"p/001.png": None, "p/002.png": None}


def test_an_engine_that_does_not_suit_the_cpu_ends_the_batch(cli, tmp_path, tiny, monkeypatch, engine_starts):
    from vlmcli.engine import supervisor

    monkeypatch.setattr(supervisor, "_BOOTSTRAP", f"import os, signal; {dying_by('SIGILL')}")
    write_pictures(tmp_path / "p", 5)
    assert "CPU" in cli("batch", "p", *quick(tiny), expect=6).err
    assert len(engine_starts) == 1


def test_any_name_works_from_stdin_in_the_c_locale(tmp_path, tiny, picture):
    model = shutil.copytree(tiny.model.parent, tmp_path / "模型 ü")
    paths = [picture(name) for name in ("größe 图.png", "one line.png" if WINDOWS else "line\nbreak.png")]
    paths.append(picture("列表/é.png"))
    (tmp_path / "m.csv").write_text("path\n列表/é.png\n", encoding="utf-8")
    line = ["batch", "-", tmp_path / "m.csv", "-m", model, "-t", "1", "-n", "2", "-o", tmp_path / "结果.jsonl"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    vlmcli(*line, stdin=b"\0".join(map(os.fsencode, paths[:2])), env=locale)
    assert sorted(map(os.fsencode, names_in(tmp_path / "结果.jsonl"))) == sorted(
        map(os.fsencode, with_slashes(list(map(str, paths))))
    )


@pytest.mark.skipif(WINDOWS, reason="Windows has no pseudo-terminal that pexpect can drive")
def test_a_terminal_shows_the_rate_and_the_time_left(tmp_path, tiny):
    import pexpect

    write_pictures(tmp_path / "p", 3)
    line = ["-m", "vlmcli", "batch", "p", "-o", "o.jsonl", *quick(tiny)]
    terminal = pexpect.spawn(sys.executable, line, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}, timeout=120)
    terminal.expect(r"3/3, 0 failed, [\d.]+ (items/s|s/item), 0:00:00 left")
    terminal.expect("3 done, 0 failed, 0 downscaled")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
