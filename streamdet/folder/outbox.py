"""The notices that wait for the outputs, beside the alarms, and how far each output has come in both."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamdet.folder.alarms import AlarmLog
from streamdet.folder.database import Database
from streamdet.model.replies import Letter, Place


class Output(NamedTuple):
    kind: str
    place: Place


class OutboxLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def newest(self) -> int:
        return int(self._database.value("SELECT max(number) FROM notices") or 0)

    def add(self, letters: Sequence[Letter], keep: int) -> None:
        self._database.insert("notices", [(own["notice"], msgspec.msgpack.encode(own)) for own in letters])
        self._database.run("DELETE FROM notices WHERE number <= ?", self.newest - keep)

    def after(self, notice: int, most: int) -> list[Letter]:
        sql = "SELECT letter FROM notices WHERE number > ? ORDER BY number LIMIT ?"
        return list(map(msgspec.msgpack.decode, self._database.column(sql, notice, most)))

    def waiting(self, place: Place) -> int:
        alarms = self._database.value("SELECT count(*) FROM alarms WHERE cursor > ?", place.cursor)
        return int(alarms) + max(self.newest - place.notice, 0)

    def take_over(self, replaced: Database) -> None:
        """The outputs of a detector that this one replaces get a clear for every alarm that they may think open."""
        if not (outputs := OutboxLog(replaced).outputs()):
            return
        alarms = AlarmLog(replaced)
        places = sorted(own.place.cursor for own in outputs.values())
        clears = [
            own
            for own in alarms.after(places[0], -1)
            if own["state"] == "cleared" and own["id"] <= places[-1]
        ]
        for cursor, raised in enumerate(alarms.open(None, -1), alarms.settled + 1):
            raised.pop("features", None)
            now = time.time()
            clears.append(
                {**raised, "state": "cleared", "t": now, "score": 0.0, "cursor": cursor, "expired": True}
            )
        letters = [Letter(topic="alarm", message=own, cursor=0, notice=n) for n, own in enumerate(clears, 1)]
        self.add(letters, len(letters))
        self.set_outputs({key: Output(own.kind, Place(0, 0)) for key, own in outputs.items()})

    def has_subscribed(self, input: str) -> bool:
        """Note that an input has subscribed, and return whether it ever had before."""
        if not (before := self._database.fact(name := f"subscribed {input}")):
            self._database.set_fact(name, 1)
        return bool(before)

    def outputs(self) -> dict[str, Output]:
        rows = self._database.run("SELECT key, kind, cursor, notice FROM outputs")
        return {key: Output(kind, Place(*place)) for key, kind, *place in rows}

    def set_outputs(self, outputs: Mapping[str, Output]) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM outputs")
            self._database.insert("outputs", [(key, kind, *place) for key, (kind, place) in outputs.items()])
