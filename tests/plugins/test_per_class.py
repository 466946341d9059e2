from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import streamdet
from streamdet.densities import options, registry


@dataclass(frozen=True)
class Ball:
    mean: np.ndarray
    width: float

    @classmethod
    def fit(cls, samples, *, rng, width: float | None = None):
        return cls(samples.mean(axis=0), width or samples.std() * rng.uniform(1, 2))

    @property
    def fold_options(self):
        return {"width": self.width}

    def log_density(self, samples):
        return stats.norm.logpdf(samples, self.mean, self.width).sum(axis=1)


DENSITY = streamdet.per_class(Ball)
rng = np.random.default_rng(0)
X0, X1 = rng.normal(size=(40, 2)), rng.normal(2, 3, size=(20, 2))


def test_the_score_is_the_targets_log_density_less_the_nontargets():
    given = options.validated(registry.find(DENSITY), {"width": "2"})
    expected = (((X0 - X0.mean(axis=0)) ** 2).sum(axis=1) - ((X0 - X1.mean(axis=0)) ** 2).sum(axis=1)) / 8
    np.testing.assert_allclose(DENSITY.fit(X0, X1, rng=rng, **given).score(X0), expected)


def test_a_number_is_loaded_as_a_number():
    model = DENSITY.fit(X0, X1, rng=rng)
    loaded = DENSITY.from_arrays(model.to_arrays())
    assert (type(loaded.target.width), loaded.target.width) == (float, model.target.width)


def test_folds_keep_what_each_class_chose():
    calibration = streamdet.calibrate(
        np.vstack([X0, X1]), np.repeat([0, 1], [40, 20]), [0.1], 10, density=DENSITY
    )
    whole = calibration.model
    without_first_fold = Ball(X0[10:].mean(axis=0), whole.nontarget.width)
    expected = whole.target.log_density(X0[:10]) - without_first_fold.log_density(X0[:10])
    np.testing.assert_allclose(calibration.held_out[:10], expected)


def test_a_class_that_cannot_be_adapted_is_refused():
    with pytest.raises(streamdet.StreamdetError, match="needs a dataclass"):
        streamdet.per_class(dict)
