"""The DATA flags. Each is the field of DataChoices with the same name, and beats a saved choice."""

import csv
from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from streamdet.folder.data_choices import DataChoices

Command = TypeVar("Command", bound=Callable[..., Any])

_FLAGS: dict[str, dict[str, Any]] = {
    "--label": {"metavar": "COL", "help": "The label column. Default: `label`, or else the last."},
    "--no-label": {"is_flag": True, "help": "The file has no label column."},
    "--target": {"metavar": "VALUE", "help": "The label that marks a target. Default: 1, true or yes."},
    "--time": {"metavar": "COL", "help": "The time column. Default: the first that holds times."},
    "--source-column": {"metavar": "COL", "help": "The column naming each row's source. Default: `source`."},
    "--features": {"metavar": "A,B", "multiple": True, "help": "Default: every other column of numbers."},
    "--ignore": {"metavar": "A,B", "multiple": True, "help": "Columns to leave out."},
    "--encoding": {"metavar": "NAME", "help": "Such as cp1251. Default: UTF-8, UTF-16 or Windows-1252."},
    "--delimiter": {"metavar": "CHAR", "help": "What separates the fields: a character, `tab` or `space`."},
    "--decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "--skip-rows": {"type": click.IntRange(0), "metavar": "N", "help": "Lines to skip above the table."},
    "--header/--no-header": {"help": "Whether the table's first row names its columns."},
    "--date-order": {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "How to read 01/02/03."},
    "--time-unit": {
        "type": click.Choice(["s", "ms", "us", "ns", "excel"]),
        "help": "For times that are numbers: Unix time in this unit, or a spreadsheet's days.",
    },
}


def data_options(command: Command) -> Command:
    """Add the DATA flags. The command gets one argument, `data`: a dict of those that were given."""
    for flag, settings in reversed(_FLAGS.items()):
        command = click.option(flag, default=None, expose_value=False, callback=_collect, **settings)(command)
    return command


def with_flags(saved: DataChoices, data: dict[str, Any]) -> DataChoices:
    """The saved choices, overruled by the flags in `data`."""
    if "label" in data:
        saved = replace(saved, no_label=False)
    return replace(saved, **data)


def _collect(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    data = ctx.params.setdefault("data", {})
    if value is None or value == ():
        return
    if isinstance(value, tuple):  # A name with a comma in it is quoted, as in a CSV file.
        rows = (csv.reader(text.splitlines(keepends=True), skipinitialspace=True) for text in value)
        value = tuple(name.strip() for lines in rows for row in lines for name in row if name.strip())
    data[option.name] = value
    if "label" in data and "no_label" in data:
        raise click.UsageError("Give --label or --no-label, not both.", ctx)
