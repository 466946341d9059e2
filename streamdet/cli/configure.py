"""Settings from a file and from flags, for the commands that start from labelled files. A flag wins."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from streamdet.calibration.cluster import open_executor
from streamdet.cli import tables
from streamdet.cli.method import Command, method_options, parse_rate, parsed_by, plugin_option
from streamdet.cli.output import progress, say
from streamdet.densities import options, registry
from streamdet.densities.contract import FastHeldOut
from streamdet.detector.fitting import Fitter, needs_targets
from streamdet.detector.rows import Rows
from streamdet.errors import StreamdetError
from streamdet.folder import settings as settings_file
from streamdet.folder.create import check_limits
from streamdet.folder.settings import Settings, changed

_POSITIVE = click.FloatRange(0, min_open=True)
_HOURS = {"m": 1 / 60, "min": 1 / 60, "h": 1, "d": 24, "w": 168}


def _hours(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+) *(m|min|h|d|w)", text.strip().lower())) or not float(
        match[1]
    ):
        raise StreamdetError(f'"{text}" is not a time such as 30m, 8h or 7d.')
    return float(match[1]) * _HOURS[match[2]]


def _m_of_n(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[ -]*(?:/|of)[ -]*(\d+))?", text.strip())):
        raise StreamdetError(f'"{text}" is not M/N, such as 3/5.')
    return int(match[1]), int(match[2] or match[1])


# Each flag, its click type or parser, its metavar and its help.
_ALARM_FLAGS: dict[str, tuple[str, Any, str, str]] = {
    "alarm_pfa": (
        "--alarm-pfa",
        parse_rate,
        "RATE",
        "The level that raises alarms.  [default: nearest to 1%]",
    ),
    "budget_hours": (
        "--budget",
        _hours,
        "TIME",
        "Alarm falsely once in this long, such as 8h, for each source.",
    ),
    "samples_per_second": (
        "--samples-per-second",
        _POSITIVE,
        "N",
        "For --budget, if the files have no times.",
    ),
    "prior": ("--prior", parse_rate, "P", "Alarm by Bayes' rule, with this share of targets."),
    "miss_cost": (
        "--miss-cost",
        _POSITIVE,
        "C",
        "For --prior: what a miss costs, in false alarms.  [default: 1]",
    ),
    "confirm": ("--confirm", _m_of_n, "M/N", "Raise an alarm at M detections in N samples.  [default: 1/1]"),
    "clear": ("--clear", click.IntRange(1), "N", "Clear it after N quiet samples.  [default: 10]"),
}


def settings_options(command: Command) -> Command:
    """Add the DATA, METHOD and alarm flags and --config, and pass them all as `settings`."""

    @wraps(command)
    def gathered(
        data: dict[str, Any], method: dict[str, Any], config: Path | None, timezone: str | None, **rest: Any
    ) -> Any:
        alarms = {name: rest.pop(name) for name in _ALARM_FLAGS}
        base = changed(settings_file.read(config) if config else Settings(), timezone=timezone)
        return command(settings=_with_flags(base, data, method, alarms), **rest)

    result: Command = gathered
    for name, (flag, parse, metavar, text) in reversed(_ALARM_FLAGS.items()):
        how: dict[str, Any] = (
            {"type": parse} if isinstance(parse, click.ParamType) else {"callback": parsed_by(parse)}
        )
        result = click.option(flag, name, metavar=metavar, help=text, **how)(result)
    result = click.option("--timezone", metavar="ZONE", help="Of times that name none.  [default: UTC]")(
        result
    )
    result = click.option("--config", metavar="FILE", type=Path, help="Settings to start from.")(result)
    return tables.data_options(method_options(plugin_option(result)))


def _with_flags(
    base: Settings, data: dict[str, Any], method: dict[str, Any], alarms: dict[str, Any]
) -> Settings:
    choices = tables.with_flags(base.data, data)
    recalibration = changed(base.recalibration, scheduler=method.pop("scheduler", None))
    calibration = base.calibration
    if choices.no_label and "density" not in method and needs_targets(calibration.density):
        method["density"] = next(e.name for e in registry.installed()[0] if not needs_targets(e.name))
    kept = calibration.options if method.get("density", calibration.density) == calibration.density else {}
    calibration = changed(calibration, **method | {"options": kept | method.get("options", {})})
    checked = options.validated(registry.find(calibration.density), calibration.options)
    given = {name: checked[name] for name in calibration.options if checked.get(name) is not None}

    alarms["pfa"] = alarms.pop("alarm_pfa")
    alarms["confirm"], alarms["window"] = alarms["confirm"] or (None, None)
    rule = base.alarms
    if alarms["pfa"] or alarms["budget_hours"] or alarms["prior"]:
        rule = replace(rule, pfa=None, budget_hours=None, prior=None)
    elif "pfa" in method and rule.pfa not in method["pfa"]:
        rule = replace(rule, pfa=None)
    return replace(
        base,
        data=choices,
        calibration=replace(calibration, options=given),
        alarms=changed(rule, **alarms),
        recalibration=recalibration,
    )


def read_rows(files: Sequence[Path], settings: Settings, err: bool) -> tuple["tables.Table", Rows]:
    """Read the files, and say what was taken for what: on standard error if `err`."""
    with progress("Reading") as report:
        table = tables.read_labelled(files, settings.data, settings.timezone, progress=report)
    for note in table.notes:
        say(note, err=err)
    check_limits(table.features, set(table.source_names))
    if settings.calibration.per_source and table.source is None:
        raise StreamdetError(
            "--per-source needs to know each row's source. Name its column with --source-column."
        )
    return table, Rows.of(table.X, table.y, table.t, table.source, table.source_names)


@contextmanager
def fitter_for(features: Sequence[str], settings: Settings) -> Iterator[Fitter]:
    """Local processes are used only for a density that is refitted for each fold: others finish sooner."""
    scheduler = settings.recalibration.scheduler
    quick = isinstance(registry.find(settings.calibration.density).density, FastHeldOut)
    with open_executor(scheduler) as executor:
        yield Fitter(features, settings.method, executor=None if quick and not scheduler else executor)
