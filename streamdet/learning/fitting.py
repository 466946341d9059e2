"""From labelled rows to a deployment that is ready to serve."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamdet.calibration import Calibration, calibrate
from streamdet.calibration.glitches import Glitches, code_table
from streamdet.errors import StreamdetError
from streamdet.learning.alarm_threshold import alarm_threshold
from streamdet.learning.repairs import Draft, Known, repaired
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.rows import Rows
from streamdet.model.settings import Method, Settings
from streamdet.model.version import Deployment, Scope
from streamdet.policy import POLICY, Policy


@dataclass(frozen=True)
class Fitter:
    features: Sequence[str]
    method: Method
    rolling: bool = False  # Whether the rows come from the buffer, whose newest say most about tomorrow.
    executor: Executor | None = None
    progress: Callable[[int, int], None] | None = None
    policy: Policy = POLICY
    known: Mapping[Scope, Known] = field(default_factory=dict)

    @classmethod
    def first(cls, features: Sequence[str], settings: Settings, executor: Executor | None = None) -> Self:
        """For version 1."""
        return cls(
            features, settings.method, executor=executor, known={None: Known(missing=settings.data.missing)}
        )

    def fit(self, rows: Rows, scope: Scope = None) -> Deployment:
        return self.deploy(self.draft(rows, scope))

    def adopt(self, calibration: Calibration, rows: Rows, scope: Scope = None) -> Deployment:
        """A calibration made elsewhere. It is given the known codes, and its limits are learnt from sound rows."""
        known = self.known_of(scope)
        if tables := [own for own in (calibration.codes, known.codes_in(rows)) if own is not None]:
            calibration = replace(calibration, codes=code_table(list(np.vstack(tables))))
        draft = repaired(Draft(rows, self.features, lambda *_: calibration, known=known), self.policy)
        if draft.frozen and calibration.nontargets > np.count_nonzero(~rows.y[draft.sound]):
            raise StreamdetError(
                f"The calibration was fitted to rows in which {', '.join(draft.frozen)} stuck. Withdraw those "
                "labels or, if it is meant to hold still that long, install it by force."
            )
        return self.deploy(replace(draft, notes=()))

    def draft(self, rows: Rows, scope: Scope = None) -> Draft:
        return repaired(
            Draft(rows, self.features, self._calibrate, self.rolling, self.known_of(scope)), self.policy
        )

    def known_of(self, scope: Scope) -> Known:
        return self.known.get(scope) or self.known.get(None) or Known()

    def deploy(self, draft: Draft) -> Deployment:
        calibration, rows, period_s = draft.finished(), draft.rows, draft.rows.period_s()
        targets = calibration.held_out[calibration.labels]
        targets = targets[np.isfinite(targets)]
        if draft.lent_targets is not None and calibration.targets != len(targets):
            targets = draft.lent_targets
        alarm = alarm_threshold(calibration, rows, period_s, self.method.alarms, targets, self.rolling)
        limits = FeatureLimits.learn(rows[draft.sound], draft.known.stuck_after)
        probe = limits.probe(calibration)
        return Deployment(
            calibration, alarm, limits, period_s, rows.groups(), draft.lent_targets is not None, probe
        )

    def _calibrate(self, rows: Rows, glitches: Glitches) -> Calibration:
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
            glitches=glitches,
            executor=self.executor,
            progress=self.progress,
        )
