"""Settings overruled by a command's flags or a function's keywords, each named as its setting is."""

from typing import Any

from msgspec.structs import replace

from streamdet.calibration.fitting import CHOSEN
from streamdet.densities import options, registry
from streamdet.model.settings import AlarmSettings, CalibrationSettings, DataChoices, Settings, changed


def with_data(saved: DataChoices, data: dict[str, Any]) -> DataChoices:
    """New words for a missing value are added to the saved ones, which must not turn into readings."""
    if "missing" in data:
        data = data | {"missing": tuple(dict.fromkeys((*saved.missing, *data["missing"])))}
    if "target" in data or "normal" in data:
        saved = replace(saved, target=None, normal=None, other_labels=())
    if data.get("no_label"):
        saved = replace(saved, normal=None)
    return changed(replace(saved, no_label=False) if data.keys() & {"label", "normal"} else saved, **data)


def with_method(base: Settings, method: dict[str, Any], alarms: dict[str, Any]) -> Settings:
    """`method` may also name a `scheduler`. What is None was not given."""
    method, alarms = ({k: v for k, v in given.items() if v is not None} for given in (method, alarms))
    scheduler = method.pop("scheduler", None)
    return replace(
        base,
        calibration=_calibration(base, method),
        alarms=_alarms(base.alarms, alarms, method.get("pfa")),
        recalibration=changed(base.recalibration, scheduler=scheduler),
    )


def _calibration(base: Settings, method: dict[str, Any]) -> CalibrationSettings:
    saved = base.calibration
    given = {*method, *["density"] * bool(method.get("options"))}
    free = tuple(name for name in CHOSEN if name not in given)
    if method.get("auto", saved.auto) is True and free != CHOSEN:
        method["auto"] = free  # It chooses only what was not given.
    if base.data.no_label and "density" not in method and registry.find(saved.density).needs_targets:
        method["density"] = next(entry.name for entry in registry.installed()[0] if not entry.needs_targets)
    kept = saved.options if method.get("density", saved.density) == saved.density else {}
    asked = changed(saved, **method | {"options": kept | method.get("options", {})})
    checked = options.validated(registry.find(asked.density), asked.options)
    return replace(
        asked, options={name: checked[name] for name in asked.options if checked.get(name) is not None}
    )


def _alarms(saved: AlarmSettings, alarms: dict[str, Any], levels: tuple[float, ...] | None) -> AlarmSettings:
    if alarms.keys() & {"pfa", "budget_hours", "prior"}:
        saved = replace(saved, pfa=None, budget_hours=None, prior=None)
    elif levels and saved.pfa not in levels:
        saved = replace(saved, pfa=None)
    return changed(saved, **alarms)
