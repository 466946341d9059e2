"""Pooled Gaussian LDA.

With class means m0 and m1 and one covariance S,

    score(x) = a . (x - (m0 + m1) / 2)        a = inv(S) (m1 - m0)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.covariance import Choices, Covariance, estimate
from streamdet.densities.downdate import Folds, LongFolds, times
from streamdet.densities.gaussian import Gaussian, GaussianModel, Work
from streamdet.densities.moments import Moments


@dataclass(frozen=True, eq=False)
class LinearModel(GaussianModel):
    coefficients: Floats

    @classmethod
    def between(
        cls,
        quiet: Moments,
        targets: Moments,
        covariance: Covariance,
        choices: Choices,
        work: list[list[Work]],
    ) -> Self:
        means, T = np.array([quiet.mean, targets.mean]), covariance.whitener
        coefficients = covariance.dof * (T @ ((means[1] - means[0]) @ T))
        coefficients.setflags(write=False)
        return cls(means, choices, work, coefficients)

    @property
    def intercept(self) -> float:
        return -float(self.coefficients @ (self.means[0] + self.means[1])) / 2

    def score(self, X: Floats, /) -> Floats:
        return np.asarray(X @ self.coefficients + self.intercept)

    def contributions(self, X: Floats, /) -> Floats:
        return cast(Floats, (X - self.means[0]) * self.coefficients)

    def notes(self, features: Sequence[str], /) -> Sequence[str]:
        return self.choices.notes(features, ["within the classes"])

    def to_arrays(self) -> Arrays:
        return {"coefficients": self.coefficients, **super().to_arrays()}


class LDA(Gaussian[LinearModel]):
    """Gaussian classes with one covariance: a linear score."""

    def from_arrays(self, arrays: Arrays, /) -> LinearModel:
        coefficients, means = (np.asarray(arrays[name], np.float64) for name in ("coefficients", "means"))
        if coefficients.ndim != 1 or means.shape != (2, len(coefficients)):
            raise ValueError(f"coefficients {coefficients.shape} do not match means {means.shape}")
        return LinearModel(means, Choices.from_arrays(arrays), [], coefficients)

    def _fit(self, classes: list[Floats], shrinkage: float | None, choices: Choices | None) -> LinearModel:
        moments = [Moments.of(rows) for rows in classes]
        choices, (covariance,) = estimate([moments], shrinkage, choices)
        work = [[Work(covariance, c.tenths) for c in moments]]
        return LinearModel.between(moments[0], moments[1], covariance, choices, work)

    def _fold_scores(
        self, model: LinearModel, label: int, n: int, covariance: Covariance, stack: Floats, folds: Folds
    ) -> Floats:
        """In `downdate`'s notation, with e this class's mean less the other's, a target z scores

            (dof - k) v . (z + e / 2 + s / 2m)        v = inv(W') (e - s / m)

        and for a non-target the sign flips.
        """
        k, mean, gap = stack.shape[1], model.means[label], model.means[label] - model.means[1 - label]
        m, scale = n - k, (2 * label - 1) * (covariance.dof - k)
        if isinstance(folds, LongFolds):
            e = gap @ folds.basis
            v = scale * folds.W.solve(e - folds.s / m)
            a = v @ folds.basis.T
            offset = np.vecdot(v, e + folds.s / m) / 2 - a @ mean
            return cast(Floats, (stack @ a[:, :, None])[:, :, 0] + offset[:, None])
        # v = e + Z'u, so every product with v comes from K and g = Ze.
        e = gap @ covariance.whitener
        g = (folds.Z.reshape(stack.shape[0] * k, len(e)) @ e).reshape(-1, k)
        u = folds.M.solve(g - np.einsum("fij->fi", folds.K) / m) - 1 / m
        Zv = g + times(folds.K, u)
        offset = e @ e + np.einsum("fi,fi->f", g, u) + np.einsum("fi->f", Zv) / m
        return cast(Floats, scale * (Zv + offset[:, None] / 2))
