"""Scores a batch of samples from many sources, each by the calibration that one version holds for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.calibration.glitches import coded
from streamdet.calibration.memory import linear_scores
from streamdet.calibration.scoring import usable_rows
from streamdet.calibration.spare import BLANK
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.stream.history import Levels
from streamdet.stream.pieces import run_edges
from streamdet.stream.recall import Recall

_RETRIES = 64  # Calls spent on finding the samples that a density fails on, so that it spares the rest.


@dataclass(slots=True)
class _Batch:
    X: NDArray[Any]
    t: Floats
    codes: NDArray[Any]
    slots: NDArray[Any]

    def __getitem__(self, rows: NDArray[np.intp]) -> _Batch:
        return _Batch(*(own.take(rows, axis=0) for own in (self.X, self.t, self.codes, self.slots)))


def _by_source(batch: _Batch, usable: Mask, score: Callable[[_Batch], Floats]) -> Floats:
    """Score the usable samples with each source's together, as they often are already."""
    codes = batch.codes
    heads = codes[run_edges(codes)[:-1]]
    if usable.all() and np.bincount(heads).max() == 1:
        return score(batch)
    scores, rows = np.full(len(codes), np.nan), np.flatnonzero(usable)
    if len(rows := rows[codes[rows].argsort(kind="stable")]):
        scores[rows] = score(batch[rows])
    return scores


class _Averaging(NamedTuple):
    """A fleet's linear models with one span of memory, side by side, so that one product scores a mixed batch."""

    weights: Floats
    centres: Floats  # Each borrower's, times the weights.
    offsets: Floats
    gap_s: Floats
    span: int

    @classmethod
    def of(cls, calibrations: list[Calibration]) -> _Averaging | None:
        each, span = [], calibrations[0].memory
        for own in calibrations:
            model = own.composite
            if not (model and model.memory and model.linear and len(own.kinds) == 1 and own.memory == span):
                return None
            (P, offsets), centre = model.linear, getattr(own.model, "centre", np.zeros(len(own.features)))
            each.append((P.T, centre @ P, offsets, model.memory.gap_s))
        weights, centres, offsets, gap_s = map(np.array, zip(*each, strict=True))
        width = 6 if weights[:, 3:].any() else 3  # The rest are on what wanders.
        return cls(weights[:, :width].copy(), centres[:, :width].copy(), offsets, gap_s, span)

    def scores(self, recall: Recall, batch: _Batch) -> Floats:
        weights, centres, offsets, gap_s = (own.take(batch.slots, axis=0) for own in self[:4])
        projected = np.einsum("ikj,ij->ik", weights, batch.X) - centres
        return linear_scores(projected, offsets, recall.runs(batch.codes, batch.t, gap_s), self.span)[:, 0]


class VersionScorer:
    """Each of the version's deployments has a *slot*. The shared one's is 0."""

    @np.errstate(all="ignore")  # A model may work out its intercept here, and overflow.
    def __init__(self, version: Version) -> None:
        self.version = version.usable()
        self.failure: StreamdetError | None = None  # A density's latest; whoever reports it clears it.
        deployments = list(dict.fromkeys([version.serving[None], *version.serving.values()]))
        places = {deployment: slot for slot, deployment in enumerate(deployments)}
        self._slot_of = {scope: places[deployment] for scope, deployment in version.serving.items()}
        self.limits = np.array([deployment.limits for deployment in deployments]).swapaxes(0, 1)
        self._calibrations = [deployment.calibration for deployment in deployments]
        self._alarm_at = np.array([deployment.alarm.threshold for deployment in deployments])
        self._thresholds = np.array([calibration.thresholds for calibration in self._calibrations]).T.copy()
        codes = {slot: own.codes for slot, own in enumerate(self._calibrations) if own.codes is not None}
        self._codes = np.full((max(map(len, codes.values()), default=0), *self.limits.shape[1:]), np.nan)
        for slot, own in codes.items():
            self._codes[: len(own), slot] = own
        spare = np.array([own.spare for own in self._calibrations])
        self._spare = spare if spare.any() else None
        self._linear: tuple[Floats, Floats] | None = None
        self._averaging = _Averaging.of(self._calibrations)
        models: list[Any] = [calibration.model for calibration in self._calibrations]
        if all(hasattr(model, "coefficients") and hasattr(model, "intercept") for model in models):
            self._linear = np.array([m.coefficients for m in models]), np.array([m.intercept for m in models])

    def slots(self, sources: Iterable[str]) -> NDArray[np.intp]:
        return np.array([self._slot_of.get(source, 0) for source in sources], np.intp)

    @np.errstate(over="ignore")
    def without_codes(self, X: NDArray[Any], slots: NDArray[np.intp]) -> NDArray[Any]:
        """With NaN for each value that means no reading."""
        holds = X.astype(np.float32) == self._codes.take(slots, axis=1).astype(np.float32)
        return np.where(holds.any(axis=0), np.nan, X)

    def __call__(
        self, X: NDArray[Any], t: Floats, codes: NDArray[Any], slots: NDArray[np.intp], recall: Recall
    ) -> tuple[Floats, Levels, Mask]:
        """The scores, their levels, and which are detections. Sample i is for the slot `slots[codes[i]]`."""
        slot = 0
        if len(self._calibrations) > 1:
            each = slots.take(codes)
            slot = each[0]
            if np.count_nonzero(each != slot):
                return self._mixed(_Batch(X, t, codes, each), recall)
        calibration = self._calibrations[slot]
        if calibration.memory:
            scores = self._remembering(calibration, _Batch(calibration.filled(X), t, codes, codes), recall)
        else:
            scores = self._scores(calibration, X)
        return scores, calibration.level(scores), scores > self._alarm_at[slot]

    @np.errstate(all="ignore")
    def _mixed(self, batch: _Batch, recall: Recall) -> tuple[Floats, Levels, Mask]:
        if self._spare is not None:
            batch.X = np.where(self._spare.take(batch.slots, axis=0), BLANK, batch.X)
        X, slots = batch.X, batch.slots
        if self._linear:
            coefficients, intercepts = self._linear
            scores = np.einsum("ij,ij->i", X, coefficients.take(slots, axis=0)) + intercepts.take(slots)
            scores[np.isinf(scores)] = np.nan
            if len(self._codes):
                scores[coded(X, self._codes.take(slots, axis=1))] = np.nan
        elif self._averaging:
            usable = usable_rows(X) & ~coded(X, self._codes.take(slots, axis=1) if len(self._codes) else None)
            scores = _by_source(batch, usable, partial(self._averaging.scores, recall))
        else:
            scores = np.empty(len(X))
            for slot, rows in indexes_by(slots):
                own = self._calibrations[slot]
                scores[rows] = (
                    self._remembering(own, batch[rows], recall) if own.memory else self._scores(own, X[rows])
                )
        levels = (scores > self._thresholds.take(slots, axis=1)).sum(axis=0, dtype=np.int8) - np.isnan(scores)
        return scores, levels, scores > self._alarm_at.take(slots)

    def _remembering(self, calibration: Calibration, batch: _Batch, recall: Recall) -> Floats:
        assert calibration.composite and calibration.composite.memory
        gap_s, usable = calibration.composite.memory.gap_s, calibration.usable(batch.X)
        try:
            return _by_source(
                batch, usable, lambda own: calibration.follow(own.X, recall.runs(own.codes, own.t, gap_s))
            )
        except StreamdetError as error:
            self.failure = error.detached()
            recall.forget(batch.codes)  # It may hold some of this batch and not the rest.
            return np.full(len(batch.X), np.nan)

    def _scores(self, calibration: Calibration, X: NDArray[Any]) -> Floats:
        try:
            return calibration.score(X)
        except StreamdetError as error:
            self.failure = error.detached()
        scores, spans = np.full(len(X), np.nan), [(0, len(X))]
        for _ in range(_RETRIES // 2):
            if not spans:
                break
            start, stop = spans.pop(0)
            middle = (start + stop) // 2
            for half in ((start, middle), (middle, stop)) if stop - start > 1 else ():
                try:
                    scores[slice(*half)] = calibration.score(X[slice(*half)])
                except StreamdetError:
                    spans.append(half)
        return scores
