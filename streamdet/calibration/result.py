"""A calibration is a plain, immutable value: a model, its levels, and the evidence for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdet.calibration.glitches import coded
from streamdet.calibration.inputs import Mask, as_samples
from streamdet.calibration.levels import Level, requested
from streamdet.calibration.scoring import Scorer, read_only
from streamdet.densities.contract import Floats, Model
from streamdet.errors import StreamdetError


class LevelSummary(TypedDict):
    pfa: float
    threshold: float
    pd: float | None
    pfa_interval: list[float]
    pd_interval: list[float] | None


class Summary(TypedDict):
    version: int
    density: str
    options: dict[str, Any]
    features: list[str]
    nontargets: int
    targets: int
    k: list[int]
    confidence: float | None
    levels: list[LevelSummary]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Calibration:
    model: Model = field(repr=False)
    density: str
    package: str  # The distribution that provides the density; "" for an unregistered object.
    options: Mapping[str, Any]
    one_class: bool
    features: tuple[str, ...]
    levels: tuple[Level, ...]  # Loosest first.
    held_out: Floats = field(repr=False)  # In the order of X; NaN for a row that was left out.
    labels: Mask = field(repr=False)
    k: tuple[int, int]  # Rows in a fold of non-targets, and of targets.
    confidence: float | None
    notes: tuple[str, ...]
    version: int = 0
    codes: Floats | None = field(default=None, repr=False)  # For each feature, values that mean "no reading".

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"options": dict(self.options)}

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, self.density)

    @cached_property
    def thresholds(self) -> Floats:
        """The levels' thresholds, which never fall from one level to the next."""
        return read_only(np.array([level.threshold for level in self.levels]))

    @property
    def pfa(self) -> list[float]:
        return [level.pfa for level in self.levels]

    @property
    def nontargets(self) -> int:
        return self.levels[0].false_alarms.total

    @property
    def targets(self) -> int:
        detections = self.levels[0].detections
        return detections.total if detections else 0

    def score(self, X: Any) -> Floats:
        """The log likelihood ratio of each sample; NaN for one that cannot be judged."""
        scores = self._scorer(X := as_samples(X, self.features))
        return scores if self.codes is None else np.where(coded(X, self.codes), np.nan, scores)

    def level(self, scores: ArrayLike) -> NDArray[np.int8]:
        """How many of the thresholds each score is above; -1 for NaN."""
        scores = np.asarray(scores, np.float64)
        if scores.size < 256:
            return self._steps[1].take(self._steps[0].searchsorted(scores))
        levels: NDArray[np.int8] = -np.isnan(scores).view(np.int8)
        for threshold in self.thresholds:  # On many scores, a few comparisons beat a search.
            levels += (scores > threshold).view(np.int8)
        return levels

    @cached_property
    def _steps(self) -> tuple[Floats, NDArray[np.int8]]:
        """Edges to search, and the level of each gap. NaN sorts after infinity."""
        return np.append(self.thresholds, np.inf), np.array([*range(len(self.levels) + 1), -1], np.int8)

    def threshold(self, pfa: float) -> float:
        [pfa] = requested([pfa])
        for level in self.levels:
            if math.isclose(level.pfa, pfa, rel_tol=1e-6):  # It may have been asked for as float32.
                return level.threshold
        raise StreamdetError(
            f"This calibration has no level for P_FA {pfa:g}. Use one of "
            f"{', '.join(f'{level.pfa:g}' for level in self.levels)}, or calibrate again with it."
        )

    def detect(self, X: Any, pfa: float = 0.01) -> Mask:
        """Which samples score above the threshold for `pfa`."""
        threshold = self.threshold(pfa)
        return self._judged(X) > threshold

    def classify(self, X: Any, prior: float = 0.5) -> Mask:
        """Which samples Bayes' rule calls targets, when a share `prior` of all samples are."""
        if self.one_class:
            raise StreamdetError(
                f'The density "{self.density}" has no model of targets, which Bayes\' rule needs. '
                "Use `detect`."
            )
        if not (isinstance(prior, Real) and 0 < prior < 1):
            raise StreamdetError(f"prior is {prior!r}. Give the share of targets, between 0 and 1.")
        return self._judged(X) >= math.log((1 - prior) / prior)

    def summary(self) -> Summary:
        """All but the model and the rows' scores, as values that JSON can hold."""
        return {
            "version": self.version,
            "density": self.density,
            "options": dict(self.options),
            "features": list(self.features),
            "nontargets": self.nontargets,
            "targets": self.targets,
            "k": list(self.k),
            "confidence": self.confidence,
            "levels": [
                {
                    "pfa": level.pfa,
                    "threshold": level.threshold,
                    "pd": level.pd,
                    "pfa_interval": list(level.pfa_interval),
                    "pd_interval": list(level.pd_interval) if level.pd_interval else None,
                }
                for level in self.levels
            ],
            "notes": list(self.notes),
        }

    def _judged(self, X: Any) -> Floats:
        scores = self.score(X)
        if len(unjudged := np.flatnonzero(np.isnan(scores))):
            raise StreamdetError(
                f"{len(unjudged)} of {len(scores)} samples cannot be judged, the first at index "
                f"{unjudged[0]}: a value is missing, not finite or too large. "
                "Leave them out, or use `score`, which gives them NaN."
            )
        return scores
