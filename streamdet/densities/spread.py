"""For plugins that standardise their features: a spread that one wild value cannot inflate."""

import numpy as np

from streamdet.densities.contract import Floats

_FEWEST_TO_CLIP = 50


def clip_outliers(samples: Floats) -> Floats:
    """Each feature pulled in to within one range of its central 99.8%. Very few rows are left as they are."""
    if len(samples) < _FEWEST_TO_CLIP:
        return samples
    few = max(1, len(samples) // 1000)
    low, high = np.transpose([np.sort(feature)[[few, -1 - few]] for feature in samples.T])
    return np.asarray(samples.clip(low - (high - low), high + (high - low)))


def spread_within(nontargets: Floats, targets: Floats) -> Floats:
    """Each feature's standard deviation within the classes or, where there is none, the gap between them."""
    # Measured from a row of the class, so that a constant's variance is exactly 0.
    scatter = sum(len(rows) * (rows - rows[0]).var(axis=0) for rows in (nontargets, targets))
    variance = scatter / (len(nontargets) + len(targets))
    return np.where(variance > 0, np.sqrt(variance), np.abs(targets[0] - nontargets[0]))
