"""The closed forms against a refit for each fold, and the refit against the textbook."""

import numpy as np
import pytest

from streamdet.calibration import refit_held_out
from streamdet.densities.registry import find
from tests.densities.plain import calibrate

NAMES = ["lda", "qda", "novelty"]
D = 8


def plain(n=257, d=D, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.4
    return rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) + 0.7 * y[:, None], y


def scaled():
    X, y = plain()
    return (X + 1e5) * np.logspace(-6, 6, D), y


def coarse():
    X, y = plain()
    return np.round(X / 3), y


def changed(where, value, base=plain):
    def make():
        X, y = base()
        X[where] = value
        return X, y

    return make


def redundant():
    X, y = plain()
    return np.column_stack([np.full(len(X), 0.1), X, X[:, 2], X[:, 0] - 3 * X[:, 1]]), y


def rare_flag():
    X, y = plain()
    X[:, 3] = np.arange(len(X)) == 40
    return X, y


def separating():
    X, y = plain()
    X[:, 3] = y
    return X, y


def constant_among_targets():
    X, y = plain()
    X[y, 0] = 1
    return X, y


CASES = {
    "plain": plain,
    "scales and offsets": scaled,
    "spike": changed((40, 3), 1e8),
    "spike in the first row": changed((0, 0), -1e8),
    "spike in every column": changed(40, 1e8),
    "spike in the smallest feature": changed((40, 0), 1e8, scaled),
    "spike in every coarse column": changed(40, 1e8, coarse),
    "two spikes": changed(([40, 200], [3, 5]), 1e8),
    "redundant columns": redundant,
    "rare flag": rare_flag,
    "separating": separating,
    "constant among targets": constant_among_targets,
    "wide": lambda: plain(60, 75),
    "several panels": lambda: plain(300, 55),
    "one feature": lambda: plain(d=1),
    "tiny": lambda: (plain(7, 2)[0], np.arange(7) > 3),
}


def assert_equals_refit(X, y, name, k, options=None):
    cal = calibrate(X, y, 0.25, k, density=name, options=options)
    slow = refit_held_out(find(name).density, cal.model, X[~y], X[y], cal.k, options)
    np.testing.assert_allclose(cal.held_out[~y], slow[0], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(cal.held_out[y], slow[1], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("k", [1, 3, 23, None])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", NAMES)
def test_closed_form_equals_refit(name, case, k):
    assert_equals_refit(*CASES[case](), name, k)


@pytest.mark.parametrize("k", [2, 23])
@pytest.mark.parametrize("shrinkage", [0.3, 1])
@pytest.mark.parametrize("name", NAMES)
def test_closed_form_equals_refit_when_shrunk(name, shrinkage, k):
    assert_equals_refit(*scaled(), name, k, {"shrinkage": shrinkage})


@pytest.mark.parametrize("k", [None, 900, 5000])
@pytest.mark.parametrize("name", NAMES)
def test_closed_form_equals_refit_over_many_blocks(name, k):
    assert_equals_refit(*plain(20_003, 40), name, k)


@pytest.mark.parametrize(("d", "k"), [(4, 3), (10, 9), (10, 11)])
@pytest.mark.parametrize("shrinkage", [None, 0.3])
def test_small_folds_of_many_rows_equal_a_refit_to_rounding(d, k, shrinkage):
    """These are solved by refinement."""
    X, y = plain(12_000, d)
    cal = calibrate(X, y, 0.25, k, options={"shrinkage": shrinkage})
    A, B = X[~y], X[y]
    for start in range(0, len(A), 60 * k):
        fold = slice(start, start + k)
        refit = find("lda").density.fit(np.delete(A, fold, 0), B, cal.model.choices)
        np.testing.assert_allclose(cal.held_out[~y][fold], refit.score(A[fold]), rtol=0, atol=1e-12)


def textbook(name, A, B, X):
    if name == "lda":
        S = ((len(A) - 1) * np.cov(A.T) + (len(B) - 1) * np.cov(B.T)) / (len(A) + len(B) - 2)
        return (X - (A.mean(0) + B.mean(0)) / 2) @ np.linalg.solve(S, B.mean(0) - A.mean(0))

    def distance(C):
        return np.sum((X - C.mean(0)) @ np.linalg.inv(np.cov(C.T)) * (X - C.mean(0)), axis=1)

    if name == "novelty":
        return distance(A) / 2
    return (distance(A) - distance(B) + np.log(np.linalg.det(np.cov(A.T)) / np.linalg.det(np.cov(B.T)))) / 2


@pytest.mark.parametrize("k", [1, 5, 23])
@pytest.mark.parametrize("name", NAMES)
def test_scores_are_the_textbook_ones(name, k):
    X, y = plain()
    A, B = X[~y], X[y]
    cal = calibrate(X, y, 0.1, k, density=name)
    folds = [slice(start, start + k) for start in range(0, len(A), k)]
    expected = np.concatenate([textbook(name, np.delete(A, fold, 0), B, A[fold]) for fold in folds])
    np.testing.assert_allclose(cal.held_out[~y], expected, atol=1e-10)
    np.testing.assert_allclose(cal.score(X), textbook(name, A, B, X), atol=1e-10)
    assert cal.notes == ()


@pytest.mark.parametrize("name", NAMES)
def test_many_features_score_as_in_the_textbook(name):
    X, y = plain(1500, 97)
    padded = np.insert(X, [0, 45, 45, 97], 1.0, axis=1)
    scores = calibrate(padded, y, density=name).score(padded)
    np.testing.assert_allclose(scores, textbook(name, X[~y], X[y], X), atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_scores_and_holds_out_alike(name):
    X, y = redundant()
    density, cal = find(name).density, calibrate(X, y, density=name, options={"shrinkage": 0.2})
    loaded = density.from_arrays(cal.model.to_arrays())
    np.testing.assert_array_equal(loaded.score(X), cal.model.score(X))
    np.testing.assert_allclose(density.held_out(loaded, X[~y], X[y], cal.k)[0], cal.held_out[~y], atol=1e-10)
    assert loaded.notes(cal.features) == cal.model.notes(cal.features)
    with pytest.raises(ValueError, match="do not match"):
        density.from_arrays({**cal.model.to_arrays(), "means": np.zeros((2, 3))})


def test_ldas_contributions_add_up_to_the_rise_above_a_typical_nontarget():
    X, y = redundant()
    model = calibrate(X, y).model
    rise = model.score(X) - model.score(X[~y].mean(axis=0, keepdims=True))
    np.testing.assert_allclose(model.contributions(X).sum(axis=1), rise, atol=1e-10)
    assert not model.contributions(X)[:, [0, -2, -1]].any()


@pytest.mark.parametrize("name", ["qda", "novelty"])
def test_a_quadratic_contribution_is_the_fall_when_the_others_predict_that_feature(name):
    X, y = redundant()
    model = calibrate(X, y, density=name).model
    shares, kept = model.contributions(X), np.flatnonzero(model.choices.kept)
    for feature in kept:
        others = np.c_[np.ones(len(X)), X[:, kept[kept != feature]]]
        mended = X.copy()
        mended[:, feature] = others @ np.linalg.lstsq(others[~y], X[~y, feature])[0]
        np.testing.assert_allclose(shares[:, feature], model.score(X) - model.score(mended), atol=1e-8)
    assert not shares[:, [0, -2, -1]].any()
