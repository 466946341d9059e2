"""Notices the sensors that stay missing or stuck, and those that recover, so that stand-ins come and go."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from streamdet.calibration.runs import newest_of_each
from streamdet.learning.stand_ins import Outage
from streamdet.model.rows import indexes_by
from streamdet.service.job import Job
from streamdet.stream.sensors import listed

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_LOOK_S, _RETRY_S = 0.5, 300.0
_BUSY_SHARE = 0.5  # Of the time, at most, that fitting stand-ins may take.


class Outages:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store, self._policy = detector, detector.store, detector.policy
        self._look_at = self._retry_at = -math.inf
        self._asked: object = None  # What the last job was for.
        self.reasons: dict[str, str] = {}  # Why a source has no stand-in, or an old one.

    def keep_time(self) -> None:
        detector, version, now = self._detector, self._store.version, self._detector.clock.monotonic()
        if now < self._look_at or detector.recalibrator.busy or not detector.pipeline:
            return
        outages = self._find()
        self._look_at = now + _LOOK_S * bool(outages or version.stand_ins)
        self.reasons = {source: why for source, why in self.reasons.items() if source in outages}
        if version.stand_ins.keys() - outages.keys():
            stand_ins = {source: own for source, own in version.stand_ins.items() if source in outages}
            detector.recalibrator.adjust(version.with_stand_ins(stand_ins))
        # A regular fit shows that there are new labels, or that what a stand-in was made from has changed.
        dead = {source: sorted(own) for source, own in outages.items()}
        asked = dead, version.fitted, self._store.versions.last_fit()
        if outages and (asked != self._asked or (self.reasons and now >= self._retry_at)):
            self._asked, self._retry_at = asked, now + _RETRY_S
            job = Job(outages={name: dict(own) for name, own in outages.items()})
            detector.recalibrator.submit(job).add_done_callback(lambda _: self._rest(now))
        self._asked = self._asked if outages else None

    def _rest(self, began: float) -> None:
        self._look_at = began + (self._detector.clock.monotonic() - began) / _BUSY_SHARE

    def _find(self) -> dict[str, Outage]:
        """Of the sources that lack a sensor which their calibration uses."""
        assert self._detector.pipeline
        history, version, policy = self._store.history, self._store.version, self._policy
        stuck, suspects = defaultdict[int, set[int | None]](set), set[int]()
        for kind, code, feature in listed(self._detector.pipeline.sensors.standing()):
            if kind in ("missing", "stuck"):
                suspects.add(code)
                stuck[code] |= {feature} if kind == "stuck" else set()
        if not (suspects or version.stand_ins):
            return {}
        names = {
            code: name
            for name, code in history.sources().items()
            if code in suspects or name in version.stand_ins
        }
        start = history.tail
        wanted = np.isin(history.column("code", start, history.head), list(names))
        if not len(theirs := start + np.flatnonzero(wanted)):
            return {}
        newest = theirs[newest_of_each(history.values("code", theirs), policy.recovery_samples)]
        found: dict[str, Outage] = {}
        for code, own in indexes_by(history.values("code", newest)):
            if (name := names.get(code)) is None:
                continue
            regular, X = version.regular(name).calibration, history.values("X", newest[own])
            lost = regular.missing(X)
            was = version.stand_ins[name].calibration.ignored if name in version.stand_ins else ()
            # A sensor dies after a few missing values in a row, and recovers only when none of the newest is missing.
            dead = lost[-policy.outage_samples :].sum(axis=0) == policy.outage_samples
            dead[list(was)] |= lost[:, list(was)].any(axis=0)
            outage: dict[int, float | None] = {j: float(X[-1, j]) for j in stuck[code] if j is not None}
            outage |= dict.fromkeys(np.flatnonzero(dead).tolist())
            if not regular.spare[list(outage)].all():
                found[name] = outage
        return found
