"""What memory holds of each source between batches. A stream gets the scores that it would get in one piece."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Indexes, Runs
from streamdet.densities.contract import Floats


class Recall:
    """By source code. It suits one version, and is rebuilt from the history for the next."""

    def __init__(self) -> None:
        self._t, self._seen = np.empty(0), np.empty(0, np.intp)
        self._tails: dict[tuple[Any, ...], Floats] = {}

    def forget(self, codes: Any) -> None:
        self._seen[np.intersect1d(codes, np.arange(len(self._seen)))] = 0

    def runs(self, codes: NDArray[Any], t: Floats, gap_s: float | Floats) -> Runs:
        """For the next samples, in which each source's are together. Use it once for each of the model's values."""
        heads = first_of_each(codes)
        sources, lasts = codes[heads].astype(np.intp), np.concatenate([heads[1:], [len(codes)]]) - 1
        if (top := int(sources.max())) >= len(self._seen):
            self._t, self._seen = _with_room(self._t, top), _with_room(self._seen, top)
        steps = np.empty(len(t))
        np.subtract(t[1:], t[:-1], out=steps[1:])
        steps[heads] = t[heads] - self._t[sources]
        starts = np.abs(steps, out=steps) > gap_s
        firsts, before, opening = heads, self._seen[sources], np.arange(len(heads))
        closing = opening
        if np.count_nonzero(starts):
            seen, starts[heads] = np.where(starts[heads], 0, before), True
            firsts = np.flatnonzero(starts)
            before, opening = np.zeros(len(firsts), np.intp), firsts.searchsorted(heads)
            before[opening], closing = seen, firsts.searchsorted(lasts, "right") - 1
        self._t[sources], self._seen[sources] = t[lasts], lasts + 1 - (firsts - before)[closing]
        return _Continued(firsts, len(codes), before, self, sources, opening, closing)

    def tails(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Each source's last few of some values, oldest first, with zeros before its run."""
        key = name, *shape
        tails = self._tails.get(key, np.empty((0, *shape)))
        if len(tails) < len(self._seen):
            tails = self._tails[key] = np.concatenate(
                [tails, np.zeros((len(self._seen) - len(tails), *shape))]
            )
        return tails


class _Continued(Runs):
    """Each source's kept tail is put before its values, so that the plain methods see one piece."""

    def __init__(
        self,
        firsts: Indexes,
        n: int,
        before: Indexes,
        recall: Recall,
        sources: Indexes,
        opening: Indexes,
        closing: Indexes,
    ) -> None:
        """`opening` and `closing` are each source's first and last run."""
        super().__init__(firsts, n, before)
        self._recall, self._sources, self._opening, self._closing = recall, sources, opening, closing

    def earlier(self, name: str, values: Floats, lags: int) -> list[Floats]:
        padded, _, places = self._padded(name, values, lags)
        return self._taken_back(padded, places, lags)

    def total(self, name: str, values: Floats, span: int) -> Floats:
        if span == 1:
            return values
        padded, firsts, places = self._padded(name, values, span - 1)
        whole = Runs(firsts, len(padded), span * (self.before > 0))
        return whole.total(name, padded, span).take(places, axis=0)

    def _padded(self, name: str, values: Floats, depth: int) -> tuple[Floats, Indexes, Indexes]:
        """With where its runs start, and where the values are in it. What is kept moves on to their end."""
        tails, goes_on = self._recall.tails(name, (depth, *values.shape[1:])), self.before > 0
        old = tails.take(self._sources[goes_on[self._opening]], axis=0).reshape(-1, *values.shape[1:])
        pads = depth * goes_on
        shifts = pads.cumsum()
        firsts = self.firsts + shifts - pads
        # Row i of the result is row i + offset of the tails and values end to end, with an offset for each piece.
        offsets, sizes = np.empty((2, len(pads), 2), np.intp)
        offsets[:, 0], offsets[:, 1], sizes[:, 0], sizes[:, 1] = (
            -self.firsts,
            len(old) - shifts,
            pads,
            self.lengths,
        )
        rows = offsets.ravel().repeat(sizes.ravel())
        rows += np.arange(len(rows))
        padded = np.concatenate([old, values]).take(rows, axis=0)

        starts, ends = firsts[self._closing], (firsts + pads + self.lengths)[self._closing]
        last = (ends - depth).repeat(depth).reshape(-1, depth) + np.arange(depth)
        kept = padded.take(last, axis=0, mode="clip")
        if (ends - starts).min() < depth:
            kept[last < starts[:, None]] = 0
        tails[self._sources] = kept
        return padded, firsts, np.arange(len(values)) + shifts.repeat(self.lengths)


def first_of_each(codes: NDArray[Any]) -> Indexes:
    """Where each stretch of one code starts."""
    starts = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=starts[1:])
    return starts.nonzero()[0]


def _with_room(array: NDArray[Any], code: int) -> NDArray[Any]:
    return np.concatenate(
        [array, np.zeros((code + 1 + code // 4 - len(array), *array.shape[1:]), array.dtype)]
    )
