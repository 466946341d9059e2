"""One Gaussian mixture, scored and fitted a block of samples at a time.

The large arrays are made once and used again. That keeps them in the cache, and matters most in a Dask worker,
where every new large array is paged in afresh. Within a block, samples run along the last axis, so that
every sum adds whole contiguous rows.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

BLOCK = 2**16  # Whitened values computed at once: half a megabyte.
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

    def exponents(self, z: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return exponents(z, np.zeros(z.shape[1]), self.matrix, self.log_height)

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate([log_sum_exp(terms) for _, terms in self.exponents(z)])


def exponents(
    X: np.ndarray, centre: np.ndarray, matrix: np.ndarray, log_height: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block of n samples, u = [x - centre, 1] as (d + 1, n), and log_height_c - |matrix_c u|^2 as (c, n)."""
    c, d, _ = matrix.shape
    step = block_rows(c, d)
    for start in range(0, len(X), step):
        block = X[start : start + step]
        if not start or len(block) < step:
            u, white = np.ones((d + 1, len(block))), np.empty((c, d, len(block)))
        np.subtract(block.T, centre[:, None], out=u[:-1])
        np.matmul(matrix.reshape(c * d, -1), u, out=white.reshape(c * d, -1))
        yield u, log_height[:, None] - np.einsum("cdn,cdn->cn", white, white)


def block_rows(components: int, features: int) -> int:
    return max(128, BLOCK // (components * features))


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Down each column. `terms` is left in proportion to its exponentials."""
    top = terms.max(axis=0)
    terms -= top
    np.maximum(terms, -60, out=terms)  # Smaller terms change no digit, and underflow is slow.
    return top + np.log(np.exp(terms, out=terms).sum(axis=0))


def fit_em(z: np.ndarray, clusters: np.ndarray, count: int, ridge: float) -> Gaussians:
    """Expectation-maximisation, starting from each sample's cluster, a number below `count`."""
    moments, centres = [], []
    for cluster in range(count):
        members = z[clusters == cluster]
        centres.append(members.sum(axis=0) / (len(members) + EMPTY))
        v = np.column_stack([members - centres[-1], np.ones(len(members))])
        moments.append(v.T @ v)
    gaussians, fit = Gaussians.of(np.array(moments), np.array(centres), ridge), -np.inf
    for _ in range(MOST_STEPS):  # An unfinished fit is still a density.
        last_fit = fit
        fit, gaussians = em_step(z, gaussians, ridge)
        if abs(fit - last_fit) < LEAST_GAIN:
            break
    return gaussians


def em_step(z: np.ndarray, gaussians: Gaussians, ridge: float) -> tuple[float, Gaussians]:
    """The samples' mean log density under `gaussians`, and a mixture that fits them better."""
    c, d = gaussians.mean.shape
    # Each component's sums are taken about its last mean: raw squares would lose the variance of a distant one.
    centres = np.column_stack([gaussians.mean, np.zeros(c)])[:, :, None]
    total, moments, room = 0.0, np.zeros((c, d + 1, d + 1)), np.empty((c, d + 1, block_rows(c, d)))
    for u, shares in gaussians.exponents(z):
        total += log_sum_exp(shares).sum()
        shares /= shares.sum(axis=0)
        v = np.subtract(u, centres, out=room[:, :, : u.shape[1]])
        v *= np.sqrt(shares)[:, None]
        moments += v @ v.mT
    return total / len(z), Gaussians.of(moments, gaussians.mean, ridge)
