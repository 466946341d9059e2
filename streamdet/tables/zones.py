"""What a wall clock showed, as Unix seconds. The rules are zoneinfo's, as they are wherever a time is shown.

polars has rules of its own, which may be older or newer. A wall time is in seconds since 1970 on that clock.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask

_EPOCH = datetime(1970, 1, 1)
_HOUR = 3600.0
_NEAR = 3 * _HOUR  # Far enough from a change of the clocks to see which way a file is going.

_PLACE = (
    r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|US|Etc)(?:/[A-Z][\w+-]*)+"
)
_SHORT = r"(?:[ECMPH]|A[KECW]|NZ)[SD]T|[CEW]ES?T|[BIJK]ST|MSK"
_OFFSET = r"([-+\u2212]?)(\d\d?)(?::?([0-5]\d)|(\.\d+))?"
ZONE = rf"^(?:{_PLACE}|{_SHORT}|Z|(?i:UTC|GMT)|(?i:UTC|GMT)? ?{_OFFSET})$"  # A cell that names one.
ZONE_IN_NAME = re.compile(
    rf"{_PLACE}|(?<![A-Z])(?:{_SHORT})(?![A-Za-z])|[-+]\d\d:\d\d"
    rf"|(?i:(?:(?<![a-z])|(?<=time|date)|(?<=stamp))(?:utc|gmt)(?: ?(?=[-+\u2212]){_OFFSET}|(?=time|date|[^a-z]|$)))"
)


def _rules_of(name: str, home: ZoneInfo) -> tzinfo | None:
    """Letters such as CST stand for several zones, so they are known only if the `home` zone uses them."""
    if re.fullmatch(_PLACE, name):
        try:
            return ZoneInfo(name)
        except KeyError, ValueError, OSError:
            return None
    if re.fullmatch(r"[-+]?\d{3}", name):  # Minutes, or hours and minutes?
        return None
    if found := re.fullmatch(f"(?i:UTC|GMT|Z)? ?(?:{_OFFSET})?", name):
        sign, hours, minutes, fraction = found.groups("")
        offset = timedelta(hours=float(f"0{hours}{fraction}"), minutes=int(minutes or 0))
        return timezone(offset if sign in "+" else -offset) if offset <= timedelta(hours=14) else None
    return home if name in (home.tzname(datetime(2024, month, 1)) for month in (1, 7)) else None


@dataclass
class _Walk:
    """One series on its way through a change of the clocks."""

    wall: float = np.inf
    rows: int = 0  # At that wall time.
    step: float = np.inf  # From the wall time before it,
    rows_before: int = 0  # which had this many.
    heading: int = 0  # In the repeated hour: 1 if the file runs oldest first, and -1 if newest first.
    second_pass: bool = False

    def is_late(self, wall: float, repeated_s: float) -> bool:
        """Take the next row, and say whether it is the later of the two instants that show this time.

        The second pass begins where time turns back, or where a series too slow to turn back stands still.
        """
        if abs(step := wall - self.wall) > _NEAR:
            step, self.rows, self.heading = np.inf, 0, 0
        if not repeated_s:
            self.heading = 0
        elif not self.heading:
            self.heading, self.second_pass = -1 if step < 0 else 1, False
        elif step:
            self.second_pass |= step * self.heading < 0
        else:
            self.second_pass |= self.step >= repeated_s and self.rows >= self.rows_before
        if step:
            self.wall, self.step, self.rows_before, self.rows = wall, abs(step), self.rows, 0
        self.rows += 1
        return bool(self.heading) and self.second_pass == (self.heading > 0)


class Zone:
    """Places one table's wall times, block after block and file after file."""

    def __init__(self, rules: tzinfo) -> None:
        self._rules = rules
        self._walks: dict[int, _Walk] = {}

    def instants(self, wall: Floats, series: NDArray[np.intp], days: Mask) -> tuple[Floats, Mask, Mask]:
        """Unix seconds; which times the clocks skipped; and which they repeated.

        `series` numbers the sequences that are interleaved. `days` are bare dates, which begin when they can.
        """
        t, skipped, repeated = wall.copy(), np.zeros(len(wall), bool), np.zeros(len(wall), bool)
        known = np.flatnonzero(~np.isnan(wall))
        hours, which = np.unique(wall[known] // _HOUR * _HOUR, return_inverse=True)
        before, after = self._offsets(hours - _NEAR), self._offsets(hours + _HOUR + _NEAR)
        t[known] -= before[which]
        near = known[(before != after)[which]]
        seconds, which = np.unique(np.floor(wall[near]), return_inverse=True)
        first = self._offsets(seconds)[which]
        change = first - self._offsets(seconds, fold=1)[which]
        change[days[near]] = 0
        t[near], skipped[near], repeated[near] = wall[near] - first, change < 0, change > 0
        rows = zip(near.tolist(), series[near].tolist(), wall[near].tolist(), change.tolist(), strict=True)
        opening: dict[int, list[int]] = {}  # The rows of each series that began in the repeated hour.
        for row, key, shown, repeated_s in rows:
            walk = self._walks.setdefault(key, _Walk())
            step = shown - walk.wall
            if late := walk.is_late(shown, max(repeated_s, 0)):
                t[row] += repeated_s
            if repeated_s > 0 and not late and (key in opening or abs(step) > _NEAR):
                opening.setdefault(key, []).append(row)
            elif (begun := opening.pop(key, [])) and not late and 0 < step <= _NEAR:
                # It has left that hour without turning back, so it began in the second pass.
                t[begun] = wall[begun] - self._offsets(wall[begun], fold=1)
        return t, skipped, repeated

    def _offsets(self, wall: Floats, fold: int = 0) -> Floats:
        shown = ((_EPOCH + timedelta(seconds=seconds)).replace(fold=fold) for seconds in wall.tolist())
        return np.array([(self._rules.utcoffset(time) or timedelta()).total_seconds() for time in shown])


class Zones:
    """The detector's zone, which is `home`, and those that a table names."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.tags: dict[str, int] = {}  # Numbers the series of a table in long form.
        self._named: dict[str, tzinfo | None] = {"": ZoneInfo(home)}
        self._zones: dict[tzinfo, Zone] = {}

    def find(self, name: str) -> Zone | None:
        """The home zone has the name ""."""
        if name not in self._named:
            self._named[name] = _rules_of(name, ZoneInfo(self.home))
        rules = self._named[name]
        return None if rules is None else self._zones.setdefault(rules, Zone(rules))
