"""What real buffers throw at the packaged densities."""

import numpy as np
import pytest

import streamdet
from streamdet.densities.registry import find

pytestmark = pytest.mark.parametrize("name", ["mixture", "kde", "boosted"])


def simulated(nontargets, targets, seed=0):
    y = np.repeat([0, 1], [nontargets, targets])
    return np.random.default_rng(seed).normal(size=(len(y), 2)) + 3 * y[:, None], y


def fit(name, X, y):
    return find(name).density.fit(X[y == 0], X[y == 1], rng=np.random.default_rng(0))


@pytest.mark.parametrize("targets", [2, 5])
def test_a_few_targets_are_enough_to_detect(name, targets):
    calibration = streamdet.calibrate(*simulated(300, targets), [0.05], density=name)
    X, y = simulated(2000, 500, seed=1)
    detected = calibration.detect(X, pfa=0.05)
    assert detected[y == 0].mean() < 0.1
    assert detected[y == 1].mean() > 0.5


@pytest.mark.parametrize("row", [7, 450])
def test_one_glitch_does_not_blind_its_feature(name, row):
    X, y = simulated(400, 100)
    X[row] = 3e38
    model, (new, labels) = fit(name, X, y), simulated(2000, 500, seed=1)
    scores = model.score(new)
    assert np.mean(scores[labels == 1] > np.quantile(scores[labels == 0], 0.99)) > 0.85


def test_units_and_offsets_change_no_score(name):
    X, y = simulated(200, 100)
    X += 10  # LightGBM bins each sign apart, so keep to one.
    moved = X * [1e-6, 1e6] + [1, 1e9]
    np.testing.assert_allclose(fit(name, moved, y).score(moved), fit(name, X, y).score(X), atol=1e-4)


def test_a_constant_feature_is_ignored_even_when_it_moves(name):
    X, y = simulated(200, 100)
    model = fit(name, np.insert(X, 0, 0.1, axis=1), y)
    np.testing.assert_array_equal(*(model.score(np.insert(X, 0, value, axis=1)) for value in (0.1, 50)))


def test_a_feature_constant_in_each_class_separates_them(name):
    X, y = simulated(200, 100)
    X = np.column_stack([X - 3 * y[:, None], 0.1 + 1e-5 * y])
    scores = fit(name, X, y).score(X)
    assert scores[y == 1].mean() > scores[y == 0].mean() + 2 * scores[y == 0].std()


def test_damaged_arrays_are_refused(name):
    arrays = fit(name, *simulated(200, 100)).to_arrays()
    for key, array in arrays.items():
        rest = {other: value for other, value in arrays.items() if other != key}
        for damage in (
            {},
            {key: np.zeros(0)},
            {key: np.full(array.shape, np.nan)},
            {key: np.ones((3, 5, 7))},
        ):
            with pytest.raises(streamdet.StreamdetError, match="damaged"):
                find(name).density.from_arrays(rest | damage)
