import pytest

from tests.faults.hosts import running


@pytest.fixture
def client(detector):
    """For the tests that need no socket."""
    with running(detector) as opened:
        yield opened
