"""Sessions take turns for memory and cores. The machine's figures and its clock are the test's."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.program import wait_for
from vlmcli.machine import sharing
from vlmcli.machine.sharing import MachineShare, Need, Shortage, Wait
from vlmcli.system.units import MIB


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """1000 MiB and 4 cores."""
    state = SimpleNamespace(now=1000.0)

    def clock():
        state.now += 0.001
        return state.now

    def session(lasting=False, interactive=True):
        return MachineShare(list, lasting=lasting, interactive=interactive)

    def ask(share, ram, cores=0, busy=False, vram=0, after=0.5):
        state.now += after
        return share.request(Need(ram * MIB, cores, {"gpu": vram} if vram else {}), busy)

    monkeypatch.setenv("VLMCLI_CLAIMS_DIR", str(tmp_path))
    monkeypatch.setattr(sharing, "time", SimpleNamespace(monotonic=clock, time=clock, thread_time=float))
    monkeypatch.setattr(sharing, "free_ram_bytes", lambda: 1000 * MIB)
    monkeypatch.setattr(sharing, "usable_cpus", lambda: 4)
    return session, ask


def test_eight_never_hold_more_than_is_free_and_go_in_order(machine):
    session, ask = machine
    waiting, holding, order = [session() for _ in range(8)], [], []
    arrival = list(waiting)
    assert [ask(share, 400) for share in waiting] == [None] * 2 + [Wait.MEMORY] * 6
    holding, waiting = waiting[:2], waiting[2:]
    while waiting:
        holding.pop(0).close()
        (granted,) = [share for share in reversed(waiting) if ask(share, 400) is None]
        waiting.remove(granted)
        holding.append(granted)
        order.append(granted)
    assert order == arrival[2:]


def test_cores_are_shared_only_as_far_as_they_go(machine):
    session, ask = machine
    first, second, third = session(), session(), session()
    assert [ask(share, 1, cores=2) for share in (first, second, third)] == [None, None, Wait.CORES]
    assert ask(session(), 1) is None  # One thread, or a GPU.
    first.rest()
    assert ask(third, 1, cores=2) is None


def test_a_busy_server_gives_way_when_its_turn_is_over(machine):
    session, ask = machine
    server, run = session(lasting=True), session()
    assert (ask(server, 700), ask(run, 700)) == (None, Wait.MEMORY)
    assert ask(server, 700, busy=True) is None
    assert ask(server, 700, busy=True, after=11) is Wait.MEMORY
    assert ask(server, 700) is Wait.MEMORY
    assert server.memory_is_wanted()
    server.release_memory()
    assert (ask(server, 700), ask(run, 700)) == (Wait.MEMORY, None)
    run.close()
    assert ask(server, 700) is None


def test_only_a_question_overtakes_a_batch_that_keeps_the_cores(machine):
    session, ask = machine
    batch, run, other_batch = session(True, False), session(), session(True, False)
    assert [ask(share, 1, cores=4) for share in (batch, run, other_batch)] == [None, Wait.CORES, Wait.CORES]
    assert ask(run, 1, cores=4, after=11) is None
    run.close()
    assert ask(other_batch, 1, cores=4, after=11) is Wait.CORES


def test_vram_is_planned_as_if_alone_and_then_waited_for(machine):
    session, ask = machine
    first, second = session(), session()
    first.vram_alone({"gpu": 8000})
    assert ask(first, 1, vram=6000) is None
    assert second.vram_alone({"gpu": 2000}) == {"gpu": 8000}
    assert (ask(second, 1, vram=6000), ask(second, 1, vram=2000)) == (Wait.MEMORY, None)


@pytest.mark.skipif(os.name != "posix", reason="SIGSTOP")
def test_a_stopped_process_is_waited_for_a_while_and_a_killed_one_leaves_no_claim(machine, tmp_path):
    session, ask = machine
    code = (
        "from vlmcli.machine.sharing import *; "
        "MachineShare(list, lasting=False, interactive=True).request(Need(700 << 20, 4), False); "
        "print(flush=True); input()"
    )
    share = session()
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert ask(share, 700, 4) is Wait.MEMORY
            holder.send_signal(signal.SIGSTOP)
            wait_for(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_STOPPED)
            assert [ask(share, 700, 4, after=gap) for gap in (1, 30, 31)] == [Wait.MEMORY] * 2 + [Shortage(300 * MIB)]
        finally:
            holder.kill()
    assert ask(share, 700, 4) is None
    share.close()
    assert not list(tmp_path.iterdir())


def test_a_damaged_claim_or_an_unusable_folder_stops_nobody(machine, tmp_path, monkeypatch):
    session, ask = machine
    for number, content in enumerate(["", "[]", '{"pid": "x"}', f'{{"pid": {os.getpid()}, "born": -5}}']):
        (tmp_path / f"{number}.claim-v1").write_text(content)
    assert ask(session(), 900) is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("VLMCLI_CLAIMS_DIR", str(tmp_path / "file" / "claims"))
    assert ask(session(), 900) is None
