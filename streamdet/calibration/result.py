"""A calibration is a plain, immutable value: a model, its levels, and the evidence for them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdet.calibration.centred import Centred
from streamdet.calibration.classes import TARGET, UNFAMILIAR, Classes
from streamdet.calibration.composite import Composite
from streamdet.calibration.explaining import composite_shares, shares
from streamdet.calibration.glitches import coded
from streamdet.calibration.inputs import Mask, Samples, as_samples
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import Level, requested
from streamdet.calibration.memory import reach
from streamdet.calibration.rates import Rate, effective_size, highest
from streamdet.calibration.runs import Runs, Series, plain
from streamdet.calibration.scoring import Scorer, blaming, read_only, usable_rows
from streamdet.calibration.spare import BLANK, unused
from streamdet.densities.contract import Floats, Model
from streamdet.errors import StreamdetError


class KindSummary(TypedDict):
    pd: float
    pd_interval: list[float]
    targets: int


class LevelSummary(TypedDict):
    pfa: float
    threshold: float
    pd: float | None
    pfa_interval: list[float]
    pd_interval: list[float] | None
    kinds: dict[str, KindSummary]
    extrapolated: bool


class Summary(TypedDict):
    version: int
    density: str
    options: dict[str, Any]
    memory: int
    unfamiliar: bool
    kinds: list[str]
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
    kinds: tuple[str, ...] = (TARGET,)  # Those that it can name.
    classes: Classes | None = field(default=None, repr=False)  # Of the rows, if their labels have names...
    normal: str | None = None  # ...and the name of the non-targets.
    ignored: tuple[int, ...] = ()  # Features that were `BLANK` in its rows: dead or retired ones.
    capped_targets: Floats | None = field(default=None, repr=False)  # Only if `capped` changed them.

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"options": dict(self.options)}

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, self.density)

    @cached_property
    def composite(self) -> Composite | None:
        model = self.model.lent if isinstance(self.model, Centred) else self.model
        return model if isinstance(model, Composite) else None

    @property
    def memory(self) -> int:
        return self.composite.memory.span if self.composite and self.composite.memory else 0

    @property
    def unfamiliar(self) -> bool:
        """Whether it adds a one-class model to a density that needs targets."""
        return not self.one_class and UNFAMILIAR in self.kinds

    @cached_property
    def spare(self) -> Mask:
        """The features that no score depends on."""
        spare = unused(self.model.lent if isinstance(self.model, Centred) else self.model, len(self.features))
        spare[list(self.ignored)] = True
        return spare

    @cached_property
    def target_scores(self) -> Floats:
        """What P_D is counted on: the `capped` held-out scores of the targets that have one, in the order of X."""
        if self.capped_targets is None:
            return self.held_out[self._counted_targets]
        return self.capped_targets

    def counted_scores(self) -> Floats:
        """`held_out`, with the `target_scores` in place of the targets' own."""
        scores = self.held_out.copy()
        scores[self._counted_targets] = self.target_scores
        return scores

    @property
    def _counted_targets(self) -> Mask:
        return np.asarray(self.labels & np.isfinite(self.held_out))

    @cached_property
    def _any_spare(self) -> bool:
        return bool(self.spare.any())

    def filled(self, X: Samples) -> Samples:
        """So that what a spare feature holds, or lacks, does not matter."""
        if not self._any_spare or (not self.ignored and self.codes is None and usable_rows(X).all()):
            return X
        return np.where(self.spare, BLANK, X)

    @np.errstate(over="ignore")
    def missing(self, X: Samples) -> Mask:
        """Which values are no reading."""
        codes = np.empty((0, X.shape[1])) if self.codes is None else self.codes
        return np.asarray(~np.isfinite(X) | (np.float32(X) == np.float32(codes[:, None])).any(axis=0))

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

    def score(self, X: Any, *, sources: Any = None, t: Any = None) -> Floats:
        """The log likelihood ratio of each sample; NaN for one that cannot be judged.

        With memory, X is consecutive samples from a cold start: one source's, or those of their `sources`. With their
        times `t`, it starts afresh after a gap.
        """
        if self.composite:
            return self._over(self._series(X, sources, t), self.composite.follow, ())
        scores = self._scorer(
            X := self.filled(plain(X) if isinstance(X, Series) else as_samples(X, self.features))
        )
        return scores if self.codes is None else np.where(coded(X, self.codes), np.nan, scores)

    def score_kinds(self, X: Any, *, sources: Any = None, t: Any = None) -> Floats:
        """Each kind's log likelihood ratio against the non-targets, shape (n, kinds)."""
        if self.composite:
            return self._over(self._series(X, sources, t), self.composite.likelihoods, (len(self.kinds),))
        return self.score(X)[:, None]

    def kind(self, X: Any, *, sources: Any = None, t: Any = None) -> NDArray[np.str_]:
        """The likeliest kind of each sample, if it is a target; "" for one that cannot be judged."""
        scores = self.score_kinds(X, sources=sources, t=t)
        return np.where(np.isnan(scores).any(axis=1), "", np.array(self.kinds).take(scores.argmax(axis=1)))

    def shares(self, X: Samples | Series, normal: Floats) -> Floats:
        """Each feature's share of each score. `normal` is a typical non-target."""
        if composite := self.composite:
            seen = self._centred(self.filled(normal[None])[0])
            return self._over(
                self._series(X), lambda X, runs: composite_shares(composite, X, runs, seen), normal.shape
            )
        with blaming(self.density, "explain a score"):
            return shares(self.model, self.density, self.filled(plain(X)), self.filled(normal[None])[0])

    def usable(self, X: Samples) -> Mask:
        """Which samples a composite model judges. The others leave no trace in its memory."""
        return usable_rows(X) if self.codes is None else usable_rows(X) & ~coded(X, self.codes)

    def follow(self, X: Samples, runs: Runs) -> Floats:
        """A composite model's scores of `usable` samples."""
        assert self.composite
        return self._guarded(self.composite.follow, X, runs)

    def _series(self, X: Any, sources: Any = None, t: Any = None) -> Series:
        if isinstance(X, Series):
            return X.within(reach(self.memory))
        return Labelled.of(as_samples(X, self.features), None, self.features, sources, t, None).series(
            sort=False
        )

    def _over(
        self, series: Series, function: Callable[[Samples, Runs], Floats], shape: tuple[int, ...]
    ) -> Floats:
        assert self.composite
        memory = self.composite.memory
        series = replace(series, X=self.filled(series.X))
        series = series.keeping(self.usable(series.X))
        found = np.full((len(series.X) + 1, *shape), np.nan)
        if len(series.X):
            runs = Runs.starting(series.starts(memory.gap_s) if memory else series.breaks)
            found[:-1] = self._guarded(function, series.X, runs)
        return found.take(series.at, axis=0)

    def _guarded(self, function: Callable[[Samples, Runs], Floats], X: Samples, runs: Runs) -> Floats:
        with blaming(self.density, "score"):
            found = function(self._centred(X), runs)
        return found if np.isfinite(found).all() else np.where(np.isfinite(found), found, np.nan)

    def _centred(self, X: Samples) -> Samples:
        return X - self.model.centre if isinstance(self.model, Centred) else X

    def level(self, scores: ArrayLike) -> NDArray[np.int8]:
        """How many of the thresholds each score is above; -1 for NaN."""
        scores = np.asarray(scores, np.float64)
        if scores.size < 256:
            levels: NDArray[np.int8] = self._steps[1].take(self._steps[0].searchsorted(scores))
            return levels
        levels = -np.isnan(scores).view(np.int8)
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
        self.require_likelihood_ratio("Use `detect`.")
        if not (isinstance(prior, Real) and 0 < prior < 1):
            raise StreamdetError(f"prior is {prior!r}. Give the share of targets, between 0 and 1.")
        return self._judged(X) >= math.log((1 - prior) / prior)

    def require_likelihood_ratio(self, remedy: str) -> None:
        if self.one_class:
            raise StreamdetError(
                f'The density "{self.density}" has no model of targets, which Bayes\' rule needs. {remedy}'
            )
        if len(self.kinds) > 1 or self.unfamiliar:
            raise StreamdetError(
                f"Bayes' rule needs one likelihood ratio, and each kind has its own. {remedy}"
            )

    def detections_by_kind(self, threshold: float) -> dict[str, Rate]:
        """Of the held-out rows of each named kind."""
        return {
            kind: Rate(int(np.count_nonzero(scores > threshold)), len(scores), effective)
            for kind, (scores, effective) in self._held_out_kinds.items()
        }

    @cached_property
    def _held_out_kinds(self) -> dict[str, tuple[Floats, float]]:
        members = self.classes[self._counted_targets].members() if self.classes else {}
        scores = {kind: self.target_scores[rows] for kind, rows in members.items()}
        # A few rows cannot show how alike they are, so they are taken to be at least as alike as the non-targets.
        alike = self.nontargets / max(self.levels[0].false_alarms.effective_total, 1)
        return {
            kind: (own, min(effective_size(highest(own, 0.5)), max(len(own) / alike, 1.0)))
            for kind, own in scores.items()
            if len(own)
        }

    def summary(self) -> Summary:
        """All but the model and the rows' scores, as values that JSON can hold."""
        return {
            "version": self.version,
            "density": self.density,
            "options": dict(self.options),
            "memory": self.memory,
            "unfamiliar": self.unfamiliar,
            "kinds": list(self.kinds),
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
                    "extrapolated": level.extrapolated,
                    "kinds": {
                        kind: {
                            "pd": rate.value or 0.0,
                            "pd_interval": list(rate.interval),
                            "targets": rate.total,
                        }
                        for kind, rate in self.detections_by_kind(level.threshold).items()
                    },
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
