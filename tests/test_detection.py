"""The figures of docs/detection.md, on the public benchmarks."""

import pytest

from benchmarks.detection import FAULTS, TennesseeEastman, backtested, skab


@pytest.fixture(scope="module")
def plant(data):
    return TennesseeEastman(data)


@pytest.mark.parametrize(
    ("faults", "method", "least_pd"),
    [
        ((), {"density": "novelty", "memory": 10}, 0.83),
        (FAULTS, {}, 0.52),
        ((1, 2, 4), {"unfamiliar": True}, 0.77),
        ((1, 2, 4), {"unfamiliar": True, "memory": 10}, 0.82),
    ],
)
def test_tennessee_eastman(plant, faults, method, least_pd):
    pfa, pd = plant.rates(plant.calibration(faults, **method).detect)
    assert pfa <= 0.0125
    assert pd >= least_pd


def test_its_faults_are_named(plant):
    assert plant.named_rightly(plant.calibration(FAULTS, density="qda")) >= 0.75


def test_skabs_leaderboard(data):
    f1, false_alarms, _ = skab(data, memory=10)
    assert f1 >= 0.8
    assert false_alarms <= 0.135


@pytest.mark.parametrize(
    ("name", "most_ratio", "least_pd"),
    [
        ("occupancy", 1.25, 0.65),
        ("SKAB valve1", 1.25, 0.72),
        ("SKAB valve2", 1.25, 0.78),
        ("SKAB other", 4.7, 0.27),
    ],
)
def test_memory_on_real_drifting_feeds(data, name, most_ratio, least_pd):
    ratio, pd = backtested(data, name, memory=8)
    assert ratio <= most_ratio
    assert pd >= least_pd
    assert backtested(data, name, memory=8, every=0)[0] <= 2
