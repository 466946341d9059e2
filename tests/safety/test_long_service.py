import os

import pytest

from tests.soak.service import Service, fairly

SOAK = pytest.mark.skipif("STREAMDET_SOAK" not in os.environ, reason="STREAMDET_SOAK is not set")
# The first three are a fleet, one source and two that share. Each of the first four fails without the gate.
IN_CI = 3, 5, 7, 98, 303


@pytest.mark.parametrize(
    "seed", [n if n in IN_CI else pytest.param(n, marks=[pytest.mark.soak, SOAK]) for n in range(360)]
)
def test_status_stays_true_or_names_the_trouble(seed, tmp_path):
    tally = Service(seed, tmp_path).run()
    assert tally["true", "unnamed"], "A detector that always reports trouble would pass the rest."


def test_a_calm_service_is_left_in_peace(tmp_path):
    service = Service(1, tmp_path)
    with service.stack:
        for _ in range(10):
            service.work(fairly)
    assert service.tally.total() == 40
    assert service.tally["true", "unnamed"] >= 36  # A run of faults can pass for drift.
