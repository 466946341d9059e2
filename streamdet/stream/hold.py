"""Joins readings that arrive apart. A gap takes its feature's last value, unless that is too old."""

from collections.abc import Sequence

import numpy as np

from streamdet.densities.contract import Floats

_ROUNDING_S = 1e-6  # Unix seconds are rounded, and an age of exactly the limit must pass.


class Hold:
    """One source's last values. The result is the same however its rows are split between calls."""

    def __init__(self, features: int, duration_s: float) -> None:
        self._duration_s = duration_s
        self._values, self._times = np.full(features, np.nan), np.full(features, np.nan)

    def take(self, features: Sequence[int], values: Sequence[float], t: float) -> None:
        """One reading, which replaces only what is no newer. A NaN says that the feature has no value."""
        for feature, value in zip(features, values, strict=True):
            if not t < self._times[feature]:
                self._values[feature], self._times[feature] = value, t

    def fill(self, X: Floats, t: Floats) -> Floats:
        """`X`, shape (n, d), with each NaN replaced by the last value above it, if 0 <= its age <= the duration.

        A row with no time neither takes values nor gives any.
        """
        n, d = X.shape
        values = np.vstack([self._values, X])
        times = np.vstack([self._times, np.broadcast_to(t[:, None], (n, d))])
        fresh = ~np.isnan(values) & ~np.isnan(times)
        last = np.maximum.accumulate(fresh * np.arange(n + 1)[:, None]), np.arange(d)
        values, times = values[last], times[last]
        self._values, self._times = values[-1].copy(), times[-1].copy()
        age = t[:, None] - times[1:]
        return np.where((age >= 0) & (age <= self._duration_s + _ROUNDING_S), values[1:], X)
