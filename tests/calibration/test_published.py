"""Answers published for pooled LDA (R's MASS::lda, the data sets' authors), and theory."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr, ndtri

from streamdet import calibrate


def ld1(cal, X, y):
    """The coefficients, scaled to unit variance within the classes."""
    a = cal.model.coefficients
    within = pd.Series(X.to_numpy() @ a).groupby(y.to_numpy()).transform(lambda s: s - s.mean())
    return a / np.sqrt((within**2).sum() / (len(X) - 2))


def test_pima(data):
    train, test = (pd.read_csv(data / f"textbook/Pima.{part}.csv") for part in ("tr", "te"))
    X, y = train.drop(columns="type"), train["type"] == "Yes"
    cal = calibrate(X, y)
    published = [0.0794995781, 0.0240316424, -0.0018125857, -0.0008317413, 0.0494891916, 1.253060313]
    np.testing.assert_allclose(ld1(cal, X, y), [*published, 0.0314375125], atol=1e-9, rtol=0)
    called, actual = cal.classify(test, prior=y.mean()), test["type"] == "Yes"
    assert (called[~actual].sum(), called[actual].sum()) == (25, 67)


def test_banknotes(data):
    notes = pd.read_csv(data / "textbook/banknote.txt", sep=r"\s+")
    X, y = notes.drop(columns="Status"), notes["Status"] == "genuine"
    cal = calibrate(X, y)
    published = [0.005011113, 0.832432523, -0.848993093, -1.117335597, -1.178884468, 1.556520967]
    np.testing.assert_allclose(ld1(cal, X, y), published, atol=1e-8, rtol=0)
    assert list(np.flatnonzero(cal.classify(X) != y)) == [69]
    assert expit(-cal.score(X.iloc[69])[0]) == pytest.approx(0.9825773, abs=1e-7)


def test_occupancy(data):
    train = pd.read_csv(data / "occupancy/datatraining.txt")
    cal = calibrate(train, train["Occupancy"], features=list(train.columns[1:-1]))
    assert cal.notes == ()
    for name, accuracy, digits in ("training", 0.9878, 4), ("test", 0.979, 3), ("test2", 0.9876, 4):
        rows = pd.read_csv(data / f"occupancy/data{name}.txt")
        called = cal.classify(rows, prior=train["Occupancy"].mean())
        assert np.mean(called == rows["Occupancy"]) == pytest.approx(accuracy, abs=10**-digits)


def test_two_unit_gaussians_match_theory():
    y = np.arange(400_000) % 2
    x = np.random.default_rng(0).normal(2 * y - 1)
    for level in calibrate(x, y, [0.1, 0.05, 0.01]).levels:
        assert level.pd == pytest.approx(ndtr(2 - ndtri(1 - level.pfa)), abs=0.01)


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
@pytest.mark.parametrize(("file", "target"), [("ionosphere/ionosphere.csv", "g"), ("sonar/sonar.csv", "M")])
def test_awkward_sets_calibrate(data, file, target, density):
    rows = pd.read_csv(data / file, header=None).to_numpy()
    cal = calibrate(rows[:, :-1], rows[:, -1] == target, density=density)
    assert np.isfinite(cal.held_out).all()
    assert [level.pfa for level in cal.levels][:2] == [0.1, 0.05]
    assert ("Constant, so left out: 2." in cal.notes) == (target == "g")
