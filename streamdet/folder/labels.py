"""The stored labels. A label's rows never change; only its standing does, so every step can be undone.

A part is deleted once neither the buffer nor a kept version needs it. One that only an older version needs is
*shelved*, so that working out the buffer need not read it.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.detector.buffer import INDEX, Buffer, Index, Part, Standing, buffers
from streamdet.detector.labels import Label
from streamdet.detector.method import Method
from streamdet.detector.rows import Rows
from streamdet.detector.version import Scope, Version
from streamdet.folder.database import Database, listed

_PIECE_BYTES = 1 << 26  # SQLite refuses a value of a gigabyte.
_AMONG = "IN (SELECT value FROM json_each(?))"
_IN_BUFFER = Standing.FAIR, Standing.SELECTED, Standing.SUSPECT


class Heading(NamedTuple):
    """`subject` is a digest of which samples a label is about, and `digest` of all that it says."""

    id: str
    kind: str
    subject: bytes
    digest: bytes
    selected: bool

    @classmethod
    def of(cls, id: str | None, kind: str, subject: bytes, y: Any, selected: bool) -> Self:
        """Without an id, the same samples get the same one: a resend counts once, and other classes correct."""
        return cls(
            id or subject.hex()[:16], kind, subject, digest_of(subject, y, bytes([selected])), selected
        )

    @classmethod
    def of_rows(cls, id: str | None, rows: Rows, selected: bool = False) -> Self:
        subject = digest_of(rows.X, rows.t, rows.source, repr(tuple(rows.source_names)).encode())
        return cls.of(id, "rows", subject, rows.y, selected)


class Labels:
    def __init__(self, database: Database, features: int) -> None:
        self._database, self._features = database, features

    @property
    def changes(self) -> int:
        """How many rows were ever added or had their standing changed."""
        return int(self._database.fact("changes"))

    def parts(self, standings: Collection[Standing] = _IN_BUFFER) -> list[Part]:
        return self._select(f"{_any_of(standings)} AND NOT shelved")

    def between(self, source: str, first: int, last: int, standings: Collection[Standing]) -> list[Part]:
        """The source's parts that reach into that stretch of the history."""
        return self._select(
            f"source = ? AND last >= ? AND first <= ? AND {_any_of(standings)}", source, first, last
        )

    def buffers(self, method: Method, now: float) -> dict[Scope, Buffer]:
        return buffers(self.parts(), method, now)

    def rows(self, buffer: Buffer, fair_only: bool = True) -> Rows:
        return buffer.rows(self.samples, self._features, fair_only)

    def samples(self, part: int) -> Floats:
        pieces = self._database.run("SELECT x FROM samples WHERE part = ? ORDER BY piece", part)
        return np.frombuffer(b"".join(x for (x,) in pieces), "<f8").reshape(-1, self._features)

    def sources(self) -> set[str]:
        return {source for (source,) in self._database.run("SELECT DISTINCT source FROM parts")}

    def has_source(self, source: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM parts WHERE source = ? LIMIT 1", source))

    def newest_fair(self, source: str | None) -> float | None:
        """When the newest fair label came, by the server's clock."""
        received: float | None = self._database.value(
            "SELECT received FROM parts WHERE standing = ?1 AND (?2 IS NULL OR source = ?2) "
            "ORDER BY number DESC LIMIT 1",
            Standing.FAIR,
            source,
        )
        return received

    def find(self, id: str) -> tuple[Heading, list[Part]] | None:
        """The newest label of that id that has not been withdrawn."""
        sql = (
            "SELECT serial, id, kind, subject, digest, selected FROM labels WHERE id = ? ORDER BY serial DESC"
        )
        for serial, *heading in self._database.run(sql, id):
            if parts := self._select("serial = ? AND standing != ?", serial, Standing.WITHDRAWN):
                return Heading(*heading), parts
        return None

    def add(self, heading: Heading, label: Label, now: float) -> list[Part]:
        """Store a label, as fair or selected, in place of any other of its id."""
        database = self._database
        self.withdraw(heading.id)
        serial = database.value("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?) RETURNING serial", *heading)
        standing = Standing.SELECTED if heading.selected else Standing.FAIR
        changed, parts = self._count(len(label.rows)), []
        for source, target, index, X in label.parts():
            fields = serial, source, target, standing, now, changed, index.tobytes()
            placed = index["position"][index["position"] >= 0]
            number = database.value(
                "INSERT INTO parts (serial, source, target, standing, received, changed, row_index, "
                "rows, first, last) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
                *fields,
                len(index),
                *((int(placed.min()), int(placed.max())) if len(placed) else (-1, -1)),
            )
            data = X.astype("<f8", copy=False).data.cast("B")
            pieces = [(number, at, data[at : at + _PIECE_BYTES]) for at in range(0, len(data), _PIECE_BYTES)]
            database.insert("samples", pieces)
            parts.append(Part(number, *fields))
        return parts

    def set_standing(self, numbers: Iterable[int], standing: Standing) -> None:
        where, values = f"number {_AMONG} AND standing != ?", (listed(numbers), standing)
        if rows := self._database.value(f"SELECT sum(rows) FROM parts WHERE {where}", *values):
            self._database.run(
                f"UPDATE parts SET standing = ?, changed = ? WHERE {where}",
                standing,
                self._count(rows),
                *values,
            )

    def withdraw(self, id: str) -> None:
        rows = self._database.run("SELECT number FROM parts JOIN labels USING (serial) WHERE id = ?", id)
        if rows:
            self.set_standing([number for (number,) in rows], Standing.WITHDRAWN)
            self._database.run("UPDATE parts SET shelved = 0 WHERE shelved")  # What it pushed out comes back.

    def reinstate(self, numbers: Iterable[int], standing: Standing) -> None:
        """These parts are vouched for, so they also leave their pools, never to be judged again."""
        chosen = list(numbers)
        self.set_standing(chosen, standing)
        self._database.run(
            f"UPDATE parts SET pool = NULL, shelved = 0 WHERE number {_AMONG} AND (shelved OR pool)",
            listed(chosen),
        )

    def join_pool(self, part: Part, full: int) -> list[Part]:
        """Put a short part with the recent ones of its source and class, up to `full` rows; return them all."""
        database, kind = self._database, (part.source, part.target)
        pool = database.value("SELECT max(pool) FROM parts WHERE source = ? AND target = ?", *kind)
        where = f"source = ? AND target = ? AND pool = ? AND {_any_of([Standing.FAIR, Standing.SUSPECT])}"
        if not 0 < database.value(f"SELECT total(rows) FROM parts WHERE {where}", *kind, pool) < full:
            pool = part.number
        database.run("UPDATE parts SET pool = ? WHERE number = ?", pool, part.number)
        return self._select(where, *kind, pool)

    def roll_back(self, version: Version, source: str | None) -> None:
        """Make the buffer, or one source's, what it was in `version`."""
        then = {scope: set(setup.parts.tolist()) for scope, setup in version.setups.items()}
        back, later = [], []
        for number, name, standing, changed in self._database.run(
            "SELECT number, source, standing, changed FROM parts"
        ):
            if source not in (None, name):
                continue
            if number in then.get(name, then[None]):
                back.append(number)
            elif changed > version.setup(name).changes and standing != Standing.WITHDRAWN:
                later.append(number)
        self.reinstate(back, Standing.FAIR)
        self.set_standing(later, Standing.ROLLED_BACK)

    def listing(self, set_aside: bool, most: int) -> list[dict[str, Any]]:
        """The newest labels first, with one entry for each standing that a label's rows have."""
        hidden = Standing.FAIR if set_aside else Standing.WITHDRAWN
        rows = self._database.run(
            "SELECT id, kind, standing, received, min(source), count(DISTINCT source), sum(rows * NOT target), "
            "sum(rows * target) FROM parts JOIN labels USING (serial) WHERE standing NOT IN (?, ?) "
            "GROUP BY serial, standing ORDER BY serial DESC LIMIT ?",
            Standing.WITHDRAWN,
            hidden,
            most,
        )
        keys = "id", "kind", "standing", "received", "source", "sources", "nontargets", "targets"
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def prune(self, method: Method, now: float, serving: Version, kept: NDArray[np.int64]) -> None:
        """`kept` are the parts that the kept versions' buffers hold."""
        needed = {number for setup in serving.setups.values() for number in setup.parts.tolist()}
        for standings in (_IN_BUFFER, [Standing.ROLLED_BACK]):
            for buffer in buffers(self.parts(standings), method, now).values():
                needed.update(part.number for part in (*buffer.parts(), *buffer.reserve()))
        run = self._database.run
        idle = {number for (number,) in run("SELECT number FROM parts")} - needed
        unwanted = listed(idle - set(kept.tolist()))
        run(f"DELETE FROM samples WHERE part {_AMONG}", unwanted)
        run(f"DELETE FROM parts WHERE number {_AMONG}", unwanted)
        run(f"UPDATE parts SET shelved = 1 WHERE number {_AMONG} AND NOT shelved", listed(idle))
        run("DELETE FROM labels WHERE serial NOT IN (SELECT serial FROM parts)")

    def _select(self, where: str, *values: Any) -> list[Part]:
        sql = f"SELECT number, serial, source, target, standing, received, changed, row_index FROM parts WHERE {where}"
        return sorted(map(Part._make, self._database.run(sql, *values)))

    def _count(self, rows: int) -> int:
        self._database.set_fact("changes", changes := self.changes + rows)
        return changes


def digest_of(*pieces: Any) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else np.ascontiguousarray(piece).data)
    return digest.digest()[:16]


def _any_of(standings: Collection[Standing]) -> str:
    return f"standing IN ({', '.join(repr(standing.value) for standing in standings)})"


def index_of(parts: Iterable[Part]) -> Index:
    return np.frombuffer(b"".join(part.index_bytes for part in parts), INDEX)
