"""Keeps the rate with verdicts alone, by lifting the thresholds. The model does not change.

A verdict says nothing of the quiet samples, but above the threshold the verdicts are a complete record, or a
known share of one. So they can say how high it must go without bias. They cannot say that it may come down again:
the feed's own scores do that, whose lower half no fault touches.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.model.deployment import Deployment
from streamdet.model.lift import Lift, Step
from streamdet.model.settings import AlarmSettings
from streamdet.policy import Policy

_STEPS_KEPT = 8
_LOWER_HALF = (0.16, 0.5)


class Stretch(NamedTuple):
    """Some of a feed, in order."""

    score: Floats
    detected: Mask
    source: NDArray[np.int16]
    false: NDArray[np.int64]  # For a detection that was judged false, its alarm; otherwise 0.
    true: Mask

    def newest(self, n: int) -> Stretch:
        return Stretch._make(column[-n:] for column in self)


@dataclass(frozen=True)
class Lifting:
    deployment: Deployment  # As it was calibrated.
    rule: AlarmSettings
    policy: Policy

    @cached_property
    def _usual(self) -> Floats:
        calibration = self.deployment.calibration
        return np.asarray(np.nanquantile(calibration.held_out[~calibration.labels], _LOWER_HALF))

    @cached_property
    def _trifle(self) -> float:
        """A change that is not worth a new version."""
        return self.policy.lift_tolerance * max(self.deployment.alarm.threshold - float(self._usual[1]), 0)

    @cached_property
    def _affordable(self) -> float:
        """How far it may go if the feed does not bear it out. Faults may have been judged wrongly."""
        threshold, targets = self.deployment.alarm.threshold, self.deployment.targets
        if len(found := targets[targets > threshold]) < self.policy.lift_fewest_targets:
            return max(threshold - float(self._usual[1]), 0.0)
        return float(np.quantile(found, 1 - self.policy.lift_pd_share)) - threshold

    def without_withdrawn(self, lift: Lift | None, standing: Collection[int]) -> Lift | None:
        """`standing` are the alarms that are still judged false."""
        if not lift or not (steps := tuple(s for s in lift.steps if all(id in standing for id in s.alarms))):
            return None
        return Lift(min(lift.amount, max(step.amount for step in steps)), lift.since, steps)

    def raised(self, lift: Lift | None, judged: Stretch, since: int) -> Lift | None:
        """`judged` ends with the newest sample that has a verdict, which came when the history's head was `since`."""
        false, allowed = np.flatnonzero(judged.false), self._allowed(judged)
        if len(false) <= allowed + self.policy.lift_sigmas * math.sqrt(allowed):
            return lift
        # One alarm may be a fault that was judged wrongly. It can ask no more than the feed bears out.
        others = false[judged.false[false] != judged.false[false[judged.score[false].argmax()]]]
        amount = max(
            self._needed(judged.score[others], allowed),
            min(self._needed(judged.score[false], allowed), self._borne_out(judged)),
        )
        if amount <= (lift.amount if lift else 0) + self._trifle / 2:
            return lift
        step = Step(amount, tuple(np.unique(judged.false[false]).tolist()))
        return Lift(amount, since, (*(lift.steps if lift else ()), step)[-_STEPS_KEPT:])

    def bounded(self, lift: Lift, newest: Stretch) -> Lift:
        most = max(self._borne_out(newest), self._affordable)
        return replace(lift, amount=most) if 0 < most < lift.amount - self._trifle / 2 else lift

    def _borne_out(self, stretch: Stretch) -> float:
        return self.policy.lift_margin * self.drift(stretch.newest(self.policy.lift_recent_samples))

    def fallen(self, lift: Lift, newest: Stretch) -> Lift | None:
        """Once its verdicts are a window old, it stays only as far as the feed is still raised."""
        if (floor := self.drift(newest)) <= self._trifle:
            return None
        return replace(lift, amount=floor) if floor < lift.amount - self._trifle else lift

    def drift(self, stretch: Stretch) -> float:
        """How far the threshold would move with the median, and with any widening, of what is not a known fault."""
        if not len(scores := stretch.score[~stretch.true]):
            return 0.0
        (low, median), (usual_low, usual) = np.quantile(scores, _LOWER_HALF), self._usual
        widening = max((median - low) / (usual - usual_low) - 1, 0) if usual > usual_low else 0
        return max(float(median - usual + widening * (self.deployment.alarm.threshold - usual)), 0.0)

    def _needed(self, false: Floats, allowed: float) -> float:
        if len(false) <= allowed:
            return 0.0
        return float(np.sort(false)[-1 - int(allowed)]) - self.deployment.alarm.threshold

    def _allowed(self, stretch: Stretch) -> float:
        """How many detections may be judged false. People judge long alarms first, so the larger share counts."""
        order = stretch.source.argsort(kind="stable")
        hits = np.flatnonzero(stretch.detected[order])
        if not len(hits):
            return 0.0
        rows = order[hits]
        episode = (
            (np.diff(hits, prepend=0) > self.rule.clear) | (np.diff(stretch.source[rows], prepend=-1) != 0)
        ).cumsum()
        judged = (stretch.false[rows] > 0) | stretch.true[rows]
        # Under a rule that confirms, most false detections are in no alarm, and only the episodes' share shows that.
        share = max(judged.mean() * (self.rule.confirm == 1), len(np.unique(episode[judged])) / episode[-1])
        return float(self.deployment.alarm.pfa * np.count_nonzero(~stretch.true) * share)
