"""The tables of streamdet.toml, checked as they are made."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.structs import replace

from streamdet.calibration.fitting import CHOSEN
from streamdet.calibration.levels import MAX_LEVELS
from streamdet.calibration.memory import MAX_SPAN
from streamdet.densities.contract import DEFAULT_DENSITY
from streamdet.errors import StreamdetError
from streamdet.model.connectors import InputSettings, OutputSettings, named_outputs
from streamdet.model.section import Count, Positive, Probability, Section

DEFAULT_ALARM_PFA = 0.01


class DataChoices(Section, frozen=True):
    """How a user's files are read. Every default means "work it out from the file"."""

    # What the columns are for. Names match in any letter case.
    label: str | None = None
    no_label: bool = False
    target: str | tuple[str, ...] | None = None
    normal: str | None = None  # In place of `target`: every other label is then a kind of target.
    other_labels: tuple[str, ...] = ()  # Those that stood beside the `target` at calibration.
    time: str | None = None
    source_column: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    columns: int | None = None  # How many there were, if the file had no header and their names are places.
    tag_column: tuple[str, ...] = ()  # In long form: what names each reading, and what holds it.
    value_column: str | None = None

    # What the cells mean.
    missing: tuple[str, ...] = ()  # More words and numbers for "no reading".
    hold: Positive | None = None  # For how many seconds a reading fills the gaps after it.
    time_format: str | None = None

    # How the text is laid out, for files that do not show it.
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    usual_decimal: Literal[".", ","] | None = None  # What earlier files used. It is only a hint.
    skip_rows: int | None = None
    header: bool | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_unit: Literal["s", "ms", "us", "ns", "excel", "labview", "dotnet"] | None = None

    def __post_init__(self) -> None:
        if self.normal is not None and not self.normal.strip():
            raise ValueError(
                "`normal` is empty, and a blank label means that the class is not known. Fill those cells"
            )
        if self.normal is not None and (self.targets or self.no_label):
            raise ValueError(
                "`normal` names the label of the non-targets, and cannot go with `target` or `no_label`"
            )

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()


def numbers_among(words: Iterable[str]) -> list[float]:
    """Those of `DataChoices.missing` that a reading could equal."""
    return [
        float(word) for word in words if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word.strip())
    ]


class CalibrationSettings(Section, frozen=True):
    pfa: Annotated[tuple[Probability, ...], msgspec.Meta(max_length=MAX_LEVELS)] = ()
    k: Count | None = None
    confidence: Probability | None = None
    density: str = DEFAULT_DENSITY
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    memory: Annotated[int, msgspec.Meta(ge=0, le=MAX_SPAN)] = 0
    unfamiliar: bool = False
    auto: bool | tuple[Literal["density", "memory", "unfamiliar"], ...] = False  # All three, or these.
    extrapolate: bool = False
    retired: tuple[str, ...] = ()  # Features that no fit uses any more.
    per_source: bool = False

    @property
    def left_to_choose(self) -> tuple[str, ...]:
        return CHOSEN if self.auto is True else self.auto or ()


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

    @property
    def follows_a_level(self) -> bool:
        return not (self.budget_hours or self.prior)

    def aims_as(self, other: AlarmSettings) -> bool:
        """Whether the two ask the same of the alarm threshold."""
        if not (self.follows_a_level and other.follows_a_level):
            return self == other
        return (self.pfa or DEFAULT_ALARM_PFA) == (other.pfa or DEFAULT_ALARM_PFA)


class BufferSettings(Section, frozen=True):
    rows: Count = 100_000
    max_age_days: Positive | None = None


class Method(Section, frozen=True):
    """The settings that decide what a calibration comes out as. Every version records those it was made under."""

    calibration: CalibrationSettings = CalibrationSettings()
    alarms: AlarmSettings = AlarmSettings()
    buffer: BufferSettings = BufferSettings()

    def with_levels(self, pfa: Iterable[float]) -> Method:
        return replace(self, calibration=replace(self.calibration, pfa=tuple(pfa)))


class RecalibrationSettings(Section, frozen=True):
    every_minutes: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 60.0
    every_labels: Annotated[int, msgspec.Meta(ge=0)] = 1000
    rest_s: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 10.0
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 1800.0
    stale_hours: Positive = 168.0
    scheduler: str = ""


class ServerSettings(Section, frozen=True):
    ingest: str = "tcp://127.0.0.1:5555"
    publish: str = "tcp://127.0.0.1:5556"
    request: str = "tcp://127.0.0.1:5557"
    control: str = ""
    keys: bool = False
    users: tuple[str | int, ...] = ()
    http: str = ""
    http_hosts: tuple[str, ...] = ()
    silence_s: Positive = 60.0
    remind_minutes: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 60.0


class StorageSettings(Section, frozen=True):
    history_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 64
    store_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 16_384
    archive_megabytes: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 1024
    archive_days: Positive = 21.0
    alarms: Count = 200_000
    versions: Annotated[int, msgspec.Meta(ge=2, le=10**6)] = 50


class Settings(Section, frozen=True):
    timezone: str = "UTC"
    data: DataChoices = DataChoices()
    calibration: CalibrationSettings = CalibrationSettings()
    alarms: AlarmSettings = AlarmSettings()
    buffer: BufferSettings = BufferSettings()
    recalibration: RecalibrationSettings = RecalibrationSettings()
    server: ServerSettings = ServerSettings()
    storage: StorageSettings = StorageSettings()
    inputs: tuple[InputSettings, ...] = ()
    outputs: tuple[OutputSettings, ...] = ()

    def __post_init__(self) -> None:
        named_outputs(self.outputs)
        if self.alarms.prior and self.data.normal is not None:
            raise ValueError(
                "alarms cannot follow a prior where targets have kinds, as each has its own likelihood"
            )
        try:
            ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f'"{self.timezone}" is not a time zone such as "UTC" or "Europe/Oslo"') from None

    @property
    def method(self) -> Method:
        return Method(self.calibration, self.alarms, self.buffer)

    def with_method(self, method: Method) -> Settings:
        return replace(self, **msgspec.structs.asdict(method))


def changed[AnySection: msgspec.Struct](section: AnySection, **changes: Any) -> AnySection:
    """`section` with those of `changes` that are not None, checked as the file would be."""
    fields = msgspec.structs.asdict(section) | {
        key: value for key, value in changes.items() if value is not None
    }
    try:
        return msgspec.convert(fields, type(section), from_attributes=True)
    except msgspec.ValidationError as error:
        raise StreamdetError(f"{str(error).replace('$.', '')}.") from None
