"""Watches every feature of every source for the faults that blind or flood a detector without an error.

Each source's samples are cut into short pieces, and all four checks work on the pieces' least, greatest and
summed values. A run of one value is therefore never overcounted, and is undercounted by less than two pieces.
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

_PIECE = 32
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


class _Pieces(NamedTuple):
    """Runs of one source's samples, grouped by source. `first` and `last` index each source's pieces."""

    code: Codes
    length: NDArray[np.intp]
    t: Floats
    low: NDArray[Any]
    high: NDArray[Any]
    total: NDArray[Any]
    first: NDArray[np.intp]
    last: NDArray[np.intp]


class Health:
    def __init__(self, features: int) -> None:
        shape = MAX_SOURCES, features  # Zeroed pages take no memory until a source uses them.
        self.seen = np.zeros(MAX_SOURCES, np.int64)
        self._value, self._run = np.zeros(shape), np.zeros(shape, np.int64)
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
        pieces = _cut(X, t, codes)
        sources, counts = pieces.code[pieces.first], pieces.last + 1 - pieces.first
        limits = FeatureLimits(*all_limits[:, slots[sources]])

        def each(limit: Floats) -> Floats:
            return limit[:1] if len(all_limits[0]) == 1 else limit.repeat(counts, axis=0)

        total = pieces.length.cumsum()
        before = self.seen[sources]
        seen = total + (before - (total - pieces.length)[pieces.first]).repeat(counts)
        finite = np.isfinite(pieces.low) & np.isfinite(pieces.high)
        means = self._window_means(pieces, sources, seen)
        found: dict[HealthKind, Mask] = {
            "stuck": self._runs(pieces, sources, total, counts, each(limits.flicker))
            > each(limits.stuck_after),
            "missing": ~finite,
            "outside": finite & ((pieces.low < each(limits.floor)) | (pieces.high > each(limits.ceiling))),
            "drift": (means < each(limits.drift_low)) | (means > each(limits.drift_high)),
        }
        onsets = []
        for kind, flags in found.items():
            if not flags.any():
                continue
            until = np.maximum.reduceat(flags * (seen + _HOLD[kind])[:, None], pieces.first)
            held = self._until[kind]
            new = (until > 0) & (held[sources] <= before[:, None])
            held[sources] = np.maximum(held[sources], until)
            self._troubled_until[sources] = np.maximum(self._troubled_until[sources], until.max(axis=1))
            for row in np.flatnonzero(new.any(axis=1)).tolist():
                piece = pieces.first[row] + flags[pieces.first[row] :, new[row]].any(axis=1).argmax()
                features = np.flatnonzero(new[row]).tolist()
                onsets.append(Onset(kind, int(sources[row]), float(pieces.t[piece]), features))
        self.seen[sources] = seen[pieces.last]
        return onsets

    def _runs(
        self,
        pieces: _Pieces,
        sources: Codes,
        total: NDArray[np.intp],
        counts: NDArray[np.intp],
        flicker: Floats,
    ) -> NDArray[np.int64]:
        """For how many samples each feature has held its value, at the end of each piece."""
        flat = pieces.high - pieces.low <= flicker
        runs = np.zeros(flat.shape, np.int64)
        if flat.any():
            value = np.where(flat, pieces.low, np.nan).astype(float)
            previous = np.roll(value, 1, axis=0)
            previous[pieces.first] = self._value[sources]
            goes_on = np.abs(value - previous) <= flicker
            # Sources are put far apart on one axis, so that one running maximum serves them all.
            end = (total + (np.arange(1, len(sources) + 1) << 44).repeat(counts))[:, None]
            start = end - pieces.length[:, None]
            began = np.where(goes_on, 0, start)
            began[pieces.first] = start[pieces.first] - self._run[sources] * goes_on[pieces.first]
            runs = flat * (end - np.maximum.accumulate(began))
            self._value[sources] = value[pieces.last]
        self._run[sources] = runs[pieces.last]
        return runs

    def _window_means(self, pieces: _Pieces, sources: Codes, seen: NDArray[np.int64]) -> Floats:
        """At each piece that ends one of its source's windows, the mean over that window; elsewhere NaN."""
        totals, whole = pieces.total, finite_rows(pieces.total)
        if not whole.all():
            totals = np.where(whole[:, None], totals, 0)
        closes = seen % DRIFT_WINDOW < pieces.length
        opens = np.roll(closes, 1)
        opens[pieces.first] = True
        starts, window = opens.nonzero()[0], opens.cumsum() - 1
        sums = np.add.reduceat(totals, starts, dtype=float)
        summed = np.add.reduceat(pieces.length * whole, starts)
        sums[window[pieces.first]] += self._sum[sources]
        summed[window[pieces.first]] += self._summed[sources]
        newest, goes_on = window[pieces.last], ~closes[pieces.last]
        self._sum[sources], self._summed[sources] = sums[newest] * goes_on[:, None], summed[newest] * goes_on
        means = np.full(totals.shape, np.nan)
        judged = (closes & (summed[window] > DRIFT_WINDOW // 2)).nonzero()[0]
        means[judged] = sums[window[judged]] / summed[window[judged], None]
        return means


def _cut(X: NDArray[Any], t: Floats, codes: Codes) -> _Pieces:
    changes = codes[1:] != codes[:-1]
    if np.count_nonzero(changes) * _PIECE > len(codes):  # So finely interleaved that pieces would be tiny.
        order = codes.argsort(kind="stable")
        X, t, codes = X.take(order, axis=0), t.take(order), codes.take(order)
        changes = codes[1:] != codes[:-1]
    edges = np.concatenate([[0], changes.nonzero()[0] + 1, [len(codes)]])
    runs = codes[edges[:-1]].argsort(kind="stable")
    starts, stops = edges[runs], edges[runs + 1]
    counts = -((starts - stops) // _PIECE)
    begin = (starts - _PIECE * (counts.cumsum() - counts)).repeat(counts) + _PIECE * np.arange(counts.sum())
    length = np.minimum(stops.repeat(counts) - begin, _PIECE)
    # Shape (depth, pieces, features), which numpy reduces quickly. A short piece repeats its last sample.
    depth, end = int(length.max()), begin + length - 1
    stack = X.take(np.minimum(begin + np.arange(depth)[:, None], end), axis=0)
    total = stack.sum(axis=0) - stack[-1] * (depth - length).astype(X.dtype)[:, None]
    code = codes[begin]
    last = np.append((code[1:] != code[:-1]).nonzero()[0], len(code) - 1)
    first = np.append(0, last[:-1] + 1)
    return _Pieces(code, length, t[end], stack.min(axis=0), stack.max(axis=0), total, first, last)
