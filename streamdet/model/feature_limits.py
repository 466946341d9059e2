"""What each feature normally does, learnt from the rows of a calibration."""

from typing import NamedTuple, Self

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.model.rows import Rows, indexes_by

DRIFT_WINDOW = 256  # Samples in each mean that drift is judged by.
_SHORTEST_STUCK = 64
_QUANTILE_ROWS = 1000


class FeatureLimits(NamedTuple):
    """One value for each feature in every field."""

    centre: Floats  # The non-targets' median, with the range that holds 99% of them.
    low: Floats
    high: Floats
    floor: Floats  # Beyond these, a value is further from all that was seen than that range is wide.
    ceiling: Floats
    drift_low: Floats  # Limits on the mean of a window.
    drift_high: Floats
    stuck_after: Floats  # Three times the longest run of one value; infinite for a constant feature.

    @classmethod
    def learn(cls, rows: Rows) -> Self:
        by_source = indexes_by(rows.source)
        order = np.concatenate([indexes for _, indexes in by_source])
        X = rows.X if len(by_source) == 1 else rows.X.take(order, axis=0)
        nontargets = np.flatnonzero(~rows.y[order])

        ranked = np.sort(X.take(nontargets[:: -(-len(nontargets) // _QUANTILE_ROWS)], axis=0).T.copy())
        cut = ranked.shape[1] // 200
        low, centre, high = ranked[:, cut], ranked[:, ranked.shape[1] // 2], ranked[:, -1 - cut]

        least, most = extremes(X)
        constant = least == most
        rounding = np.where(constant, 1e-5 * np.abs(centre), 0)  # A feed may send it as float32.
        reach = most - least + rounding

        window = min(DRIFT_WINDOW, len(nontargets))
        whole = nontargets[len(nontargets) % window :].reshape(-1, window)
        weights = np.full(window, 1 / window)
        means = np.array([weights @ X.take(members, axis=0) for members in whole])
        lowest, highest = means.min(axis=0), means.max(axis=0)
        slack = (highest - lowest) / 2 + (high - low) / 10 + rounding  # The second is about half a sigma.

        stuck_after = np.where(constant, np.inf, np.maximum(3.0 * _longest_runs(X), _SHORTEST_STUCK))
        return cls(
            centre, low, high, least - reach, most + reach, lowest - slack, highest + slack, stuck_after
        )


def extremes(X: Floats) -> tuple[Floats, Floats]:
    # numpy reduces long rows many times faster than short ones, so 32 samples are laid end to end.
    whole = len(X) - len(X) % 32
    wide, d = X[:whole].reshape(-1, 32 * X.shape[1]), X.shape[1]
    least = np.concatenate([wide.min(axis=0, initial=np.inf).reshape(-1, d), X[whole:]])
    most = np.concatenate([wide.max(axis=0, initial=-np.inf).reshape(-1, d), X[whole:]])
    return least.min(axis=0), most.max(axis=0)


def _longest_runs(X: Floats) -> Floats:
    """Each feature's longest run of one value, or 1 where it is too short to matter."""
    longest = np.ones(X.shape[1])
    step = _SHORTEST_STUCK // 6  # Any run that could raise the limit holds two samples this far apart.
    spaced = X[::step]
    for feature in np.flatnonzero((spaced[1:] == spaced[:-1]).any(axis=0)):
        changes = np.flatnonzero(X[1:, feature] != X[:-1, feature])
        longest[feature] = np.diff(changes, prepend=-1, append=len(X) - 1).max()
    return longest
