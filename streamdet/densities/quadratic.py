"""Gaussians with a covariance for each class. With D the squared Mahalanobis distance from a class,

    qda        score = (D0 + log det S0) / 2 - (D1 + log det S1) / 2
    novelty    score = D0 / 2

The second is the log ratio against a flat density as high as the non-targets' peak, so it has no units.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.covariance import Choices, Covariance, estimate
from streamdet.densities.downdate import LongFolds, ShortFolds, held_out_scores
from streamdet.densities.moments import Moments, block_rows, blocks
from streamdet.errors import NotEnoughData

CLASSES = ("non-targets", "targets")


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    means: Floats  # (classes, d)
    whiteners: Floats  # (classes, d, r), of the covariances
    log_dets: Floats  # (classes,)
    choices: Choices
    covariances: Sequence[Covariance] = ()  # Spare `held_out` a second fit; not saved.

    @cached_property
    def _form(self) -> tuple[Floats, Floats, Floats, Floats, float]:
        """score = ((x - centre) @ T - shift)^2 @ signs + constant: one product serves both classes."""
        classes, _, r = self.whiteners.shape
        shift = np.einsum("cd,cdr->cr", self.means - self.means[0], self.whiteners).ravel()
        constant = float(self.log_dets[0] - self.log_dets[-1]) / 2
        return (
            self.means[0],
            np.hstack([*self.whiteners]),
            shift,
            np.repeat([0.5, -0.5][:classes], r),
            constant,
        )

    @property
    def fold_options(self) -> Mapping[str, Any]:
        return {"choices": self.choices}

    def score(self, X: Floats, /) -> Floats:
        centre, T, shift, signs, constant = self._form
        if len(X) > block_rows(len(T)):
            return np.concatenate([self.score(X[block]) for block in blocks(*X.shape)])
        Z = (X - centre).dot(T)
        Z -= shift
        Z *= Z
        scores: Floats = Z.dot(signs) + constant
        return scores

    def contributions(self, X: Floats, /) -> Floats:
        """Each feature's step from the non-targets' mean, times the slope halfway: exact for a quadratic."""
        centre, T, shift, signs, _ = self._form
        D = X - centre
        return D * (((D @ T - 2 * shift) * signs) @ T.T)

    def notes(self, features: Sequence[str], /) -> Sequence[str]:
        return self.choices.notes(features, CLASSES[: len(self.means)])

    def to_arrays(self) -> Arrays:
        own = {"means": self.means, "whiteners": self.whiteners, "log_dets": self.log_dets}
        return own | self.choices.to_arrays()


class QDA:
    """Gaussian classes with a covariance each: a quadratic score."""

    api_version = 1
    needs_targets = True

    def fit(
        self,
        nontargets: Floats,
        targets: Floats,
        choices: Choices | None = None,  # For folds. Not keyword-only, so not an option for users.
        *,
        rng: np.random.Generator | None = None,
        shrinkage: float | None = None,
    ) -> QuadraticModel:
        """`shrinkage` moves the correlations towards zero: 0 not at all, 1 all the way."""
        classes = [nontargets, targets] if self.needs_targets else [nontargets]
        for name, rows in zip(CLASSES, classes, strict=False):
            if len(rows) < 3 and choices is None:
                raise NotEnoughData(
                    f"A covariance of their own needs at least 3 {name}, and there are {len(rows)}. Label more."
                )
        moments = [Moments.of(rows) for rows in classes]
        choices, covariances = estimate([[c] for c in moments], shrinkage, choices)
        return QuadraticModel(
            np.array([c.mean for c in moments]),
            np.array([np.sqrt(c.dof) * c.whitener for c in covariances]),
            np.array([c.log_det - c.whitener.shape[1] * np.log(c.dof) for c in covariances]),
            choices,
            covariances,
        )

    def from_arrays(self, arrays: Arrays, /) -> QuadraticModel:
        means, whiteners, log_dets = (
            np.asarray(arrays[name], np.float64) for name in ("means", "whiteners", "log_dets")
        )
        classes, d, r = whiteners.shape
        if (means.shape, log_dets.shape, classes) != (
            (classes, d),
            (classes,),
            1 + self.needs_targets,
        ) or r > d:
            raise ValueError(f"means {means.shape} do not match whiteners {whiteners.shape}")
        return QuadraticModel(means, whiteners, log_dets, Choices.from_arrays(arrays))

    def held_out(
        self, model: QuadraticModel, nontargets: Floats, targets: Floats, k: tuple[int, int], /
    ) -> tuple[Floats, Floats]:
        refit = partial(self.fit, choices=model.choices)
        covariances = model.covariances or refit(nontargets, targets).covariances

        def of_class(label: int, rows: Floats, refit: Callable[[Floats], QuadraticModel]) -> Floats:
            mean, covariance = model.means[label], covariances[label]

            def score(stack: Floats, folds: ShortFolds | LongFolds) -> Floats:
                distance, log_det = _without_fold(len(rows), mean, covariance, stack, folds)
                if not self.needs_targets:
                    return distance / 2
                Z = (stack - model.means[1 - label]) @ model.whiteners[1 - label]
                other = np.einsum("fkr,fkr->fk", Z, Z) + model.log_dets[1 - label]
                scores: Floats = (0.5 - label) * (distance + log_det[:, None] - other)
                return scores

            return held_out_scores(rows, mean, covariance, k[label], score, refit)

        first = of_class(0, nontargets, lambda rest: refit(rest, targets))
        if not self.needs_targets:
            return first, model.score(targets)
        return first, of_class(1, targets, lambda rest: refit(nontargets, rest))


class Novelty(QDA):
    """Distance from a Gaussian of the non-targets: needs no targets."""

    needs_targets = False


def _without_fold(
    n: int, mean: Floats, covariance: Covariance, stack: Floats, folds: ShortFolds | LongFolds
) -> tuple[Floats, Floats]:
    """Each row's squared distance (f, k) and log det S (f,) without its fold, in `downdate`'s notation."""
    k, T = stack.shape[1], covariance.whitener
    m, dof = n - k, covariance.dof - k
    if isinstance(folds, LongFolds):
        Y = (stack - mean) @ T + folds.s[:, None] / m  # The rows less the mean of the others.
        distance = np.einsum("fkr,fkr->fk", Y @ np.linalg.inv(folds.W), Y)
        log_det = np.linalg.slogdet(folds.W).logabsdet
    else:
        C = folds.K + folds.K.sum(axis=2, keepdims=True) / m  # ZY'
        distance = np.einsum("fii->fi", C) + C.sum(axis=1) / m
        distance += covariance.weight * np.einsum("fij,fij->fj", C, np.linalg.solve(folds.M, C))
        log_det = np.linalg.slogdet(folds.M).logabsdet + np.log(n / m)
    return dof * distance, covariance.log_det + log_det - T.shape[1] * np.log(dof)
