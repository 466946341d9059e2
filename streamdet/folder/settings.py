"""streamdet.toml, the one file in a detector's folder that is for people to edit."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from streamdet.detector.history import MAX_NAME_LENGTH
from streamdet.detector.method import (
    AlarmSettings,
    BufferSettings,
    CalibrationSettings,
    Count,
    Method,
    Positive,
    Section,
)
from streamdet.errors import StreamdetError
from streamdet.folder.data_choices import DataChoices

_HEADER = (
    "# This detector's settings. streamdet's docs/settings.md describes each, and those left out here.\n\n"
)

AnySection = TypeVar("AnySection", bound=msgspec.Struct)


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
    http: str = ""
    http_hosts: tuple[str, ...] = ()
    silence_s: Positive = 60.0


class InputSettings(Section, frozen=True):
    endpoint: str
    socket: Literal["pull", "sub"] = "pull"
    connect: bool = False
    format: Literal["msgpack", "json", "raw"] = "msgpack"
    dtype: Literal["f4", "f8"] = "f4"
    source: Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] = ""
    topic: str = ""
    insecure: bool = False


class StorageSettings(Section, frozen=True):
    history_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 64
    store_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 16_384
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

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f'"{self.timezone}" is not a time zone such as "UTC" or "Europe/Oslo"') from None

    @property
    def method(self) -> Method:
        return Method(self.calibration, self.alarms, self.buffer)


def read(path: Path) -> Settings:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Settings)
    except UnicodeDecodeError:
        raise StreamdetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise StreamdetError(f"{path}: {str(error).replace('$.', '')}.") from None


def text(settings: Settings) -> str:
    import tomli_w

    def plain(value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if item not in (None, (), {})}
        return [plain(item) for item in value] if isinstance(value, tuple) else value

    return _HEADER + tomli_w.dumps(plain(settings))


def changed(section: AnySection, **changes: Any) -> AnySection:
    """`section` with those of `changes` that are not None, checked as the file would be."""
    fields = msgspec.structs.asdict(section) | {
        key: value for key, value in changes.items() if value is not None
    }
    try:
        return msgspec.convert(fields, type(section), from_attributes=True)
    except msgspec.ValidationError as error:
        raise StreamdetError(f"{str(error).replace('$.', '')}.") from None
