"""The rate asked for is the rate got: on average, over seeded simulations, and with tied scores."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from streamdet import calibrate
from tests.calibration.simulation import SETTINGS, simulate


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):  # Threads only get in each other's way on such small matrices.
        yield


@pytest.mark.parametrize("name", ["independent", "120 features on 700 rows", "AR(1) at 0.9"])
def test_the_true_rate_averages_the_request_and_is_covered(name):
    outcome = simulate(SETTINGS[name], 300)
    assert 0.7 <= outcome.ratio <= 1.1
    assert outcome.pfa_covered >= 0.9
    assert outcome.pd_covered >= 0.9


@pytest.mark.parametrize("name", ["95 features on 100 rows", "150 features on 100 rows"])
def test_the_rate_holds_with_as_many_features_as_rows(name):
    assert 0.5 <= simulate(SETTINGS[name], 200).ratio <= 1.15


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_the_rate_holds_for_every_shrunk_density(density, draw):
    y, rates = np.arange(60) >= 39, []
    for seed in range(100):
        X = getattr(np.random.default_rng(seed), draw)(size=(460, 40))
        cal = calibrate(X[:60] + 0.5 * y[:, None], y, 0.05, density=density)
        rates.append(cal.detect(X[60:], 0.05).mean())
    assert 0.4 <= np.mean(rates) / 0.05 <= 1.15


@pytest.mark.parametrize("name", ["independent, confidence 0.95", "AR(1) at 0.9, confidence 0.95"])
def test_with_confidence_the_rate_is_seldom_exceeded(name):
    outcome = simulate(SETTINGS[name], 300)
    assert outcome.exceeded <= 0.06
    assert outcome.ratio > 0.3


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
@pytest.mark.parametrize("fitted_as", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1000])
def test_a_three_valued_feature_never_breaks_the_rate(density, fitted_as, offset):
    """The top value is a fifth of the non-targets, so at these levels nothing may alarm."""
    y = np.arange(800) >= 600
    for seed in range(25):
        rng = np.random.default_rng(seed)
        values = offset + np.array([0.1, 0.2, 0.7]) * rng.uniform(0.5, 2)
        x = np.append(rng.choice(values, 600, p=[0.4, 0.4, 0.2]), rng.choice(values, 200, p=[0.1, 0.2, 0.7]))
        k, recent = [None, 1, 300][seed % 3], seed % 2 == 0
        cal = calibrate(x.astype(fitted_as), y, [0.1, 0.01], k, density=density, recent=recent)
        for dtype in np.float32, np.float64:
            assert not cal.level(cal.score(x.astype(dtype))).any()
            assert not cal.detect(values[2:].astype(dtype), 0.1).any()
        assert [level.pd for level in cal.levels] == [0, 0]
        assert cal.detect([offset + 5.0], 0.1).all()


def test_a_tie_holds_however_the_score_is_summed():
    y = np.arange(1200) >= 1000
    for seed in range(40):
        rng = np.random.default_rng(seed)
        states = 100 + rng.normal(size=(5, 9))
        X = np.vstack([states[rng.integers(5, size=1000)], 100.5 + rng.normal(size=(200, 9))])
        cal = calibrate(X, y, 0.05)
        a, b = cal.model.coefficients, cal.model.intercept
        for scores in (
            cal.score(np.asfortranarray(states)),
            [cal.score(row)[0] for row in states.astype(np.float32)],
            states[:, ::-1] @ a[::-1] + b,
            states.astype(np.float32) @ a.astype(np.float32) + np.float32(b),
        ):
            assert max(scores) <= cal.threshold(0.05)
