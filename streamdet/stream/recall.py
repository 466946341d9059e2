"""What memory holds of each source between batches. A stream gets the scores that it would get in one piece."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Indexes, Runs
from streamdet.densities.contract import Floats
from streamdet.stream.pieces import run_edges


class Recall:
    """By source code. It suits one version, and is rebuilt from the history for the next."""

    def __init__(self) -> None:
        self._t, self._seen = np.empty(0), np.empty(0, np.intp)
        self._tails: dict[tuple[Any, ...], Floats] = {}

    def forget(self, codes: Any) -> None:
        self._seen[np.intersect1d(codes, np.arange(len(self._seen)))] = 0

    def runs(self, codes: NDArray[Any], t: Floats, gap_s: float | Floats) -> Runs:
        """For the next samples, in which each source's are together. Use it once for each of the model's values."""
        edges = run_edges(codes)
        heads, lasts = edges[:-1], edges[1:] - 1
        sources = codes[heads].astype(np.intp)
        if (top := int(sources.max())) >= len(self._seen):
            self._t, self._seen = _with_room(self._t, top), _with_room(self._seen, top)
        steps = np.empty(len(t))
        np.subtract(t[1:], t[:-1], out=steps[1:])
        steps[heads] = t[heads] - self._t[sources]
        starts = np.abs(steps, out=steps) > gap_s
        firsts, before, closing = heads, self._seen[sources], np.arange(len(heads))
        if np.count_nonzero(starts):
            seen, starts[heads] = np.where(starts[heads], 0, before), True
            firsts = np.flatnonzero(starts)
            before, opening = np.zeros(len(firsts), np.intp), firsts.searchsorted(heads)
            before[opening], closing = seen, firsts.searchsorted(lasts, "right") - 1
        self._t[sources], self._seen[sources] = t[lasts], lasts + 1 - (firsts - before)[closing]
        return _Continued(firsts, len(codes), before, self, codes[firsts].astype(np.intp), closing)

    def tails(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Each source's last few of some values, each at its age modulo their number; zero where it has none."""
        key = name, *shape
        tails = self._tails.get(key, np.empty((0, *shape)))
        if len(tails) < len(self._seen):
            tails = self._tails[key] = np.concatenate(
                [tails, np.zeros((len(self._seen) - len(tails), *shape))]
            )
        return tails


class _Continued(Runs):
    """Adds to what the plain methods find within a batch the part that lies in each source's kept tail."""

    def __init__(
        self, firsts: Indexes, n: int, before: Indexes, recall: Recall, sources: Indexes, closing: Indexes
    ) -> None:
        """`sources` has each run's, and `closing` is each source's last run."""
        super().__init__(firsts, n, before)
        self._recall, self._sources, self._closing = recall, sources, closing

    def earlier(self, name: str, values: Floats, lags: int) -> list[Floats]:
        tails, found = (
            self._recall.tails(name, (lags, *values.shape[1:])),
            super().earlier(name, values, lags),
        )
        for lag, own in enumerate(found, 1):
            run, place = self.heads(lag * (self.before > 0))
            own[self.firsts[run] + place] = tails[self._sources[run], (self.before[run] + place - lag) % lags]
        self._keep(tails, values)
        return found

    def total(self, name: str, values: Floats, span: int) -> Floats:
        total, depth = super().total(name, values, span), span - 1
        if not depth:
            return total
        tails = self._recall.tails(name, (depth, *values.shape[1:]))
        run, place = self.heads(depth * (self.before > 0))
        # The i-th new row of a run has lost the tail's oldest i values. They are left out, and never subtracted,
        # so that a wild one leaves no trace.
        rest, slots = tails.take(self._sources, axis=0), (self.before[run] + place) % depth
        leaving = np.zeros((int(place.max(initial=0)) + 1, len(self.firsts), *values.shape[1:]))
        leaving[place, run], rest[run, slots] = rest[run, slots], 0
        leaving[-1] += np.einsum("ij...->i...", rest)
        total[self.firsts[run] + place] += leaving[::-1].cumsum(axis=0)[::-1][place, run]
        self._keep(tails, values)
        return total

    def _keep(self, tails: Floats, values: Floats) -> None:
        depth, most = tails.shape[1], np.zeros(len(self.firsts), np.intp)
        most[self._closing] = depth
        tails[self._sources[(most > 0) & (self.before == 0)]] = 0
        run, back = self.heads(most)
        place = self.lengths[run] - 1 - back
        tails[self._sources[run], (self.before[run] + place) % depth] = values.take(
            self.firsts[run] + place, axis=0
        )


def _with_room(array: NDArray[Any], code: int) -> NDArray[Any]:
    return np.concatenate(
        [array, np.zeros((code + 1 + code // 4 - len(array), *array.shape[1:]), array.dtype)]
    )
