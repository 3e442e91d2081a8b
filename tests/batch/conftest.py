import functools

import pytest

from tests.batch.driving import command
from vlmcli.engine.supervisor import Supervisor


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(command, capsys)


@pytest.fixture
def engine_starts(monkeypatch):
    """A list that grows with each real engine that this process starts."""
    started, start = [], Supervisor.__init__

    def counted(self, *arguments, **options):
        started.append(self)
        start(self, *arguments, **options)

    monkeypatch.setattr(Supervisor, "__init__", counted)
    return started
