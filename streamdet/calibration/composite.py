"""One score from several models: one for each kind of target, and a one-class one for the unfamiliar.

Their scores are put on one scale by their spread among the non-targets, and the largest is the sample's.
With memory, the models see the rows that `memory.py` derives. A calibration with none of this has a plain model.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamdet.calibration.classes import MAX_KINDS
from streamdet.calibration.inputs import Samples
from streamdet.calibration.memory import Averages, Memory, Predictor, linear_scores, with_mean
from streamdet.calibration.runs import Indexes, Runs
from streamdet.calibration.scoring import Scorer
from streamdet.densities.contract import Arrays, Density, Floats, Linear, Model
from streamdet.densities.quadratic import Novelty


@dataclass(frozen=True, eq=False)
class Scale:
    """For each column of scores. On it, half of the non-targets are above 0 and a twentieth above 1."""

    centre: Floats
    width: Floats

    @classmethod
    def of(cls, held_out: Floats) -> Self:
        centre, high = np.quantile(held_out, [0.5, 0.95], axis=0)
        spread = held_out.std(axis=0)
        width = np.where(high - centre > 1e-6 * spread, high - centre, spread)  # Scores may be tied.
        return cls(centre, np.where(width > 0, width, 1.0))

    def __call__(self, scores: Floats) -> Floats:
        return (scores - self.centre) / self.width


@dataclass(frozen=True, eq=False)
class Evidence:
    """One score from two columns of them: of each surprise, and of the mean of the last few.

    The first, averaged, shows added noise. The second shows a small shift that lasts. Both are taken on a scale
    that grows as a logarithm, so that one wild sample does not outweigh its neighbours.
    """

    centre: Floats
    width: Floats
    usual: float  # Of the first. Taken off, so that a sample that never came counts as a normal one.
    total_centre: Floats
    total_width: Floats

    @classmethod
    def of(cls, held_out: Floats, runs: Runs, quiet: Indexes, span: int) -> Self:
        scale = Scale.of(held_out[quiet])
        usual = float(np.arcsinh(2 * scale(held_out[quiet])[:, 0]).mean())
        draft = cls(scale.centre, scale.width / 2, usual, scale.centre, scale.width)
        total = Scale.of(draft._both(held_out, runs, span)[quiet])
        return replace(draft, total_centre=total.centre, total_width=total.width)

    def __call__(self, scores: Floats, runs: Runs, span: int) -> Floats:
        both = (self._both(scores, runs, span) - self.total_centre) / self.total_width
        return np.maximum(both[:, 0], both[:, 1])

    def _both(self, scores: Floats, runs: Runs, span: int) -> Floats:
        both: Floats = np.arcsinh((scores - self.centre) / self.width)
        both[:, 0] = runs.total("evidence", both[:, 0] - self.usual, span) / span
        return both


@dataclass(frozen=True, eq=False)
class Composite:
    density: str
    known: Sequence[Model]
    unfamiliar: Sequence[Model]  # None or one; with memory, a second for the mean of the surprises.
    scale: Scale  # A column for each known kind, then one for the unfamiliar.
    memory: Memory | None = None
    averages: Averages | None = None
    predictor: Predictor | None = None
    evidence: Evidence | None = None
    # With both sorts of model: one of each kind's own rows, and the scores beyond which a row is not like them.
    extents: Sequence[Model] = ()
    edges: Sequence[float] = ()
    namers: Sequence[Model] = ()  # With memory and several kinds: each one's model of a sample alone.

    def score(self, X: Floats, /) -> Floats:
        """Each row on its own, as at the start of a run."""
        return self.follow(X, Runs(np.arange(len(X)), len(X)))

    def follow(self, X: Samples, runs: Runs) -> Floats:
        """The scores of finite samples."""
        columns = self.columns(X, runs)
        return columns[:, 0] if columns.shape[1] == 1 else self.scale(columns).max(axis=1)

    def columns(self, X: Samples, runs: Runs) -> Floats:
        """Each model's own score."""
        memory, scorers = self.memory, self._scorers
        if self.linear and not self.unfamiliar:
            return self._linear_columns(X, runs)
        rows, surprises = self.inputs(X, runs)
        columns = [scorer(rows) for scorer in scorers[: len(self.known)]]
        scores = [scorer(own) for scorer, own in zip(scorers[len(self.known) :], surprises, strict=False)]
        columns += (
            [self.evidence(np.column_stack(scores), runs, memory.span)]
            if memory and self.evidence
            else scores
        )
        return np.column_stack(columns)

    def inputs(self, X: Samples, runs: Runs) -> tuple[Samples, Sequence[Samples]]:
        """The rows that the known kinds' models see, and those that each one-class model does."""
        if not self.memory:
            return X, [X]
        z = self.memory.changes(X, runs)
        return (
            self.averages.rows(z, runs) if self.averages else z,
            with_mean(self.predictor.rows(self.memory, z, runs), runs, self.memory.span)
            if self.predictor
            else (),
        )

    def likelihoods(self, X: Samples, runs: Runs) -> Floats:
        """Each kind's log likelihood ratio.

        The unfamiliar has no density of its own to compare. It is likelier than the best known kind by as much
        as the sample lies beyond the edge of every kind's rows; and than any kind that is less likely than normal,
        if the sample is unusual.
        """
        columns, rows = self.columns(X, runs), self.memory.changes(X, runs) if self.memory else X
        unusual = self.scale(columns)[:, -1] > 1
        for column, model in enumerate(self.namers):
            columns[:, column] = Scorer(model, self.density)(rows)
        if self.extents:
            known = columns[:, :-1].max(axis=1)
            distances = np.column_stack([own.score(np.asarray(rows, float)) for own in self.extents])
            beyond = (distances - self.edges).min(axis=1)
            columns[:, -1] = np.maximum(known + beyond, np.where(unusual, 0, -np.inf))
        return columns

    @cached_property
    def linear(self) -> tuple[Floats, Floats] | None:
        """If the known kinds' models are linear: the weights on a raw sample, and the offsets."""
        models: Sequence[Any] = self.known
        if not (models and all(isinstance(model, Linear) for model in models)):
            return None
        weights = np.column_stack([np.ravel(model.coefficients) for model in models]).astype(float)
        intercepts = np.array([model.intercept for model in models], float)
        if self.memory and self.averages:
            return self.averages.weights(self.memory, weights, intercepts)
        return weights, intercepts

    def _linear_columns(self, X: Samples, runs: Runs) -> Floats:
        assert self.linear
        (weights, offsets), memory = self.linear, self.memory
        if not memory:
            return np.asarray(X @ weights + offsets)
        # Column by column in memory, which is how the product is used.
        weights = weights if memory.wandering.any() else weights[:, : len(offsets) // 2]
        return linear_scores((weights.T @ np.asarray(X, float).T).T, offsets, runs, memory.span)

    @cached_property
    def _scorers(self) -> list[Scorer]:
        return [Scorer(model, self.density) for model in (*self.known, *self.unfamiliar)]

    def to_arrays(self) -> Arrays:
        lists = {name: getattr(self, name) for name in _MODELS}
        parts = {
            f"{name} {i}": model.to_arrays() for name, own in lists.items() for i, model in enumerate(own)
        }
        parts |= {name: vars(part) for name in _RECORDS if (part := getattr(self, name))}
        parts[""] = {"counts": np.array(list(map(len, lists.values()))), "edges": np.array(self.edges)}
        return {f"{part}/{key}": value for part, own in parts.items() for key, value in own.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str, density: Density) -> Self:
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in arrays.items():
            part, _, rest = key.partition("/")
            parts[part][rest] = value
        one_class = Novelty() if getattr(density, "needs_targets", True) else density
        counts, densities = parts[""]["counts"].tolist(), (density, one_class, Novelty(), density)
        found: dict[str, Any] = {
            field: [own.from_arrays(parts[f"{field} {i}"]) for i in range(min(count, MAX_KINDS))]
            for field, count, own in zip(_MODELS, counts, densities, strict=True)
        }
        found |= {field: _record(kind, parts[field]) for field, kind in _RECORDS.items() if field in parts}
        return cls(name, **found, edges=parts[""]["edges"].tolist())


_MODELS = "known", "unfamiliar", "extents", "namers"
_RECORDS: dict[str, Any] = {
    "scale": Scale,
    "memory": Memory,
    "averages": Averages,
    "predictor": Predictor,
    "evidence": Evidence,
}


def _record[Record](kind: Callable[..., Record], arrays: Arrays) -> Record:
    values = (arrays[field.name] for field in fields(kind))  # type: ignore[arg-type]
    return kind(*(value if value.ndim else value.item() for value in values))
