"""Run the installed program as a user would."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil
import pytest

COMMAND = [sys.executable, "-m", "vlmcli"]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record


def vlmcli(*arguments, stdin=b"", env=None, cwd=None, expect=0):
    """`expect=None` allows any exit code. A traceback is never allowed."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=600,
    )
    outcome = Outcome(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"))
    assert "Traceback" not in outcome.err, outcome.err
    assert expect in (None, outcome.code), (outcome.code, outcome.err)
    return outcome


def start(*arguments, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **(pipes | options))


def on_terminal(*arguments, cwd=None):
    """What a terminal shows of a run that succeeds."""
    if os.name == "nt":
        pytest.skip("Windows has no pseudo-terminal that pexpect can drive")
    import pexpect

    line = shlex.join([*COMMAND, *map(str, arguments)])
    screen, code = pexpect.run(line, cwd=cwd, withexitstatus=True, timeout=120)
    assert code == 0, screen
    return screen


def wait_for(condition, seconds=120):
    """The first true value of `condition`. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


def engines(pid=None):
    """The living engines below a process. For this process only its own, not those of a server that it started."""
    found = []
    for child in psutil.Process(pid).children(recursive=pid is not None):
        try:
            if any("vlmcli.engine.child" in word for word in child.cmdline()):
                found.append(child)
        except (psutil.Error, OSError):  # Wine raises that for a process that is ending.
            continue
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def without_forecast(stderr):
    """Whether a run is long enough for that notice depends on the machine."""
    return re.sub(r"(?m)^vlmcli: This takes about .*\n", "", stderr)
