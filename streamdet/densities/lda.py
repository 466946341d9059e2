"""Pooled Gaussian LDA: with class means m0, m1 and one covariance S,

score(x) = a . (x - (m0 + m1) / 2)        a = inv(S) (m1 - m0)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.covariance import Choices, Covariance, estimate
from streamdet.densities.downdate import LongFolds, ShortFolds, held_out_scores, solve
from streamdet.densities.moments import Moments


@dataclass(frozen=True, eq=False)
class LinearModel:
    coefficients: Floats
    means: Floats  # (2, d)
    choices: Choices
    covariance: Covariance | None = None  # Spares `held_out` a second fit; too large to be worth saving.

    @property
    def intercept(self) -> float:
        return -float(self.coefficients @ (self.means[0] + self.means[1])) / 2

    @property
    def fold_options(self) -> Mapping[str, Any]:
        return {"choices": self.choices}

    def score(self, X: Floats, /) -> Floats:
        return X @ self.coefficients + self.intercept

    def contributions(self, X: Floats, /) -> Floats:
        shares: Floats = (X - self.means[0]) * self.coefficients
        return shares

    def notes(self, features: Sequence[str], /) -> Sequence[str]:
        return self.choices.notes(features, ["the rows of a class"])

    def to_arrays(self) -> Arrays:
        return {"coefficients": self.coefficients, "means": self.means, **self.choices.to_arrays()}


class LDA:
    """Gaussian classes with one covariance: a linear score."""

    api_version = 1

    def fit(
        self,
        nontargets: Floats,
        targets: Floats,
        choices: Choices | None = None,  # For folds. Not keyword-only, so not an option for users.
        *,
        rng: np.random.Generator | None = None,
        shrinkage: float | None = None,
    ) -> LinearModel:
        """`shrinkage` moves the correlations towards zero: 0 not at all, 1 all the way."""
        classes = Moments.of(nontargets), Moments.of(targets)
        choices, (covariance,) = estimate([classes], shrinkage, choices)
        means, T = np.array([c.mean for c in classes]), covariance.whitener
        return LinearModel(covariance.dof * (T @ ((means[1] - means[0]) @ T)), means, choices, covariance)

    def from_arrays(self, arrays: Arrays, /) -> LinearModel:
        coefficients = np.asarray(arrays["coefficients"], np.float64)
        means = np.asarray(arrays["means"], np.float64)
        if coefficients.ndim != 1 or means.shape != (2, len(coefficients)):
            raise ValueError(f"coefficients {coefficients.shape} do not match means {means.shape}")
        return LinearModel(coefficients, means, Choices.from_arrays(arrays))

    def held_out(
        self, model: LinearModel, nontargets: Floats, targets: Floats, k: tuple[int, int], /
    ) -> tuple[Floats, Floats]:
        refit = partial(self.fit, choices=model.choices)
        covariance = model.covariance or refit(nontargets, targets).covariance
        assert covariance

        def of_class(label: int, rows: Floats, refit: Any) -> Floats:
            mean, other = model.means[label], model.means[1 - label]
            score = partial(_fold_scores, len(rows), mean, other, covariance, 2 * label - 1)
            return held_out_scores(rows, mean, covariance, k[label], score, refit)

        return (
            of_class(0, nontargets, lambda rest: refit(rest, targets)),
            of_class(1, targets, lambda rest: refit(nontargets, rest)),
        )


def _fold_scores(
    n: int,
    mean: Floats,
    other: Floats,
    covariance: Covariance,
    sign: int,
    stack: Floats,
    folds: ShortFolds | LongFolds,
) -> Floats:
    """Held-out scores of a stack of folds from the class of n rows at `mean`, in `downdate`'s notation.

    With e = mean - other, whitened, and v = inv(W') (e - s / m), the row z scores

        sign (dof - k) v . (z + e / 2 + s / 2m)
    """
    k, T = stack.shape[1], covariance.whitener
    m, e, scale = n - k, (mean - other) @ T, sign * (covariance.dof - k)
    scores: Floats
    if isinstance(folds, LongFolds):
        v = scale * solve(folds.W, e - folds.s / m)
        a = v @ T.T
        offset = np.einsum("fr,fr->f", v, e + folds.s / m) / 2 - a @ mean
        scores = (stack @ a[:, :, None])[:, :, 0] + offset[:, None]
        return scores
    # v = e + Z'u, so every product with v comes from K and g = Ze.
    g = (folds.Z.reshape(-1, len(e)) @ e).reshape(-1, k)
    u = covariance.weight * solve(folds.M, g - np.einsum("fij->fi", folds.K) / m) - 1 / m
    Zv = g + np.einsum("fij,fj->fi", folds.K, u)
    offset = e @ e + np.einsum("fi,fi->f", g, u) + np.einsum("fi->f", Zv) / m
    scores = scale * (Zv + offset[:, None] / 2)
    return scores
