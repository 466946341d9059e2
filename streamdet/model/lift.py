"""How far verdicts have raised a deployment's thresholds. `learning/lift.py` works that out."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamdet.calibration import Level
from streamdet.model.deployment import Deployment


class Step(NamedTuple):
    amount: float
    alarms: tuple[int, ...]  # Those judged false that called for it.


@dataclass(frozen=True)
class Lift:
    amount: float  # Added to every threshold.
    since: int  # The history's head when verdicts last called for it.
    steps: tuple[Step, ...]  # The latest raises, so that withdrawing a verdict undoes its own.


def lifted(deployment: Deployment, amount: float) -> Deployment:
    """Each P_D is that of targets that have not moved with the feed, which is the worse case."""
    calibration, alarm = deployment.calibration, deployment.alarm

    def pd_at(threshold: float, was: float | None) -> float | None:
        if was is None or deployment.has_own_pd:
            return was and float(np.mean(deployment.targets > threshold + amount))
        # A source that borrows a model lacks the fleet's targets, so their scores are taken as Gaussian.
        normal = NormalDist()
        spread = float(np.nanstd(calibration.held_out[~calibration.labels])) or 1.0
        return normal.cdf(normal.inv_cdf(min(max(was, 1e-6), 0.999)) - amount / spread)

    def moved(level: Level) -> Level:
        pd, hits = pd_at(level.threshold, level.pd), level.detections
        if pd is not None and hits:
            hits = replace(hits, count=round(pd * hits.total))
            level = replace(level, pd=hits.value, pd_interval=hits.interval, detections=hits)
        return replace(level, threshold=level.threshold + amount)

    return replace(
        deployment,
        calibration=replace(calibration, levels=tuple(map(moved, calibration.levels))),
        alarm=replace(alarm, threshold=alarm.threshold + amount, pd=pd_at(alarm.threshold, alarm.pd)),
    )
