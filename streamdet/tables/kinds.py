"""What a column holds, judged by its name and its first cells."""

import re
from enum import Enum

import numpy as np
import polars as pl

from streamdet.densities.contract import Floats
from streamdet.tables.cells import CLOCK, COMPACT, DATE, INDEX, NUMBER, Cells, mostly, words
from streamdet.tables.numbers import SWITCH
from streamdet.tables.times import unix_unit
from streamdet.tables.zones import ZONE_IN_NAME
from streamdet.text import fold

# These match a name's `words`.
TIME_NAME = re.compile(
    r"(unix|epoch|utc|local|date)? ?(time ?(stamp)?|date|epoch)( (s|ms|us|ns|utc))?"
    r"|x value|(datum ?)?(uhr)?zeit(stempel)?|datum|fecha"
)
CLOCK_NAME = re.compile(
    r"(local |utc )?(time|hour|hr|hh|hhmm(ss)?|clock|(uhr)?zeit|stunde|heure|hora)( utc| local| of day| ending)?"
)
TIME_WORD = re.compile(
    r"\b(t|ts|time|timestamp|datetime|date|elapsed|seconds|secs?|millis|sample|step|tick|epoch|unix|utc|when|at)\b"
)
_ROW_NAME = re.compile(r"#|id|idx|index|seq|row[ _.]?(id|no|num|number|names)?|unnamed: 0|__index_level_0__")
_NUMERIC = f"{NUMBER}|(?i)^({'|'.join(SWITCH)}|[-+]?inf)$"
_DATE_LIKE_NUMBER = r"^\d+\.\d\d?\.\d|^\d{8} "  # NUMBER also matches 31.01.2024 and 20240131 0800.
_SAMPLE_ROWS = 1000
MIDNIGHT = r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)$"
_TIME_OF_DAY = rf"{CLOCK}|\dT\d|\d[-/.]\w+[-/.]\d+[ _]\d|^\d{{8}}[ _-]?\d"


class Kind(Enum):
    """What a column holds, in the words of a note that it was left out."""

    NUMBERS = "numbers"
    TEXT = "text"
    MIXED = "numbers among words; see --missing"
    EMPTY = "empty"
    ROW_NUMBERS = "row numbers"
    TIMES = "times"
    DATES = "dates"
    CLOCKS = "times of day"
    ELAPSED = "times with no date or unit; see --time and --time-unit"
    TICKS = "Unix times or a counter; see --time and --features"


def sample_of(cells: Cells, index: int) -> pl.Series:
    """A column's first cells that are not missing, as text."""
    column = cells.column(index)
    for sample in (column.head(_SAMPLE_ROWS), column):
        text = sample.cast(pl.String).str.strip_chars()
        if len(text := text.filter(~cells.is_missing(text)).head(_SAMPLE_ROWS)):
            break
    return text


def values_of(text: pl.Series) -> Floats:
    """Roughly, with NaN for what is not a number."""
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def plain_name(cells: Cells, index: int) -> str:
    """The words of a column's name, less the time zone after a time's: `Time (GMT+1)` is "time"."""
    name = words(ZONE_IN_NAME.sub(" ", cells.names[index]))
    return name if TIME_WORD.search(name) or CLOCK_NAME.fullmatch(name) else words(cells.names[index])


def kind_of(cells: Cells, index: int) -> Kind:
    if not len(text := sample_of(cells, index)):
        return Kind.EMPTY
    name = plain_name(cells, index)
    named, hinted = TIME_NAME.fullmatch(name), TIME_WORD.search(name)
    if not mostly(text, _NUMERIC) or mostly(text, _DATE_LIKE_NUMBER):
        if mostly(text, rf"^{CLOCK}|^\d\d?h\d\d$") or _is_dotted_clock(text):
            return Kind.CLOCKS
        # Under such a name, a spelling that we do not know is an error later, and not a column to pass over.
        if mostly(text, DATE) or (named and mostly(text, r"^\D*(19|20)\d\d|\D(19|20)\d\d(\D|$)")):
            return _dates_or_times(text)
        return Kind.MIXED if text.str.contains(NUMBER).any() else Kind.TEXT

    values = values_of(text)
    steps = np.diff(values := values[np.isfinite(values)])
    rising = len(steps) >= 4 and (steps >= 0).all() and steps.any()
    if (named or hinted or rising) and text.str.strip_suffix(".0").str.contains(COMPACT).all():
        return _dates_or_times(text.str.strip_suffix(".0"))
    usual = float(np.quantile(values, 0.5, method="lower")) if len(values) else 0.0
    unix = unix_unit(usual) is not None
    # A duration in nanoseconds is as large as a Unix time, but it jumps about by decades.
    if named or (
        hinted and ((unix and (rising or np.ptp(values) < usual / 4)) or (rising and is_even(steps)))
    ):
        return Kind.TIMES if unix else Kind.ELAPSED
    if unix and rising:
        return Kind.TICKS
    if (
        cells.names[index] == INDEX
        or _ROW_NAME.fullmatch(fold(cells.names[index]))
        or (name == "table" and "result" in cells.names)  # InfluxDB numbers its series.
        or (len(steps) >= 4 and (steps == 1).mean() >= 0.9)
    ):
        return Kind.ROW_NUMBERS
    return Kind.NUMBERS


def is_even(steps: Floats, within: float = 0.2) -> bool:
    """Whether a rising column ticks like a clock. A temperature named T may rise too, but not so."""
    ticks = steps[steps > 0]
    return len(ticks) >= 4 and bool(np.isclose(ticks, np.median(ticks), rtol=within).mean() >= 0.8)


def _dates_or_times(text: pl.Series) -> Kind:
    """A spreadsheet or a data frame writes a date as its midnight."""
    timed = text.str.contains(_TIME_OF_DAY) & ~text.str.contains(MIDNIGHT)
    return Kind.TIMES if timed.any() else Kind.DATES


def _is_dotted_clock(text: pl.Series) -> bool:
    """08.00.00 is no date. 08.10.24 is taken for one."""
    clocks = text.str.contains(r"^([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d([.,]\d+)?$")
    return bool(clocks.all() and not text.str.contains(r"^\d+\.(0[1-9]|1[0-2])\.\d\d$").all())
