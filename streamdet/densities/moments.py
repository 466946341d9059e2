"""A class's mean and scatter, summed in blocks that fit the cache, so that no pass copies the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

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


def spaced(rows: Floats, count: int) -> Floats:
    """About `count` of the rows, evenly spaced."""
    return rows[:: max(1, len(rows) // count)]


def sums_about(rows: Floats, centre: Floats) -> tuple[Floats, Floats]:
    """The sum of D's rows and D'D, for D = rows - centre. Rows of shape (f, k, d) give f of each."""
    *stack, n, d = rows.shape
    total, gram = np.zeros((*stack, d)), np.zeros((*stack, d, d))
    for block in blocks(n, d):
        D = rows[..., block, :] - centre  # Raw squares would lose the variance under a large offset.
        total += np.ones(D.shape[-2]) @ D
        gram += D.mT @ D
    return total, gram


@dataclass(frozen=True)
class Moments:
    rows: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Moments":
        # A median of a few rows is close enough to the mean for one pass to be accurate, ignores
        # a spike, and leaves a constant column with a scatter of exactly zero.
        few = np.sort(spaced(rows, 7), axis=0)
        centre = few[len(few) // 2]
        total, gram = sums_about(rows, centre)
        if not np.isfinite(gram.trace()):
            raise StreamdetError(
                f"Feature {np.argmax(gram.diagonal()) + 1} has values too large to square (beyond 1e150). "
                "Rescale it, or remove those rows."
            )
        shift = total / len(rows)
        return cls(rows, centre + shift, gram - total[:, None] * shift)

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
            R = np.linalg.qr(np.vstack([R, np.column_stack([np.ones(len(D)), D])]), mode="r")
        return R[1:, 1:]
