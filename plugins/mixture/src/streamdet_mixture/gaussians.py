"""One Gaussian mixture, scored and fitted a block of samples at a time.

The large arrays are made once and used again. That keeps them in the cache, and matters most in a Dask worker,
where every new large array is paged in afresh. Within a block, samples run along the last axis, so that
every sum adds whole contiguous rows.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

BLOCK = 2**16  # Whitened values computed at once: half a megabyte.
FEWEST_ROWS = 128  # In a block.
# EM stops as scikit-learn's GaussianMixture does.
MOST_STEPS = 100
LEAST_GAIN = 1e-3  # In the mean log density.
EMPTY = 10 * np.finfo(float).eps  # The weight of a component that has no sample.


class Gaussians(NamedTuple):
    """p(z) = sum_c exp(log_height_c - |(z - mean_c) whitener_c|^2 / 2).

    Shapes are (c,), (c, d) and (c, d, d). The factor (2 pi)^(-d/2) is left out: it cancels in the score.
    """

    log_height: np.ndarray
    mean: np.ndarray
    whitener: np.ndarray

    @classmethod
    def of(cls, moments: np.ndarray, centres: np.ndarray, ridge: float) -> Self:
        """From each component's weighted sum of v v', with v = [z - its centre, 1]. Each variance gains `ridge`."""
        weight = moments[:, -1, -1] + EMPTY
        moments = moments / weight[:, None, None]
        shift = moments[:, :-1, -1]
        covariance = (
            moments[:, :-1, :-1] - shift[:, :, None] * shift[:, None] + ridge * np.eye(shift.shape[1])
        )
        whitener = np.linalg.inv(np.linalg.cholesky(covariance, upper=True))
        log_volume = np.log(np.linalg.diagonal(whitener)).sum(axis=1)
        return cls(np.log(weight / weight.sum()) + log_volume, centres + shift, whitener)

    @property
    def matrix(self) -> np.ndarray:
        """M of shape (c, d, d + 1), such that the exponents are log_height_c - |M_c [z, 1]|^2."""
        shift = -np.einsum("ci,cij->cj", self.mean, self.whitener)
        return np.concatenate([self.whitener.mT, shift[:, :, None]], axis=2) * np.sqrt(0.5)

    def log_density(self, z: np.ndarray) -> np.ndarray:
        blocks, matrix = Blocks(z, len(self.mean)), self.matrix
        return np.concatenate([log_sum_exp(blocks.exponents(u, matrix, self.log_height)) for _, u in blocks])


class Blocks:
    """Yields each block of n samples as its slice and u = [x - centre, 1], of shape (d + 1, n)."""

    def __init__(self, X: np.ndarray, components: int, centre: np.ndarray | None = None) -> None:
        n, d = X.shape
        self._X, self._centre = X, 0.0 if centre is None else centre[:, None]
        self._step = min(max(FEWEST_ROWS, BLOCK // (components * d)), max(n, 1))
        self._u, self._room = np.ones((d + 1, self._step)), np.empty(components * (d + 1) * self._step)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(self._X), self._step):
            block = self._X[rows := slice(start, start + self._step)]
            u = self._u[:, : len(block)]
            np.subtract(block.T, self._centre, out=u[:-1])
            yield rows, u

    def exponents(self, u: np.ndarray, matrix: np.ndarray, log_height: np.ndarray) -> np.ndarray:
        """log_height_c - |matrix_c u|^2, of shape (c, n)."""
        (c, d, _), n = matrix.shape, u.shape[1]
        white = self._room[: c * d * n].reshape(c, d, n)
        np.matmul(matrix.reshape(c * d, -1), u, out=white.reshape(c * d, n))
        return log_height[:, None] - np.einsum("cdn,cdn->cn", white, white)

    def moments(self, u: np.ndarray, shares: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """What `Gaussians.of` needs, from each component's `shares` of the samples, of shape (c, n)."""
        v = self._room[: len(shares) * u.size].reshape(-1, *u.shape)
        # About each component's own centre: raw squares would lose the variance of a distant one.
        np.subtract(u[:-1], centres[:, :, None], out=v[:, :-1])
        v[:, -1] = 1
        v *= np.sqrt(shares, dtype=float)[:, None]
        return v @ v.mT


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Down each column. `terms` is left in proportion to its exponentials."""
    top = terms.max(axis=0)
    terms -= top
    np.maximum(terms, -60, out=terms)  # Smaller terms change no digit, and underflow is slow.
    return top + np.log(np.exp(terms, out=terms).sum(axis=0))


@np.errstate()  # It puts the size of the buffers back.
def fit_em(z: np.ndarray, clusters: np.ndarray, centres: np.ndarray, ridge: float) -> Gaussians:
    """Expectation-maximisation. It starts from each sample's cluster, an index into their `centres`."""
    # With larger buffers, numpy copies a block's rows through them, and makes them anew for each call.
    np.setbufsize(FEWEST_ROWS)
    blocks, each = Blocks(z, len(centres)), np.arange(len(centres))[:, None]
    moments = sum(blocks.moments(u, clusters[rows] == each, centres) for rows, u in blocks)
    gaussians, fit = Gaussians.of(moments, centres, ridge), -np.inf
    for _ in range(MOST_STEPS):  # An unfinished fit is still a density.
        matrix, moments, last_fit, fit = gaussians.matrix, np.zeros_like(moments), fit, 0.0
        for _, u in blocks:
            terms = blocks.exponents(u, matrix, gaussians.log_height)
            fit += log_sum_exp(terms).sum() / len(z)
            moments += blocks.moments(u, terms / terms.sum(axis=0), gaussians.mean)
        gaussians = Gaussians.of(moments, gaussians.mean, ridge)
        if abs(fit - last_fit) < LEAST_GAIN:
            break
    return gaussians
