"""The stored versions, of which the newest serves, and the log of every attempt to make one."""

from functools import partial

import msgspec
import numpy as np

from streamdet.calibration import codec
from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.model import packing
from streamdet.model.deployment import Deployment
from streamdet.model.events import Attempt
from streamdet.model.settings import Method
from streamdet.model.version import Scope, Version

_LOG_ENTRIES = 10_000


class Versions:
    def __init__(self, database: Database) -> None:
        self._database, self._column = database, database.column
        self._blob_named = partial(database.value, "SELECT data FROM blobs WHERE name = ?")

    def numbers(self) -> list[int]:
        return self._column("SELECT number FROM versions ORDER BY number")

    def get(self, number: int | None = None, anchors: bool = False) -> Version:
        with self._database.transaction():
            kept = self.numbers()
            if (number := max(kept, default=0) if number is None else number) not in kept:
                raise StreamdetError(
                    f"There is no version {number}. Those kept are {', '.join(map(str, kept)) or 'none'}.",
                    "no_match",
                )
            manifest = self._database.value("SELECT manifest FROM versions WHERE number = ?", int(number))
            return packing.unpack(manifest, self._blob_named, anchors)

    def served(self, number: int) -> dict[Scope, packing.Served]:
        """Of one that is kept, without reading its deployments."""
        return packing.served(self._database.value("SELECT manifest FROM versions WHERE number = ?", number))

    def deployment(self, blob: bytes) -> Deployment:
        return packing.unpack_one(blob, self._blob_named)

    def adoption(self, number: int) -> Attempt | None:
        """The entry in the log that made a version. Lifts and stand-ins have none."""
        if self._database.value("SELECT adjusted FROM versions WHERE number = ?", number):
            return None
        field = "json_extract(CAST(entry AS TEXT), '$.{}')".format
        sql = f"SELECT entry FROM log WHERE {field('version')} = ? AND {field('adopted')} ORDER BY number DESC LIMIT 1"
        with codec.reading("The log of recalibrations"):
            return next(
                (msgspec.json.decode(entry, type=Attempt) for entry in self._column(sql, number)), None
            )

    def add(self, version: Version, packed: packing.Packed | None, by_hand: bool) -> None:
        manifest, blobs = packed or packing.pack(version)
        groups = np.unique(np.concatenate([deployment.groups for deployment in version.deployments.values()]))
        stored = set(self._column("SELECT name FROM blobs"))
        self._database.insert("blobs", [blob for blob in blobs.items() if blob[0] not in stored])
        row = version.number, by_hand, manifest, msgspec.msgpack.encode(list(blobs)), groups.tobytes()
        self._database.run(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)", *row, version.fitted != version.number
        )

    def add_adjusted(self, version: Version) -> None:
        """One that `packing.adjusted` can make of the newest."""
        sql = "SELECT manifest, blobs, row_groups FROM versions ORDER BY number DESC LIMIT 1"
        [(manifest, *rest)] = self._database.run(sql)
        row = version.number, packing.adjusted(manifest, version), *rest
        self._database.run("INSERT INTO versions VALUES (?, 0, ?, ?, ?, 1)", *row)

    def prune(self, keep: int) -> list[int]:
        """Keep the newest `keep` fitted ones, as many adjusted ones, and the last that a person made.

        Return the row groups of their buffers.
        """
        column = self._column
        newest = "number NOT IN (SELECT number FROM versions WHERE {} ORDER BY number DESC LIMIT {})".format
        old = newest("adjusted", "?1"), newest("NOT adjusted", "?1"), newest("by_hand", 1)
        column(f"DELETE FROM versions WHERE {' AND '.join(old)}", keep)
        if self._database.value("SELECT changes()"):
            used = map(msgspec.msgpack.decode, column("SELECT blobs FROM versions"))
            for name in set(column("SELECT name FROM blobs")).difference(*used):
                column("DELETE FROM blobs WHERE name = ?", name)
        groups = np.frombuffer(b"".join(column("SELECT row_groups FROM versions")), np.int64)
        return list(np.unique(groups).tolist())

    def record(self, attempt: Attempt, fitted_changes: int) -> None:
        """`fitted_changes` is the count of label changes that needs no further fit."""
        number = self._database.append("log (entry)", msgspec.json.encode(attempt))
        self._database.run("DELETE FROM log WHERE number <= ?", number - _LOG_ENTRIES)
        self._database.insert("facts", [("fitted_changes", fitted_changes), ("fitted_at", attempt["t"])])

    def undone(self) -> Method | None:
        """The settings that the last rollback undid, if no version has been made of others since."""
        with codec.reading("The record of rollbacks"):
            found: Method | None = msgspec.json.decode(
                self._database.fact("undone", "null"), type=Method | None
            )
        return found

    def set_undone(self, method: Method | None) -> None:
        self._database.set_fact("undone", msgspec.json.encode(method))

    def last_fit(self) -> tuple[float, int]:
        """The time and the `fitted_changes` of the newest attempt."""
        return self._database.fact("fitted_at"), self._database.fact("fitted_changes")

    def log(self, most: int) -> list[Attempt]:
        """The newest entries, oldest first."""
        entries = self._column("SELECT entry FROM log ORDER BY number DESC LIMIT ?", most)
        with codec.reading("The log of recalibrations"):
            return [msgspec.json.decode(entry, type=Attempt) for entry in reversed(entries)]
