"""What each feature normally does, learnt from the rows of a calibration."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.calibration.glitches import extremes
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.rows import Rows, indexes_by
from streamdet.policy import POLICY

DRIFT_WINDOW = 256  # Samples in each mean that drift is judged by.
_QUANTILE_ROWS, _STEP_ROWS = 1000, 200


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
    flicker: Floats  # Changes no greater than this do not end such a run.

    @classmethod
    def learn(cls, rows: Rows, was_stuck_after: Floats | None = None) -> Self:
        by_source = indexes_by(rows.source)
        order = np.concatenate([indexes for _, indexes in by_source])
        X = rows.X if len(by_source) == 1 else rows.X.take(order, axis=0)
        nontargets = np.flatnonzero(~rows.y[order])

        sampled = nontargets[:: -(-len(nontargets) // _QUANTILE_ROWS)]
        ranked = X.take(sampled, axis=0).T.copy()
        ranked.sort()
        cut = ranked.shape[1] // 200
        low, centre, high = ranked[:, cut], ranked[:, ranked.shape[1] // 2], ranked[:, -1 - cut]

        least, most = extremes(X)
        constant = least == most
        rounding = np.where(constant, 1e-5 * np.abs(centre), 0)  # A feed may send it as float32.
        reach = most - least + rounding

        window = min(DRIFT_WINDOW, len(nontargets))
        windows = nontargets[len(nontargets) % window :].reshape(-1, window)
        means = np.full(window, 1 / window) @ X.take(windows, axis=0)
        lowest, highest = means.min(axis=0), means.max(axis=0)
        slack = (highest - lowest) / 2 + (high - low) / 10 + rounding  # The second is about half a sigma.

        flicker = _flicker(X, sampled)
        stuck_after = np.maximum(POLICY.stuck_ratio * _longest_runs(X, flicker), POLICY.shortest_stuck)
        # A run that has not ended may be a freeze, which frequent fits would otherwise always keep ahead of.
        was = stuck_after if was_stuck_after is None else was_stuck_after
        for feature in np.flatnonzero(stuck_after > was).tolist():
            ended = max(
                _runs(rows.X[own, feature], flicker[feature])[:-1].max(initial=0) for _, own in by_source
            )
            stuck_after[feature] = max(POLICY.stuck_ratio * ended, was[feature])
        stuck_after[constant] = np.inf
        return cls(
            centre,
            low,
            high,
            least - reach,
            most + reach,
            lowest - slack,
            highest + slack,
            stuck_after,
            flicker,
        )

    def free_to_drift(self, features: Mask) -> Self:
        low, high = np.where(features, -np.inf, self.drift_low), np.where(features, np.inf, self.drift_high)
        return self._replace(drift_low=low, drift_high=high)

    def probe(self, calibration: Calibration) -> Floats:
        """Its scores of a few samples in and around the normal range, which show whether a plugin has changed."""
        mixed = np.where(np.arange(len(self.low)) % 2, self.low, self.high)
        X = np.array([self.centre, self.low, self.high, mixed, 2 * mixed - self.centre])
        try:
            return calibration.score(X)
        except StreamdetError:
            return np.full(len(X), np.nan)


def frozen(rows: Rows, stuck_after: Floats, flicker: Floats) -> tuple[Mask, list[int]]:
    """The rows in runs of one value with more non-targets than `stuck_after`, and the features that have such runs.

    A fault may well hold a reading still, so targets do not count towards that.
    """
    stuck, features = np.zeros(len(rows), bool), set()
    for _, members in indexes_by(rows.source):
        X = rows.X if len(members) == len(rows) else rows.X.take(members, axis=0)
        for feature in np.flatnonzero(_longest_runs(X, flicker) > stuck_after).tolist():
            runs = _runs(X[:, feature], flicker[feature])
            if (long := np.add.reduceat(~rows.y[members], runs.cumsum() - runs) > stuck_after[feature]).any():
                stuck[members] |= long.repeat(runs)
                features.add(feature)
    return stuck, sorted(features)


def _flicker(X: Floats, sampled: NDArray[np.intp]) -> Floats:
    """A tenth of the step between samples that nine in ten exceed. A dead sensor's last bit stays below it."""
    some = sampled[:: -(-len(sampled) // _STEP_ROWS)]
    steps = np.sort(np.abs(X.take(some, axis=0) - X.take(some - 1, axis=0)), axis=0)
    return np.asarray(steps[len(steps) // 10] / 10)


def _runs(x: Floats, flicker: float) -> NDArray[np.intp]:
    return np.diff(np.flatnonzero(~(np.abs(np.diff(x)) <= flicker)), prepend=-1, append=len(x) - 1)


def _longest_runs(X: Floats, flicker: Floats) -> Floats:
    """Each feature's longest run of one value, or 1 where it is too short to matter."""
    longest = np.ones(X.shape[1])
    # Any run that could raise the limit holds a few samples in a row that begin at a multiple of this.
    step, few = int(POLICY.shortest_stuck / POLICY.stuck_ratio * 0.8), 4
    still = np.ones(X[few::step].shape, bool)
    for lag in range(few):
        still &= np.abs(X[lag + 1 :: step][: len(still)] - X[lag::step][: len(still)]) <= flicker
        if not still.any():
            return longest
    for feature in np.flatnonzero(still.any(axis=0)).tolist():
        longest[feature] = _runs(X[:, feature], flicker[feature]).max()
    return longest
