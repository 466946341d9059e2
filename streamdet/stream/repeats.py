"""Recognises samples that have come before, for senders that cannot number them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from streamdet.densities.contract import Floats, Mask
from streamdet.stream.history import History


def recorded(history: History, X: Floats, t: Floats, sources: Sequence[str]) -> Mask:
    """For each row, whether the history has a sample with its source, time and values. Each matches one row."""
    start, codes = history.tail, history.sources()
    times = history.column("t", start, history.head)
    near = np.flatnonzero(
        (times >= np.fmin.reduce(t, initial=np.inf)) & (times <= np.fmax.reduce(t, initial=0))
    )
    _, held, _ = history.take(start + near[np.isin(times[near], t)])
    unmatched = Counter(zip(held.code.tolist(), held.t.tolist(), _bits(held.X), strict=True))
    found = np.zeros(len(X), bool)
    for row, sample in enumerate(zip(map(codes.get, sources), t.tolist(), _bits(X), strict=True)):
        found[row] = unmatched[sample] > 0
        unmatched[sample] -= 1
    return found


def _bits(X: Floats) -> Iterator[bytes]:
    return map(bytes, np.where(np.isnan(X), np.nan, X))  # There are many NaNs, and they must be equal.
