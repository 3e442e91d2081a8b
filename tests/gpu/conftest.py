"""These tests need a GPU that the engine sees. `make test-gpu` builds an engine for it, and lets none be skipped."""

import os

import pytest

from tests.program import vlmcli
from vlmcli.engine.install import gpu_backends


@pytest.fixture(scope="session")
def gpu():
    devices = vlmcli("doctor", "--json").record["devices"] if gpu_backends() else []
    if not devices:
        (pytest.fail if os.environ.get("REQUIRE_GPU") else pytest.skip)("the engine sees no GPU")
    return max(devices, key=lambda device: device["free"])
