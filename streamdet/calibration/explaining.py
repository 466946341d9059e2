"""Each feature's share of how far a score is above a normal one."""

from typing import Any

import numpy as np

from streamdet.calibration.composite import Composite
from streamdet.calibration.inputs import Samples
from streamdet.calibration.runs import Runs
from streamdet.calibration.scoring import Scorer
from streamdet.densities.contract import Floats


def shares(model: Any, density: str, X: Samples, normal: Samples) -> Floats:
    """The model's own account or, without one, how far the score falls when a feature is put back to `normal`."""
    X = np.asarray(X, float)
    if hasattr(model, "contributions"):
        return np.array(model.contributions(X), float).reshape(X.shape)
    if hasattr(model, "coefficients"):
        return np.asarray((X - normal) * model.coefficients)
    score, features = Scorer(model, density), np.arange(X.shape[1])
    mended = (np.where(features == feature, normal, X) for feature in features)
    return np.asarray((score(X) - np.array([score(Z) for Z in mended])).T)


def composite_shares(model: Composite, X: Samples, runs: Runs, normal: Samples) -> Floats:
    """By the model that gives each sample its score. With memory, a feature's past counts as the feature."""
    found, (rows, surprises) = np.zeros(X.shape), model.inputs(X, runs)
    best, memory = model.scale(model.columns(X, runs)).argmax(axis=1), model.memory
    for column in np.unique(best).tolist():
        own = best == column
        if column < len(model.known):
            each = shares(model.known[column], model.density, rows[own], 0 * rows[0] if memory else normal)
            found[own] = each.reshape(len(each), -1, X.shape[1]).sum(axis=1) / model.scale.width[column]
        elif memory and model.evidence:
            each, of_mean = (
                np.arcsinh(shares(one, model.density, seen, 0 * normal) / width)
                for one, seen, width in zip(model.unfamiliar, surprises, model.evidence.width, strict=True)
            )
            found[own] = (runs.total("shares", each, memory.span) / memory.span + of_mean)[own]
        else:
            found[own] = shares(model.unfamiliar[0], model.density, X[own], normal) / model.scale.width[-1]
    return found
