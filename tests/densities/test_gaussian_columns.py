"""Units, offsets and redundant columns change no score; what is dropped or regularised is said."""

import numpy as np
import pytest

from streamdet import StreamdetError
from tests.densities.plain import calibrate

every_density = pytest.mark.parametrize("name", ["lda", "qda", "novelty"])


def simulated(n=400, d=4, seed=1):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.4
    return rng.normal(size=(n, d)) + y[:, None], y


def assert_same_scores(X, other, y, name, atol=1e-7):
    first, second = calibrate(X, y, 0.1, density=name), calibrate(other, y, 0.1, density=name)
    np.testing.assert_allclose(second.score(other), first.score(X), atol=atol)
    np.testing.assert_allclose(second.held_out, first.held_out, atol=atol)
    return " ".join(second.notes)


@every_density
@pytest.mark.parametrize("shape", [(400, 4), (60, 50), (60, 90)])
def test_units_and_offsets_do_not_matter(name, shape):
    X, y = simulated(*shape)
    assert_same_scores(X, (X + 1e4) * np.logspace(-30, 30, shape[1]), y, name)


@every_density
@pytest.mark.parametrize("shape", [(400, 4), (60, 30)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_redundant_columns_are_named_and_change_nothing(name, shape, offset):
    X, y = simulated(*shape)
    X += offset
    last_bit = np.where(y, 0.1 + 0.2, 0.3)
    extra = [np.full(len(X), 0.1), np.zeros(len(X)), last_bit, X[:, 1], 1.8 * X[:, 0] + 32 - X[:, 2]]
    notes = assert_same_scores(X, np.column_stack([X, *extra]), y, name)
    d = shape[1]
    assert f"Constant, so left out: {d + 1}, {d + 2}, {d + 3}." in notes
    assert f"earlier features, so left out: {d + 4}, {d + 5}." in notes


@every_density
def test_a_sum_rounded_to_float32_is_collinear(name):
    X, y = simulated()
    X = (X + 50).astype(np.float32)
    assert "left out: 5." in assert_same_scores(X, np.column_stack([X, X[:, 0] + X[:, 1]]), y, name)


@every_density
def test_with_more_features_than_rows_only_copies_are_dropped(name):
    X, y = simulated(50, 80)
    notes = assert_same_scores(X, np.column_stack([X, -2 * X[:, 70]]), y, name)
    assert "left out: 81." in notes
    assert "the 80 features" in notes
    assert "shrunk by 50%" in notes


def test_repeated_rows_do_not_make_wide_features_look_collinear():
    X, y = simulated(40, 60)
    assert calibrate(np.repeat(X, 2, axis=0), np.repeat(y, 2), 0.1).model.coefficients.all()


@pytest.mark.parametrize("name", ["lda", "qda"])
@pytest.mark.parametrize("mixed_in", [0, 1000])
def test_a_feature_that_separates_perfectly_is_kept(name, mixed_in):
    X, y = simulated()
    X[:, 3] = 0.1 * y + mixed_in * X[:, 0]
    cal = calibrate(X, y, 0.01, density=name)
    assert cal.levels[0].pd == 1
    assert cal.held_out[y].min() > 0 > cal.held_out[~y].max()
    assert "kept with a small one: 4." in cal.notes[0]


def test_a_small_difference_between_near_copies_is_still_used():
    X, y = simulated()
    mixed = np.column_stack([X[:, :3], X[:, 0] + 1e-6 * X[:, 3]])
    assert assert_same_scores(X, mixed, y, "lda") == ""


@every_density
def test_one_wild_row_does_not_make_the_columns_look_collinear(name):
    X, y = simulated()
    X[np.flatnonzero(~y)[7]] = 1e10
    assert calibrate(X, y, 0.1, density=name).notes == ()


def test_full_shrinkage_ignores_correlations():
    X, y = simulated()
    X[:, 1] += X[:, 0]
    variance = (X[y].var(0) * y.sum() + X[~y].var(0) * (~y).sum()) / (len(X) - 2)
    model = calibrate(X, y, options={"shrinkage": 1}).model
    np.testing.assert_allclose(model.coefficients, (X[y].mean(0) - X[~y].mean(0)) / variance)


@every_density
def test_a_lone_feature_that_moves_in_one_fold_only(name):
    X, y = np.zeros(200), np.arange(200) >= 150
    X[5] = 1
    assert np.isfinite(calibrate(X, y, 0.1, density=name).held_out).all()


def test_what_cannot_be_fitted_is_refused():
    X, y = simulated()
    with pytest.raises(StreamdetError, match="from 0 to 1"):
        calibrate(X, y, options={"shrinkage": 1.5})
    with pytest.raises(StreamdetError, match=r"Its options are: shrinkage\."):
        calibrate(X, y, options={"choices": 1})
    with pytest.raises(StreamdetError, match="Every feature is constant"):
        calibrate(np.ones_like(X), y)
    with pytest.raises(StreamdetError, match="at least 3 targets"):
        calibrate(X, np.arange(len(X)) < 2, density="qda")
    X[3, 2] = 1e200
    with pytest.raises(StreamdetError, match="Feature number 3 has values too large"):
        calibrate(X, y)
