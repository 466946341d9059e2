"""Scores a file a block at a time, as a server would have scored its rows. Nothing is recorded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Series, newest_of_each
from streamdet.densities.contract import Floats
from streamdet.model.rows import indexes_by
from streamdet.service.detector import Detector
from streamdet.stream.history import Levels


class Previewed(NamedTuple):
    score: Floats
    level: Levels
    # An index into the version's kinds, or -1 below every level. None if there is only one kind.
    kind: NDArray[np.intp] | None


class Preview:
    def __init__(self, detector: Detector) -> None:
        self._detector, features = detector, len(detector.version.features)
        self._lead_in: tuple[Any, ...] = np.empty((0, features)), np.empty(0), np.empty(0, np.intp)

    def __call__(
        self, X: Floats, t: Floats | None, codes: NDArray[np.intp], sources: Sequence[str]
    ) -> Previewed:
        """A source keeps its code from block to block."""
        version, t = self._detector.version, np.full(len(X), np.nan) if t is None else t
        block: tuple[Any, ...] = X, t, codes
        if known := len(self._lead_in[0]):
            X, t, codes = (np.concatenate([old, new]) for old, new in zip(self._lead_in, block, strict=True))
        scores, levels = self._detector.preview(X, codes, sources, t)
        if version.reach:
            judged = np.flatnonzero(levels >= 0)
            newest = judged[newest_of_each(codes[judged], version.reach)]
            self._lead_in = X[newest], t[newest], codes[newest]
        if len(version.kinds) == 1:
            return Previewed(scores[known:], levels[known:], None)
        judged, kinds = np.flatnonzero(levels >= 0), np.full(len(X), -1)
        series, detected = Series.of(X[judged], t[judged], codes[judged]), np.flatnonzero(levels[judged] > 0)
        for code, members in indexes_by(codes[judged[detected]] * (len(version.serving) > 1)):
            calibration = version.deployment(sources[code]).calibration
            rows, indexes = detected[members], list(map(version.kinds.index, calibration.kinds))
            best = calibration.score_kinds(series[rows]).argmax(axis=1)
            kinds[judged[rows]] = np.take(indexes, best)
        return Previewed(scores[known:], levels[known:], kinds[known:])
