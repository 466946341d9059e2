"""Which columns of a maintenance log hold its starts, and which its ends. No time of day is passed over."""

import re
from dataclasses import dataclass, replace

import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, words
from streamdet.tables.kinds import Kind, kind_of
from streamdet.tables.when import DURATION, When, find_when
from streamdet.tables.zones import ZONE_IN_NAME
from streamdet.text import quoted

_SIDES = "start|started|from|begin|began", "end|ended|to|stop|stopped|until|finish|finished"
_DATE_PART = "date|year|month|day"
_ZONE_PART = "tz|time ?zone|utc offset"
_PART = rf"{_DATE_PART}|{_ZONE_PART}|date ?time|time( of day| ?stamp)?|at|clock|hhmm|hour|hr|min(ute)?|sec(ond)?|am ?pm"


@dataclass(frozen=True)
class Side:
    """The columns of the starts, or of the ends, as a table of their own."""

    cells: Cells
    when: When
    last: int  # The column of the log that an error names.

    def text(self) -> pl.Series:
        return self.when.joined(self.cells).text(self.when.first)

    def date(self) -> pl.Series:
        parts = tuple(part for part in self.when.parts if part[1] == "-")
        return replace(self, when=replace(self.when, parts=parts)).text()

    def zones(self, other: Side) -> pl.Series:
        """A zone that only one side names is that of both."""
        side = other if self.when.zone is None else self
        zone = side.when.zone
        return side.cells.text(zone) if isinstance(zone, int) else pl.Series([zone or ""] * len(side.cells))


def find_sides(cells: Cells, choices: DataChoices) -> tuple[Side, Side]:
    """A column is a side's if its name says so, or if it is the first or second of two such as "Time"."""
    ignored = {cells.require(name, "for --ignore") for name in choices.ignore}
    names = {
        i: words(ZONE_IN_NAME.sub(" ", name) if i not in ignored else "")
        for i, name in enumerate(cells.names)
    }
    bare: dict[str, list[int]] = {}
    for i, name in names.items():
        if found := re.fullmatch(rf"({_PART}) ?\d?", name):
            bare.setdefault(found[1], []).append(i)
    once = {columns[0]: part for part, columns in bare.items() if len(columns) == 1}
    shared = {i: part for i, part in once.items() if re.fullmatch(_DATE_PART, part)}
    sides, used = [], set(ignored)
    for place, side in enumerate(_SIDES):
        pattern = f"(?:(?P<before>{_PART}) ?)?(?:{side}) ?(?P<after>{_PART})?( local)?"
        matches = {i: re.fullmatch(pattern, name) for i, name in names.items()}
        own = {i: found["after"] or found["before"] or "" for i, found in matches.items() if found}
        if not own:
            raise StreamdetError(
                f'{cells.file} needs the columns "start" and "end" (or "from" and "to", or "stop"). '
                f"It has {quoted(cells.names)}."
            )
        own |= {columns[place]: part for part, columns in bare.items() if len(columns) == 2}
        kinds = {i: kind_of(_renamed(cells, {i: "time"}), 0) for i in own}
        own = {
            i: "date" if kinds[i] is Kind.DATES else "time" if own[i] in ("", "at") else own[i] for i in own
        }
        dates = {i: part for i, part in own.items() if re.fullmatch(_DATE_PART, part)}
        whole = Kind.TIMES in kinds.values() or set(kinds.values()) == {Kind.EMPTY}
        shared = dates or shared  # An end with no date has its start's.
        beside = {i: part for i, part in once.items() if re.fullmatch(_ZONE_PART, part)}
        columns = own | beside | ({} if whole or choices.time_unit else shared)
        table = _renamed(cells, columns)
        free = {i: kind_of(table, i) for i in range(len(columns))}
        when = find_when(table, free, None, choices, elapsed=True) or When(0)
        taken = [list(columns)[i] for i in when.columns]
        used |= {*taken, *(own if whole else (i for i in own if kinds[i] is Kind.EMPTY))}
        sides.append(Side(table, when, next((i for i in reversed(taken) if i in own), taken[0])))
        if lost := [i for i in own if i not in used]:
            raise _unplaced(cells, lost[0])
    if any(not side.when.parts and kind_of(side.cells, side.when.first) is Kind.DATES for side in sides):
        for i in names.keys() - used:
            if kind_of(cells, i) is Kind.CLOCKS and not DURATION.search(names[i]):
                raise _unplaced(cells, i)
    return sides[0], sides[1]


def _renamed(cells: Cells, parts: dict[int, str]) -> Cells:
    """These columns alone, under the names of their parts and with any zone that their headers give."""
    zones = (ZONE_IN_NAME.search(cells.names[i]) for i in parts)
    names = (part + (f" {zone[0]}" if zone else "") for part, zone in zip(parts.values(), zones, strict=True))
    return replace(cells, names=tuple(names), frame=cells.frame[:, list(parts)])


def _unplaced(cells: Cells, column: int) -> StreamdetError:
    return StreamdetError(
        f'{cells.file}: cannot tell what "{cells.names[column]}" adds to the start or the end. Name the columns like '
        '"Start date" and "Start time", or write each end in one cell, or --ignore this one.'
    )
