"""A calibration that is ready to serve, with what alarms and health checks need beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.densities.contract import Floats
from streamdet.model.feature_limits import FeatureLimits


@dataclass(frozen=True)
class AlarmThreshold:
    """With the rates expected of single samples there."""

    threshold: float
    pfa: float
    pd: float | None
    extrapolated: bool = False


@dataclass(frozen=True, eq=False)
class Deployment:
    calibration: Calibration
    alarm: AlarmThreshold
    limits: FeatureLimits
    period_s: float | None
    groups: NDArray[np.int64]  # The stored row groups that made up its buffer.
    borrowed: bool = False
    probe: Floats | None = None  # What `limits.probe` gave when it was made.
    made: int = 1  # The version that first served it.
    changes: int = 0  # The store's count of label changes when it was fitted.
    anchor: Deployment | None = None  # The last one that a person made or forced; None if that is this one.
    unusable: str = ""  # Why it cannot score here, if its density is missing or has changed.

    @property
    def targets(self) -> Floats:
        """The held-out scores of its own targets, oldest first."""
        return self.calibration.target_scores

    def claimed_pd(self, threshold: float, overall: float, kinds: Sequence[str] | None) -> float:
        """For some targets of these `kinds`. What is not known of a kind is held to the `overall` figure."""
        by_kind = self.calibration.detections_by_kind(threshold) if self.has_own_pd else {}
        if kinds is None or not len(kinds):
            return overall
        return float(np.mean([by_kind[kind].value or 0 if kind in by_kind else overall for kind in kinds]))

    @property
    def has_own_pd(self) -> bool:
        """A borrower's P_D is the fleet's, unless its own targets belie that."""
        return self.calibration.targets == len(self.targets)


def targets_behind_pd(calibration: Calibration, lent: Floats | None) -> Floats:
    """The held-out scores of its own targets, or the `lent` ones if its P_D was measured on those."""
    own = calibration.target_scores
    return own if lent is None or calibration.targets == len(own) else lent
