"""`run --keep-alive`, through the real program."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.asking import noise
from tests.program import COMMAND, engines, is_gone, start, vlmcli, wait_for
from tests.sabotage import LOADING, WRITING, sabotage
from vlmcli.cli.kept import client, model
from vlmcli.machine.claims import Claim, Ledger
from vlmcli.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix sockets")
KEEP = ("--keep-alive", "5m")


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    """A socket's path is short, and pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("VLMCLI_THREADS", "1")
        yield Path(folder, f"vlmcli-kept-{os.geteuid()}")
        for process in keepers():
            process.kill()


def keepers():
    """Only this test's."""
    found = []
    for process in psutil.process_iter():
        try:
            is_keeper = any("kept.keeper" in word for word in process.cmdline())
            if is_keeper and process.environ().get("XDG_RUNTIME_DIR") == os.environ["XDG_RUNTIME_DIR"]:
                found.append(process)
        except psutil.Error:
            continue
    return found


def without_costs(outcome):
    costs = ("timings", "memory", "estimated_seconds")
    records = [{name: value for name, value in one.items() if name not in costs} for one in outcome.records]
    for record in records:
        del record["usage"]["cached_tokens"]
    return outcome.code, outcome.err, records


def test_later_runs_load_nothing_and_end_as_fresh_ones_do(tiny, tmp_path, monkeypatch, sockets):
    loads = sabotage(tmp_path, monkeypatch, LOADING, "pass")
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    noise(seed=1).save(tmp_path / "a.png")
    noise(seed=2).save(elsewhere / "a.png")
    cases = [
        (["a.png", "-n", 5, "--logprobs"], {"cwd": elsewhere}),
        (
            ["-", "-p", "One?", "-p", "Two?"],
            {"stdin": (tmp_path / "a.png").read_bytes(), "env": {"VLMCLI_MAX_TOKENS": "3"}},
        ),
        (["missing.png"], {}),
    ]

    def outcomes():
        line = ["run", *tiny.flags, "--json", "--no-cache"]
        return [without_costs(vlmcli(*line, *words, **options, expect=None)) for words, options in cases]

    fresh = outcomes()
    assert [code for code, *_ in fresh] == [0, 0, 3]
    vlmcli("run", "a.png", *tiny.flags, "--no-cache", "-n", 300, "--stop", "e", *KEEP, cwd=tmp_path)
    before, (keeper,) = loads(), keepers()
    assert (outcomes(), loads()) == (fresh, before)

    (socket,) = sockets.iterdir()
    assert (stat.S_IMODE(sockets.stat().st_mode), stat.S_IMODE(socket.stat().st_mode)) == (0o700, 0o600)
    (engine,) = engines(keeper.pid)
    assert vlmcli("run", "--keep-alive", 0).out == ""
    assert is_gone(engine)
    assert not list(sockets.iterdir())
    wait_for(lambda: is_gone(keeper))


def test_it_notices_other_files_and_settings_and_leaves_nothing_when_killed(scripted, picture, sockets):
    mine, other = scripted("Hi!"), scripted("No.")
    assert vlmcli("run", picture(), *mine.flags, *KEEP).out == "Hi!\n"
    (keeper,) = keepers()
    (first,) = engines(keeper.pid)
    assert vlmcli("run", picture(), *mine.flags, "--ram", "60M", expect=5).out == ""
    assert not is_gone(first)  # A run that does not ask for it takes no model's place.
    shutil.copy(other.model, mine.model.with_suffix(".new"))
    mine.model.with_suffix(".new").replace(mine.model)
    assert vlmcli("run", picture(), *mine.flags).out == "No.\n"
    family = keeper.children()
    assert is_gone(first)
    assert engines(keeper.pid)
    keeper.kill()
    wait_for(lambda: all(map(is_gone, family)))
    assert not list(sockets.iterdir())


def test_ctrl_c_ends_the_run_and_a_terminal_is_a_terminal(scripted, picture, tmp_path, monkeypatch, sockets):
    hold = tmp_path / "hold"
    calls = sabotage(tmp_path, monkeypatch, WRITING, f"while os.path.exists({str(hold)!r}): time.sleep(0.01)")
    line = ["run", picture(), *scripted("A\x1bb").flags]
    assert vlmcli(*line, *KEEP).out == "A\x1bb\n"
    ours, theirs = os.openpty()
    subprocess.run([*COMMAND, *map(str, line)], stdin=theirs, stdout=theirs, check=True)
    os.close(theirs)
    assert b"\x1b" not in os.read(ours, 100)
    os.close(ours)

    hold.touch()
    before, (keeper,) = calls(), keepers()
    with start(*line) as running:
        wait_for(lambda: calls() > before)
        assert not engines(running.pid)
        running.send_signal(signal.SIGINT)
        assert (running.communicate(), running.returncode) == ((b"", b""), 130)
    wait_for(lambda: is_gone(keeper))  # Its engine would not stop.
    assert not list(sockets.iterdir())


def test_it_gives_way_and_loads_again(scripted, picture):
    line = ["run", picture(), *scripted("Hi!").flags]
    vlmcli(*line, *KEEP)
    (keeper,) = keepers()
    (engine,) = engines(keeper.pid)
    ledger = Ledger()
    ledger.write(replace(Claim.of_this_process({0}, lasting=False), wants_memory=True, is_first_in_line=True))
    wait_for(lambda: is_gone(engine))
    ledger.remove()
    assert vlmcli(*line).out == "Hi!\n"
    assert engines(keeper.pid)


def test_it_expires(scripted, picture, sockets):
    assert vlmcli("run", picture(), *scripted("Hi!").flags, "--keep-alive", "0.3s").out == "Hi!\n"
    assert sockets.exists()
    wait_for(lambda: not keepers())
    assert not list(sockets.iterdir())


def test_a_folder_that_others_may_enter_is_not_used(sockets):
    sockets.mkdir()
    sockets.chmod(0o755)
    with pytest.raises(PermissionError, match="not a private folder"):
        client._free_socket_path()


def test_a_system_without_sockets_says_so_once(monkeypatch, capsys):
    monkeypatch.setattr(client, "is_supported", False)
    monkeypatch.setattr("vlmcli.cli.terminal.output._quiet", False)
    model.runners_for(Settings(keep_alive=60))
    (message,) = capsys.readouterr().err.splitlines()
    assert "--keep-alive needs Unix sockets" in message
