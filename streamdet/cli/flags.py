"""The flags that commands share. A command is handed only those that were given, so settings can fill the rest."""

import csv
import os
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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
        raise StreamdetError(f'"{text}" is not M/N. For 3 detections in 5 samples, write 3/5.')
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


class _Flag(NamedTuple):
    metavar: str | None  # None for a switch.
    kind: Any  # A click type, or a parser.
    help: str
    default: str = ""  # In words, since the settings supply the value.


_REPEATABLE = _names, _pairs, _values
_EXCLUSIVE = ("label", "no_label"), ("no_label", "normal"), ("normal", "target")
_TIME_UNITS = click.Choice(["s", "ms", "us", "ns", "excel", "labview", "dotnet"])
_DATA = {
    "--label": _Flag("COL", str, "The label column.", "`label`, or else the last column"),
    "--no-label": _Flag(None, bool, "The file has no label column."),
    "--target": _Flag("VALUE", _values, "A label that marks a target. Repeatable.", "1, true or yes"),
    "--normal": _Flag("VALUE", str, "The label of the non-targets. Every other label is a kind of target."),
    "--time": _Flag("COL", str, "The time column.", "found by its name or its cells"),
    "--source-column": _Flag("COL", str, "The column that names each row's source.", "`source`"),
    "--features": _Flag("A,B", _names, "The columns to use as features.", "all other numeric columns"),
    "--ignore": _Flag("A,B", _names, "Columns to leave out."),
    "--tag-column": _Flag("A,B", _names, "If each row is one reading: the column that names its sensor."),
    "--value-column": _Flag("COL", str, "If each row is one reading: the column with its value."),
    "--missing": _Flag("A,B", _names, "More words or numbers that mean a missing value, such as Bad,-200."),
    "--hold": _Flag("DURATION", parse_duration, "Fill gaps with the last reading for this long, such as 5m."),
    "--sheet": _Flag("NAME", str, "The workbook's sheet to read.", "the first with numbers"),
    "--encoding": _Flag("NAME", str, "The text encoding, such as cp1251.", "UTF-8, UTF-16 or Windows-1252"),
    "--delimiter": _Flag("CHAR", str, "The field separator: a character, `tab` or `space`."),
    "--decimal": _Flag("", click.Choice([".", ","]), "The decimal mark, if the numbers are ambiguous."),
    "--skip-rows": _Flag("N", click.IntRange(0), "Lines to skip above the table."),
    "--header/--no-header": _Flag(None, bool, "Whether the table's first row names its columns."),
    "--date-order": _Flag("", click.Choice(["dmy", "mdy", "ymd"]), "How to read a date such as 01/02/03."),
    "--time-format": _Flag("FORMAT", str, "The format of times, in strptime's codes, such as '%d/%m/%y %H'."),
    "--time-unit": _Flag("", _TIME_UNITS, "The unit of times that are numbers."),
}
_METHOD = {
    "--pfa": _Flag("RATES", _rates, "The false-alarm rates to hold.", "10%,5%,1%,0.1%, as the data supports"),
    "--k": _Flag("N", click.IntRange(1), "Rows in each held-out fold.", "a tenth of the class"),
    "--confidence": _Flag("C", parse_rate, "Hold each rate with this confidence, such as 95%.", "on average"),
    "--density": _Flag("NAME", str, "The density to fit. `streamdet plugins` lists them.", "lda"),
    "--option options": _Flag("NAME=VALUE", _pairs, "An option of the density. Repeatable."),
    "--memory": _Flag("N", click.IntRange(0, 1000), "Use each source's last N samples to judge a sample."),
    "--unfamiliar/--no-unfamiliar": _Flag(None, bool, "Also detect targets unlike the labelled ones."),
    "--auto": _Flag(None, bool, "Choose --density, --memory and --unfamiliar, except those that you give."),
    "--extrapolate": _Flag(None, bool, "Allow rates and budgets 20 times stricter than the data supports."),
    "--per-source": _Flag(None, bool, "Give each source its own calibration."),
    "--scheduler": _Flag("ADDRESS", str, "Fit on the Dask cluster at this address."),
}
_ALARMS = {
    "--alarm-pfa": _Flag("RATE", parse_rate, "The level that raises alarms.", "the nearest to 1%"),
    "--budget budget_hours": _Flag(
        "DURATION", _hours, "Allow one false alarm per source in this time, such as 8h."
    ),
    "--samples-per-second": _Flag(
        "N", _POSITIVE, "For --budget: the feed's rate, if the rows have no times."
    ),
    "--prior": _Flag("P", parse_rate, "Set the alarm threshold by Bayes' rule, with this share of targets."),
    "--miss-cost": _Flag("C", _POSITIVE, "For --prior: the cost of a miss, in false alarms.", "1"),
    "--confirm": _Flag("M/N", _m_of_n, "Raise an alarm when M of N samples are detections.", "1/1"),
    "--clear": _Flag("N", click.IntRange(1), "Clear an alarm after N quiet samples in a row.", "10"),
}
_HEADINGS = {"method": "Method", "alarms": "Alarms", "data": "Reading files"}


class _Shared(click.Option):
    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Sectioned(click.Command):
    """A command whose help lists its own flags first, and then each shared group under a heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *_HEADINGS.values())}
        for own in self.get_params(ctx):
            if isinstance(own, click.Option) and (record := own.get_help_record(ctx)):
                sections[own.heading if isinstance(own, _Shared) else "Options"].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _group(argument: str, flags: dict[str, _Flag], command: Command) -> Command:
    """Add `flags` to a command, which gets those given as a mapping in one `argument`."""

    def collect(parse: Any, context: click.Context, option: click.Parameter, value: Any) -> None:
        given = context.params.setdefault(argument, {})
        try:
            given |= {} if value is None or value == () else {option.name: parse(value) if parse else value}
        except StreamdetError as error:
            raise click.BadParameter(str(error)) from None
        for pair in _EXCLUSIVE:
            if given.keys() >= set(pair):
                first, second = (f"--{name.replace('_', '-')}" for name in pair)
                raise click.UsageError(f"Give {first} or {second}, not both.", context)

    for names, (metavar, kind, text, default) in reversed(flags.items()):
        typed = isinstance(kind, type | click.ParamType)
        value_type, parse = (kind, None) if typed else (str, kind)
        how: dict[str, Any] = (
            {"is_flag": True} if metavar is None else {"metavar": metavar or None, "type": value_type}
        )
        command = click.option(
            *names.split(),
            cls=_Shared,
            heading=_HEADINGS[argument],
            help=f"{text}  [default: {default}]" if default else text,
            default=None,
            expose_value=False,
            multiple=kind in _REPEATABLE,
            callback=partial(collect, parse),
            **how,
        )(command)
    return command


data_flags, alarm_flags = partial(_group, "data", _DATA), partial(_group, "alarms", _ALARMS)


def method_flags(*only: str) -> Callable[[Command], Command]:
    return partial(_group, "method", {f: _METHOD[f] for f in _METHOD if not only or f.split()[0] in only})


def roles_flag(known: Sequence[str], **how: Any) -> Callable[[Command], Command]:
    """Add --role, which gives the command a set of `roles`."""
    listed = ", ".join(known)

    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> frozenset[str]:
        roles = frozenset(role.strip().lower() for role in ",".join(texts).split(","))
        if unknown := sorted(roles - set(known)):
            raise click.BadParameter(f'"{unknown[0]}" is not a role here. Choose from {listed}.')
        return roles

    return click.option(
        "--role", "roles", metavar="A,B", multiple=True, callback=parse, help=f"Any of {listed}.", **how
    )


def _add_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    """Through the environment, which worker processes inherit."""
    for file in files:
        from streamdet.densities.registry import FILES_VARIABLE

        if not file.is_file():
            raise StreamdetError(f"There is no plugin file at {file}. Give the path of a Python file.")
        if os.pathsep in (path := str(file.resolve())):
            raise StreamdetError(
                f'The plugin\'s path {path} contains "{os.pathsep}". Move it to a path without one.'
            )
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
