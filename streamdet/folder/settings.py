"""streamdet.toml, the one file in a detector's folder that is for people to edit."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model.connectors import Login
from streamdet.model.settings import Settings

_HEADER = (
    "# This detector's settings. streamdet's docs/settings.md describes each, and those left out here.\n\n"
)
_ALARM_AIMS = {"pfa", "budget_hours", "prior"}


def read(path: Path, over: Settings | None = None) -> Settings:
    """What the file leaves out is as in `over`, or else at its default."""
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = msgspec.convert(given, Settings)  # Checks its shape, which merging relies on.
        return settings if over is None else msgspec.convert(_merged(_plain(over), given), Settings)
    except UnicodeDecodeError:
        raise StreamdetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise StreamdetError(f"{path}: {str(error).replace('$.', '')}.") from None


def text(settings: Settings) -> str:
    import tomli_w

    return _HEADER + tomli_w.dumps(_plain(settings))


def not_default(settings: Settings) -> list[str]:
    """The names of the settings that differ from their defaults, such as "server.keys"."""
    names = []
    for name, value in _plain(settings).items():
        default = _plain(getattr(Settings(), name))
        if isinstance(value, dict):
            names += [f"{name}.{key}" for key in value if value[key] != default.get(key)]
        elif value != default:
            names.append(name)
    return names


def _plain(value: Any) -> Any:
    if isinstance(value, Login):  # Only the keys that were given, since most are for another kind.
        return msgspec.to_builtins(value)
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item not in (None, (), {})}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _merged(old: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The `given` settings over the `old`. An old setting that would contradict a given one is dropped."""
    calibration, alarms = given.get("calibration", {}), old["alarms"]
    if calibration.get("density") not in (None, old["calibration"]["density"]):
        old["calibration"].pop("options", None)
    if "pfa" in calibration and alarms.get("pfa") not in calibration["pfa"]:
        alarms.pop("pfa", None)
    if given.get("alarms", {}).keys() & _ALARM_AIMS:
        old["alarms"] = {key: value for key, value in alarms.items() if key not in _ALARM_AIMS}
    if "label" in given.get("data", {}):
        old["data"].pop("no_label")
    return old | {key: old[key] | value if isinstance(value, dict) else value for key, value in given.items()}
