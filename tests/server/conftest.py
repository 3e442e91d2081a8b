import pytest

from tests.server.serving import SCRIPT, Server


@pytest.fixture(scope="session")
def server(tiny):
    with Server(*tiny.flags, "--ram", "400M", "--max-body", "2M", "--max-images", 3, "--max-megapixels", 20) as running:
        yield running


@pytest.fixture(scope="session")
def parrot(scripted):
    with Server(*scripted(SCRIPT).flags, "-sys", "Be brief.") as running:
        yield running
