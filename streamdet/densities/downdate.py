"""Leaving k rows out of a Gaussian fit, exactly, without fitting again.

Whiten so that the fitted W is I. Let Z (k, r) be a fold's rows less their class mean, s their sum, n the
class size, m = n - k and w the weight of the scatter in W. Without the fold,

    mean' = mean - s / m        W' = I - w (Z'Z + ss' / m)

A long fold solves with W'. A short one uses Woodbury's identity, with K = ZZ' of shape (k, k):

    inv(W') = I + w Z' inv(M) Z        M = I - 11' / n - w K        det W' = det M  n / m

Where a fold holds nearly all of some direction's scatter, digits cancel and it is refitted instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streamdet.densities.columns import Mask
from streamdet.densities.contract import Floats, Model
from streamdet.densities.covariance import Covariance
from streamdet.densities.moments import block_rows, sums_about

SAFE = 1e-5  # The least share of any direction's scatter that must remain without the fold.


@dataclass(frozen=True)
class ShortFolds:
    Z: Floats  # (f, k, r)
    K: Floats  # (f, k, k)
    M: Floats  # (f, k, k)


@dataclass(frozen=True)
class LongFolds:
    s: Floats  # (f, r)
    W: Floats  # (f, r, r)


def held_out_scores(
    rows: Floats,
    mean: Floats,
    covariance: Covariance,
    k: int,
    score: Callable[[Floats, ShortFolds | LongFolds], Floats],
    refit: Callable[[Floats], Model],
) -> Floats:
    """Each row's score without its fold.

    `score` is given a stack of f folds, (f, k, d), with their algebra. `refit` is given the class without
    a fold that is not safe.
    """
    n, T, w = len(rows), covariance.whitener, covariance.weight
    scores = np.empty(n)
    for start, stack in _stacks(rows, k):
        f, size, d = stack.shape
        folds: ShortFolds | LongFolds
        if size > 2 * d and not covariance.delicate:
            total, gram = sums_about(stack, mean)  # Cheaper to whiten these than the rows.
            folds, unsafe = _long(total @ T, T.T @ gram @ T, w, n - size)
        else:
            Z = ((stack.reshape(-1, d) - mean) @ T).reshape(f, size, -1)
            if size > T.shape[1]:
                folds, unsafe = _long(np.ones(size) @ Z, Z.mT @ Z, w, n - size)
            else:
                K = np.einsum("fir,fjr->fij", Z, Z) if size <= 4 else Z @ Z.mT
                M, unsafe = _remainder(w * K + 1 / n)
                folds = ShortFolds(Z, K, M)
        scores[start : start + f * size] = score(stack, folds).ravel()
        for first in start + size * np.flatnonzero(unsafe):
            fold = slice(first, first + size)
            scores[fold] = refit(np.delete(rows, fold, axis=0)).score(rows[fold])
    return scores


def solve(M: Floats, b: Floats) -> Floats:
    """inv(M) b for a stack of matrices (f, k, k) and of vectors (f, k)."""
    return b / M[:, 0] if M.shape[1] == 1 else np.linalg.solve(M, b[..., None])[..., 0]


def _stacks(rows: Floats, k: int) -> Iterator[tuple[int, Floats]]:
    """Views of about a block of equal folds, each with its first row's index. A short last fold is alone."""
    n, d = rows.shape
    whole, step = n - n % k, k * max(1, block_rows(d) // k)
    for start in range(0, whole, step):
        yield start, rows[start : min(start + step, whole)].reshape(-1, k, d)
    if whole < n:
        yield whole, rows[None, whole:]


def _long(s: Floats, gram: Floats, w: float, m: int) -> tuple[LongFolds, Mask]:
    W, unsafe = _remainder(w * (gram + s[:, :, None] * (s[:, None, :] / m)))
    return LongFolds(s, W), unsafe


def _remainder(lost: Floats) -> tuple[Floats, Mask]:
    """I - lost for a stack of matrices, and which are nearly singular. Those are replaced by I."""
    identity = np.eye(lost.shape[1])
    rest = identity - lost
    # Three tests of the least eigenvalue, from the cheapest, which nearly always settles it.
    unsafe: Mask = np.einsum("fii->f", lost) > 1 - SAFE
    if unsafe.any():
        try:
            np.linalg.cholesky(rest[unsafe] - SAFE * identity)
            unsafe[:] = False
        except np.linalg.LinAlgError:
            unsafe[unsafe] = np.linalg.eigvalsh(rest[unsafe])[:, 0] < SAFE
            rest[unsafe] = identity
    return rest, unsafe
