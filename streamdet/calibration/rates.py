"""A rate keeps its counts, and its interval allows for neighbouring samples being alike."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdet.calibration.inputs import Mask
from streamdet.densities.contract import Floats

COVERAGE = 0.95
TAIL = 0.1  # False alarms are too rare to show how they cluster, so this share of top scores stands in.


@dataclass(frozen=True)
class Rate:
    count: int
    total: int
    effective_total: float  # Smaller than total when neighbouring samples are alike.

    @classmethod
    def of(cls, hits: ArrayLike, scores: ArrayLike | None = None, sources: ArrayLike | None = None) -> Rate:
        """The rate of `hits`, which are in time order.

        Hits are often too rare to show how alike neighbours are, so give the `scores` when there are any.
        """
        hits = np.asarray(hits, bool)
        marks = hits if scores is None else highest(np.asarray(scores, np.float64), TAIL)
        return cls(int(np.count_nonzero(hits)), len(hits), effective_size(marks, sources))

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper-Pearson 95% limits, on the counts scaled to the effective total."""
        from scipy.special import betaincinv

        hits, tail = (self.value or 0.0) * self.effective_total, (1 - COVERAGE) / 2
        misses = self.effective_total - hits
        return (
            float(betaincinv(hits, misses + 1, tail)) if self.count else 0.0,
            float(betaincinv(hits + 1, misses, 1 - tail)) if self.count < self.total else 1.0,
        )

    def surely_under(self, share: float) -> bool:
        return self.count < share * self.total and self.interval[1] < share


def highest(scores: Floats, share: float, ordered: Floats | None = None) -> Mask:
    """Which scores are in the top `share`. Pass them sorted too, if that is at hand."""
    if not len(scores):
        return np.zeros(0, bool)
    rank = int((len(scores) - 1) * (1 - share))
    edge = (np.partition(scores, rank) if ordered is None else ordered)[rank]
    marks: Mask = scores > edge
    return marks if marks.any() else scores >= edge


def effective_size(marks: Mask | Floats, sources: ArrayLike | None = None) -> float:
    """n / tau, where tau is the integrated autocorrelation time of `marks` within their sources.

    tau = 1 + 2 (rho(1) + rho(2) + ...), summed in pairs while those are positive (Geyer's rule). Far
    lags change slowly, so they are sampled ever more thinly and the cost is O(n log n) at worst.
    """
    n = len(marks)
    if n < 4:
        return float(n)
    z = marks.astype(np.float32)
    if sources is None:
        z -= np.float32((np.count_nonzero(marks) if marks.dtype == bool else marks.sum()) / n)
    else:
        codes = source_codes(sources)
        z -= (np.bincount(codes, z) / np.maximum(np.bincount(codes), 1))[codes]
        z = z[np.argsort(codes, kind="stable")]
    variance = float(z.dot(z))
    if not variance:
        return float(n)

    def rho(lag: int) -> float:
        return float(z[lag:].dot(z[:-lag])) / variance

    first, pair = rho(1), rho(2) + rho(3)
    if first + pair < 2 * math.sqrt(3 / n):
        return float(n)  # No more than independent rows show by chance.
    tau, lag, width = 1 + 2 * first, 2, 1
    while pair > 0:
        tau += 2 * width * pair
        lag += 2 * width
        width = 1 + lag // 16
        middle = lag + width - 1
        pair = rho(middle) + rho(middle + 1) if middle + 1 < n else 0.0
    return n / min(max(tau, 1.0), n)


def source_codes(sources: ArrayLike) -> NDArray[np.intp]:
    """A small whole number for each row's source."""
    keys: NDArray[Any] = np.asarray(sources)
    if keys.dtype.kind == "O":  # These may not be comparable, and hashing is quicker than sorting them.
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(key, len(seen)) for key in keys], np.intp)
    return np.unique(keys, return_inverse=True)[1]
