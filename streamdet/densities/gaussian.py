"""What the Gaussian densities share: how a model remembers its fit, and how each class is held out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.covariance import Choices, Covariance
from streamdet.densities.downdate import Folds, held_out_scores
from streamdet.densities.moments import Sums


class Work(NamedTuple):
    """What a fit worked out about one class, and `held_out` would otherwise work out again."""

    covariance: Covariance
    tenths: Sequence[Sums]


@dataclass(frozen=True, eq=False)
class GaussianModel(ABC):
    means: Floats  # (classes, d)
    choices: Choices
    # `held_out` takes this away, so that a calibration does not carry the matrices for life.
    work: list[list[Work]] = field(repr=False)

    @property
    def fold_options(self) -> Mapping[str, Any]:
        return {"choices": self.choices}

    @abstractmethod
    def score(self, X: Floats, /) -> Floats: ...

    def to_arrays(self) -> Arrays:
        return {"means": self.means, **self.choices.to_arrays()}


class Gaussian[M: GaussianModel](ABC):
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
    ) -> M:
        """`shrinkage` moves the correlations towards zero: 0 not at all, 1 all the way."""
        return self._fit([nontargets, targets] if self.needs_targets else [nontargets], shrinkage, choices)

    def held_out(
        self, model: M, nontargets: Floats, targets: Floats, k: tuple[int, int], /
    ) -> tuple[Floats, Floats]:
        work = (model.work or self.fit(nontargets, targets, model.choices).work).pop()

        def of_class(label: int, rows: Floats) -> Floats:
            def refit(rest: Floats) -> M:
                return self.fit(nontargets if label else rest, rest if label else targets, model.choices)

            covariance, tenths = work[label]
            score = partial(self._fold_scores, model, label, len(rows), covariance)
            return held_out_scores(rows, model.means[label], covariance, tenths, k[label], score, refit)

        return of_class(0, nontargets), of_class(1, targets) if self.needs_targets else model.score(targets)

    @abstractmethod
    def _fit(self, classes: list[Floats], shrinkage: float | None, choices: Choices | None) -> M: ...

    @abstractmethod
    def _fold_scores(
        self, model: M, label: int, n: int, covariance: Covariance, stack: Floats, folds: Folds
    ) -> Floats:
        """The held-out scores (f, k) of a stack of folds from the class `label`, which has n rows."""
