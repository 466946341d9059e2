"""Chooses which samples outlive the history's ring. It never looks at their scores, so an interval stays fair.

Time is cut into equal *slots*, and each source keeps its first few samples in each. A slow source thus keeps all
of them, and a fast one no more than its share of the room. The samples around an alarm are kept apart from those.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.model.rows import indexes_by
from streamdet.stream.history import BLANK, History, Positions

type Kept = NDArray[np.void]

AROUND = 5  # Samples on each side of a raise.
_COLUMNS = {"t": "<f8", "score": "<f8", "version": "<i4", "level": "i1", "detected": "?"}
_LONGEST_RUN, _LONGEST_SLOT_S = 32, 1800.0
_WASTE = 1.5  # On disk, for pages that are not full.


def record_type(features: int) -> np.dtype[Any]:
    """`skipped` counts the source's samples between this one and the last that was kept."""
    return np.dtype([("position", "<i8"), ("skipped", "<u4"), *_COLUMNS.items(), ("X", "<f8", (features,))])


def records(history: History, positions: Positions, skipped: Any = 0) -> Kept:
    """The samples at those positions, except any that the ring no longer holds."""
    kept = np.empty(len(positions), record_type(history.arrays["X"].shape[1]))
    kept["position"], kept["skipped"] = positions, skipped
    for name in (*_COLUMNS, "X"):
        kept[name] = history.values(name, positions)
    return kept if not len(kept) or positions.min() >= history.tail else kept[positions >= history.tail]


class Pace(NamedTuple):
    run: int  # The samples that a source keeps in each slot.
    slot_s: float

    @classmethod
    def of(cls, bytes_per_s: float, sources: int, features: int, reach: int) -> Pace:
        """Runs are shortened until every hour has one, but not below what memory needs."""
        each_s = _WASTE * record_type(features).itemsize * max(sources, 1) / bytes_per_s
        run = max(min(int(_LONGEST_SLOT_S / each_s), _LONGEST_RUN), 3 * reach, 1)
        return cls(run, run * each_s)


class Thinner:
    def __init__(self) -> None:
        self._slot, self._taken = np.full(BLANK + 1, np.nan), np.zeros(BLANK + 1, np.intp)
        self._skipped = np.ones(BLANK + 1, np.intp)  # What came before a start is not known.

    def take(self, history: History, start: int, stop: int, pace: Pace) -> Iterator[tuple[int, Kept]]:
        """For each source's code, what it keeps of the positions from `start` up to `stop`."""
        level, codes, t = (history.column(name, start, stop) for name in ("level", "code", "t"))
        judged = level >= 0
        if not judged.all():
            codes, t = codes[judged], t[judged]
        sending = (counts := np.bincount(codes, minlength=BLANK + 1)) > 0
        span = np.floor(np.array([[t.min(initial=np.inf)], [t.max(initial=0)]]) / pace.slot_s)
        if (self._slot[sending] == span).all() and (self._taken[sending] >= pace.run).all():
            self._skipped += counts  # All are in slots that have had their runs.
            return
        order = codes.argsort(kind="stable")
        feed = start + np.flatnonzero(judged)[order]
        codes, slots = codes[order], np.floor(t[order] / pace.slot_s)
        rows = np.arange(len(order))
        first = np.diff(codes, prepend=-1) != 0
        began = np.maximum.accumulate(np.where(first | (np.diff(slots, prepend=0) != 0), rows, 0))
        rank = rows - began + (first & (slots == self._slot[codes]))[began] * self._taken[codes]
        last = np.append(first[1:], True)
        self._slot[codes[last]], self._taken[codes[last]] = slots[last], rank[last] + 1

        kept, ends = np.flatnonzero(rank < pace.run), np.zeros(BLANK + 1, np.intp)
        # Where each one's last kept sample would be.
        ends[codes[first]] = rows[first] - 1 - self._skipped[codes[first]]
        for code, own in indexes_by(codes[kept]):
            yield code, records(history, feed[kept[own]], np.diff(kept[own], prepend=ends[code]) - 1)
            ends[code] = kept[own[-1]]
        self._skipped[codes[last]] = rows[last] - ends[codes[last]]


def around_raises(history: History, raises: Positions, start: int, stop: int) -> Iterator[tuple[int, Kept]]:
    """For each raise's position, its source's samples around it. They are looked for from `start` up to `stop`.

    In a flood, a source's first raise in each second stands for the rest.
    """
    raises = raises[raises >= start]
    seconds = np.floor(history.values("t", raises)) * (BLANK + 1) + history.values("code", raises)
    if not len(raises := raises[np.sort(np.unique(seconds, return_index=True)[1])]):
        return
    codes, own = history.column("code", start, stop), history.values("code", raises)
    codes[history.column("level", start, stop) < 0] = -1  # Unjudged samples belong to no feed.
    by_source = codes.argsort(kind="stable")
    edges = codes.searchsorted(np.array([own, own + 1]), sorter=by_source).T.tolist()
    near = []
    for position, (first, last) in zip(raises.tolist(), edges, strict=True):
        feed = by_source[first:last]
        at = int(feed.searchsorted(position - start))
        near.append(feed[max(at - AROUND, 0) : at + AROUND + 1])
    ends = np.cumsum([len(rows) for rows in near])
    if len(kept := records(history, start + np.concatenate(near))) == ends[-1]:
        yield from zip(raises.tolist(), np.split(kept, ends[:-1]), strict=True)


def stands_for(kept: Kept, chosen: slice, start: float, end: float) -> int:
    """About how many samples a source sent from `start` to `end`, of which `kept[chosen]` are left."""
    near = kept[max(chosen.start - 1, 0) : chosen.stop + 1]
    counts = (near["skipped"] + 1.0).cumsum()
    first, last = np.interp([start, end], np.maximum.accumulate(near["t"]), counts)
    return int(max(round(last - first + 1), chosen.stop - chosen.start))
