"""The settings that decide what a calibration comes out as. Every version records those it was made under."""

from typing import Annotated, Any, TypeAlias

import msgspec

from streamdet.calibration.levels import MAX_LEVELS
from streamdet.densities.contract import DEFAULT_DENSITY

Probability: TypeAlias = Annotated[float, msgspec.Meta(gt=0, lt=1)]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=10**9)]

DEFAULT_ALARM_PFA = 0.01


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of the settings file. A misspelt key is an error."""


class CalibrationSettings(Section, frozen=True):
    pfa: Annotated[tuple[Probability, ...], msgspec.Meta(max_length=MAX_LEVELS)] = ()
    k: Count | None = None
    confidence: Probability | None = None
    density: str = DEFAULT_DENSITY
    options: dict[str, Any] = {}
    per_source: bool = False


class AlarmSettings(Section, frozen=True):
    """The alarm threshold comes from `budget_hours`, or else from `prior`, or else from the level `pfa`."""

    pfa: Probability | None = None
    budget_hours: Positive | None = None
    samples_per_second: Positive | None = None
    prior: Probability | None = None
    miss_cost: Positive = 1.0
    confirm: Count = 1
    window: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1
    clear: Count = 10

    def __post_init__(self) -> None:
        if self.confirm > self.window:
            raise ValueError(f"{self.confirm} detections cannot fit in a window of {self.window} samples")
        if self.budget_hours and self.prior:
            raise ValueError("alarms follow either a budget or a prior, and both are given")

    def aims_as(self, other: "AlarmSettings") -> bool:
        """Whether the two ask the same of the alarm threshold."""
        if self.budget_hours or self.prior or other.budget_hours or other.prior:
            return self == other
        return (self.pfa or DEFAULT_ALARM_PFA) == (other.pfa or DEFAULT_ALARM_PFA)


class BufferSettings(Section, frozen=True):
    rows: Count = 100_000
    max_age_days: Positive | None = None


class Method(Section, frozen=True):
    calibration: CalibrationSettings = CalibrationSettings()
    alarms: AlarmSettings = AlarmSettings()
    buffer: BufferSettings = BufferSettings()
