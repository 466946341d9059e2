import numpy as np
import pytest
from sklearn.mixture import GaussianMixture
from streamdet_mixture import Mixture, MixtureModel, fit_mixture

import streamdet
from streamdet.testing import parametrize_with_checks


@parametrize_with_checks("mixture")
def test_contract(check):
    check()


def clumps(rng, rows, centres):
    return rng.normal(size=(rows, 2)) + rng.choice(np.array(centres), rows)


def both_fits(z, count):
    seed = int(np.random.default_rng(1).integers(2**32))
    theirs = GaussianMixture(count, reg_covar=1e-3, random_state=seed).fit(z)
    return fit_mixture(z, count, 1e-3, np.random.default_rng(1)), theirs


@pytest.mark.parametrize(
    "centres",
    [[[0, 0], [2, 1], [0, 3]], [[1e6, 1e6], [1e6, 1e6 + 3]], [[0, 0], [3, 0], [1e5, 0]]],
    ids=["overlapping", "offset", "distant"],
)
def test_a_fit_equals_scikit_learns(centres):
    ours, theirs = both_fits(
        clumps(np.random.default_rng(0), 25_000, centres), len(centres)
    )  # Several blocks.
    np.testing.assert_allclose(ours.mean, theirs.means_, rtol=1e-12, atol=1e-6)
    np.testing.assert_allclose(ours.whitener, theirs.precisions_cholesky_, atol=1e-6)


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    ours, theirs = zip(*(both_fits(clumps(rng, 400, [[0, 0], [5, n]]), n) for n in (3, 2)), strict=True)
    centre, gain = np.array([5.0, -2.0]), np.array([0.5, 3.0])
    X = rng.normal(scale=10, size=(20_000, 2))  # Several blocks.
    z = (X - centre) * gain
    expected = theirs[1].score_samples(z) - theirs[0].score_samples(z)
    np.testing.assert_allclose(MixtureModel(centre, gain, ours).score(X), expected, atol=1e-8)


def test_a_constant_feature_changes_no_score():
    rng = np.random.default_rng(0)
    classes = clumps(rng, 300, [[0, 0]]), clumps(rng, 20, [[3, 3]])  # Each has another ridge.
    padded = [np.insert(rows, 1, 7.0, axis=1) for rows in classes]
    plain, with_constant = (Mixture().fit(*rows, rng=rng, components=1) for rows in (classes, padded))
    np.testing.assert_allclose(with_constant.score(padded[1]), plain.score(classes[1]))


def test_the_number_of_components_follows_each_class():
    rng = np.random.default_rng(0)
    corners = [[0, 0], [0, 12], [12, 0], [12, 12]]
    model = Mixture().fit(clumps(rng, 1000, corners), clumps(rng, 500, [[6, 6]]), rng=rng)
    assert [len(gaussians.mean) for gaussians in model.classes] == [4, 1]


def test_a_fold_is_refitted_without_its_rows_and_keeps_the_choices():
    rng = np.random.default_rng(0)
    nontargets, targets = clumps(rng, 300, [[0, 0]]), clumps(rng, 100, [[3, 3]])
    whole = Mixture().fit(nontargets, targets, rng=rng, components=1)
    fold = Mixture().fit(nontargets[30:], targets, rng=rng, **whole.fold_options)
    np.testing.assert_allclose(
        fold.classes[0].mean / whole.gain + whole.centre, [nontargets[30:].mean(axis=0)]
    )
    assert fold.classes[1] is whole.classes[1]


def test_an_impossible_option_is_refused():
    with pytest.raises(streamdet.StreamdetError, match="at least 1"):
        Mixture().fit(np.eye(3), np.eye(3), rng=np.random.default_rng(0), components=0)
