"""Cuts a batch into *pieces*: up to 32 consecutive samples of one source, summed up feature by feature.

The pieces are in order of source, and then of time. A check that follows each source through its pieces uses
`previous` and `running_total`. They start each source from what the last batch left, never from its neighbour.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Indexes, new_values
from streamdet.densities.contract import Floats, Mask
from streamdet.stream.history import Codes

_LONGEST = 32


class Pieces(NamedTuple):
    # For each source:
    sources: Codes
    first: Indexes  # Its first piece.
    last: Indexes
    # For each piece:
    length: Indexes
    t: Floats  # Of its last sample.
    # For each piece and feature:
    low: NDArray[Any]
    high: NDArray[Any]
    total: NDArray[Any]

    def each(self, by_source: NDArray[Any]) -> NDArray[Any]:
        """Each piece's source's value."""
        return by_source.repeat(self.last + 1 - self.first, axis=0)

    def previous(self, values: NDArray[Any], carried: Any) -> NDArray[Any]:
        """For each piece, the value of the one before it. A source's first piece gets its `carried` value."""
        shifted = np.concatenate([values[:1], values[:-1]])
        shifted[self.first] = carried
        return shifted

    def running_total(self, added: NDArray[Any], carried: NDArray[Any], goes_on: Mask) -> NDArray[np.int64]:
        """Each source's running total of `added`, from `carried`. It starts again from 0 unless it `goes_on`."""
        added, restarts = added.astype(np.int64), ~goes_on
        added[self.first] += carried * goes_on[self.first]
        restarts[self.first] = True
        total = added.cumsum(axis=0)
        at_last_restart = np.maximum.accumulate((total - added) * restarts)  # Totals never fall.
        return np.asarray(total - at_last_restart)


def cut(X: NDArray[Any], t: Floats, codes: Codes) -> Pieces:
    edges = run_edges(codes)
    if (len(edges) - 2) * _LONGEST > len(codes):  # So finely interleaved that the pieces would be tiny.
        order = codes.argsort(kind="stable")
        X, t, codes = X.take(order, axis=0), t.take(order), codes.take(order)
        edges = run_edges(codes)
    by_source = codes[edges[:-1]].argsort(kind="stable")
    start, length = _split(edges[by_source], edges[by_source + 1])
    end, depth = start + length - 1, int(length.max())
    # Shape (depth, pieces, features), which numpy reduces quickly. A short piece repeats its last sample.
    rows: Indexes = start + np.arange(depth)[:, None]
    stack = X.take(np.minimum(rows, end), axis=0)
    total = stack.sum(axis=0) - stack[-1] * (depth - length).astype(X.dtype)[:, None]
    owners = run_edges(codes[start])
    first, last = owners[:-1], owners[1:] - 1
    return Pieces(codes[start[first]], first, last, length, t[end], stack.min(0), stack.max(0), total)


def run_edges(codes: Codes) -> Indexes:
    """Where each run of one code starts, and then where the last one stops."""
    starts: Mask = np.concatenate([new_values(codes), [True]])
    return starts.nonzero()[0]


def _split(starts: Indexes, stops: Indexes) -> tuple[Indexes, Indexes]:
    """The start and the length of each piece of those runs."""
    counts = (stops - starts + _LONGEST - 1) // _LONGEST
    earlier = counts.cumsum() - counts
    place_in_run = np.arange(counts.sum()) - earlier.repeat(counts)
    start = starts.repeat(counts) + _LONGEST * place_in_run
    return start, np.minimum(stops.repeat(counts) - start, _LONGEST)
