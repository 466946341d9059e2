"""Leaving k rows out of a Gaussian fit, exactly, without fitting again.

Let Z (k, r) be a fold's rows less their class mean, s their sum, n the class size, m = n - k, and W the
fitted scatter (see `covariance`). Without the fold,

    mean' = mean - s / m        W' = W - (Z'Z + ss' / m)

A long fold solves with W'. A short one whitens, so that W = I, and uses Woodbury's identity on K = ZZ':

    inv(W') = I + Z' inv(M) Z        M = I - 11' / n - K        det W' = det M  n / m

Shrinkage scales what W loses off its diagonal. That is no longer of low rank, so every fold is then long.
Where a fold holds nearly all of some direction's scatter, digits cancel and it is refitted instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdet.densities.columns import square
from streamdet.densities.contract import Floats, Mask
from streamdet.densities.covariance import Covariance, whiten
from streamdet.densities.moments import Sums, stacks, tenth

SAFE = 1e-4  # The least share of any direction's scatter that must remain without the fold.
_PRECISION = 1e-14
_MOST_STEPS = 25


class Remainder(NamedTuple):
    """What is left of one matrix without each fold of a stack: W' of W, or M of I."""

    matrices: Floats  # (f, r, r)
    inverse: Floats | None  # Of the whole matrix, unless that is I.
    most_lost: float  # No fold takes a greater share than this from any direction.

    def solve(self, b: Floats) -> Floats:
        """inv(matrix) b for each fold, where b has shape (f, r).

        The whole matrix's inverse gives a first guess, and each step of refinement multiplies the error by
        `most_lost` or less. When the folds are a small part of the rows, that is much quicker than factoring each.
        """
        if (size := b.shape[1]) == 1:
            return b / self.matrices[:, 0]
        steps = math.log(_PRECISION, max(self.most_lost, _PRECISION)) if self.most_lost < 1 else math.inf
        if steps > min(4 + size / 2, _MOST_STEPS):  # About what factoring costs.
            return np.linalg.solve(self.matrices, b[..., None])[..., 0]
        x = self._guess(b)
        for _ in range(int(steps)):
            x = x + self._guess(b - times(self.matrices, x))
        return x

    def _guess(self, b: Floats) -> Floats:
        return b if self.inverse is None else b @ self.inverse


class ShortFolds(NamedTuple):
    Z: Floats  # (f, k, r)
    K: Floats  # (f, k, k)
    M: Remainder


class LongFolds(NamedTuple):
    basis: Floats  # (d, r): takes features to the coordinates of the rest
    full: Floats  # (r, r): W
    W: Remainder
    s: Floats  # (f, r)


Folds = ShortFolds | LongFolds


def held_out_scores(
    rows: Floats,
    mean: Floats,
    covariance: Covariance,
    tenths: Sequence[Sums],
    k: int,
    score: Callable[[Floats, Folds], Floats],
    refit: Callable[[Floats], Any],
) -> Floats:
    """Each row's score, or row of scores, without its fold.

    `tenths` are the class's, if the fit kept them. `score` is given a stack of f folds, (f, k, d), with
    their algebra. `refit` is given the class without a fold that is not safe.
    """
    n, start, low_rank = len(rows), 0, not covariance.shrinkage
    scores = np.empty(0)
    for i, stack in enumerate(stacks(rows, k, square=not low_rank)):
        f, size, d = stack.shape
        folds: Folds
        if (size > d or not low_rank) and not covariance.delicate:
            sums = tenths[i] if tenths and k == tenth(n) else Sums.of(stack, mean)
            folds, unsafe = _from_sums(sums, size, n, mean, covariance)
        else:
            folds, unsafe = _from_rows(stack, n, mean, covariance)
            unsafe |= not low_rank
        found = score(stack, folds)
        scores = scores if start else np.empty((n, *found.shape[2:]))
        scores[start : start + f * size] = found.reshape(-1, *found.shape[2:])
        for first in start + size * unsafe.nonzero()[0]:
            fold = slice(first, first + size)
            scores[fold] = refit(np.delete(rows, fold, axis=0)).score(rows[fold])
        start += f * size
    return scores


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix of a stack times its vector. A call of BLAS for each only pays if they are not tiny."""
    return np.asarray(
        np.matvec(matrices, vectors) if vectors.shape[1] > 8 else np.einsum("fij,fj->fi", matrices, vectors)
    )


def _from_sums(sums: Sums, k: int, n: int, mean: Floats, covariance: Covariance) -> tuple[LongFolds, Mask]:
    """Long folds on the correlation scale, which spares whitening anything."""
    basis, full, inverse, scale = covariance.standardised
    t = sums.total @ basis
    s = t - k * ((mean - sums.centre) @ basis)
    # About the class mean, Z'Z = D'D - tt' / k + ss' / k.
    left = np.array([t, s]).transpose(1, 2, 0)
    lost = left @ (left * (-1 / k, 1 / k + 1 / (n - k))).mT
    lost += square(sums.gram, covariance.kept) * scale
    if covariance.shrinkage:
        lost *= 1 - covariance.shrinkage * (1 - np.eye(len(full)))
    W, unsafe = _remainder(full, inverse, lost)
    return LongFolds(basis, full, W, s), unsafe


def _from_rows(stack: Floats, n: int, mean: Floats, covariance: Covariance) -> tuple[Folds, Mask]:
    (f, k, d), T = stack.shape, covariance.whitener
    r = T.shape[1]
    Z = whiten(stack.reshape(-1, d) - mean, T).reshape(f, k, r)
    if k > r:
        s = Z.sum(axis=1)
        lost = Z.mT @ Z + s[:, :, None] * s[:, None, :] / (n - k)
    else:
        K = np.vecdot(Z[:, :, None], Z[:, None]) if k <= 3 else Z @ Z.mT
        lost = K + 1 / n
    identity = np.eye(lost.shape[1])
    rest, unsafe = _remainder(identity, None, lost)
    return LongFolds(T, identity, rest, s) if k > r else ShortFolds(Z, K, rest), unsafe


def _remainder(full: Floats, inverse: Floats | None, lost: Floats) -> tuple[Remainder, Mask]:
    """full - lost for a stack, and which folds keep too little. Those are given `full`. `lost` is overwritten."""
    # The shares are the eigenvalues of inv(full) lost. None is negative, or above their sum or their 2-norm.
    entries = lost.reshape(len(lost), -1)
    bounds = (
        np.sqrt(np.einsum("fi,fi->f", entries, entries)) if inverse is None else entries @ inverse.ravel()
    )
    rest, unsafe = np.subtract(full, lost, out=lost), bounds > 1 - SAFE
    if unsafe.any():
        margins = rest[unsafe] - SAFE * full
        unsafe[unsafe] = False if _positive(margins) else [not _positive(margin) for margin in margins]
        rest[unsafe] = full
    return Remainder(rest, inverse, float(bounds.max())), unsafe


def _positive(matrices: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
