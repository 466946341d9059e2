"""When a detector recalibrates by itself, and which of its buffers have anything new to fit."""

from dataclasses import dataclass

import numpy as np

from streamdet.labels.buffer import Buffer
from streamdet.labels.stored import LabelState
from streamdet.model.settings import RecalibrationSettings
from streamdet.model.version import Scope, Version

RETRY_S = 300.0  # After a failure, whose cause may pass.


@dataclass(frozen=True)
class Schedule:
    """Its times are on a clock that never steps."""

    fitted_at: float
    fitted_changes: int  # The store's count of label changes then.
    rested_at: float

    def is_due(self, settings: RecalibrationSettings, changes: int, now: float) -> bool:
        new = changes - self.fitted_changes
        by_time = new > 0 and 0 < 60 * settings.every_minutes <= now - self.fitted_at
        return now >= self.rested_at and (by_time or 0 < settings.every_labels <= new)


def has_news(serving: Version, scope: Scope, buffer: Buffer, fitted_changes: int) -> bool:
    groups = buffer.groups(fair_only=True)
    if scope not in serving.deployments:
        return any(group.changed > fitted_changes for group in groups)
    return [group.number for group in groups] != sorted(serving.deployments[scope].groups.tolist())


def newly_set_aside(serving: Version, scope: Scope, buffer: Buffer, selected_too: bool) -> int:
    if buffer.fair.all():
        return 0
    since = serving.regular(scope).changes
    states = [LabelState.SUSPECT, *[LabelState.SELECTED] * selected_too]
    new = [group.number for group in buffer.groups() if group.state in states and group.changed > since]
    return int(np.count_nonzero(np.isin(buffer.group, new)))
