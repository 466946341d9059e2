"""Finds alarms and labels for a person. A search reads indexes, and only what it finds is decoded."""

from functools import lru_cache

import msgspec
import numpy as np

from streamdet.calibration.classes import TARGET
from streamdet.folder.database import AMONG, Database, listed
from streamdet.labels.stored import INDEX, VERDICT_PREFIX, LabelState
from streamdet.model.browsing import AlarmFilter, LabelledSpan

_RAISES = "alarms AS raised INDEXED BY raises WHERE id = cursor"
_OF_CLEAR = "(SELECT {} FROM alarms INDEXED BY clears WHERE id != cursor AND id = raised.id)".format
_VERDICTS = (
    f"labels JOIN row_groups USING (serial) WHERE kind = 'verdict' AND +state != '{LabelState.WITHDRAWN}'"
)
_JUDGED = f"SELECT CAST(substr(id, {len(VERDICT_PREFIX) + 1}) AS INTEGER) FROM {_VERDICTS}"
_BY_STATE = {True: "id IN (SELECT id FROM open_alarms)", False: "id NOT IN (SELECT id FROM open_alarms)"}
_BY_VERDICT = {
    "none": f"id NOT IN ({_JUDGED})",
    "real": f"id IN ({_JUDGED} AND target)",
    "false": f"id IN ({_JUDGED} AND NOT target)",
}


class Search:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._span = lru_cache(4096)(self._read_span)  # A group's rows never change.

    def alarms(self, wanted: AlarmFilter, most: int) -> list[tuple[int, int | None]]:
        """The cursors of each one's raise and clear, newest first."""
        given = {
            f"source {AMONG}": None if wanted.sources is None else listed(wanted.sources),
            "t >= ?": wanted.start,
            "t <= ?": wanted.end,
            "id < ?": wanted.before,
            f"coalesce({_OF_CLEAR('kind')}, kind) = ?": wanted.kind,  # A clear names it best.
        }
        values = {test: value for test, value in given.items() if value is not None}
        tests = [_RAISES, *values]
        tests += [] if wanted.open is None else [_BY_STATE[wanted.open]]
        tests += [] if wanted.verdict is None else [_BY_VERDICT[wanted.verdict]]
        sql = f"SELECT id, {_OF_CLEAR('cursor')} FROM {' AND '.join(tests)} ORDER BY id DESC LIMIT ?"
        return self._database.run(sql, *values.values(), most)

    def alarm_times(
        self, source: str, start: float, end: float, most: int
    ) -> list[tuple[float, float | None]]:
        """When the newest alarms that reach into that time were raised and cleared."""
        found = (
            f"SELECT t, {_OF_CLEAR('t')} AS cleared FROM {_RAISES} AND source = ?1 AND t <= ?3 "
            "AND coalesce(cleared, ?2) >= ?2 ORDER BY id DESC LIMIT ?4"
        )
        # As one row, since each row hands the GIL over and back.
        sql = f"SELECT json_group_array(json_array(t, cleared)) FROM ({found})"
        text = self._database.value(sql, source, start, end, most)
        return msgspec.json.decode(text, type=list[tuple[float, float | None]])

    def verdicts(self, alarms: list[int]) -> dict[int, str]:
        sql = f"SELECT id, target, target_kind FROM {_VERDICTS} AND id {AMONG} "
        sql += (
            f"ORDER BY state = '{LabelState.SELECTED}', serial"  # A rollback may bring back an earlier one.
        )
        rows = self._database.run(sql, listed(f"{VERDICT_PREFIX}{alarm}" for alarm in alarms))
        return {int(id.removeprefix(VERDICT_PREFIX)): kind or TARGET * target for id, target, kind in rows}

    def labels(self, source: str, most: int) -> list[LabelledSpan]:
        """A source's newest, without its verdicts."""
        rows = self._database.run(
            "SELECT number, id, kind, state, received, target, target_kind, rows, serial FROM row_groups "
            "JOIN labels USING (serial) WHERE source = ? AND kind != 'verdict' AND +state != ? "
            "ORDER BY number DESC LIMIT ?",
            *(source, LabelState.WITHDRAWN, most),
        )
        sql = f"SELECT serial, sum(rows) FROM row_groups WHERE serial {AMONG} GROUP BY serial"
        whole = dict(self._database.run(sql, listed({row[-1] for row in rows})))
        return [
            LabelledSpan(
                id=id,
                kind=kind,
                standing=state,
                received=received,
                name=name or TARGET * target,
                samples=samples,
                start=self._span(number)[0],
                end=self._span(number)[1],
                whole=whole[serial],
                first=serial == 1 and kind != "interval",
            )
            for number, id, kind, state, received, target, name, samples, serial in rows
        ]

    def _read_span(self, group: int) -> tuple[float, float] | tuple[None, None]:
        index = np.frombuffer(
            self._database.value("SELECT row_index FROM row_groups WHERE number = ?", group), INDEX
        )
        t = index["t"][index["key"] != 0]
        return (float(t.min()), float(t.max())) if len(t) else (None, None)
