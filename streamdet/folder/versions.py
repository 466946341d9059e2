"""The stored versions, of which the newest serves, and the log of every attempt to make one."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import codec
from streamdet.detector import packing
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder.database import Database

_LOG_ENTRIES = 10_000


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def numbers(self) -> list[int]:
        return [number for (number,) in self._database.run("SELECT number FROM versions ORDER BY number")]

    def get(self, number: int | None = None, anchors: bool = False) -> Version:
        with self._database.transaction():
            return packing.unpack(self._manifest(number), self.blob, anchors)

    def blob(self, name: bytes) -> bytes:
        data: bytes = self._database.value("SELECT data FROM blobs WHERE name = ?", name)
        return data

    def add(self, version: Version, packed: tuple[bytes, dict[bytes, bytes]], by_hand: bool) -> None:
        manifest, blobs = packed
        parts = np.unique(np.concatenate([setup.parts for setup in version.setups.values()]))
        stored = {name for (name,) in self._database.run("SELECT name FROM blobs")}
        self._database.insert("blobs", [blob for blob in blobs.items() if blob[0] not in stored])
        row = version.number, by_hand, manifest, msgspec.msgpack.encode(list(blobs)), parts.tobytes()
        self._database.run("INSERT INTO versions VALUES (?, ?, ?, ?, ?)", *row)

    def prune(self, keep: int) -> NDArray[np.int64]:
        """Keep the newest `keep` and the last that a person made; return the parts that their buffers hold."""
        run = self._database.run
        if run(
            "DELETE FROM versions WHERE number <= (SELECT max(number) FROM versions) - ? "
            "AND number != (SELECT max(number) FROM versions WHERE by_hand) RETURNING number",
            keep,
        ):
            used = {
                name
                for (names,) in run("SELECT blobs FROM versions")
                for name in msgspec.msgpack.decode(names)
            }
            for (name,) in run("SELECT name FROM blobs"):
                if name not in used:
                    run("DELETE FROM blobs WHERE name = ?", name)
        return np.unique(
            np.frombuffer(b"".join(parts for (parts,) in run("SELECT parts FROM versions")), np.int64)
        )

    def record(self, entry: dict[str, Any]) -> None:
        number = self._database.value(
            "INSERT INTO log (entry) VALUES (?) RETURNING number", msgspec.json.encode(entry)
        )
        self._database.run("DELETE FROM log WHERE number <= ?", number - _LOG_ENTRIES)

    def log(self, most: int) -> list[dict[str, Any]]:
        """The newest entries, oldest first."""
        rows = self._database.run("SELECT entry FROM log ORDER BY number DESC LIMIT ?", most)
        with codec.reading("The log of recalibrations"):
            return [msgspec.json.decode(entry) for (entry,) in reversed(rows)]

    def _manifest(self, number: int | None) -> bytes:
        kept = self.numbers()
        if number is None and kept:
            number = kept[-1]
        if number is None or number not in kept:
            raise StreamdetError(
                f"There is no version {number}. Those kept are {', '.join(map(str, kept)) or 'none'}.",
                "no_match",
            )
        manifest: bytes = self._database.value("SELECT manifest FROM versions WHERE number = ?", int(number))
        return manifest


def log_entry(
    t: float, cause: str, adopted: bool, version: int, reason: str, **evidence: Any
) -> dict[str, Any]:
    """`version` is the one that serves afterwards."""
    return {"t": t, "cause": cause, "adopted": adopted, "version": version, "reason": reason, **evidence}
