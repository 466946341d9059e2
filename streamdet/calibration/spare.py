"""The features that a model does without. A sample that lacks one is judged all the same."""

from typing import Any

import numpy as np

from streamdet.calibration.composite import Composite
from streamdet.densities.contract import Linear, Mask
from streamdet.densities.gaussian import GaussianModel

BLANK = 0.5  # What stands in for such a feature's value. Unlike 0, no logger means "no reading" by it.


def unused(model: Any, features: int) -> Mask:
    """As far as can be told: a plugin that is not linear may use any."""
    if isinstance(model, Composite):
        found = np.ones(features, bool) if model.memory is None else model.memory.unit == 0
        for own in (*model.known, *model.unfamiliar, *model.namers, *model.extents):
            width = features * (
                2 if model.averages and model.averages.span > 1 and any(own is k for k in model.known) else 1
            )
            found &= unused(own, width).reshape(-1, features).all(axis=0)
        return found
    if isinstance(model, GaussianModel) and np.shape(model.choices.kept) == (features,):
        return np.equal(model.choices.kept, False)
    if isinstance(model, Linear):
        return np.asarray(np.ravel(model.coefficients) == 0)
    return np.zeros(features, bool)
