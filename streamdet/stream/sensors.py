"""Which sensors are in trouble now: the health checks and silence. What stands is noted in the history at each tick,
so that it outlasts a restart and shows when nothing is running. Time in which nothing runs is not silence.
"""

from collections.abc import Collection, Iterator
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.model.events import HealthKind
from streamdet.model.feature_limits import DRIFT_WINDOW, FeatureLimits
from streamdet.model.limits import MAX_SOURCES
from streamdet.stream.health import Health, Onset
from streamdet.stream.history import BLANK, CONDITION, Codes, History, Positions
from streamdet.stream.pieces import run_edges

# A noted `kind` is one more than its place here.
_KINDS: tuple[HealthKind, ...] = get_args(HealthKind.__value__)
_RECALL_BYTES = 1 << 22


def listed(conditions: NDArray[np.void]) -> Iterator[tuple[HealthKind, int, int | None]]:
    """(kind, code, feature) for each row of `Sensors.standing`, or of the history's copy of it."""
    for kind, code, feature in conditions[conditions["kind"] > 0][["kind", "code", "feature"]].tolist():
        yield _KINDS[kind - 1], code, None if feature < 0 else feature


class Sensors:
    def __init__(self, history: History, features: int) -> None:
        self._history, self._features, self._noted = history, features, 0
        self._health = Health(features)
        self.heard = np.full(MAX_SOURCES, np.inf)  # On a clock that never steps.
        self.silent: set[int] = set()

    def examine(
        self, X: NDArray[Any], t: Floats, codes: Codes, limits: Floats, slots: NDArray[np.intp], now: float
    ) -> list[Onset]:
        self.heard[codes.take(run_edges(codes)[:-1])] = now
        return self._health.examine(X, t, codes, limits, slots)

    def forget(self, codes: Collection[int]) -> None:
        self._health.forget(list(codes))
        self.silent.difference_update(codes)
        self.heard[list(codes)] = np.inf

    def standing(self) -> NDArray[np.void]:
        """Another thread may ask."""
        parts = [
            np.array([(0, code, -1, _KINDS.index("silent") + 1, 0) for code in self.silent.copy()], CONDITION)
        ]
        for kind, codes, features, left, values in self._health.standing():
            parts.append(part := np.empty(len(codes), CONDITION))
            part["kind"] = _KINDS.index(kind) + 1
            part["code"], part["feature"], part["left"], part["value"] = codes, features, left, values
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def note(self, now: float) -> None:
        """Every sample in the history has been examined."""
        arrays = self._history.arrays
        conditions = self.standing()[: len(arrays["conditions"])]
        arrays["conditions"][: len(conditions)] = conditions
        arrays["conditions"]["kind"][len(conditions) : self._noted] = 0
        arrays["quiet_s"][:] = now - self.heard
        arrays["phase"][:] = self._health.seen  # Its low bits are enough.
        self._noted, self._history.examined = len(conditions), self._history.head

    def recall(
        self, named: list[int], limits: Floats, slots: NDArray[np.intp], now: float, silence_s: float
    ) -> list[Onset]:
        """Go on from the last note, and return what began after it."""
        history, arrays, health = self._history, self._history.arrays, self._health
        stuck_after = FeatureLimits(*limits).stuck_after
        before = self._newest(int(stuck_after[np.isfinite(stuck_after)].max(initial=DRIFT_WINDOW)))
        # These give back the runs of one value and the sums of the windows, which are too large to note.
        counts = np.bincount(history.values("code", before), minlength=MAX_SOURCES)
        health.seen[:] = (arrays["phase"] - counts) % DRIFT_WINDOW
        self._examine_held(before, limits, slots, now)

        self.heard[named] = now - np.fmax(arrays["quiet_s"][named], 0).astype(float)
        noted, self._noted = arrays["conditions"], len(arrays["conditions"])
        in_force: Mask = (noted["kind"] > 0) & np.isin(noted["code"], named)
        noted = noted[in_force]
        for number, kind in enumerate(_KINDS, 1):
            own = noted[noted["kind"] == number]
            if kind == "silent":
                self.silent = {code for code in own["code"].tolist() if now - self.heard[code] > silence_s}
            else:
                health.restore(kind, own["code"], own["feature"], own["left"], own["value"])
        after = history.examined + np.flatnonzero(
            history.column("code", history.examined, history.head) != BLANK
        )
        return self._examine_held(after, limits, slots, now)

    def _newest(self, most: int) -> Positions:
        """Where each source's last `most` examined samples are, with some more."""
        history, step = self._history, max(most, 4096)
        counts, found = np.zeros(BLANK + 1, np.intp), [np.empty(0, np.int64)]
        counts[BLANK] = most
        for stop in range(history.examined, history.tail, -step):
            codes = history.column("code", start := max(stop - step, history.tail), stop)
            if len(wanted := np.flatnonzero(counts.take(codes) < most)):
                found.append(start + wanted)
                counts += np.bincount(codes[wanted], minlength=len(counts))
        return np.concatenate(found[::-1])

    def _examine_held(
        self, positions: Positions, limits: Floats, slots: NDArray[np.intp], now: float
    ) -> list[Onset]:
        history, onsets, step = self._history, [], max(_RECALL_BYTES // (8 * self._features), 1)
        # Long runs of one source are quicker.
        positions = positions[history.values("code", positions).argsort(kind="stable")]
        for start in range(0, len(positions), step):
            X, t, codes = (
                history.values(name, positions[start : start + step]) for name in ("X", "t", "code")
            )
            onsets += self.examine(X, t, codes, limits, slots, now)
        return onsets
