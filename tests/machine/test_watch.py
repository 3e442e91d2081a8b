"""The memory watch and the clock, on processes that only hold memory."""

import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from vlmcli.system import clock
from vlmcli.system.units import MIB
from vlmcli.system.watch import Breach, Watch, guard

HOLDER = "import sys\nfor line in sys.stdin: held = b'x' * (int(line) << 20); print(flush=True)"


@pytest.fixture
def holder():
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = stack.enter_context(subprocess.Popen([sys.executable, "-S", "-c", HOLDER], **pipes))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def hold(process, mebibytes):
    process.stdin.write(b"%d\n" % mebibytes)
    process.stdout.readline()


def test_the_sum_counts_and_the_one_beyond_its_share_is_ended(holder):
    watch, engine, decoder = Watch(200 * MIB, host_bytes=30 * MIB), holder(), holder()
    watch.add(engine).share_bytes = 130 * MIB
    hold(engine, 100)
    with watch.applied(20 * MIB), guard(decoder, 60) as watched:
        hold(decoder, 70)
        decoder.wait(60)
    assert (watched.breach, engine.poll()) == (Breach.MEMORY, None)
    assert (watched.error("a.pdf").exit_code, watch.peak_bytes() > 200 * MIB) == (5, True)
    assert "a.pdf" in str(watched.error("a.pdf"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells another process's peak")
def test_a_spike_between_two_samples_is_in_the_peak(holder):
    watch, process = Watch(host_bytes=30 * MIB), holder()
    hold(process, 80)
    hold(process, 0)
    watch.add(process)
    assert 110 * MIB < watch.peak_bytes() < 130 * MIB


@pytest.mark.parametrize(
    ("timeout", "seconds", "abandoned", "breach"),
    [(0.01, 60, False, Breach.TIMEOUT), (60, 0.01, False, Breach.HANG), (None, 60, True, Breach.ABANDONED)],
)
def test_a_decoder_is_ended_when_its_time_is_up(holder, timeout, seconds, abandoned, breach):
    process = holder()
    with Watch(timeout=timeout).applied(abandoned=lambda: abandoned), guard(process, seconds) as watched:
        process.wait(60)
    assert watched.breach is breach


def test_a_pause_is_not_time_that_was_run_but_a_long_computation_is(monkeypatch):
    now = SimpleNamespace(wall=0.0, cpu=0.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.wall, process_time=lambda: now.cpu))
    stopwatch, readings = clock.Stopwatch(), []
    for wall, cpu in ((0.1, 0), (3600, 0), (5, 5)):
        now.wall, now.cpu = now.wall + wall, now.cpu + cpu
        readings.append(stopwatch.read())
    assert readings == pytest.approx([0.1, 0.4, 5.4])
