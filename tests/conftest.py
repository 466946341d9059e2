import os
import signal
from pathlib import Path

import pytest

# A shell's background job ignores Ctrl-C. So would the commands that the tests start, and then stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if "STREAMDET_DATA" not in os.environ:
        pytest.skip("STREAMDET_DATA is not set")
    return Path(os.environ["STREAMDET_DATA"])


@pytest.fixture
def detector(tmp_path):
    """A detector's folder, calibrated on four simulated features."""
    from tests.support import make_detector

    return make_detector(tmp_path / "detector")


@pytest.fixture
def server(detector):
    from tests.support import Server

    with Server(detector) as running:
        yield running


@pytest.fixture
def occupancy_here(data, tmp_path, monkeypatch):
    """The current folder, which holds the occupancy files."""
    monkeypatch.chdir(tmp_path)
    for file in (data / "occupancy").iterdir():
        (tmp_path / file.name).symlink_to(file)
    return tmp_path
