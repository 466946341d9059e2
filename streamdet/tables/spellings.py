"""The ways in which people write a time. A cell is read whole, or not at all."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.tables.cells import is_missing

_PLAIN_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d %Y"]
_PLAIN_DATES += ["%d-%B-%y", "%d %B %y", "%d/%B/%Y", "%Y-%B-%d", "%d%B%Y"]
_ORDERED_DATES = {
    "dmy": ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
    "mdy": ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
    "ymd": ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d"],
}
_CLOCKS = [" %H:%M:%S", "T%H:%M:%S", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M"]
_CLOCKS += [" %I:%M:%S%.f %p", " %I:%M %p"]

# Rarer spellings become one of those above. Each is tried only when a cell that is still unread has it.
_DAY = r"(?i)^(\d{1,4}[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{1,4}[ T_:-]|\d\d?[a-z]{3}\d{4}[ :]|[a-z]{3,9} \d\d? \d{4} "
_DAY += r"|\d{8}[ T_-]?)"
_ZONE = r"( ?(?:[ap]m|Z|[-+]\d\d:?\d\d))?$"
_RESPELLINGS = [
    (r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.? ", ""),
    (r"(?i)([ap])\.m\.?$", "${1}m"),
    (r"\[[\w/+-]+\]$", ""),  # Java adds the zone's name to the offset.
    (r"(?i)^([a-z]{3} \d\d?) (\d\d:\d\d:\d\d\S*) (\d{4})$", "$1 $3 $2"),  # C's ctime
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", "$1-$2-$3"),
    (r"^(\d{4}[-/.]\d\d[-/.]\d\d|\d\d[-/.]\w{2,3}[-/.]\d{4}|\d\d\w{3}\d{4}|\d{8})(?:[_:-]| - )(\d)", "$1 $2"),
    (r"^(\d{8})((?:\d\d){1,3})$", "$1 $2"),
    (_DAY + r"(\d\d?)[.-](\d\d)[.-](\d\d)(?:[.,](\d+))?" + _ZONE, "${1}$2:$3:$4.${5}0$6"),
    (_DAY + r"(\d\d)(\d\d)(\d\d)(\.\d+)?" + _ZONE, "${1}$2:$3:$4$5$6"),
    (_DAY + r"(\d\d?)[.h](\d\d)" + _ZONE, "${1}$2:$3$4"),
    (_DAY + r"(\d\d)(\d\d)" + _ZONE, "${1}$2:$3$4"),
    (_DAY + r"(\d\d?)h?" + _ZONE, "${1}$2:00$3"),
    (r"[ T]24:00(?::00(?:\.0+)?)?" + _ZONE, " 23:59:60$1"),  # A leap second is read as the next midnight.
]


@dataclass(frozen=True)
class Written:
    """A column of times as it was written."""

    seconds: Floats  # Since 1970: in UTC where `zoned`, and elsewhere on the wall clock. NaN if not read.
    zoned: Mask
    days: Mask  # A date with no time of day.
    bad: Mask  # Neither a time nor missing.
    ordered: bool = False  # Whether the order of day and month was needed.


def seconds_of(stamps: pl.Series) -> Floats:
    return np.asarray(stamps.dt.epoch("us").to_numpy() / 1e6)


def by_spelling(text: pl.Series, order: str) -> Written:
    """The first unread cell picks a format for all that are left, since spreadsheets mix a few in one column."""
    stamps = pl.Series(dtype=pl.Datetime("us")).extend_constant(None, len(text))
    zoned, days = np.zeros((2, len(text)), bool)
    ordered, tidied, unread = False, False, text.is_not_null()
    while unread.any():
        row = unread.arg_max() or 0
        formats = _formats(order, text[row]) if tidied else ((f"%Y-%m-%d{clock}", False) for clock in _CLOCKS)
        cell = text.slice(row, 1)
        form, needs_order = next((f for f in formats if _apply(cell, f[0])[0] is not None), (None, False))
        if form is not None:
            found = _apply(text, form)
            read = (unread & found.is_not_null()).to_numpy()
            zoned, days = zoned | (read & form.endswith("z")), days | (read & ("%M" not in form))
            stamps, ordered = found.zip_with(unread, stamps), ordered or needs_order
        elif tidied and (text := _respelt(text, row))[row] == cell[0]:
            break
        if not tidied and stamps.has_nulls():  # Most files are plain ISO 8601, and never need this.
            text = text.set(is_missing(text), None).str.normalize("NFKC").str.replace(r" ?(UTC|GMT)$", "Z")
            text = text.str.replace(r"(:\d\d),(\d)", "$1.$2").str.replace_all(r",? +", " ")
        tidied, unread = True, stamps.is_null() & text.is_not_null()
    return Written(seconds_of(stamps), zoned, days, unread.to_numpy(), ordered)


def by_format(text: pl.Series, form: str) -> Written:
    """With Python's strptime, whose codes are the ones that users know. With no year, it is 1970."""
    text = text.set(is_missing(text), None)
    if "%Z" in form:  # strptime would take the name of a zone, and then ignore it.
        text, form = text.str.replace("UTC|GMT", "+0000"), form.replace("%Z", "%z")
    if not re.search("%[YyGcx]", form):
        text, form = "1970 " + text, f"%Y {form}"

    def read(cell: str) -> float | None:
        try:
            time = datetime.strptime(cell, form)
        except ValueError:
            return None
        except re.error:
            raise StreamdetError(f'--time-format "{form}" has one of its codes twice.') from None
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()

    cells = text.drop_nulls().unique()
    values = pl.Series([read(cell) for cell in cells], dtype=pl.Float64)
    seconds = text.replace_strict(cells, values, default=None, return_dtype=pl.Float64).to_numpy()
    zoned, days = np.full(len(text), "%z" in form), np.full(len(text), not re.search("%[HIcX]", form))
    return Written(seconds, zoned, days, np.isnan(seconds) & text.is_not_null().to_numpy())


def _respelt(text: pl.Series, row: int) -> pl.Series:
    for pattern, plain in _RESPELLINGS:
        if text.slice(row, 1).str.contains(pattern)[0]:
            text = text.str.replace(pattern, plain)
    return text


def _formats(order: str, cell: str) -> Iterator[tuple[str, bool]]:
    """Those whose punctuation the cell has, and whether each depends on the order."""
    for date in _PLAIN_DATES + _ORDERED_DATES[order]:
        for clock in ["", *_CLOCKS, *(f"{clock}%#z" for clock in _CLOCKS)]:
            if all(cell.count(mark) >= (date + clock.replace("%.f", "")).count(mark) for mark in "-/.:T"):
                yield date + clock, date not in _PLAIN_DATES


def _apply(text: pl.Series, form: str) -> pl.Series:
    stamps = text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)
    return stamps.set(stamps.dt.epoch("d") < -100_000, None)  # %Y would take "24" for the year 24.
