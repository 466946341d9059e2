"""What people have done about alarms: a record of who did what, the shelves, and the reminders that are due."""

from collections.abc import Iterable
from typing import NamedTuple, cast

from streamdet.folder.database import AMONG, Database, listed
from streamdet.model.replies import Action, Shelf

_ACTION = "t", "by", "what", "alarm", "source", "detail"


class Withheld(NamedTuple):
    """A shelf holds back the alarms that were raised after the cursor `first`, up to the cursor `last`."""

    source: str
    first: int
    last: int | None  # None while it lasts.


class DeskLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, action: Action, keep: int) -> None:
        values = (dict(action)[name] for name in _ACTION)
        number = self._database.append("actions", None, *values)
        self._database.run("DELETE FROM actions WHERE number <= ?", number - keep)

    def actions(self, alarms: Iterable[int]) -> list[Action]:
        """All that was done about those alarms, oldest first."""
        return self._actions(f"alarm {AMONG} ORDER BY number", listed(alarms))

    def about(self, source: str, most: int) -> list[Action]:
        """The newest actions that concern a source, oldest first."""
        return self._actions("source = ? ORDER BY number DESC LIMIT ?", source, most)[::-1]

    def acknowledgements(self, alarms: Iterable[int]) -> list[Action]:
        """The first acknowledgement of each alarm."""
        firsts = (
            f"SELECT min(number) FROM actions WHERE alarm {AMONG} AND what = 'acknowledge' GROUP BY alarm"
        )
        return self._actions(f"number IN ({firsts})", listed(alarms))

    def _actions(self, clause: str, *values: object) -> list[Action]:
        rows = self._database.run(
            f"SELECT t, who, what, alarm, source, detail FROM actions WHERE {clause}", *values
        )
        return [cast(Action, dict(zip(_ACTION, row, strict=True))) for row in rows]

    def shelves(self) -> list[Shelf]:
        """The shelves that have not been ended, the soonest to end first."""
        rows = self._database.run("SELECT source, until, who FROM shelves WHERE last IS NULL ORDER BY until")
        return [Shelf(source=source, until=until, by=by) for source, until, by in rows]

    def shelve(self, shelf: Shelf, cursor: int) -> None:
        """A source that is shelved already keeps its `first`."""
        database, values = self._database, (shelf["source"], shelf["until"], shelf["by"])
        database.run("UPDATE shelves SET until = ?2, who = ?3 WHERE source = ?1 AND last IS NULL", *values)
        if not database.value("SELECT changes()"):
            database.append("shelves", *values, cursor, None)

    def unshelve(self, source: str, cursor: int) -> int:
        """Return the shelf's `first`."""
        database, own = self._database, "source = ?1 AND last IS NULL"
        first = database.value(f"SELECT first FROM shelves WHERE {own}", source)
        database.run(f"UPDATE shelves SET last = ?2 WHERE {own}", source, cursor)
        database.run("DELETE FROM shelves WHERE last = first OR last < (SELECT min(cursor) FROM alarms)")
        return int(first)

    def withheld(self, after: int) -> list[Withheld]:
        """The shelves that reach past that cursor."""
        rows = self._database.run(
            "SELECT source, first, last FROM shelves WHERE last IS NULL OR last > ?", after
        )
        return list(map(Withheld._make, rows))

    def remind(self, alarms: Iterable[int], at: float | None) -> None:
        """Set when those alarms are next due a reminder. None means never."""
        self._database.insert("reminders", [(alarm, at) for alarm in alarms])
        self._database.run("DELETE FROM reminders WHERE alarm NOT IN (SELECT id FROM open_alarms)")

    def reminders(self, now: float) -> tuple[list[int], list[int]]:
        """The open alarms that have no time for a reminder yet, and those whose time has come."""
        rows = self._database.run(
            "SELECT id, alarm FROM open_alarms LEFT JOIN reminders ON alarm = id WHERE (alarm IS NULL OR at <= ?) "
            "AND source NOT IN (SELECT source FROM shelves WHERE last IS NULL)",
            now,
        )
        return [id for id, known in rows if not known], [id for id, known in rows if known]
