"""Which columns say when a row was taken. A column named as the time wins, and no part of a time is dropped."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import polars as pl

from streamdet.tables.cells import Cells, words
from streamdet.tables.kinds import TIME_NAME, TIME_WORD, Kind, is_even, kind_of, sample_of, values_of

_CLOCK_NAME = re.compile(r"(local |utc )?(time|hour|hr|(uhr)?zeit|heure|hora)( utc| of day| ending)?")
_PARTS = ("year", "month", "day", "hour", "minute", "second")


@dataclass(frozen=True)
class When:
    """One column of times; a date and a time of day; or a year, a month, a day and so on."""

    columns: tuple[int, ...]
    digits: int = 0  # Of a time of day such as 830, which has lost its leading zeros.

    def joined(self, cells: Cells) -> Cells:
        """With the whole time in the first of the columns."""
        if len(self.columns) == 1:
            return cells
        text, *parts = (cells.text(i).str.strip_suffix(".0") for i in self.columns)
        if len(parts) == 1:
            text = text.str.replace(r"[ T]00:00(:00(\.0+)?)?$", "") + " " + parts[0].str.zfill(self.digits)
        else:
            for mark, part in zip("-- ::", parts, strict=False):
                text = text + mark + part.str.zfill(2)
        name = cells.column(self.columns[0]).name
        return replace(cells, frame=cells.frame.with_columns(text.alias(name)))


def find_when(cells: Cells, free: dict[int, Kind], given: int | None, *, elapsed: bool) -> When | None:
    """The time, among the `free` columns unless it is `given`. If `elapsed`, one with no date will do."""
    names = {i: words(cells.names[i]) for i in (*free, given) if i is not None}
    by_name = {name: i for i, name in names.items()}
    parts = tuple(by_name[part] for part in takewhile(by_name.__contains__, _PARTS))
    clocks = [i for i in free if _CLOCK_NAME.fullmatch(names[i]) and free[i] not in (Kind.TIMES, Kind.EMPTY)]
    clocks = [i for i in free if free[i] is Kind.CLOCKS] + clocks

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
    if len(parts) >= 3 and time in (None, parts[0]):
        return When(parts)
    if time is None:
        time = _undated(cells, free, elapsed)
    if time is None:
        return None
    clock = next((i for i in clocks if i != time), None)
    if clock is None or kind_of(cells, time) is not Kind.DATES:
        return When((time,))
    return with_clock(cells, time, clock)


def with_clock(cells: Cells, date: int, clock: int) -> When:
    text = cells.text(clock).str.strip_suffix(".0")
    longest = max(text.filter(text.str.contains(r"^\d+$")).str.len_chars().unique(), default=0)
    return When((date, clock), longest + longest % 2)


def _undated(cells: Cells, free: dict[int, Kind], elapsed: bool) -> int | None:
    """A column that only looks like Unix times must tick like a clock, and have no rival named as the time."""
    if named := [i for i in free if free[i] is Kind.ELAPSED]:
        return named[0] if elapsed else None
    ticking = (i for i in free if free[i] is Kind.TICKS)
    return next((i for i in ticking if not cells.named or _ticks(sample_of(cells, i))), None)


def _ticks(text: pl.Series) -> bool:
    return is_even(np.diff(values_of(text)), within=0.02)
