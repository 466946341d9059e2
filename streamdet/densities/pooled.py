"""Pooled LDA over m classes. With one covariance S = (sum of the classes' scatters) / (n - m), kind j scores

    a_j . (x - (m_0 + m_j) / 2)        a_j = inv(S) (m_j - m_0)

against the non-targets, which are class 0. Each kind's model is an ordinary two-class one.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.densities.covariance import Choices, Covariance, estimate
from streamdet.densities.downdate import Folds, LongFolds, held_out_scores
from streamdet.densities.lda import LinearModel
from streamdet.densities.moments import Moments


@dataclass(frozen=True)
class Pooled:
    classes: list[Moments]
    choices: Choices
    covariance: Covariance

    @classmethod
    def fit(
        cls, classes: list[Floats], shrinkage: float | None = None, choices: Choices | None = None
    ) -> Self:
        moments = [Moments.of(rows) for rows in classes]
        choices, (covariance,) = estimate([moments], shrinkage, choices)
        return cls(moments, choices, covariance)

    def models(self) -> list[LinearModel]:
        quiet, *kinds = self.classes
        return [LinearModel.between(quiet, kind, self.covariance, self.choices, []) for kind in kinds]

    def score(self, X: Floats, /) -> Floats:
        return np.column_stack([model.score(X) for model in self.models()])

    def held_out(self, label: int, k: int) -> Floats:
        """Every kind's scores of the rows of one class, without each run of k of them in turn."""
        own = self.classes[label]

        def refit(rest: Floats) -> Pooled:
            return self.fit([rest if c is own else c.rows for c in self.classes], None, self.choices)

        score = partial(self._fold_scores, label)
        return held_out_scores(own.rows, own.mean, self.covariance, own.tenths, k, score, refit)

    def _fold_scores(self, label: int, stack: Floats, folds: Folds) -> Floats:
        """In `downdate`'s notation, with e_j the mean of class j less this class's, or -s / m for this class,

        a row z has the log density (dof - k) v_j . (z - e_j / 2) + const        v_j = inv(W') e_j
        """
        own, (f, k, _) = self.classes[label], stack.shape
        gaps = np.array([c.mean - own.mean for c in self.classes])

        def means(basis: Floats, s: Floats) -> Floats:
            E: Floats = np.tile((gaps @ basis).T, (f, 1, 1))
            E[:, :, label] = -s / (own.n - k)
            return E

        if isinstance(folds, LongFolds):
            E = means(folds.basis, folds.s)
            V = np.linalg.solve(folds.W.matrices, E)
            A = folds.basis @ (V[:, :, 1:] - V[:, :, :1])
            ratios = (stack - own.mean) @ A  # Centred first, or a large offset would cost digits.
        else:
            E = means(self.covariance.whitener, folds.Z.sum(axis=1))
            V = E + folds.Z.mT @ np.linalg.solve(folds.M.matrices, folds.Z @ E)
            ratios = folds.Z @ (V[:, :, 1:] - V[:, :, :1])
        offsets = (E * V).sum(axis=1, keepdims=True) / 2
        ratios -= offsets[:, :, 1:] - offsets[:, :, :1]
        return np.asarray((self.covariance.dof - k) * ratios)
