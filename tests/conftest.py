import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if "STREAMDET_DATA" not in os.environ:
        pytest.skip("STREAMDET_DATA is not set")
    return Path(os.environ["STREAMDET_DATA"])
