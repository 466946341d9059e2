"""Samples in runs: consecutive ones from one source, with no gap in time. Nothing here looks across a run's start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdet.calibration.inputs import Samples
from streamdet.calibration.rates import source_codes
from streamdet.densities.contract import Floats, Mask

type Indexes = NDArray[np.intp]


class Runs:
    """Where each run starts among n rows. A row's `age` counts the samples before it in its run.

    Each method is given the `name` of its values, under which a subclass can keep their past between calls.
    """

    def __init__(self, firsts: Indexes, n: int, before: Indexes | None = None) -> None:
        """A run may have had samples `before` these rows."""
        self.firsts, self.n = firsts, n
        self.before = np.zeros(len(firsts), np.intp) if before is None else before

    @staticmethod
    def starting(starts: Mask) -> Runs:
        return Runs(np.flatnonzero(np.append(True, starts[1:])), len(starts))

    @cached_property
    def lengths(self) -> Indexes:
        return np.asarray(np.concatenate([self.firsts[1:], [self.n]]) - self.firsts)

    @cached_property
    def age(self) -> Indexes:
        return np.arange(self.n) - (self.firsts - self.before).repeat(self.lengths)

    def heads(self, most: Indexes) -> tuple[Indexes, Indexes]:
        """The first `most` rows of each run: which run each is in, and its place there."""
        counts = np.minimum(most, self.lengths)
        run = np.arange(len(counts)).repeat(counts)
        return run, np.arange(len(run)) - (counts.cumsum() - counts)[run]

    def younger_than(self, age: int) -> Indexes:
        """In a stream that has been running for a while there are none, and this is quick."""
        return np.flatnonzero(self.age < age) if self.before.min() < age else self.firsts[:0]

    def earlier(self, name: str, values: Floats, lags: int) -> list[Floats]:
        """The values 1 to `lags` rows back; zero before the run."""
        zero, (run, place) = np.zeros(values.shape), self.heads(np.full(len(self.firsts), lags))
        rows = self.firsts[run] + place
        return [_plus_earlier(zero, values, lag, rows[place < lag]) for lag in range(1, lags + 1)]

    def total(self, name: str, values: Floats, span: int) -> Floats:
        """The sum over each row and the `span` - 1 before it, or as many as its run has.

        Windows are doubled, so the cost is log(span). Unlike a running sum, it has no trace of older values.
        """
        if (span := min(span, int(self.lengths.max()))) == 1:
            return values.copy()
        run, place = self.heads(np.full(len(self.firsts), span - 1))
        rows, total, covered = self.firsts[run] + place, None, 0
        for size in (1 << bit for bit in range(span.bit_length())):
            if size > 1:
                values = _plus_earlier(values, values, size // 2, rows[place < size // 2])
            if span & size:
                total = (
                    values if total is None else _plus_earlier(total, values, covered, rows[place < covered])
                )
                covered += size
        assert total is not None
        return total


def _plus_earlier(values: Floats, added: Floats, lag: int, too_early: Indexes) -> Floats:
    total = np.empty(values.shape)
    np.add(values[lag:], added[:-lag], out=total[lag:])
    total[too_early] = values.take(too_early, axis=0)
    return total


@dataclass(frozen=True)
class Series:
    """Some samples with their *lead-in*: those that came before them, which a model with memory needs.

    It stands wherever an array of just those samples could, and is measured and indexed like one.
    """

    X: Samples  # Shape (m, d): one source after another, each in order.
    t: Floats
    breaks: Mask  # Rows that do not follow the one before, whatever their times.
    at: Indexes  # Where in X the samples are.

    @classmethod
    def of(
        cls, X: Samples, t: Floats | None = None, sources: ArrayLike | None = None, sort: bool = False
    ) -> Self:
        """Rows that are their own lead-in. With `sort`, they are put `in_time_order`."""
        t, at = np.full(len(X), np.nan) if t is None else t, np.arange(len(X))
        if sources is None and not sort:
            return cls(X, t, at == 0, at)
        codes = np.zeros(len(X), np.intp) if sources is None else source_codes(sources)
        order = in_time_order(codes, t) if sort else codes.argsort(kind="stable")
        at[order] = at.copy()
        return cls(X.take(order, axis=0), t[order], new_values(codes[order]), at)

    @classmethod
    def joined(cls, pieces: Sequence[Series]) -> Self:
        offsets = np.cumsum([0, *(len(piece.X) for piece in pieces)])
        columns = [
            (p.X, p.t, p.breaks | (np.arange(len(p.X)) == 0), p.at + offset)
            for p, offset in zip(pieces, offsets, strict=False)
        ]
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return replace(self, at=self.at[rows])

    def within(self, reach: int) -> Self:
        """With only `reach` samples of lead-in."""
        needed = np.zeros(len(self.X), bool)
        needed[self.at] = True
        if not needed.all():
            needed[lead_in(np.flatnonzero(needed), reach)] = True
        return self.keeping(needed)

    def keeping(self, rows: Mask) -> Self:
        """As if the other rows had never come. A sample among those is then at -1."""
        if rows.all():
            return self
        breaks = new_values(self.breaks.cumsum()[rows])
        at = np.where(rows, rows.cumsum() - 1, -1)[self.at]
        return type(self)(self.X.compress(rows, axis=0), self.t[rows], breaks, at)

    def filled(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each row of X, the value of the next of the samples."""
        order = self.at.argsort(kind="stable")  # They are mostly in order already, which this sort exploits.
        following = self.at.searchsorted(np.arange(len(self.X)), sorter=order)
        return values.take(order.take(following, mode="clip"), axis=0)

    def moved(self, shifts: Floats) -> Self:
        """Each sample moved with its lead-in. A run ends where the shift changes."""
        shifts = self.filled(shifts)
        changes = np.append(False, (shifts[1:] != shifts[:-1]).any(axis=1))
        return replace(self, X=self.X + shifts, breaks=self.breaks | changes)

    def starts(self, gap_s: float) -> Mask:
        starts = self.breaks.copy()
        starts[1:] |= abs(self.t[1:] - self.t[:-1]) > gap_s
        return starts


def plain(samples: Samples | Series) -> Samples:
    """Without their lead-in."""
    return samples.X.take(samples.at, axis=0) if isinstance(samples, Series) else samples


def new_values(values: NDArray[Any]) -> Mask:
    """Which values are not the same as the one before."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def in_time_order(codes: NDArray[Any], t: Floats) -> Indexes:
    """The rows source by source. A source's are sorted by time if each has one of its own, as a file may be by class.

    Times that recur may be those of two recordings, whose rows must not be shuffled together.
    """
    order = codes.argsort(kind="stable")
    times = t[order]
    if not ((times[1:] < times[:-1]) & ~new_values(codes[order])[1:]).any():
        return order
    order = np.lexsort((t, codes))
    unsure = codes[order[1:]][(np.diff(codes[order]) == 0) & ~(np.diff(t[order]) > 0)]
    return np.lexsort((np.where(np.isin(codes, unsure), 0, t), codes))


def newest_of_each(codes: NDArray[Any], count: int) -> Indexes:
    """The last `count` rows of each source, source by source."""
    order = codes.argsort(kind="stable")
    return np.asarray(order[np.arange(len(order)) >= np.bincount(codes).cumsum()[codes[order]] - count])


def lead_in(at: Indexes, reach: int, floor: Indexes | int = 0) -> Indexes:
    """The indexes up to `reach` before any of the ascending `at`, but for those and any below its `floor`."""
    first = np.maximum(np.maximum(at - reach, floor), np.append(0, at + 1)[:-1])
    counts = np.maximum(at - first, 0)
    return np.asarray(np.arange(counts.sum()) + (at - counts.cumsum()).repeat(counts))
