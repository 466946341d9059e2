"""Which columns say when a row was taken. A column named as the time wins, and no part of a time is dropped."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import NUMBER, Cells, mostly, words
from streamdet.tables.kinds import (
    CLOCK_NAME,
    MIDNIGHT,
    TIME_NAME,
    TIME_WORD,
    Kind,
    is_even,
    kind_of,
    plain_name,
    sample_of,
    values_of,
)
from streamdet.tables.zones import ZONE, ZONE_IN_NAME
from streamdet.text import quoted

DURATION = re.compile(r"dur|dauer|elapsed|remain|length|\b(run|up|down|lauf|cycle|lap|total|operating)")
# The dummy dates that databases put before a time of day.
_NO_DATE = r"^[\d/.-]*\b(?:0001|1899|190[04]|1970)\b[\d/.-]*(?:[ T]|$)"
_ZONE_NAME = re.compile(r"tz|time ?zone( name| id)?|(tz|utc|gmt|time ?zone) ?offset( h| hours)?")
_SIXTY = r"^[0-5]?\d(\.0)?$"
# The smaller parts: what the time must end in so far, the part's name, its cells, its mark and its digits.
_FINER = (
    (r"[ T]\d\d?$", r"min(utes?)?|mm|mn", _SIXTY, ":", 2),
    (r"[ T]\d\d?:\d\d$", r"sec(onds?)?|ss", r"^([0-5]?\d|60)([.,]\d+)?$", ":", 2),
    (r":\d\d:\d\d$", r"millitm|milli ?sec(ond)?s?|millis|msecs?|ms", r"^\d{1,3}(\.0)?$", ".", 3),
    (r"[ T]\d\d?(:[\d:.,]+)?$", r".*", r"(?i)^[ap]\.?m\.?$", " ", 0),
)


@dataclass(frozen=True)
class When:
    """A time in one column, or in parts. The whole is written as one cell would have it."""

    first: int
    parts: tuple[tuple[int, str, int], ...] = ()  # Each one's column, the mark before it, and its digits.
    day_of_year: int | None = None  # If `first` is the year.
    decimal_hours: int | None = None
    zone: int | str | None = None  # A column, or what a header says.

    @property
    def columns(self) -> tuple[int, ...]:
        found = (self.first, self.day_of_year, *(part[0] for part in self.parts), self.zone)
        return tuple(i for i in found if isinstance(i, int))

    def then(self, column: int, mark: str, digits: int) -> When:
        return replace(self, parts=(*self.parts, (column, mark, digits)))

    def joined(self, cells: Cells) -> Cells:
        """With the whole time in the first of the columns."""
        if self.zone is not None:
            zones = pl.Series([self.zone]) if isinstance(self.zone, str) else _part(cells, self.zone)
            cells = replace(cells, zones=zones)
        if not self.parts and self.day_of_year is None:
            return cells
        text = _part(cells, self.first)
        if self.day_of_year is not None:
            text = text + "-" + _part(cells, self.day_of_year).str.zfill(3)
            text = text.str.to_date("%Y-%j", strict=False).cast(pl.String).fill_null(text)
        elif self.parts[0][1] == " ":
            text = text.str.replace(MIDNIGHT, "")
        for column, mark, digits in self.parts:
            part = _part(cells, column)
            if column == self.decimal_hours:
                part = _as_clock(part)
            elif mark == " " and part.head(100).str.contains(_NO_DATE).any() and not digits:
                part = part.str.replace(_NO_DATE, "").replace("", "00:00")
            text = text + mark + part.str.zfill(digits)
        return replace(cells, frame=cells.frame.with_columns(text.alias(cells.column(self.first).name)))


def _part(cells: Cells, column: int) -> pl.Series:
    text = cells.text(column).str.strip_suffix(".0")
    return text.set(text == "", None)


def _as_clock(hours: pl.Series) -> pl.Series:
    seconds = (3600 * pl.Series(values_of(hours))).round().cast(pl.Int64, strict=False)
    h, m, s = (n.cast(pl.String).str.zfill(2) for n in (seconds // 3600, seconds // 60 % 60, seconds % 60))
    return (h + ":" + m + ":" + s).fill_null(hours)


def find_when(
    cells: Cells, free: dict[int, Kind], given: int | None, choices: DataChoices, *, elapsed: bool
) -> When | None:
    """The time, among the `free` columns unless it is `given`. If `elapsed`, one with no date will do."""
    names = {i: plain_name(cells, i) for i in (*free, given) if i is not None}

    def named(pattern: str, holding: str = "") -> int | None:
        found = (i for i in names if re.fullmatch(pattern, names[i]))
        return next((i for i in found if len(text := sample_of(cells, i)) and mostly(text, holding)), None)

    zone = next((i for i in free if _holds_zones(cells, i, names)), None)
    free = {i: kind for i, kind in free.items() if i != zone}
    if Kind.DATES in free.values() or (given is not None and kind_of(cells, given) is Kind.DATES):
        dated = (i for i in free if free[i] is Kind.TIMES and CLOCK_NAME.fullmatch(names[i]))
        free |= {i: Kind.CLOCKS for i in dated if mostly(sample_of(cells, i), _NO_DATE)}
    clocks = _clocks(free, names)

    def rank(i: int) -> tuple[bool, ...]:
        whole = free[i] is Kind.TIMES or any(clock != i for clock in clocks)
        named, varies = bool(TIME_NAME.fullmatch(names[i])), sample_of(cells, i).n_unique() > 1
        hinted = bool(TIME_WORD.search(names[i]))
        return (
            named and free[i] is Kind.TIMES,
            named and whole and i not in clocks,
            varies,
            whole,
            named,
            hinted,
        )

    time = given
    if time is None:
        time = max((i for i in free if free[i] in (Kind.TIMES, Kind.DATES)), key=rank, default=None)
    year, month = named("year|yr|yyyy"), named("month|mon?|mm")
    day = named("day|dd|dy" if month is not None else "day( of year)?|doy|julian( day)?|jday", r"^\d+(\.0)?$")
    if (
        year is not None
        and day is not None
        and time in (None, year)
        and (month is not None or clocks or names[day] != "day")
    ):
        when = (
            When(year, day_of_year=day) if month is None else When(year).then(month, "-", 2).then(day, "-", 2)
        )
        dateless = True
    elif time is None and (time := _undated(cells, free, elapsed)) is None:
        return None
    else:
        when, dateless = When(time), kind_of(cells, time) is Kind.DATES
    if dateless and (clocks := [i for i in clocks if i not in when.columns]):
        when, dateless = _with_clock(cells, when, clocks, choices), False
    if not dateless:
        when = _with_finer(cells, when, {i: names[i] for i in free})
    headers = (ZONE_IN_NAME.search(cells.names[i]) for i in reversed(when.columns))
    return replace(when, zone=next((found[0] for found in headers if found), None) if zone is None else zone)


def _holds_zones(cells: Cells, column: int, names: dict[int, str]) -> bool:
    if names[column] in ("zone", "offset"):  # These names have other uses.
        text = sample_of(cells, column)
        return bool(len(text)) and mostly(text, ZONE) and not mostly(text, NUMBER)
    if not _ZONE_NAME.fullmatch(names[column]) or (names[column] == "tz" and "ty" in names.values()):
        return False
    text = sample_of(cells, column)  # Tz may also be a torque.
    return bool(len(text)) and not (np.nan_to_num(values_of(text)) % 0.25).any()


def _clocks(free: dict[int, Kind], names: dict[int, str]) -> list[int]:
    """The best column named as the time of day; or else all that hold times of day under some other name."""
    shaped = [i for i in free if free[i] is Kind.CLOCKS and not DURATION.search(names[i])]
    named = [i for i in free if CLOCK_NAME.fullmatch(names[i]) and free[i] not in (Kind.TIMES, Kind.EMPTY)]
    if both := [i for i in named if i in shaped]:
        return both[:1]
    return [i for i in named if free[i] is not Kind.DATES or not shaped] + shaped


def _with_clock(cells: Cells, date: When, clocks: list[int], choices: DataChoices) -> When:
    if len(clocks) > 1:
        raise StreamdetError(
            f"{cells.file}: any of {quoted(cells.names[i] for i in clocks)} may be the time of day. "
            "Leave out the others with --ignore."
        )
    text = cells.text(clock := clocks[0]).str.strip_suffix(".0")
    if not choices.time_format and _holds_decimal_hours(cells, clock):
        return replace(date.then(clock, " ", 0), decimal_hours=clock)
    # 830 has lost its leading zero.
    longest = max(text.filter(text.str.contains(r"^\d+$")).str.len_chars().unique(), default=0)
    return date.then(clock, " ", longest + longest % 2)


def _holds_decimal_hours(cells: Cells, clock: int) -> bool:
    """13.50 is half past one or ten to two: whichever makes the rows tick evenly."""
    hours = values_of(sample_of(cells, clock))
    minutes = np.round(hours % 1 * 100, 6)
    if not (np.isfinite(hours).all() and minutes.any() and hours.max() <= 24):
        return False
    in_hours = re.search(r"\b(hour|hr)\b", words(cells.names[clock])) is not None
    as_decimal, as_minutes = (is_even(np.diff(t), within=0.01) for t in (hours, hours // 1 + minutes / 60))
    if (minutes >= 60).any() or (minutes % 1).any():
        # Up to 1, they may be days.
        return bool(in_hours or (as_decimal and not as_minutes and hours.max() > 1))
    if in_hours and not (as_decimal or as_minutes):
        raise StreamdetError(
            f'{cells.file}, column "{cells.names[clock]}" may hold decimal hours, or hours and minutes. Write them '
            'like 13:30, or for minutes give a --time-format such as "%Y-%m-%d %H.%M".'
        )
    return as_decimal and not as_minutes


def _with_finer(cells: Cells, when: When, names: dict[int, str]) -> When:
    """With the columns of minutes, seconds, milliseconds and AM or PM, as far as the time lacks them."""
    head = replace(cells, frame=cells.frame.head(1000))
    is_reading = {"min": "max" in names.values(), "mm": "hh" not in names.values()}
    for ending, name, holding, mark, digits in _FINER:
        text = when.joined(head).text(when.first).drop_nulls()
        is_24_hours = mark == " " and text.str.contains(r"[ T](1[3-9]|2\d)(:|$)").any()  # Then PM is a shift.
        if is_24_hours or not mostly(text, ending):
            continue
        # These are delays, unless the times need them.
        is_reading |= dict.fromkeys(("ms", "seconds", "minutes"), text.n_unique() == len(text))
        for i in names:
            if i in when.columns or is_reading.get(names[i]) or not re.fullmatch(name, names[i]):
                continue
            if len(part := sample_of(head, i)) and mostly(part, holding):
                when = when.then(i, mark, digits)
                break
    return when


def _undated(cells: Cells, free: dict[int, Kind], elapsed: bool) -> int | None:
    """A column that only looks like Unix times must tick like a clock, and have no rival named as the time."""
    if named := [i for i in free if free[i] is Kind.ELAPSED]:
        return named[0] if elapsed else None
    ticking = (i for i in free if free[i] is Kind.TICKS)
    return next((i for i in ticking if not cells.named or _ticks(sample_of(cells, i))), None)


def _ticks(text: pl.Series) -> bool:
    return is_even(np.diff(values_of(text)), within=0.02)
