"""Scores a batch of samples from many sources, each by the setup that one version holds for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.densities.contract import Floats
from streamdet.detector.history import MAX_SOURCES, Codes, Samples
from streamdet.detector.rows import groups
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError

_RETRIES = 64  # Calls spent on finding the samples that a density fails on, so that it spares the rest.


class Judge:
    @np.errstate(all="ignore")  # A model may work out its intercept here, and overflow.
    def __init__(self, version: Version) -> None:
        self.version = version
        self.failure: StreamdetError | None = None  # A density's latest; whoever reports it clears it.
        self.slots = np.zeros(MAX_SOURCES, np.intp)  # For each source's code, which setup serves it.
        scopes = [None, *(scope for scope in version.setups if scope is not None)]
        self._slot_of = {scope: slot for slot, scope in enumerate(scopes)}
        setups = [version.setups[scope] for scope in scopes]
        self.normals = np.array([setup.normal for setup in setups]).swapaxes(0, 1)
        self._calibrations = [setup.calibration for setup in setups]
        self._alarm_at = np.array([setup.point.threshold for setup in setups])
        self._thresholds = np.array([calibration.thresholds for calibration in self._calibrations]).T.copy()
        self._linear: tuple[Floats, Floats] | None = None
        models: list[Any] = [calibration.model for calibration in self._calibrations]
        if all(hasattr(model, "coefficients") and hasattr(model, "intercept") for model in models):
            self._linear = np.array([m.coefficients for m in models]), np.array([m.intercept for m in models])

    def assign(self, codes: Mapping[str, int]) -> None:
        for source, code in codes.items():
            self.slots[code] = self._slot_of.get(source, 0)

    def __call__(self, X: NDArray[Any], t: Floats, codes: Codes) -> Samples:
        slot = 0
        if len(self._calibrations) > 1:
            slots = self.slots.take(codes)
            slot = slots[0]
            if np.count_nonzero(slots != slot):
                return self._mixed(X, t, codes, slots)
        calibration = self._calibrations[slot]
        scores = self._scores(calibration, X)
        return Samples(X, t, scores, codes, calibration.level(scores), scores > self._alarm_at[slot])

    @np.errstate(all="ignore")
    def _mixed(self, X: NDArray[Any], t: Floats, codes: Codes, slots: NDArray[np.intp]) -> Samples:
        if self._linear:
            coefficients, intercepts = self._linear
            scores = np.einsum("ij,ij->i", X, coefficients.take(slots, axis=0)) + intercepts.take(slots)
            scores[np.isinf(scores)] = np.nan
        else:
            scores = np.empty(len(X))
            for slot, rows in groups(slots):
                scores[rows] = self._scores(self._calibrations[slot], X[rows])
        levels = (scores > self._thresholds.take(slots, axis=1)).sum(axis=0, dtype=np.int8) - np.isnan(scores)
        return Samples(X, t, scores, codes, levels, scores > self._alarm_at.take(slots))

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
