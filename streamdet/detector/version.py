"""What a detector serves: for each source a calibration, with what alarms and health checks need beside it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.detector.method import Method
from streamdet.detector.normal import Normal
from streamdet.detector.operating import OperatingPoint

Scope = str | None  # A source with a calibration of its own, or None for the shared one.


@dataclass(frozen=True, eq=False)
class Setup:
    calibration: Calibration
    point: OperatingPoint
    normal: Normal
    period_s: float | None
    parts: NDArray[np.int64]  # The stored parts that made up its buffer.
    borrowed: bool = False
    made: int = 1  # The version that first served it.
    changes: int = 0  # The store's count of label changes when it was fitted.
    anchor: "Setup | None" = None  # The last one that a person made or forced; None if that is this one.


@dataclass(frozen=True, eq=False)
class Version:
    number: int
    setups: Mapping[Scope, Setup]
    method: Method
    levels_since: int = 1  # The first version whose `level` meant what it does in this one.

    @property
    def features(self) -> tuple[str, ...]:
        return self.setups[None].calibration.features

    @property
    def pfa(self) -> list[float]:
        return [level.pfa for level in self.setups[None].calibration.levels]

    @property
    def per_source(self) -> bool:
        return self.method.calibration.per_source

    def setup(self, source: Scope) -> Setup:
        return self.setups.get(source) or self.setups[None]

    def calibration(self, source: Scope = None) -> Calibration:
        return replace(self.setup(source).calibration, version=self.number)

    def alarms(self, source: Scope) -> dict[str, Any]:
        """The alarm rule, with the threshold that it came to."""
        return msgspec.structs.asdict(self.method.alarms) | asdict(self.setup(source).point)

    def served_by(self, source: str) -> str:
        if source not in self.setups:
            return "fleet" if self.per_source else "shared"
        return "borrowed" if self.setups[source].borrowed else "own"

    def succeeded_by(self, setups: Mapping[Scope, Setup], method: Method) -> "Version":
        successor = Version(self.number + 1, setups, method, self.levels_since)
        return successor if successor.pfa == self.pfa else replace(successor, levels_since=successor.number)
