import platform

import pytest

from vlmcli import kernels


@pytest.fixture(scope="session")
def best():
    """The name of this CPU's kernels. A checkout whose library is not built fails, and is not skipped."""
    assert kernels.LIBRARY.exists(), "run `make setup`"
    if not kernels.instruction_sets():
        pytest.skip(f"there are no kernels for this {platform.machine()} CPU")
    return kernels.status().name
