import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import streamdet
from streamdet import StreamdetError
from streamdet.densities.pooled import Pooled
from tests.support import faults


def test_on_iris_each_kinds_score_is_the_difference_of_scikit_learns_discriminants():
    X, y = load_iris(return_X_y=True)
    calibration = streamdet.calibrate(X, y, 0.05, normal=0)
    # That solver divides the scatter by the 150 rows, and the textbook by 150 less the 3 classes.
    theirs = LinearDiscriminantAnalysis("lsqr").fit(X, y).decision_function(X) * 147 / 150
    assert calibration.kinds == ("1", "2")
    np.testing.assert_allclose(calibration.score_kinds(X), theirs[:, 1:] - theirs[:, :1], atol=1e-9)


@pytest.mark.parametrize("shrinkage", [None, 0.3])
@pytest.mark.parametrize("k", [1, 3, 12])
def test_holding_rows_out_of_a_pooled_fit_is_refitting_without_them(k, shrinkage):
    rng = np.random.default_rng(k)
    classes = [1e4 + rng.normal(i, 1, (n, 5)) for i, n in enumerate((120, 31, 25))]
    pooled = Pooled.fit(classes, shrinkage)
    for label, rows in enumerate(classes):
        plainly = []
        for fold in np.split(np.arange(len(rows)), range(k, len(rows), k)):
            rest = [np.delete(own, fold, axis=0) if own is rows else own for own in classes]
            plainly.append(Pooled.fit(rest, shrinkage).score(rows[fold]))
        np.testing.assert_allclose(pooled.held_out(label, k), np.vstack(plainly), atol=1e-7)


@pytest.mark.parametrize("k", [2, 16])
def test_a_large_offset_costs_a_pooled_fits_held_out_scores_no_digits(k):
    rng = np.random.default_rng(k)
    # Eighths, in classes of 2**n rows: the rows and their means are then exact on the offset too.
    classes = [np.round(8 * rng.normal(i, 1, (n, 5))) / 8 for i, n in enumerate((128, 32, 32))]
    near, far = (Pooled.fit([own + offset for own in classes]) for offset in (0, 2.0**36))
    np.testing.assert_allclose(far.held_out(0, k), near.held_out(0, k), atol=1e-10)


def test_one_kind_scores_as_plain_targets_do():
    X, names = faults(0, 3000, kinds=("leak",))
    named, plain = streamdet.calibrate(X, names, normal="ok"), streamdet.calibrate(X, names != "ok")
    assert (named.kinds, plain.kinds) == (("leak",), ("target",))
    assert (named.score(X).tolist(), named.levels) == (plain.score(X).tolist(), plain.levels)


@pytest.mark.parametrize("density", ["lda", "qda", "mixture"])
def test_each_kind_has_its_own_true_pd_and_is_named(density):
    def feed(seed, n):
        X, names = faults(seed, n, run=1, share=0.3, size=4)
        X[names == "jam", 2] -= 1.5
        return X, names

    calibration, (X, names) = (
        streamdet.calibrate(*feed(0, 3000), 0.01, density=density, normal="ok"),
        feed(1, 30_000),
    )
    detected, claimed = calibration.detect(X), calibration.summary()["levels"][0]["kinds"]
    assert claimed["jam"]["pd"] < 0.6 < claimed["leak"]["pd"]
    for kind in ("leak", "wear", "jam"):
        assert detected[names == kind].mean() == pytest.approx(claimed[kind]["pd"], abs=0.08)
        assert np.mean(calibration.kind(X[names == kind]) == kind) > 0.95


@pytest.mark.parametrize("memory", [0, 8])
def test_a_fault_like_none_that_was_labelled_is_detected_and_called_unfamiliar(memory):
    X, names = faults(0, 10_000, size=5, kinds=("leak", "wear"))
    plain, watchful = (
        streamdet.calibrate(X, names, normal="ok", memory=memory, unfamiliar=u) for u in (False, True)
    )
    quiet = faults(1, 500, share=0)[0]
    assert watchful.kinds == ("leak", "wear", "unfamiliar")
    for shift in ([0, 0, 0, 8], [-8, 0, 0, 0]):
        assert plain.detect(quiet + shift).mean() < 0.1 < 0.9 < watchful.detect(quiet + shift).mean()
        assert np.mean(watchful.kind(quiet + shift) == "unfamiliar") > 0.9
    assert np.mean(watchful.kind(quiet + np.array([5, 0, 0, 0])) == "leak") > 0.9
    assert np.mean(watchful.kind(quiet + np.array([5, 0, 15, 0])) == "unfamiliar") > 0.9


def test_a_kind_with_too_few_rows_costs_the_others_nothing():
    X, names = faults(0, 3000)
    names[5] = "odd"
    calibration = streamdet.calibrate(X, names, normal="ok", density="qda")
    assert calibration.kinds == ("jam", "leak", "wear")
    assert 'not named yet: "odd"' in " ".join(calibration.notes)


@pytest.mark.parametrize("density", ["lda", "qda"])
def test_a_kind_from_one_short_episode_has_an_interval_that_holds_the_truth(density):
    held = 0
    for seed in range(20):
        X, names = faults(seed, 4000, 0.9, kinds=("leak",))
        X[:15], names[:15] = faults([seed, 1], 15, 0.9, share=0)[0] + np.array([0, 2.5, 0, 0]), "rare"
        calibration = streamdet.calibrate(X, names, 0.01, density=density, normal="ok")
        truth = calibration.detect(faults(99, 5000, share=0)[0] + np.array([0, 2.5, 0, 0])).mean()
        held += calibration.summary()["levels"][0]["kinds"]["rare"]["pd_interval"][0] <= truth
        assert '"rare" rests on few independent rows' in " ".join(calibration.notes)
    assert held >= 18


def test_two_spellings_are_one_kind_and_numbers_sort_as_numbers():
    X = faults(0, 600, share=0)[0]
    names = [*["OK", "ok "] * 270, *[10, 2.0, "2", "Leak", "leak", 10] * 10]
    assert streamdet.calibrate(X, names, normal="ok").kinds == ("2", "10", "Leak")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["good", "bad"] * 300, 'No label is "ok"'),
        (["ok"] * 599 + [None], "not known"),
        (["ok"] * 599 + [np.nan], "not known"),
        (["ok"] * 400 + list(range(200)), "limit is 100"),
    ],
)
def test_labels_that_cannot_be_kinds_are_refused(labels, cause):
    with pytest.raises(StreamdetError, match=cause):
        streamdet.calibrate(faults(0, 600)[0], labels, normal="ok")


def test_bayes_rule_is_refused_where_the_score_is_no_likelihood_ratio():
    X, names = faults(0, 3000)
    with pytest.raises(StreamdetError, match="each kind has its own"):
        streamdet.calibrate(X, names, normal="ok").classify(X)
