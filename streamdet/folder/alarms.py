"""The stored alarms, in the order of their cursors."""

import zlib
from collections.abc import Iterable, Sequence

import msgspec

from streamdet.errors import StreamdetError
from streamdet.folder.database import AMONG, Database, listed
from streamdet.model.events import Alarm
from streamdet.stream.episodes import Episodes


class AlarmLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def settled(self) -> int:
        """Every raise and clear before this position of the history is stored."""
        return int(self._database.fact("settled"))

    @property
    def may_have_served(self) -> bool:
        """False only for a store from format 1 that has never had a sample."""
        return self._database.fact("settled", None) is not None

    def last_up_to(self, cursor: int) -> int:
        """The last cursor given out that is not after `cursor`. Among pruned alarms, that is `cursor` itself."""
        following = self.after(cursor, 1)
        newest = (
            following[0]["previous"] if following else self._database.value("SELECT max(cursor) FROM alarms")
        )
        return min(cursor, newest or 0)

    def episodes(self) -> Episodes:
        open_alarms = dict(self._database.run("SELECT source, id FROM open_alarms"))
        return Episodes(open_alarms, self._database.value("SELECT max(cursor) FROM alarms") or 0)

    def add(self, alarms: Sequence[Alarm], packed: Sequence[bytes], settled: int) -> None:
        database = self._database
        latest = {alarm["source"]: alarm for alarm in alarms}.values()
        with database.transaction():
            rows = [
                (a["cursor"], a["id"], _sealed(data), a["source"], a["t"], a.get("kind"))
                for a, data in zip(alarms, packed, strict=True)
            ]
            database.insert("alarms", rows)
            database.insert("open_alarms", [(a["source"], a["id"]) for a in latest if a["state"] == "raised"])
            cleared = [alarm["source"] for alarm in latest if alarm["state"] == "cleared"]
            marks = ",".join("?" * len(cleared))
            database.run(f"DELETE FROM open_alarms WHERE source IN ({marks})", *cleared)
            database.set_fact("settled", settled)

    def set_open(self, open_alarms: dict[str, int]) -> None:
        self._database.run("DELETE FROM open_alarms")
        self._database.insert("open_alarms", list(open_alarms.items()))

    def prune(self, keep: int) -> None:
        """Keep the newest `keep` raises and clears, and the raise of every open alarm."""
        self._database.run(
            "DELETE FROM alarms WHERE cursor < (SELECT cursor FROM alarms ORDER BY cursor DESC LIMIT 1 OFFSET ?) "
            "AND cursor NOT IN (SELECT id FROM open_alarms)",
            keep - 1,
        )

    def after(self, cursor: int, most: int) -> list[Alarm]:
        return self._select("WHERE cursor > ? ORDER BY cursor LIMIT ?", cursor, most)

    def at(self, cursors: Iterable[int]) -> dict[int, Alarm]:
        return {alarm["cursor"]: alarm for alarm in self._select(f"WHERE cursor {AMONG}", listed(cursors))}

    def raised_between(self, start: int, stop: int) -> list[int]:
        """The ids of the alarms that the samples at those positions raised."""
        sql = "SELECT cursor FROM alarms WHERE cursor > ? AND cursor <= ? AND id = cursor"
        return self._database.column(sql, start, stop)

    def newest(self, most: int) -> list[Alarm]:
        return self._select("ORDER BY cursor DESC LIMIT ?", most)[::-1]

    def open(self, source: str | None, most: int) -> list[Alarm]:
        ids = "SELECT id FROM open_alarms WHERE ?1 IS NULL OR source = ?1"
        return self._select(f"WHERE cursor IN ({ids}) ORDER BY cursor LIMIT ?2", source, most)

    def open_count(self) -> int:
        return int(self._database.value("SELECT count(*) FROM open_alarms"))

    def episode(self, id: int) -> tuple[Alarm, Alarm | None]:
        """Its raise and, unless it is open, its clear."""
        clear = "SELECT cursor FROM alarms WHERE id = ?1 AND id != cursor"
        found = self._select(f"WHERE cursor IN (?1, ({clear})) AND id = ?1 ORDER BY cursor", id)
        if not found or found[0]["state"] != "raised":
            raise StreamdetError(
                f"There is no stored alarm {id}. `streamdet alarms DIR` lists them.", "no_match"
            )
        return found[0], found[1] if found[1:] else None

    def _select(self, clause: str, *values: object) -> list[Alarm]:
        rows = self._database.run(f"SELECT alarm FROM alarms {clause}", *values)
        if any(_sealed(alarm[:-4]) != alarm for (alarm,) in rows):
            raise self._database.damaged("an alarm's checksum is wrong")
        return [msgspec.msgpack.decode(alarm[:-4]) for (alarm,) in rows]


def _sealed(data: bytes) -> bytes:
    """SQLite checks its own structure, and not the bytes of a value."""
    return data + zlib.crc32(data).to_bytes(4)
