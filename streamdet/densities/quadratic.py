"""Gaussians with a covariance for each class. With D the squared Mahalanobis distance from a class,

    qda        score = (D0 + log det S0) / 2 - (D1 + log det S1) / 2
    novelty    score = D0 / 2

The second is the log ratio against a flat density as high as the non-targets' peak, so it has no units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.covariance import Choices, Covariance, estimate, whiten
from streamdet.densities.downdate import Folds, LongFolds
from streamdet.densities.gaussian import Gaussian, GaussianModel, Work
from streamdet.densities.moments import Moments, block_rows, blocks
from streamdet.errors import NotEnoughData

CLASSES = ("non-targets", "targets")


@dataclass(frozen=True, eq=False)
class QuadraticModel(GaussianModel):
    whiteners: Floats  # (classes, d, r), of the covariances
    log_dets: Floats  # (classes,)

    @cached_property
    def _form(self) -> tuple[Floats, Floats, Floats, Floats, float]:
        """score = ((x - centre) @ T - shift)^2 @ signs + constant: one product serves both classes."""
        classes, d, r = self.whiteners.shape
        T = self.whiteners.transpose(1, 2, 0).reshape(d, r * classes)
        # Each feature is centred on the class where it is narrower: the other's mean may follow a spike.
        centre = self.means[abs(self.whiteners).sum(axis=2).argmax(axis=0), np.arange(d)]
        shift = np.einsum("cd,cdr->rc", self.means - centre, self.whiteners).ravel()
        constant = float(self.log_dets[0] - self.log_dets[-1]) / 2
        return centre, T, shift, np.tile([0.5, -0.5][:classes], r), constant

    def score(self, X: Floats, /) -> Floats:
        centre, T, shift, signs, constant = self._form
        if len(X) > block_rows(len(T)):
            return np.concatenate([self.score(X[block]) for block in blocks(*X.shape)])
        Z = whiten(X - centre, T, len(self.means))
        Z -= shift
        Z *= Z
        scores: Floats = Z.dot(signs) + constant
        return scores

    def contributions(self, X: Floats, /) -> Floats:
        """How far the score falls when one feature is put where the others say that a non-target has it.

        With P the non-targets' inverse covariance and z the deviation, that moves feature j by (Pz)_j / P_jj.
        Sharing out the whole score instead would blame sound features that are correlated with the faulty one.
        """
        centre, T, shift, signs, _ = self._form
        W = self.whiteners[0]
        move = (X - self.means[0]) @ W @ W.T / np.maximum((W * W).sum(axis=1), np.finfo(float).tiny)
        slope, curvature = (2 * ((X - centre) @ T - shift) * signs) @ T.T, (T * T) @ signs
        shares: Floats = move * (slope - move * curvature)
        return shares

    def notes(self, features: Sequence[str], /) -> Sequence[str]:
        return self.choices.notes(features, [f"among the {name}" for name in CLASSES[: len(self.means)]])

    def to_arrays(self) -> Arrays:
        return {"whiteners": self.whiteners, "log_dets": self.log_dets, **super().to_arrays()}


class QDA(Gaussian[QuadraticModel]):
    """Gaussian classes with a covariance each: a quadratic score."""

    def from_arrays(self, arrays: Arrays, /) -> QuadraticModel:
        means, whiteners, log_dets = (
            np.asarray(arrays[name], np.float64) for name in ("means", "whiteners", "log_dets")
        )
        classes, (_, d, r) = 1 + self.needs_targets, whiteners.shape
        if (means.shape, log_dets.shape, len(whiteners)) != ((classes, d), (classes,), classes) or r > d:
            raise ValueError(f"means {means.shape} do not match whiteners {whiteners.shape}")
        return QuadraticModel(means, Choices.from_arrays(arrays), [], whiteners, log_dets)

    def _fit(self, classes: list[Floats], shrinkage: float | None, choices: Choices | None) -> QuadraticModel:
        for name, rows in zip(CLASSES, classes, strict=False):
            if len(rows) < 3 and choices is None:
                raise NotEnoughData(
                    f"A covariance of their own needs at least 3 {name}, and there are {len(rows)}. "
                    "Label more."
                )
        moments = [Moments.of(rows) for rows in classes]
        choices, covariances = estimate([[c] for c in moments], shrinkage, choices)
        return QuadraticModel(
            np.array([c.mean for c in moments]),
            choices,
            [[Work(covariance, c.tenths) for covariance, c in zip(covariances, moments, strict=True)]],
            np.array([np.sqrt(c.dof) * c.whitener for c in covariances]),
            np.array([c.log_det - c.whitener.shape[1] * np.log(c.dof) for c in covariances]),
        )

    def _fold_scores(
        self, model: QuadraticModel, label: int, n: int, covariance: Covariance, stack: Floats, folds: Folds
    ) -> Floats:
        """In `downdate`'s notation, with Y = Z + s / m the fold's rows less the mean of the others."""
        k, mean = stack.shape[1], model.means[label]
        m, dof = n - k, covariance.dof - k
        if isinstance(folds, LongFolds):
            W = folds.W.matrices
            T = np.linalg.inv(np.linalg.cholesky(W)).mT
            distance = _squared_lengths(stack, mean, folds.basis @ T, folds.s[:, None] @ T / m)
            change = np.linalg.slogdet(W).logabsdet - np.linalg.slogdet(folds.full).logabsdet
        else:
            C = folds.K + folds.K.sum(axis=2, keepdims=True) / m  # ZY'
            M = folds.M.matrices
            solved = C / M if k == 1 else np.linalg.solve(M, C)
            distance = np.einsum("fii->fi", C) + C.sum(axis=1) / m
            distance += np.einsum("fij,fij->fj", C, solved)
            change = np.linalg.slogdet(M).logabsdet + np.log(n / m)
        scores: Floats = dof * distance / 2
        if self.needs_targets:
            log_det = covariance.log_det + change - covariance.whitener.shape[1] * np.log(dof)
            other = _squared_lengths(stack, model.means[1 - label], model.whiteners[1 - label])
            scores += (log_det[:, None] - other - model.log_dets[1 - label]) / 2
        return -scores if label else scores


class Novelty(QDA):
    """Distance from a Gaussian of the non-targets: needs no targets."""

    needs_targets = False


def _squared_lengths(stack: Floats, centre: Floats, T: Floats, shift: Floats | float = 0.0) -> Floats:
    """|(x - centre) T + shift|^2 for each row x of a stack, a block at a time."""
    lengths = np.empty(stack.shape[:2])
    for block in blocks(*stack.shape[1:]):
        Z = (stack[:, block] - centre) @ T
        Z += shift
        lengths[:, block] = np.einsum("fkr,fkr->fk", Z, Z)
    return lengths
