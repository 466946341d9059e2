"""Times as Unix seconds. The order of day and month comes from the file or the user, never a guess."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import NUMBER, Cells, is_missing
from streamdet.tables.numbers import Numbers

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIX_SECONDS = (4e8, 4e9)  # 1982 to 2096. No two units overlap in this range.
_EXCEL_DAYS = (30_000, 70_000)  # Likewise.
_EXCEL_1970 = 25_569

_PLAIN_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d %Y"]
_PLAIN_DATES += ["%d-%B-%y", "%d %B %y", "%d/%B/%Y"]
_ORDERED_DATES = {
    "dmy": ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
    "mdy": ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
    "ymd": ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d"],
}
_CLOCKS = [" %H:%M:%S", "T%H:%M:%S", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", "T%H%M%S"]
_CLOCKS += [" %I:%M:%S%.f %p", " %I:%M %p"]
_ADVICE = "is not a time. Write it like 2024-01-31 14:30:00."


def unix_unit(value: float) -> str | None:
    """The unit in which a number is a likely Unix time."""
    return next((u for u, n in _PER_SECOND.items() if _UNIX_SECONDS[0] <= value / n < _UNIX_SECONDS[1]), None)


def parse_time(text: str, timezone: str) -> float:
    """Unix seconds for a time that someone typed: a date with or without a clock and zone, or Unix time."""
    cells = Cells("", ("",), True, pl.DataFrame([pl.Series([text.encode(errors="replace").decode()])]), [1])
    try:
        t = float(Times(DataChoices(), timezone, []).read(cells, 0)[0])
    except StreamdetError:
        t = np.nan
    if np.isnan(t) or (re.search(NUMBER, text) and text.count(".") < 2 and not unix_unit(t)):
        raise StreamdetError(
            f'"{text}" is not one certain time in {timezone}. '
            "Write it like 2024-01-31 14:30:00, 2024-01-31T14:30:00+01:00, or in Unix seconds."
        )
    return t


class Times:
    """Reads one file's times, block after block, remembering how the file writes them."""

    def __init__(self, choices: DataChoices, timezone: str, notes: list[str]) -> None:
        self._orders: list[str] = [choices.date_order] if choices.date_order else ["dmy", "mdy"]
        self._unit: str | None = choices.time_unit
        self._numbers = Numbers(choices.decimal)
        self._timezone = timezone
        self._notes = notes
        self._last = -np.inf

    def read(self, cells: Cells, column: int) -> NDArray[np.float64]:
        """Unix seconds, with NaN for a missing time."""
        given = cells.column(column)
        if isinstance(given.dtype, pl.Datetime):
            return _seconds(given) if given.dtype.time_zone else self._localise(cells, column, given)
        if given.dtype.is_numeric():
            return self._from_numbers(cells, column)
        text = cells.text(column)
        first = text.head(1000).filter(~is_missing(text.head(1000))).head(1)
        if first.str.contains(NUMBER).any() and not first.str.contains(r"^\d+\.\d+\.\d+$").any():
            return self._from_numbers(cells, column)
        stamps, zoned = self._from_text(cells, column, text)
        t = _seconds(stamps)
        if not zoned.all():
            t = np.where(zoned, t, self._localise(cells, column, stamps.scatter(np.flatnonzero(zoned), None)))
        return t

    def _from_numbers(self, cells: Cells, column: int) -> NDArray[np.float64]:
        values = self._numbers.read(cells, [column])[:, 0]
        known = np.isfinite(values)
        if not known.any():
            return np.full(len(values), np.nan)
        first = values[known][0]
        self._unit = self._unit or unix_unit(first)
        if self._unit is None:
            if _EXCEL_DAYS[0] <= first < _EXCEL_DAYS[1] or first >= 19_000_101:
                raise cells.error(column, known, "could be a time in several units. Give --time-unit.")
            self._unit = "s"
            self._notes.append(f'Took "{cells.names[column]}" as seconds. If not, give --time-unit.')
        values = np.where(known, values, np.nan)
        if self._unit != "excel":
            return values / _PER_SECOND[self._unit]
        if (wild := np.abs(values) > 1e6).any():
            raise cells.error(column, wild, "is not a spreadsheet's date. Check --time-unit.")
        milliseconds = pl.Series(np.rint((values - _EXCEL_1970) * 86_400_000), nan_to_null=True)
        return self._localise(cells, column, (milliseconds.cast(pl.Int64) * 1000).cast(pl.Datetime("us")))

    def _from_text(self, cells: Cells, column: int, text: pl.Series) -> tuple[pl.Series, NDArray[np.bool_]]:
        """The times as written, and which of them had a zone and so are now in UTC."""
        readings = {}
        for order in self._orders:
            stamps, zoned, bad, ordered = _parse(text, order)
            readings[order] = (stamps, zoned, bad)
            if not ordered and not bad.any():
                return stamps, zoned
        fitting = [order for order, (_, _, bad) in readings.items() if not bad.any()]
        if not fitting:
            furthest = max((bad for _, _, bad in readings.values()), key=lambda bad: bad.arg_true()[0])
            raise cells.error(column, furthest, f"{_ADVICE} Or check --time and --date-order.")
        stamps, zoned, _ = readings[fitting[0]]
        if (differ := stamps != readings[fitting[-1]][0]).any():
            raise cells.error(
                column, differ, "may be day first or month first. Give --date-order dmy or --date-order mdy."
            )
        if len(fitting) < len(self._orders):
            self._notes.append(f"{cells.file}: read dates in the order {fitting[0]}, the only one that fits.")
        self._orders = fitting
        return stamps, zoned

    def _localise(self, cells: Cells, column: int, stamps: pl.Series) -> NDArray[np.float64]:
        if self._timezone == "UTC":
            return _seconds(stamps)
        try:
            early = stamps.dt.replace_time_zone(self._timezone, ambiguous="earliest", non_existent="null")
            late = stamps.dt.replace_time_zone(self._timezone, ambiguous="latest", non_existent="null")
        except pl.exceptions.PolarsError:
            raise StreamdetError(f'The time zone "{self._timezone}" is unknown. Try Europe/Paris.') from None
        if (skipped := early.is_null() & stamps.is_not_null()).any():
            complaint = f"never happened in {self._timezone}, where the clocks went forward."
            raise cells.error(column, skipped, f"{complaint} Check the detector's timezone setting.")
        t, later = _seconds(early).copy(), _seconds(late)
        twice = np.flatnonzero(later > t)
        for row in twice:  # The hour that the clocks repeat: the second pass begins where time steps back.
            if t[row] < (t[row - 1] if row else self._last) <= later[row]:
                t[row] = later[row]
        self._last = t[-1]
        if len(twice):
            self._notes.append(
                f"{cells.place(twice[0])}: the clocks went back in {self._timezone}. "
                "Times in the repeated hour were placed by their order in the file."
            )
        return t


def _seconds(stamps: pl.Series) -> NDArray[np.float64]:
    return np.asarray(stamps.dt.epoch("us").to_numpy() / 1e6)


def _formats(order: str) -> Iterator[tuple[str, bool]]:
    for date in _PLAIN_DATES + _ORDERED_DATES[order]:
        for clock in ["", *_CLOCKS, *(f"{clock}%#z" for clock in _CLOCKS)]:
            yield date + clock, date not in _PLAIN_DATES


def _apply(text: pl.Series, form: str) -> pl.Series:
    stamps = text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)
    return stamps.set(stamps.dt.epoch("d") < -100_000, None)  # %Y would take "24" for the year 24.


def _parse(text: pl.Series, order: str) -> tuple[pl.Series, NDArray[np.bool_], pl.Series, bool]:
    """Times; which had a zone; which cells are not times; and whether `order` was needed.

    The first unread cell picks a format for all that are left, since spreadsheets mix a few in one column.
    """
    stamps = pl.Series(dtype=pl.Datetime("us")).extend_constant(None, len(text))
    zoned, ordered, unread = np.zeros(len(text), bool), False, text.is_not_null()
    tidied = False
    while unread.any():
        cell = text.slice(unread.arg_max() or 0, 1)
        formats = _formats(order) if tidied else ((f"%Y-%m-%d{clock}", False) for clock in _CLOCKS)
        form, needs_order = next((f for f in formats if _apply(cell, f[0])[0] is not None), (None, False))
        if form is not None:
            found = _apply(text, form)
            zoned |= (unread & found.is_not_null()).to_numpy() & form.endswith("z")
            stamps, ordered = found.zip_with(unread, stamps), ordered or needs_order
        elif tidied:
            break
        if not tidied and stamps.has_nulls():  # Most files are plain ISO 8601, and never need this.
            text = text.set(is_missing(text), None).str.normalize("NFKC").str.replace(r" ?(UTC|GMT)$", "Z")
            text = text.str.replace(r"(:\d\d),(\d)", "$1.$2").str.replace_all(r",? +", " ")
        tidied, unread = True, stamps.is_null() & text.is_not_null()
    return stamps, zoned, unread, ordered
