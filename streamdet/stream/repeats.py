"""Recognises samples that have come before, for senders that cannot number them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from streamdet.densities.contract import Floats, Mask
from streamdet.stream.history import History

_TRIED = 2000  # Of the samples that share a source and a time.


def recorded(history: History, X: Floats, t: Floats, sources: Sequence[str]) -> Mask:
    """For each row, whether the history has a sample with its source, time and values. Each matches one row."""
    start, codes = history.tail, history.sources()
    times = history.column("t", start, history.head)
    near = np.flatnonzero(
        (times >= np.fmin.reduce(t, initial=np.inf)) & (times <= np.fmax.reduce(t, initial=0))
    )
    _, held, _ = history.take(start + near[np.isin(times[near], t)])
    unmatched: dict[tuple[int | None, float], list[list[float]]] = defaultdict(list)
    for code, at, x in zip(held.code.tolist(), held.t.tolist(), held.X.tolist(), strict=True):
        unmatched[code, at].append(x)
    found = np.zeros(len(X), bool)
    for row, (source, at, x) in enumerate(zip(sources, t.tolist(), X.tolist(), strict=True)):
        others = unmatched.get((codes.get(source), at), [])
        for index, other in enumerate(islice(others, _TRIED)):
            if _agree(x, other):
                found[row] = True
                del others[index]
                break
    return found


def _agree(x: list[float], other: list[float]) -> bool:
    """A sample that is joined again may lack a value that was held the first time."""
    lacks_all = all(map(math.isnan, x))
    return x == other or all(
        a == b or (math.isnan(a) and (math.isnan(b) or not lacks_all)) for a, b in zip(x, other, strict=True)
    )
