"""Times as Unix seconds. The order of day and month comes from the file or the user, never a guess."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.calibration.times import LATEST_TIME
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import COMPACT, NUMBER, BadCells, Cells, distinct, is_missing, mostly
from streamdet.tables.numbers import Numbers
from streamdet.tables.spellings import Written, by_format, by_spelling, seconds_of
from streamdet.tables.zones import Zone, Zones
from streamdet.text import comes_twice

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIX_SECONDS = (4e8, 4e9)  # 1982 to 2096. No two units overlap in this range.
_EXCEL_DAYS = (30_000, 70_000)  # Likewise.
_DAY_S = 86_400
# For other counts: the seconds in a step, the count at 1970, and whether it is of UTC or of a wall clock.
_EPOCHS = {
    "excel": (_DAY_S, 25_569, False),
    "labview": (1, 2_082_844_800, True),
    "dotnet": (1e-7, 621_355_968e9, False),
}
_MONTH, _DAY = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_SHORT_COMPACT = rf"^(\d\d{_MONTH}{_DAY}|{_DAY}{_MONTH}\d\d)([01]\d|2[0-3])[0-5]\d$"
_ADVICE = (
    "is not a time. Write it like 2024-01-31 14:30:00, or give its spelling, such as "
    '--time-format "%d/%m/%Y %H:%M". Or check --time and --date-order.'
)


def unix_unit(value: float) -> str | None:
    """The unit in which a number is a likely Unix time."""
    return next((unit for unit in _PER_SECOND if _is_unix(np.array(value), unit)), None)


def _is_unix(values: Floats, unit: str) -> Mask:
    return (values >= _UNIX_SECONDS[0] * _PER_SECOND[unit]) & (values < _UNIX_SECONDS[1] * _PER_SECOND[unit])


def _only_looks_unix(values: Floats, unit: str) -> bool:
    """As do LabVIEW's seconds, which fall in 2090; .NET's ticks, in 1990; and 2403131310, in 2046."""
    seconds, different = np.median(values) / _PER_SECOND[unit], np.unique(values)
    if seconds > 3e9 or (unit == "ns" and seconds < 1e9):
        return True
    # A few true Unix times may spell a date by chance, but not many.
    telling = seconds > 2.1e9 or (len(different) >= 10 and np.ptp(different) >= 100)
    digits = pl.Series(different).cast(pl.String).str.strip_suffix(".0")
    return bool(telling) and digits.str.contains(_SHORT_COMPACT).all()


def parse_time(text: str, timezone: str, *, end: bool = False) -> float:
    """Unix seconds for a time that someone typed. As an `end`, a bare date is the last moment of that day."""
    cells = Cells("", ("",), True, pl.DataFrame([pl.Series([text.encode(errors="replace").decode()])]), [1])
    try:
        t = float(Times(DataChoices(), Zones(timezone), []).read(cells, 0, ends=np.array([end]))[0])
    except StreamdetError:
        t = np.nan
    if np.isnan(t) or (re.search(NUMBER, text) and text.count(".") < 2 and not unix_unit(t)):
        raise StreamdetError(
            f'"{text}" is not one certain time in {timezone}. '
            "Write it like 2024-01-31 14:30:00, 2024-01-31T14:30:00+01:00, or in Unix seconds."
        )
    if comes_twice(t, timezone) and (as_utc := parse_time(text, "UTC", end=end)) != t:
        shown = datetime.fromtimestamp(as_utc, UTC)
        first, second = (shown.replace(tzinfo=ZoneInfo(timezone), fold=n).isoformat(" ") for n in (0, 1))
        if not (end and as_utc % 86_400 > 86_399):  # A whole day ends with its last hour.
            raise StreamdetError(
                f'"{text}" comes twice in {timezone}, as the clocks go back. Write {first} or {second}.'
            )
    return t


class Times:
    """Reads one file's times, block after block, remembering how the file writes them."""

    def __init__(self, choices: DataChoices, zones: Zones, notes: list[str]) -> None:
        self._choices, self.zones, self._notes = choices, zones, notes
        self._orders: list[str] = [choices.date_order] if choices.date_order else ["dmy", "mdy"]
        self._unit: str | None = choices.time_unit
        self._unix: bool | None = None  # Whether its numbers are Unix times, once one has been seen.
        self._counted: bool | None = None  # Whether its times are numbers, once one has been read.
        self._numbers = Numbers(choices.decimal, None, notes)
        self._repeated_on = np.nan  # The last day on which the clocks were said to go back.

    def read(
        self, cells: Cells, column: int, series: NDArray[np.intp] | None = None, ends: Mask | None = None
    ) -> Floats:
        """Unix seconds, with NaN for a missing time.

        `series` numbers each row's source or tag. Among the `ends` of intervals, a bare date is its last moment.
        """
        written = self._written(cells, column)
        if (wild := np.abs(written.seconds) > LATEST_TIME / 2).any():
            complaint = (
                "is too far off to be a time. Correct the cell or leave it empty, or check --time-unit."
            )
            raise cells.fault(column, wild, complaint)
        day_ends = written.days & (False if ends is None else ends)
        t = written.seconds + _DAY_S * day_ends
        if (self.zones.home != "UTC" or cells.zones is not None) and not written.zoned.all():
            series = np.zeros(len(t), np.intp) if series is None else series
            for zone, (name, rows) in self._by_zone(cells, column, ~written.zoned).items():
                local, skipped, twice = zone.instants(np.where(rows, t, np.nan), series, written.days)
                if skipped.any():
                    complaint = f"never happened in {name}, where the clocks went forward."
                    raise cells.fault(column, skipped, f"{complaint} Check the detector's timezone setting.")
                if twice.any() and (day := t[twice][0] // _DAY_S) != self._repeated_on:
                    self._repeated_on = day
                    self._notes.append(
                        f"{cells.place(int(twice.argmax()))}: the clocks went back in {name}. "
                        "Times in the repeated hour were placed by their order in the file."
                    )
                t = np.where(rows, local, t)
        return np.asarray(t - 1e-6 * day_ends)

    def _by_zone(self, cells: Cells, column: int, local: Mask) -> dict[Zone, tuple[str, Mask]]:
        """Each zone's name, and its rows among those that are `local`."""
        names, codes = distinct(pl.Series([""]) if cells.zones is None else cells.zones)
        found: dict[Zone, tuple[str, Mask]] = {}
        for code, name in enumerate(names):
            rows = local & (codes == code)
            if zone := self.zones.find(name):
                found[zone] = name or self.zones.home, rows | found.get(zone, ("", False))[1]
            elif rows.any():
                raise BadCells(
                    f'{cells.place(int(rows.argmax()))}: the time is in "{name}", which is not {self.zones.home} '
                    "and not one certain zone. Write the zone like UTC-05:00 or America/New_York, or set the "
                    "detector's --timezone. A column that is no zone takes --ignore.",
                    column,
                    pl.Series(rows),
                )
        return found

    def _written(self, cells: Cells, column: int) -> Written:
        given = cells.column(column)
        if isinstance(given.dtype, pl.Datetime):
            return _uniform(seconds_of(given), zoned=given.dtype.time_zone is not None)
        text = cells.text(column)
        if given.dtype.is_float():
            text = text.str.strip_suffix(".0")
        sample = text.drop_nulls().head(1000)
        sample = sample.filter(~is_missing(sample))
        if form := self._choices.time_format:
            written = by_format(text, form)
            if not written.bad.any():
                return written
            # The format is saved for later files, and among those are our own exports.
            if not (np.isnan(written.seconds).all() and mostly(sample, r"^\d{4}-\d\d-\d\d[ T]\d\d:")):
                raise cells.fault(column, written.bad, f'does not fit --time-format "{form}".')
        if (counted := self._counted) is None:
            numeric = mostly(sample, NUMBER) and not mostly(sample, r"^\d+\.\d+\.\d|^\d{8} ")
            counted = numeric and bool(self._unit or not mostly(sample, COMPACT))
        written = self._from_numbers(cells, column) if counted else self._from_text(cells, column, text)
        if len(sample):
            self._counted = counted
        return written

    def _from_numbers(self, cells: Cells, column: int) -> Written:
        values = self._numbers.read(cells, [column])[:, 0]
        known = np.isfinite(values)
        values = np.where(known, values, np.nan)
        if not known.any():
            return _uniform(values, zoned=True)
        usual = float(np.quantile(values[known][:1000], 0.5, method="lower"))
        if self._unit is None and (unit := unix_unit(usual)):
            if _only_looks_unix(values[known][:1000], unit):
                complaint = (
                    f"is unlikely as a Unix time. Give --time-unit {unit} if it is one, --time-unit labview or "
                    "dotnet, or a --time-format such as %y%m%d%H%M. If it is no time, --ignore the column."
                )
                raise cells.error(column, known, complaint)
            self._unit = unit
        if self._unit is None:
            if _EXCEL_DAYS[0] <= usual < _EXCEL_DAYS[1] or usual >= 19_000_101:
                complaint = "could be a time in several units. Give --time-unit or --time-format."
                raise cells.error(column, known, complaint)
            self._unit = "s"
            self._notes.append(f'Took "{cells.names[column]}" as seconds. If not, give --time-unit.')
        if self._unit in _EPOCHS:
            step_s, at_1970, zoned = _EPOCHS[self._unit]
            seconds, days = (values - at_1970) * step_s, step_s == _DAY_S and not (values[known] % 1).any()
            return _uniform(seconds if zoned else np.rint(seconds * 1000) / 1000, zoned=zoned, days=days)
        if self._unix is None:
            self._unix = unix_unit(usual) == self._unit
            if not self._unix and (unit := unix_unit(usual)):
                self._notes.append(
                    f'{cells.file}: read "{cells.names[column]}" in {self._unit}, though it looks like Unix '
                    f"times in {unit}. If it is, give --time-unit {unit}."
                )
        odd = known & (_is_unix(values, self._unit) != self._unix)
        if self._choices.time_unit:  # The user vouches for all but a Unix time in another unit.
            odd &= self._unix & np.any([_is_unix(values, unit) for unit in _PER_SECOND], axis=0)
        if odd.any():
            others = f"Unix times in {self._unit}" if self._unix else "elapsed seconds"
            complaint = (
                f"does not fit the other times, which are {others}. Correct the cell or leave it empty."
            )
            raise cells.fault(column, odd, complaint)
        return _uniform(values / _PER_SECOND[self._unit], zoned=True)

    def _from_text(self, cells: Cells, column: int, text: pl.Series) -> Written:
        readings = {}
        for order in self._orders:
            written = readings[order] = by_spelling(text, order)
            if not written.ordered and not written.bad.any():
                return written
        fitting = [order for order, reading in readings.items() if not reading.bad.any()]
        if not fitting:
            raise cells.fault(column, min((r.bad for r in readings.values()), key=np.count_nonzero), _ADVICE)
        written = readings[fitting[0]]
        if (differ := np.abs(written.seconds - readings[fitting[-1]].seconds) > 0).any():
            raise cells.error(
                column, differ, "may be day first or month first. Give --date-order dmy or --date-order mdy."
            )
        if len(fitting) < len(self._orders):
            # 24/03/13 and 24/03/14 fit with the day first too, as days a year apart.
            rival = by_spelling(text, "ymd")
            if not rival.bad.any() and 2 * _span(rival) < _span(written):
                complaint = f"may be year first. Give --date-order ymd or --date-order {fitting[0]}."
                raise cells.error(column, ~np.isnan(rival.seconds), complaint)
            self._notes.append(
                f"{cells.file}: read dates in the order {fitting[0]}. If not, give --date-order."
            )
        self._orders = fitting
        return written


def _uniform(seconds: Floats, *, zoned: bool, days: bool = False) -> Written:
    n = len(seconds)
    return Written(seconds, np.full(n, zoned), np.full(n, days), np.zeros(n, bool))


def _span(written: Written) -> float:
    return float(np.nanmax(written.seconds) - np.nanmin(written.seconds))
