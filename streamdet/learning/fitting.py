"""From labelled rows to a deployment that is ready to serve."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from streamdet.calibration import Calibration, calibrate
from streamdet.densities.contract import Floats
from streamdet.learning.alarm_threshold import alarm_threshold
from streamdet.learning.repairs import Draft, repaired
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.policy import POLICY, Policy
from streamdet.model.rows import Rows
from streamdet.model.settings import Method
from streamdet.model.version import Deployment


@dataclass(frozen=True)
class Fitter:
    features: Sequence[str]
    method: Method
    rolling: bool = False  # Whether the rows come from the buffer, whose newest say most about tomorrow.
    executor: Executor | None = None
    progress: Callable[[int, int], None] | None = None
    policy: Policy = POLICY

    def fit(self, rows: Rows) -> Deployment:
        draft = self.draft(rows)
        return self.deploy(draft.finished(), draft.rows)

    def draft(self, rows: Rows) -> Draft:
        return repaired(Draft(rows, self.features, self._calibrate, self.rolling), self.policy)

    def deploy(self, calibration: Calibration, rows: Rows, lent_targets: Floats | None = None) -> Deployment:
        """`lent_targets` are the held-out targets of the fleet, when the model is borrowed from it."""
        period_s, rule = rows.period_s(), self.method.alarms
        targets = calibration.held_out[calibration.labels] if lent_targets is None else lent_targets
        alarm = alarm_threshold(
            calibration, rows, period_s, rule, targets[np.isfinite(targets)], self.rolling
        )
        limits = FeatureLimits.learn(rows)
        return Deployment(calibration, alarm, limits, period_s, rows.groups(), lent_targets is not None)

    def _calibrate(self, rows: Rows) -> Calibration:
        settings = self.method.calibration
        return calibrate(
            rows.X,
            rows.y,
            settings.pfa or None,
            settings.k,
            settings.confidence,
            settings.density,
            options=settings.options,
            features=self.features,
            sources=rows.source if len(rows.source_names) > 1 else None,
            recent=self.rolling,
            executor=self.executor,
            progress=self.progress,
        )
