"""Watches every feature of every source for the faults that blind or flood a detector without an error.

All four checks work on the least, greatest and summed values of short `Pieces`. A run of one value is therefore
never overcounted, and is undercounted by less than two pieces.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.scoring import finite_rows
from streamdet.densities.contract import Floats, Mask
from streamdet.model.events import HealthKind
from streamdet.model.feature_limits import DRIFT_WINDOW, FeatureLimits
from streamdet.model.limits import MAX_SOURCES
from streamdet.stream.history import Codes
from streamdet.stream.pieces import Pieces, cut

_ENDLESS = 1 << 40  # A run that is longer than any limit.
# How many sound samples end each condition.
_HOLD: dict[HealthKind, int] = {"stuck": 1, "missing": 100, "outside": 100, "drift": 2 * DRIFT_WINDOW}

MEANING: dict[HealthKind, str] = {
    "stuck": "has held one value, or all but, for over three times as long as it ever did in calibration",
    "missing": "is missing or not finite",
    "outside": "is far outside anything seen in calibration",
    "drift": "has drifted from the labelled non-targets",
}


class Onset(NamedTuple):
    kind: HealthKind
    code: int
    t: float
    features: list[int]


class Health:
    def __init__(self, features: int) -> None:
        shape = MAX_SOURCES, features  # Zeroed pages take no memory until a source uses them.
        self.seen = np.zeros(MAX_SOURCES, np.int64)  # Each source's count of samples.
        # Each feature's value, and for how many samples it has held.
        self._value, self._run = np.zeros(shape), np.zeros(shape, np.int64)
        # The sum and the count of the samples in each source's unfinished window.
        self._sum, self._summed = np.zeros(shape), np.zeros(MAX_SOURCES, np.int64)
        self._until = {kind: np.zeros(shape, np.int64) for kind in _HOLD}  # In force while above `seen`.
        self._troubled_until = np.zeros(MAX_SOURCES, np.int64)  # The greatest of each source's.

    def standing(self) -> Iterator[tuple[HealthKind, Any, Any, Any, Any]]:
        """For each kind in force: the codes, the features, how many sound samples would end each, and the values."""
        troubled = np.flatnonzero(self._troubled_until > self.seen)
        for kind, until in self._until.items() if len(troubled) else ():
            left = until[troubled] - self.seen[troubled, None]
            rows, features = (left > 0).nonzero()
            yield kind, troubled[rows], features, left[rows, features], self._value[troubled[rows], features]

    def restore(self, kind: HealthKind, codes: Any, features: Any, left: Any, values: Any) -> None:
        """Make these, as `standing` gave them, the only ones of their kind."""
        self._until[kind][np.flatnonzero(self._troubled_until)] = 0
        self._until[kind][codes, features] = until = self.seen[codes] + left
        np.maximum.at(self._troubled_until, codes, until)
        if kind == "stuck":
            self._value[codes, features], self._run[codes, features] = values, _ENDLESS

    def forget(self, codes: list[int]) -> None:
        for state in (
            self.seen,
            self._run,
            self._sum,
            self._summed,
            self._troubled_until,
            *self._until.values(),
        ):
            state[codes] = 0

    @np.errstate(all="ignore")
    def examine(
        self, X: NDArray[Any], t: Floats, codes: Codes, all_limits: Floats, slots: NDArray[np.intp]
    ) -> list[Onset]:
        """Take more samples. A source's `FeatureLimits` is `all_limits[:, slots[code]]`."""
        pieces = cut(X, t, codes)
        sources, low, high = pieces.sources, pieces.low, pieces.high
        limits = FeatureLimits(*all_limits[:, slots[sources]])

        def each(limit: Floats) -> Floats:
            """By piece. If all sources share their limits, one row serves them all."""
            return limit[:1] if len(all_limits[0]) == 1 else pieces.each(limit)

        seen = pieces.running_total(pieces.length, self.seen[sources], np.ones(len(low), bool))
        runs, means = self._runs(pieces, each(limits.flicker)), self._window_means(pieces, seen)
        finite = np.isfinite(low) & np.isfinite(high)
        found: dict[HealthKind, Mask] = {
            "stuck": runs > each(limits.stuck_after),
            "missing": ~finite,
            "outside": finite & ((low < each(limits.floor)) | (high > each(limits.ceiling))),
            "drift": (means < each(limits.drift_low)) | (means > each(limits.drift_high)),
        }
        onsets = []
        for kind, flags in found.items():
            if flags.any():
                onsets += self._hold(kind, flags, pieces, seen)
        self.seen[sources] = seen[pieces.last]
        return onsets

    def _hold(self, kind: HealthKind, flags: Mask, pieces: Pieces, seen: NDArray[np.int64]) -> list[Onset]:
        """Keep the condition in force after each flagged piece, and return where it was not in force before."""
        sources, held = pieces.sources, self._until[kind]
        until = np.maximum.reduceat(flags * (seen + _HOLD[kind])[:, None], pieces.first)
        new = (until > 0) & (held[sources] <= self.seen[sources, None])
        held[sources] = np.maximum(held[sources], until)
        self._troubled_until[sources] = np.maximum(self._troubled_until[sources], until.max(axis=1))
        onsets = []
        for source in np.flatnonzero(new.any(axis=1)).tolist():
            own, features = slice(pieces.first[source], pieces.last[source] + 1), np.flatnonzero(new[source])
            began = pieces.t[own][flags[own, features].any(axis=1)][0]
            onsets.append(Onset(kind, int(sources[source]), float(began), features.tolist()))
        return onsets

    def _runs(self, pieces: Pieces, flicker: Floats) -> NDArray[np.int64]:
        """For how many samples each feature has held its value, at the end of each piece."""
        sources, flat = pieces.sources, pieces.high - pieces.low <= flicker
        runs = np.zeros(flat.shape, np.int64)
        if flat.any():
            value = np.where(flat, pieces.low, np.nan).astype(float)
            goes_on = np.abs(value - pieces.previous(value, self._value[sources])) <= flicker
            runs = pieces.running_total(flat * pieces.length[:, None], self._run[sources], goes_on)
            self._value[sources] = value[pieces.last]
        self._run[sources] = runs[pieces.last]
        return runs

    def _window_means(self, pieces: Pieces, seen: NDArray[np.int64]) -> Floats:
        """At each piece that closes one of its source's windows, the mean over that window; elsewhere NaN."""
        sources, sound = pieces.sources, finite_rows(pieces.total)
        totals, lengths = pieces.total.astype(float), pieces.length * sound
        totals[~sound] = 0
        totals[pieces.first] += self._sum[sources]
        lengths[pieces.first] += self._summed[sources]

        closes = seen % DRIFT_WINDOW < pieces.length
        opens = pieces.previous(closes, True)
        starts, window = opens.nonzero()[0], opens.cumsum() - 1  # `window` is each piece's.
        sums, summed = np.add.reduceat(totals, starts), np.add.reduceat(lengths, starts)

        newest, unfinished = window[pieces.last], ~closes[pieces.last]
        self._sum[sources] = np.where(unfinished[:, None], sums[newest], 0)
        self._summed[sources] = summed[newest] * unfinished
        means = np.full(totals.shape, np.nan)
        judged = (closes & (summed[window] > DRIFT_WINDOW // 2)).nonzero()[0]
        means[judged] = sums[window[judged]] / summed[window[judged], None]
        return means
