"""What memory holds of each source between batches. A stream gets the scores that it would get in one piece."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Indexes, Runs
from streamdet.densities.contract import Floats, Mask


class Recall:
    """By source code. It suits one version, and is rebuilt from the history for the next."""

    def __init__(self) -> None:
        self._t, self._seen = np.empty(0), np.empty(0, np.intp)
        self._tails: dict[tuple[Any, ...], Floats] = {}

    def forget(self, codes: Any) -> None:
        self._seen[np.intersect1d(codes, np.arange(len(self._seen)))] = 0

    def runs(self, codes: NDArray[Any], t: Floats, gap_s: float | Floats) -> Runs:
        """For the next samples, in which each source's are together. Use it once for each of the model's values."""
        heads = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
        sources, ends = codes[heads].astype(np.intp), np.append(heads[1:], len(codes))
        self._t, self._seen = (_with_room(own, sources.max()) for own in (self._t, self._seen))
        steps = np.empty(len(t))
        np.subtract(t[1:], t[:-1], out=steps[1:])
        steps[heads] = t[heads] - self._t[sources]
        starts = np.abs(steps, out=steps) > gap_s
        seen = np.where(starts[heads], 0, self._seen[sources])
        starts[heads] = True
        firsts = np.flatnonzero(starts)
        before, opening = np.zeros(len(firsts), np.intp), firsts.searchsorted(heads)
        before[opening] = seen
        runs = _Continued(self, firsts, len(codes), before, sources, opening)
        self._t[sources], self._seen[sources] = t[ends - 1], runs.age[ends - 1] + 1
        return runs

    def tails(self, name: str, shape: tuple[int, ...], code: int) -> Floats:
        """Each source's last few of some values, oldest first, with zeros before its run."""
        key = name, *shape
        tails = self._tails[key] = _with_room(self._tails.get(key, np.empty((0, *shape))), code)
        return tails


class _Continued(Runs):
    def __init__(
        self, recall: Recall, firsts: Indexes, n: int, before: Indexes, sources: Indexes, opening: Indexes
    ) -> None:
        """`opening` is each source's first run."""
        super().__init__(firsts, n, before)
        self._recall, self._sources, self._opening = recall, sources, opening
        self._goes_on: Mask = before > 0

    def earlier(self, name: str, values: Floats, lags: int) -> list[Floats]:
        padded, _, places = self._padded(name, values, lags)
        found = [padded.take(places - lag, axis=0, mode="clip") for lag in range(1, lags + 1)]
        young = np.flatnonzero(self.age < lags)
        for lag, own in enumerate(found, 1):
            own[young[self.age[young] < lag]] = 0
        return found

    def total(self, name: str, values: Floats, span: int) -> Floats:
        if span == 1:
            return values
        padded, firsts, places = self._padded(name, values, span - 1)
        return Runs(firsts, len(padded), span * self._goes_on).total(name, padded, span).take(places, axis=0)

    def _padded(self, name: str, values: Floats, depth: int) -> tuple[Floats, Indexes, Indexes]:
        """The values with each source's kept tail put before them; where its runs then start; and where they are."""
        sources, back = self._sources, np.arange(depth)
        tails = self._recall.tails(name, (depth, *values.shape[1:]), int(sources.max()))
        pads = depth * self._goes_on
        shifts = pads.cumsum()
        places, firsts = np.arange(len(values)) + shifts.repeat(self.lengths), self.firsts + shifts - pads
        padded = np.empty((len(values) + shifts[-1], *values.shape[1:]))
        padded[places] = values
        continued = self._goes_on[self._opening]
        padded[firsts[self._opening[continued], None] + back] = tails[sources[continued]]
        closing = np.append(self._opening[1:], len(firsts)) - 1
        last = (self.firsts + self.lengths + shifts)[closing, None] - depth + back
        kept = padded.take(last, axis=0, mode="clip")
        kept[last < firsts[closing, None]] = 0
        tails[sources] = kept
        return padded, firsts, places


def _with_room(array: NDArray[Any], code: int) -> NDArray[Any]:
    if code < len(array):
        return array
    return np.concatenate(
        [array, np.zeros((code + 1 + code // 4 - len(array), *array.shape[1:]), array.dtype)]
    )
