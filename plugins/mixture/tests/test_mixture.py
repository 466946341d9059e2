import numpy as np
import pytest
from streamdet_mixture import Mixture, MixtureModel, fit_em, gaussians_of

import streamdet
from streamdet.testing import parametrize_with_checks


@parametrize_with_checks("mixture")
def test_contract(check):
    check()


def clumps(rng, rows, centres):
    return rng.normal(size=(rows, 2)) + rng.choice(np.array(centres), rows)


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    fits = [fit_em(clumps(rng, 400, [[0, 0], [5, count]]), count, 1e-3, rng) for count in (3, 2)]
    centre, gain = np.array([5.0, -2.0]), np.array([0.5, 3.0])
    model = MixtureModel(centre, gain, tuple(gaussians_of(fit, gain) for fit in fits))
    X = rng.normal(scale=10, size=(20_000, 2))  # Several blocks.
    z = (X - centre) * gain
    np.testing.assert_allclose(model.score(X), fits[1].score_samples(z) - fits[0].score_samples(z), atol=1e-9)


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
