"""Scores a batch of samples from many sources, each by the calibration that one version holds for it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.calibration.glitches import coded
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.stream.history import Levels

_RETRIES = 64  # Calls spent on finding the samples that a density fails on, so that it spares the rest.


class VersionScorer:
    """Each of the version's deployments has a *slot*. The shared one's is 0."""

    @np.errstate(all="ignore")  # A model may work out its intercept here, and overflow.
    def __init__(self, version: Version) -> None:
        self.version = version.usable()
        self.failure: StreamdetError | None = None  # A density's latest; whoever reports it clears it.
        scopes = [None, *(scope for scope in version.deployments if scope is not None)]
        self._slot_of = {scope: slot for slot, scope in enumerate(scopes)}
        deployments = [version.deployments[scope] for scope in scopes]
        self.limits = np.array([deployment.limits for deployment in deployments]).swapaxes(0, 1)
        self._calibrations = [deployment.calibration for deployment in deployments]
        self._alarm_at = np.array([deployment.alarm.threshold for deployment in deployments])
        self._thresholds = np.array([calibration.thresholds for calibration in self._calibrations]).T.copy()
        codes = {slot: own.codes for slot, own in enumerate(self._calibrations) if own.codes is not None}
        self._codes = np.full((max(map(len, codes.values()), default=0), *self.limits.shape[1:]), np.nan)
        for slot, own in codes.items():
            self._codes[: len(own), slot] = own
        self._linear: tuple[Floats, Floats] | None = None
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
        self, X: NDArray[Any], codes: NDArray[Any], slots: NDArray[np.intp]
    ) -> tuple[Floats, Levels, Mask]:
        """The scores, their levels, and which are detections. Sample i is for the slot `slots[codes[i]]`."""
        slot = 0
        if len(self._calibrations) > 1:
            each = slots.take(codes)
            slot = each[0]
            if np.count_nonzero(each != slot):
                return self._mixed(X, each)
        calibration = self._calibrations[slot]
        scores = self._scores(calibration, X)
        return scores, calibration.level(scores), scores > self._alarm_at[slot]

    @np.errstate(all="ignore")
    def _mixed(self, X: NDArray[Any], slots: NDArray[np.intp]) -> tuple[Floats, Levels, Mask]:
        if self._linear:
            coefficients, intercepts = self._linear
            scores = np.einsum("ij,ij->i", X, coefficients.take(slots, axis=0)) + intercepts.take(slots)
            scores[np.isinf(scores)] = np.nan
            if len(self._codes):
                scores[coded(X, self._codes.take(slots, axis=1))] = np.nan
        else:
            scores = np.empty(len(X))
            for slot, rows in indexes_by(slots):
                scores[rows] = self._scores(self._calibrations[slot], X[rows])
        levels = (scores > self._thresholds.take(slots, axis=1)).sum(axis=0, dtype=np.int8) - np.isnan(scores)
        return scores, levels, scores > self._alarm_at.take(slots)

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
