"""The samples that have outlived the history's ring. Each table drops its oldest to stay within its room."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamdet.folder.database import AMONG, Database, listed
from streamdet.stream.archive import Kept, record_type

_PAGE, _ROW_BYTES = 4096, 1 << 17


class Archive:
    def __init__(self, database: Database, features: int) -> None:
        self._database, self._type = database, record_type(features)

    @property
    def reached(self) -> int:
        """Every position before this one has been considered."""
        return int(self._database.fact("archived"))

    @property
    def bytes(self) -> int:
        return _PAGE * sum(
            int(self._database.fact(f"{table} pages")) for table in ("archive", "alarm_samples")
        )

    def add(
        self,
        runs: Sequence[tuple[str, Kept]],
        alarms: Sequence[tuple[int, Kept]],
        reached: int,
        rooms: Sequence[int],
    ) -> None:
        """`rooms` are in bytes, for the runs and for the alarms."""
        rows = [
            (None, source, float(own["t"].min()), float(own["t"].max()), own.tobytes())
            for source, whole in runs
            for own in np.array_split(whole, -(-whole.nbytes // _ROW_BYTES))
            if len(own)
        ]
        with self._database.transaction():
            self._fill("archive", rows, rooms[0])
            self._fill("alarm_samples", [(id, own.tobytes()) for id, own in alarms], rooms[1])
            self._database.set_fact("archived", reached)

    def between(self, source: str, start: float, end: float) -> Kept:
        """A source's samples in that time, and some on each side of it, in order of arrival."""
        own = "SELECT number FROM archive WHERE source = ?1 AND"
        numbers = (
            f"{own} last_t >= ?2 AND first_t <= ?3 "
            f"UNION SELECT * FROM ({own} last_t < ?2 ORDER BY last_t DESC LIMIT 1) "
            f"UNION SELECT * FROM ({own} last_t > ?3 AND first_t > ?3 ORDER BY last_t LIMIT 1)"
        )
        return self._kept(
            f"SELECT samples FROM archive WHERE number IN ({numbers}) ORDER BY number", source, start, end
        )

    def spread(self, source: str, start: float, end: float, most_bytes: int) -> tuple[Kept, bool]:
        """The runs that overlap that time, thinned evenly to about `most_bytes`; and whether that is all of them."""
        sql = "SELECT json_group_array(number), total(length(samples)) FROM archive "
        [(numbers, size)] = self._database.run(
            f"{sql} WHERE source = ? AND last_t >= ? AND first_t <= ?", source, start, end
        )
        chosen = msgspec.json.decode(numbers)[:: (step := 1 + int(size) // most_bytes)]
        return self._kept(f"SELECT samples FROM archive WHERE number {AMONG}", listed(chosen)), step == 1

    def extent(self, source: str) -> list[float]:
        """The times of a source's oldest and newest samples; empty if it has none."""
        [ends] = self._database.run("SELECT min(first_t), max(last_t) FROM archive WHERE source = ?", source)
        return [t for t in ends if t is not None]

    def around(self, alarm: int) -> Kept:
        return self._kept("SELECT samples FROM alarm_samples WHERE number = ?", alarm)

    def oldest(self, source: str | None) -> float | None:
        """The time of the sample that was archived first."""
        first = "SELECT min(number) FROM archive" + ("" if source is None else " WHERE source = ?")
        sql = f"SELECT first_t FROM archive WHERE number = ({first})"
        found: float | None = self._database.value(sql, *([] if source is None else [source]))
        return found

    def _kept(self, sql: str, *values: Any) -> Kept:
        return np.frombuffer(b"".join(self._database.column(sql, *values)), self._type)

    def _fill(self, table: str, rows: Sequence[Sequence[Any]], room: int) -> None:
        """Add rows, then drop the oldest until the table fits in `room`. Its size is the pages that it really uses."""
        database = self._database
        others = self._pages_in_use() - database.fact(f"{table} pages")
        database.insert(table, rows)
        while (pages := self._pages_in_use() - others) * _PAGE > room:
            oldest = database.run(f"SELECT number, length(samples) FROM {table} ORDER BY number LIMIT 1000")
            if not len(sizes := np.array([*oldest], np.int64)):
                break
            # Half of the excess at a time, since a row takes more room than its samples.
            enough = min(sizes[:, 1].cumsum().searchsorted((pages * _PAGE - room) // 2), len(sizes) - 1)
            database.run(f"DELETE FROM {table} WHERE number <= ?", int(sizes[enough, 0]))
        database.set_fact(f"{table} pages", max(pages, 0))

    def _pages_in_use(self) -> int:
        return int(self._database.value("PRAGMA page_count") - self._database.value("PRAGMA freelist_count"))
