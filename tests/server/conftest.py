import pytest

from tests.server.serving import Server


@pytest.fixture(scope="session")
def server(tiny):
    with Server(*tiny.flags, "--ram", "400M", "--max-body", "2M", "--max-images", 3, "--max-megapixels", 20) as running:
        yield running
