import pytest

from tests.bridges.plant import Mosquitto, Receiver


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running
