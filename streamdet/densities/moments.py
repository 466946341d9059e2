"""A class's mean and scatter, summed in blocks that fit the cache, so that no pass copies the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError

BLOCK_VALUES = 1 << 15
MIN_BLOCK_ROWS = 1024  # Matrix products of wide rows need this many to reach full speed.


def block_rows(width: int) -> int:
    return max(MIN_BLOCK_ROWS, BLOCK_VALUES // max(width, 1))


def blocks(n: int, width: int) -> Iterator[slice]:
    """Slices that cover n rows of `width` values."""
    step = block_rows(width)
    return (slice(start, start + step) for start in range(0, n, step))


def stacks(rows: Floats, k: int, square: bool = False) -> Iterator[Floats]:
    """Views (f, k, d) of about a block of consecutive folds each. A short last fold comes alone.

    `square` says that each fold will need a (d, d) matrix, however few rows it has.
    """
    n, d = rows.shape
    whole, step = n - n % k, k * max(1, block_rows(d) // (max(k, d) if square else k))
    for start in range(0, whole, step):
        yield rows[start : min(start + step, whole)].reshape(-1, k, d)
    if whole < n:
        yield rows[None, whole:]


def tenth(n: int) -> int:
    """The rows in a fold, by default."""
    return -(-n // 10)


def spaced(rows: Floats, count: int) -> Floats:
    """About `count` of the rows, evenly spaced."""
    return rows[:: max(1, len(rows) // count)]


def triangle(A: Floats) -> Floats:
    """Upper triangular R with R'R = A'A."""
    return np.linalg.qr(A, mode="r")


class Sums(NamedTuple):
    """For each fold of a stack, with D its rows less `centre`: the sum of D's rows, and D'D."""

    centre: Floats  # (d,)
    total: Floats  # (f, d)
    gram: Floats  # (f, d, d)

    @classmethod
    def of(cls, stack: Floats, centre: Floats) -> Sums:
        _, k, d = stack.shape
        step = block_rows(d)
        ones = np.ones(min(k, step))
        D = stack[:, :step] - centre  # Raw squares would lose the variance under a large offset.
        total, gram = ones @ D, D.mT @ D
        for start in range(step, k, step):
            D = stack[:, start : start + step] - centre
            total += ones[: D.shape[1]] @ D
            gram += D.mT @ D
        return cls(centre, total, gram)


@dataclass(frozen=True)
class Moments:
    rows: Floats
    mean: Floats
    scatter: Floats
    tenths: list[Sums]  # For each stack of default folds, which then need no second pass. Empty if wide.

    @classmethod
    def of(cls, rows: Floats) -> Moments:
        # A median of a few rows is close enough to the mean for one pass to be accurate, ignores
        # a spike, and leaves a constant column with a scatter of exactly zero.
        n, d = rows.shape
        few = np.sort(spaced(rows, 7), axis=0)
        centre = few[len(few) // 2]
        by_tenths = tenth(n) > 2 * d
        parts = [Sums.of(stack, centre) for stack in stacks(rows, tenth(n) if by_tenths else n)]
        total, gram = np.zeros(d), np.zeros((d, d))
        for part in parts:
            total += part.total.sum(axis=0)
            gram += part.gram.sum(axis=0)
        if not np.isfinite(gram.trace()):
            raise StreamdetError(
                f"Feature number {np.argmax(gram.diagonal()) + 1} has values too large to square "
                "(beyond 1e150). Rescale it, or remove those rows."
            )
        shift = total / n
        return cls(rows, centre + shift, gram - total[:, None] * shift, parts if by_tenths else [])

    @property
    def n(self) -> int:
        return len(self.rows)

    @cached_property
    def root(self) -> Floats:
        """R with R'R = scatter, by QR. Slower than the scatter, but it keeps twice the digits."""
        d = len(self.mean)
        R = np.empty((0, d + 1))
        for block in blocks(self.n, d):
            D = self.rows[block] - self.mean
            # The column of ones takes up the rounding of the mean.
            R = triangle(np.vstack([R, np.column_stack([np.ones(len(D)), D])]))
        return R[1:, 1:]
