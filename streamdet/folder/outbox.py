"""The notices that wait for the outputs, beside the alarms, and how far each output has come in both."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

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

    def outputs(self) -> dict[str, Output]:
        rows = self._database.run("SELECT key, kind, cursor, notice FROM outputs")
        return {key: Output(kind, Place(*place)) for key, kind, *place in rows}

    def set_outputs(self, outputs: Mapping[str, Output]) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM outputs")
            self._database.insert("outputs", [(key, kind, *place) for key, (kind, place) in outputs.items()])
