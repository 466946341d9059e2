"""What a detector serves: for each source a calibration, with what alarms and health checks need beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, TypedDict, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Level
from streamdet.calibration.levels import nearest
from streamdet.calibration.memory import reach
from streamdet.densities.contract import Floats
from streamdet.errors import PluginError
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.settings import Method

Scope: TypeAlias = str | None  # A source with a calibration of its own, or None for the shared one.
ServedBy: TypeAlias = Literal["shared", "own", "borrowed", "fleet"]


@dataclass(frozen=True)
class AlarmThreshold:
    """With the rates expected of single samples there."""

    threshold: float
    pfa: float
    pd: float | None
    extrapolated: bool = False


class AlarmRule(TypedDict):
    """The alarm settings, with the threshold that they came to."""

    threshold: float
    pfa: float
    pd: float | None
    extrapolated: bool
    budget_hours: float | None
    samples_per_second: float | None
    prior: float | None
    miss_cost: float
    confirm: int
    window: int
    clear: int


@dataclass(frozen=True, eq=False)
class Deployment:
    """A calibration that is ready to serve."""

    calibration: Calibration
    alarm: AlarmThreshold
    limits: FeatureLimits
    period_s: float | None
    groups: NDArray[np.int64]  # The stored row groups that made up its buffer.
    borrowed: bool = False
    probe: Floats | None = None  # What `limits.probe` gave when it was made.
    made: int = 1  # The version that first served it.
    changes: int = 0  # The store's count of label changes when it was fitted.
    anchor: "Deployment | None" = None  # The last one that a person made or forced; None if that is this one.
    unusable: str = ""  # Why it cannot score here, if its density is missing or has changed.

    @cached_property
    def targets(self) -> Floats:
        """The held-out scores of its own targets, oldest first."""
        scores = self.calibration.held_out[self.calibration.labels]
        return scores.compress(np.isfinite(scores))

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


@dataclass(frozen=True, eq=False)
class Version:
    number: int
    deployments: Mapping[Scope, Deployment]
    method: Method
    levels_since: int = 1  # The first version whose `level` meant what it does in this one.

    @property
    def features(self) -> tuple[str, ...]:
        return self.deployments[None].calibration.features

    @cached_property
    def pfa(self) -> list[float]:
        return self.deployments[None].calibration.pfa

    @property
    def per_source(self) -> bool:
        return self.method.calibration.per_source

    @cached_property
    def kinds(self) -> list[str]:
        """All that it can name."""
        return list(
            dict.fromkeys(kind for own in self.deployments.values() for kind in own.calibration.kinds)
        )

    @cached_property
    def reach(self) -> int:
        """How many earlier samples any of its scores depends on."""
        return reach(max(deployment.calibration.memory for deployment in self.deployments.values()))

    @cached_property
    def alarm_step(self) -> int:
        """The index of the level nearest to the alarm threshold."""
        shared = self.deployments[None]
        return self.pfa.index(nearest_level(shared.calibration, shared.alarm.pfa).pfa)

    @cached_property
    def unusable(self) -> str:
        return next((d.unusable for d in self.deployments.values() if d.unusable), "")

    def usable(self) -> "Version":
        if self.unusable:
            raise PluginError(self.unusable)
        return self

    def made(self, source: Scope) -> int:
        """The first version that served a source, or all of them, as this one does."""
        return self.deployment(source).made if self.per_source and source is not None else self.number

    def deployment(self, source: Scope) -> Deployment:
        return self.deployments.get(source) or self.deployments[None]

    def calibration(self, source: Scope = None) -> Calibration:
        return replace(self.deployment(source).calibration, version=self.number)

    def alarms(self, source: Scope) -> AlarmRule:
        return cast(
            AlarmRule, msgspec.structs.asdict(self.method.alarms) | asdict(self.deployment(source).alarm)
        )

    def served_by(self, source: str) -> ServedBy:
        if source not in self.deployments:
            return "fleet" if self.per_source else "shared"
        return "borrowed" if self.deployments[source].borrowed else "own"

    def succeeded_by(self, deployments: Mapping[Scope, Deployment], method: Method) -> "Version":
        successor = Version(self.number + 1, deployments, method, self.levels_since)
        return successor if successor.pfa == self.pfa else replace(successor, levels_since=successor.number)


def nearest_level(calibration: Calibration, pfa: float) -> Level:
    return calibration.levels[calibration.pfa.index(nearest(calibration.pfa, pfa))]
