"""What a detector serves: a deployment for each source. Every change to a threshold makes a new version."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal, TypedDict, cast

import msgspec
import numpy as np

from streamdet.calibration import Calibration, Level
from streamdet.calibration.levels import nearest
from streamdet.calibration.memory import reach
from streamdet.errors import PluginError
from streamdet.model.deployment import Deployment
from streamdet.model.lift import Lift, lifted
from streamdet.model.settings import Method

type Scope = str | None  # A source with a calibration of its own, or None for the shared one.
type ServedBy = Literal["shared", "own", "borrowed", "fleet"]


class LiftSummary(TypedDict):
    amount: float
    pd: float | None
    pd_without: float | None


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
class Version:
    number: int
    deployments: Mapping[Scope, Deployment]
    method: Method
    levels_since: int = 1  # The first version whose `level` meant what it does in this one.
    fitted: int = 1  # The first version with these `deployments`. Those since have changed only what follows.
    lifts: Mapping[Scope, Lift] = field(default_factory=dict)
    stand_ins: Mapping[str, Deployment] = field(default_factory=dict)  # For sources that have a dead sensor.
    switched: Mapping[Scope, int] = field(default_factory=dict)  # When each went over to an older deployment.

    @cached_property
    def unlifted(self) -> Mapping[Scope, Deployment]:
        return dict([*self.deployments.items(), *self.stand_ins.items()])

    @cached_property
    def serving(self) -> Mapping[Scope, Deployment]:
        """The deployments as they decide."""
        raised = {scope: lifted(self.unlifted[scope], lift.amount) for scope, lift in self.lifts.items()}
        return {**self.unlifted, **raised}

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
        return list(dict.fromkeys(kind for own in self.serving.values() for kind in own.calibration.kinds))

    @cached_property
    def spare(self) -> list[str]:
        """The features that some source is judged without."""
        spare = np.logical_or.reduce([own.calibration.spare for own in self.serving.values()])
        return list(compress(self.features, spare))

    @cached_property
    def reach(self) -> int:
        """How many earlier samples any of its scores depends on."""
        return reach(max(deployment.calibration.memory for deployment in self.serving.values()))

    @cached_property
    def alarm_step(self) -> int:
        """The index of the level nearest to the alarm threshold."""
        shared = self.deployments[None]
        return self.pfa.index(nearest_level(shared.calibration, shared.alarm.pfa).pfa)

    @cached_property
    def unusable(self) -> str:
        return next((d.unusable for d in self.serving.values() if d.unusable), "")

    def usable(self) -> Version:
        if self.unusable:
            raise PluginError(self.unusable)
        return self

    def made(self, source: Scope) -> int:
        """The first version that served a source, or all of them, as this one does."""
        return (
            self.deployment(source).made
            if (self.per_source and source is not None) or source in self.stand_ins
            else self.number
        )

    def deployment(self, source: Scope) -> Deployment:
        return self.serving.get(source) or self.serving[None]

    def scope(self, source: Scope) -> Scope:
        return source if source in self.deployments else None

    def lift_scope(self, source: Scope) -> Scope:
        """A source on a stand-in has a lift of its own."""
        return source if source in self.unlifted else None

    def serving_since(self, source: str) -> int:
        """The version from which the same model has scored a source without a break."""
        scope = self.lift_scope(source)
        return max(self.unlifted[scope].made, self.switched.get(scope, 0), self.switched.get(source, 0))

    def regular(self, source: Scope) -> Deployment:
        """As it was calibrated: with no lift, and every sensor."""
        return self.deployments[self.scope(source)]

    def lift_summary(self, source: Scope) -> LiftSummary | None:
        if not (lift := self.lifts.get(scope := self.lift_scope(source))):
            return None
        return {
            "amount": lift.amount,
            "pd": self.deployment(source).alarm.pd,
            "pd_without": self.unlifted[scope].alarm.pd,
        }

    def without(self, source: Scope) -> list[str]:
        """The dead sensors that a source's stand-in does without."""
        dead = {*self.deployment(source).calibration.ignored} - {*self.regular(source).calibration.ignored}
        return [self.features[feature] for feature in sorted(dead)]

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

    def succeeded_by(
        self, deployments: Mapping[Scope, Deployment], method: Method, ending: Collection[str] = ()
    ) -> Version:
        """Stand-ins serve on until they are fitted again, but for those of the sources in `ending`."""
        successor = Version(self.number + 1, deployments, method, self.levels_since, self.number + 1)
        if successor.pfa != self.pfa:
            return self._handing_on(replace(successor, levels_since=successor.number))

        def same_codes(source: str) -> bool:
            """What was taken for no reading may have turned out to mark a fault."""
            was, now = (own.regular(source).calibration.codes for own in (self, successor))
            return was is None or (now is not None and np.array_equal(was, now, equal_nan=True))

        stand_ins = {
            source: own
            for source, own in self.stand_ins.items()
            if source not in ending and same_codes(source)
        }
        return self._handing_on(replace(successor, stand_ins=stand_ins))

    def with_stand_ins(self, stand_ins: Mapping[str, Deployment]) -> Version:
        return self._handing_on(replace(self, number=self.number + 1, stand_ins=stand_ins))

    def _handing_on(self, successor: Version) -> Version:
        """A lift ends with the deployment that it was for."""
        same = {scope for scope, own in self.unlifted.items() if successor.unlifted.get(scope) is own}
        changed = dict.fromkeys({*self.unlifted, *successor.unlifted} - same, successor.number)
        switched = {
            scope: number
            for scope, number in {**self.switched, **changed}.items()
            if number > successor.unlifted[successor.lift_scope(scope)].made
        }
        return replace(
            successor, lifts={s: own for s, own in self.lifts.items() if s in same}, switched=switched
        )


def nearest_level(calibration: Calibration, pfa: float) -> Level:
    return calibration.levels[calibration.pfa.index(nearest(calibration.pfa, pfa))]
