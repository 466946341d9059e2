"""The flags that commands share. A command is handed only those that were given, so settings can fill the rest."""

import csv
import os
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import click

from streamdet.errors import StreamdetError
from streamdet.text import parse_duration

Command = Callable[..., Any]
Given = dict[str, Any]  # Those of a group's flags that were given, by name.

_POSITIVE = click.FloatRange(0, min_open=True)


def parse_rate(text: str) -> float:
    """A probability strictly between 0 and 1, written as 0.01 or 1%."""
    number = text.strip()
    try:  # In decimal, so that 0.7% is the very float that 0.007 is.
        rate = float(Decimal(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
    except ArithmeticError:
        rate = float("nan")
    if not 0 < rate < 1:
        raise StreamdetError(f'"{text}" is not a rate between 0 and 1. Write it as 0.01 or 1%.')
    return rate


def _rates(text: str) -> tuple[float, ...]:
    return tuple(map(parse_rate, text.split(",")))


def _hours(text: str) -> float:
    return parse_duration(text) / 3600


def _m_of_n(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[ -]*(?:/|of)[ -]*(\d+))?", text.strip())):
        raise StreamdetError(f'"{text}" is not M/N, such as 3/5.')
    return int(match[1]), int(match[2] or match[1])


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise StreamdetError(f'"{wrong[0]}" is not NAME=VALUE. `streamdet plugins` lists the options.')
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def _names(texts: tuple[str, ...]) -> tuple[str, ...]:
    """A name with a comma in it is quoted, as in a CSV file."""
    tables = (csv.reader(text.splitlines(keepends=True), skipinitialspace=True) for text in texts)
    return tuple(name.strip() for rows in tables for row in rows for name in row if name.strip())


def _values(texts: tuple[str, ...]) -> tuple[str, ...]:
    return texts


# For each flag: its metavar, or None for a switch; its click type, or a parser; and its help.
_Flag = tuple[str | None, Any, str]
_REPEATABLE = _names, _pairs, _values
_DATA: dict[str, _Flag] = {
    "--label": ("COL", str, "The label column. Default: `label`, or else the last."),
    "--no-label": (None, bool, "The file has no label column."),
    "--target": ("VALUE", _values, "A label that marks a target. Repeatable. Default: 1, true or yes."),
    "--normal": ("VALUE", str, "The label of the non-targets. Every other label is then a kind of target."),
    "--time": ("COL", str, "The time column. Default: the one named so, or that holds times."),
    "--source-column": ("COL", str, "The column naming each row's source. Default: `source`."),
    "--features": ("A,B", _names, "Default: every other column of numbers."),
    "--ignore": ("A,B", _names, "Columns to leave out."),
    "--tag-column": ("A,B", _names, "With one reading a row: the column that names it."),
    "--value-column": ("COL", str, "With one reading a row: the column that holds it."),
    "--missing": ("A,B", _names, "More words or numbers that mean no reading, such as Bad,-200."),
    "--hold": (
        "DURATION",
        parse_duration,
        "Fill a gap with the last reading, if no older than this, such as 5m.",
    ),
    "--sheet": ("NAME", str, "Of a workbook. Default: the first that holds numbers."),
    "--encoding": ("NAME", str, "Such as cp1251. Default: UTF-8, UTF-16 or Windows-1252."),
    "--delimiter": ("CHAR", str, "What separates the fields: a character, `tab` or `space`."),
    "--decimal": ("", click.Choice([".", ","]), "The decimal mark, if the cells leave it in doubt."),
    "--skip-rows": ("N", click.IntRange(0), "Lines to skip above the table."),
    "--header/--no-header": (None, bool, "Whether the table's first row names its columns."),
    "--date-order": ("", click.Choice(["dmy", "mdy", "ymd"]), "How to read 01/02/03."),
    "--time-format": ("FORMAT", str, "How times are spelt, in strptime's codes, such as '%d/%m/%y %H'."),
    "--time-unit": (
        "",
        click.Choice(["s", "ms", "us", "ns", "excel", "labview", "dotnet"]),
        "Of times that are numbers.",
    ),
}
_METHOD: dict[str, _Flag] = {
    "--pfa": ("RATES", _rates, "False-alarm rates.  [default: 10%,5%,1%,0.1%, as the data supports]"),
    "--k": ("N", click.IntRange(1), "Rows in a fold.  [default: a tenth of the class]"),
    "--confidence": ("C", parse_rate, "Hold each rate with this confidence, such as 0.95, not on average."),
    "--density": ("NAME", str, "One of those that `streamdet plugins` lists.  [default: lda]"),
    "--option options": ("NAME=VALUE", _pairs, "An option of the density. Repeatable."),
    "--memory": ("N", click.IntRange(0, 1000), "Judge each sample in the light of its source's last N."),
    "--unfamiliar/--no-unfamiliar": (None, bool, "Also detect targets like none that are labelled."),
    "--auto": (None, bool, "Choose the density, the memory and --unfamiliar, unless they are given."),
    "--extrapolate": (None, bool, "Allow rates and budgets up to 20 times beyond what the rows can show."),
    "--per-source": (None, bool, "Give each source its own calibration."),
    "--scheduler": ("ADDRESS", str, "Fit on this Dask scheduler's cluster."),
}
_ALARMS: dict[str, _Flag] = {
    "--alarm-pfa": ("RATE", parse_rate, "The level that raises alarms.  [default: nearest to 1%]"),
    "--budget budget_hours": (
        "TIME",
        _hours,
        "Alarm falsely once in this long, such as 8h, for each source.",
    ),
    "--samples-per-second": ("N", _POSITIVE, "For --budget, if the files have no times."),
    "--prior": ("P", parse_rate, "Alarm by Bayes' rule, with this share of targets."),
    "--miss-cost": ("C", _POSITIVE, "For --prior: what a miss costs, in false alarms.  [default: 1]"),
    "--confirm": ("M/N", _m_of_n, "Raise an alarm at M detections in N samples.  [default: 1/1]"),
    "--clear": ("N", click.IntRange(1), "Clear it after N quiet samples.  [default: 10]"),
}


def _group(argument: str, flags: dict[str, _Flag], command: Command) -> Command:
    """Add `flags` to a command, which gets those given as a mapping in one `argument`."""

    def collect(parse: Any, context: click.Context, option: click.Parameter, value: Any) -> None:
        given = context.params.setdefault(argument, {})
        try:
            given |= {} if value is None or value == () else {option.name: parse(value) if parse else value}
        except StreamdetError as error:
            raise click.BadParameter(str(error)) from None
        for pair in ({"label", "no_label"}, {"normal", "no_label"}, {"normal", "target"}):
            if given.keys() >= pair:
                first, second = (f"--{name.replace('_', '-')}" for name in sorted(pair))
                raise click.UsageError(f"Give {first} or {second}, not both.", context)

    for names, (metavar, kind, text) in reversed(flags.items()):
        typed = isinstance(kind, type | click.ParamType)
        value_type, parse = (kind, None) if typed else (str, kind)
        how: dict[str, Any] = {"multiple": kind in _REPEATABLE, "callback": partial(collect, parse)}
        how |= {"is_flag": True} if metavar is None else {"metavar": metavar or None, "type": value_type}
        command = click.option(*names.split(), help=text, default=None, expose_value=False, **how)(command)
    return command


data_flags, alarm_flags = partial(_group, "data", _DATA), partial(_group, "alarms", _ALARMS)


def method_flags(*only: str) -> Callable[[Command], Command]:
    return partial(_group, "method", {f: _METHOD[f] for f in _METHOD if not only or f.split()[0] in only})


def _add_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    """Through the environment, which worker processes inherit."""
    for file in files:
        from streamdet.densities.registry import FILES_VARIABLE

        if not file.is_file():
            raise StreamdetError(f"There is no plugin file at {file}. Give the path of a Python file.")
        if os.pathsep in (path := str(file.resolve())):
            raise StreamdetError(f'A plugin\'s path cannot hold "{os.pathsep}", and {path} does. Move it.')
        os.environ[FILES_VARIABLE] = os.pathsep.join(filter(None, [os.environ.get(FILES_VARIABLE), path]))


plugin_flag = click.option(
    "--plugin",
    metavar="FILE",
    type=Path,
    multiple=True,
    expose_value=False,
    callback=_add_plugins,
    help="Load densities from this Python file. Repeatable.",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)


def detector_argument(command: Command) -> Command:
    return click.argument("detector", metavar="DIR", type=Path)(plugin_flag(command))
