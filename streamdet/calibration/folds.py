"""Folds are consecutive rows of one class, never shuffled: neighbours in a feed are near copies."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from streamdet.calibration.scoring import blaming, checked_scores, read_only
from streamdet.densities.contract import Density, Floats, Model
from streamdet.densities.moments import tenth
from streamdet.densities.registry import Entry
from streamdet.errors import StreamdetError


def fold_size(n: int, k: int | None = None) -> int:
    """The rows in a fold of a class of n: k, capped at half the class, or by default a tenth of it."""
    if k is None:
        k = tenth(n)
    elif isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise StreamdetError(f"k is {k!r}. Give a whole number of rows from 1 up, or leave it out.")
    return max(1, min(int(k), n // 2))


@dataclass(frozen=True)
class Folding:
    """How a density is fitted, and its rows held out."""

    entry: Entry
    options: Mapping[str, Any]
    k: int | None
    seed: int
    executor: Executor | None
    progress: Callable[[int, int], None] | None

    def model(self, nontargets: Floats, targets: Floats) -> Model:
        with blaming(self.entry.name, "fit"):
            return self.entry.density.fit(
                nontargets, targets, rng=np.random.default_rng(self.seed), **self.options
            )

    def fit(
        self, nontargets: Floats, targets: Floats, k: tuple[int, int] | None = None
    ) -> tuple[Model, tuple[Floats, Floats]]:
        """The model of all the rows, and each class's held-out scores."""
        name, model = self.entry.name, self.model(nontargets, targets)
        k = k or (fold_size(len(nontargets), self.k), fold_size(len(targets), self.k))
        if not (fast := getattr(self.entry.density, "held_out", None)):
            how = self.options, self.seed, self.executor, self.progress
            return model, refit_held_out(self.entry.density, model, nontargets, targets, k, *how, name=name)
        with blaming(name, "hold rows out"):
            first, second = fast(model, nontargets, targets, k)
            return model, (
                checked_scores(name, first, len(nontargets)),
                checked_scores(name, second, len(targets)),
            )

    def notes(self, model: Model, features: Sequence[str]) -> list[str]:
        with blaming(self.entry.name, "fit"):
            return list(map(str, model.notes(features))) if hasattr(model, "notes") else []


@dataclass(frozen=True)
class _Job:
    name: str
    density: Density
    classes: tuple[Floats, Floats]
    k: tuple[int, int]
    options: Mapping[str, Any]
    seed: int


def refit_held_out(
    density: Density,
    model: Model,
    nontargets: Floats,
    targets: Floats,
    k: tuple[int, int],
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    name: str | None = None,
) -> tuple[Floats, Floats]:
    """Each class's held-out scores, by fitting again without each fold. Errors call the density `name`."""
    from streamdet.calibration.parallel import run

    name = name or type(density).__name__
    with blaming(name, "give its fold options"):
        options = {**(options or {}), **getattr(model, "fold_options", {})}
    job = _Job(name, density, (nontargets, targets), k, options, seed)
    folds = [(label, start) for label in (0, 1) for start in range(0, len(job.classes[label]), k[label])]
    scores = np.concatenate(run(_score_fold, job, folds, executor, progress))
    return scores[: len(nontargets)], scores[len(nontargets) :]


def _score_fold(job: _Job, fold: tuple[int, int]) -> Floats:
    label, start = fold
    span = slice(start, start + job.k[label])
    classes = list(job.classes)
    held, classes[label] = classes[label][span], np.delete(classes[label], span, axis=0)
    rng = np.random.default_rng([job.seed, 1 + label, start])  # The same wherever the fold runs.
    with blaming(job.name, "fit and score a fold"):
        model = job.density.fit(*map(read_only, classes), rng=rng, **job.options)
        return checked_scores(job.name, model.score(read_only(held)), len(held))
