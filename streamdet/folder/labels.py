"""The stored labels. `LabelStore` says what each method does."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.folder.database import AMONG, Database, listed
from streamdet.labels.stored import (
    VERDICT_PREFIX,
    Label,
    LabelIdentity,
    LabelState,
    Leads,
    RowGroup,
    Verdict,
    index_of,
    with_samples,
)
from streamdet.model.replies import ListedLabel
from streamdet.stream.history import Positions

_PIECE_BYTES = 1 << 26  # SQLite refuses a value of a gigabyte.
_GROUP = "serial, source, target, state, received, changed, head, row_index, target_kind"
_VERDICTS = (  # Of the source ?1, or of all. Those that have left the buffer still count.
    f"row_groups JOIN labels USING (serial) WHERE kind = 'verdict' AND state = '{LabelState.SELECTED}' "
    "AND (?1 IS NULL OR source = ?1)"
)


class Labels:
    def __init__(self, database: Database, features: int) -> None:
        self._database, self._run, self._features = database, database.run, features
        self.transaction = database.transaction

    @property
    def changes(self) -> int:
        """How many rows were ever added or had their state changed."""
        return int(self._database.fact("changes"))

    @property
    def reached(self) -> int:
        return int(self._database.value("SELECT head FROM row_groups ORDER BY number DESC LIMIT 1") or 0)

    def add(self, identity: LabelIdentity, label: Label, now: float, head: int) -> list[RowGroup]:
        insert = self._database.append
        serial = insert("labels (id, kind, subject, digest, selected)", *identity)
        changed, groups = self._count(len(label.rows)), []
        for i, ((source, target, kind), members) in enumerate(label.groups()):
            index = label.index.take(members)
            fields = serial, source, target, identity.state, now, changed, head, index.tobytes(), kind
            placed = index["position"][index["position"] >= 0]
            span = (int(placed.min()), int(placed.max())) if len(placed) else (-1, -1)
            number = insert(f"row_groups ({_GROUP}, rows, first, last)", *fields, len(index), *span)
            self._put("samples", number, label.rows.X.take(members, axis=0).astype("<f8", copy=False))
            if label.lead:
                self._put("lead_ins", number, label.lead[i])
            groups.append(RowGroup(number, *fields))
        return groups

    def find(self, id: str) -> tuple[LabelIdentity, list[RowGroup]] | None:
        sql = "SELECT serial, id, kind, subject, digest, selected FROM labels WHERE id = ?"
        for serial, *identity in self._run(f"{sql} ORDER BY serial DESC", id):
            if groups := self._select("serial = ? AND state != ?", serial, LabelState.WITHDRAWN):
                return LabelIdentity(*identity), groups
        return None

    def subject_of(self, id: str) -> tuple[int | None, str | None]:
        """A label's alarm, if it is a verdict; and its source, if it has only one."""
        sql = "SELECT DISTINCT kind, source FROM row_groups JOIN labels USING (serial) WHERE id = ? AND +state != ?"
        if len(found := self._run(f"{sql} LIMIT 2", id, LabelState.WITHDRAWN)) != 1:
            return None, None
        [(kind, source)] = found
        return int(id.removeprefix(VERDICT_PREFIX)) if kind == "verdict" else None, source

    def groups(self, states: Collection[LabelState], archived_too: bool = False) -> list[RowGroup]:
        return self._select(f"+state {AMONG} AND archived <= ?", listed(states), archived_too)

    def numbers(self, id: str | None = None) -> set[int]:
        where, values = ("", ()) if id is None else ("JOIN labels USING (serial) WHERE id = ?", (id,))
        return set(self._database.column(f"SELECT number FROM row_groups {where}", *values))

    def reaching(self, source: str, stretch: Positions, states: Collection[LabelState]) -> list[RowGroup]:
        if not len(stretch):
            return []
        where = f"source = ? AND last >= ? AND first <= ? AND +state {AMONG}"
        return self._select(where, source, int(stretch[0]), int(stretch[-1]), listed(states))

    def newest_batch(self, source: str, target: bool) -> tuple[int, list[RowGroup]]:
        own, states = "source = ? AND target = ?", listed([LabelState.FAIR, LabelState.SUSPECT])
        batch = self._database.value(f"SELECT max(batch) FROM row_groups WHERE {own}", source, target)
        return batch, self._select(f"{own} AND batch = ? AND +state {AMONG}", source, target, batch, states)

    def samples(self, groups: Sequence[RowGroup]) -> Floats:
        sql = f"SELECT x FROM samples WHERE row_group {AMONG} ORDER BY row_group, piece"
        data = b"".join(self._database.column(sql, listed(group.number for group in groups)))
        return np.frombuffer(data, "<f8").reshape(-1, self._features)

    def leads(self, groups: Sequence[RowGroup]) -> Leads:
        sql = f"SELECT row_group, x FROM lead_ins WHERE row_group {AMONG} ORDER BY row_group, piece"
        sizes = {group.number: 0 for group in groups}
        pieces = self._run(sql, listed(sizes))
        for number, piece in pieces:
            sizes[number] += len(piece)
        record = with_samples(index_of([]), np.empty((0, self._features))).dtype
        owner = np.arange(len(groups)).repeat(np.fromiter(sizes.values(), np.intp) // record.itemsize)
        return Leads(np.frombuffer(b"".join(piece for _, piece in pieces), record), owner)

    def kinds(self) -> list[str]:
        sql = "SELECT DISTINCT target_kind FROM row_groups WHERE target_kind != '' AND +state != ?"
        return self._database.column(sql, LabelState.WITHDRAWN)

    def sources(self, among: Collection[str] | None = None) -> set[str]:
        if among is None:
            return set(self._database.column("SELECT DISTINCT source FROM row_groups"))
        sql = "SELECT 1 FROM row_groups WHERE source = ? LIMIT 1"
        return {name for name in among if self._run(sql, name)}

    def sources_in(self, state: LabelState) -> set[str]:
        return set(self._database.column("SELECT DISTINCT source FROM row_groups WHERE state = ?", state))

    def newest_fair(self, source: str | None) -> float | None:
        """When the newest fair label came, by the detector's clock."""
        where = "+state = ?1 AND (?2 IS NULL OR source = ?2) ORDER BY number DESC LIMIT 1"
        sql = f"SELECT received FROM row_groups WHERE {where}"
        return cast(float | None, self._database.value(sql, LabelState.FAIR, source))

    def last_position(self, source: str) -> int:
        """Where in the history the source's newest fairly labelled sample is; -1 if none is known."""
        sql = "SELECT last FROM row_groups WHERE source = ? AND +state = ? ORDER BY last DESC LIMIT 1"
        return int(next(iter(self._database.column(sql, source, LabelState.FAIR)), -1))

    def misfits(self, source: str | None) -> int:
        """The rows that are set aside, but for those of verdicts, which have their own use."""
        where = "state IN (?, ?) AND NOT archived AND kind != 'verdict' AND (?3 IS NULL OR source = ?3)"
        sql = f"SELECT total(rows) FROM row_groups JOIN labels USING (serial) WHERE {where}"
        return int(self._database.value(sql, LabelState.SELECTED, LabelState.SUSPECT, source))

    def judged_sources(self, changes: int) -> list[str]:
        """Those with a verdict that has come or changed since that count of `changes`."""
        where = "state IN (?, ?) AND changed > ? AND kind = 'verdict'"
        sql = f"SELECT DISTINCT source FROM row_groups JOIN labels USING (serial) WHERE {where}"
        return self._database.column(sql, LabelState.SELECTED, LabelState.WITHDRAWN, changes)

    def last_judged(self, source: str | None, most: int) -> int:
        """The last position, up to `most`, that has a verdict; -1 if none has."""
        sql = f"SELECT max(last) FROM {_VERDICTS} AND first <= ?2"
        return min(most, -1 if (last := self._database.value(sql, source, most)) is None else int(last))

    def verdicts(self, source: str | None, stretch: Positions) -> list[Verdict]:
        """Those of one source, or of all, that reach into a stretch of the history."""
        sql = f"SELECT id, number, {_GROUP} FROM {_VERDICTS} AND last >= ?2 AND first <= ?3"
        found = self._run(sql, source, int(stretch[0]), int(stretch[-1]))
        return [Verdict(int(id.removeprefix(VERDICT_PREFIX)), RowGroup(*group)) for id, *group in found]

    def judged_false(self, alarms: Iterable[int]) -> set[int]:
        sql = f"SELECT id FROM {_VERDICTS} AND NOT target AND id {AMONG}"
        found = self._database.column(sql, None, listed(f"{VERDICT_PREFIX}{alarm}" for alarm in alarms))
        return {int(id.removeprefix(VERDICT_PREFIX)) for id in found}

    def listing(self, set_aside: bool, most: int) -> list[ListedLabel]:
        """The newest labels first, with one entry for each state that a label's rows have."""
        rows = self._run(
            "SELECT id, kind, state, received, min(source), count(DISTINCT source), sum(rows * NOT target), "
            "sum(rows * target) FROM row_groups JOIN labels USING (serial) WHERE state NOT IN (?, ?) "
            "GROUP BY serial, state ORDER BY serial DESC LIMIT ?",
            LabelState.WITHDRAWN,
            LabelState.FAIR if set_aside else LabelState.WITHDRAWN,
            most,
        )
        return [cast(ListedLabel, dict(zip(ListedLabel.__annotations__, row, strict=True))) for row in rows]

    def set_state(self, numbers: Iterable[int], state: LabelState) -> None:
        where, values = f"number {AMONG} AND state != ?", (listed(numbers), state)
        if rows := self._database.value(f"SELECT sum(rows) FROM row_groups WHERE {where}", *values):
            sql = f"UPDATE row_groups SET state = ?, changed = ? WHERE {where}"
            self._run(sql, state, self._count(rows), *values)

    def set_batch(self, numbers: Iterable[int], batch: int | None) -> None:
        self._set("batch", batch, numbers)

    def set_restored(self, numbers: Iterable[int]) -> None:
        self._set("restored", True, numbers)

    def unrestored(self, numbers: Iterable[int]) -> list[int]:
        sql = f"SELECT number FROM row_groups WHERE NOT restored AND number {AMONG}"
        return self._database.column(sql, listed(numbers))

    def set_archived(self, numbers: Iterable[int], archived: bool) -> None:
        self._set("archived", archived, numbers)

    def delete(self, numbers: Iterable[int]) -> None:
        self._run(f"DELETE FROM samples WHERE row_group {AMONG}", unwanted := listed(numbers))
        self._run(f"DELETE FROM lead_ins WHERE row_group {AMONG}", unwanted)
        self._run(f"DELETE FROM row_groups WHERE number {AMONG}", unwanted)
        self._run("DELETE FROM labels WHERE serial NOT IN (SELECT serial FROM row_groups)")

    def _put(self, table: str, number: int, values: NDArray[Any]) -> None:
        data = values.reshape(-1).view(np.uint8).data
        pieces = [(number, at, data[at : at + _PIECE_BYTES]) for at in range(0, len(data), _PIECE_BYTES)]
        self._database.insert(table, pieces)

    def _set(self, column: str, value: object, numbers: Iterable[int]) -> None:
        sql = f"UPDATE row_groups SET {column} = ?1 WHERE {column} IS NOT ?1 AND number {AMONG}"
        self._run(sql, value, listed(numbers))

    def _select(self, where: str, *values: Any) -> list[RowGroup]:
        rows = self._run(f"SELECT number, {_GROUP} FROM row_groups WHERE {where}", *values)
        return sorted(map(RowGroup._make, rows))

    def _count(self, rows: int) -> int:
        self._database.set_fact("changes", changes := self.changes + rows)
        return changes
