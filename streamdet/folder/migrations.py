"""The steps that bring a store from each released format to the next, in order.

A step names nothing from the rest of the code, which moves on. It is given the store's `run`, inside a transaction.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

type Run = Callable[..., list[Any]]

_WHOSE = re.compile(r'^Source "(.*?)": |^The fleet\'s: ', re.S)
_TO_FORMAT_2 = """
DROP INDEX parts_by_serial;
DROP INDEX parts_by_pool;
DROP INDEX parts_by_position;
ALTER TABLE parts RENAME TO row_groups;
ALTER TABLE row_groups RENAME standing TO state;
ALTER TABLE row_groups RENAME pool TO batch;
ALTER TABLE row_groups RENAME shelved TO archived;
ALTER TABLE versions RENAME parts TO row_groups;
ALTER TABLE samples RENAME part TO row_group;
ALTER TABLE row_groups ADD head INTEGER DEFAULT 0;
ALTER TABLE row_groups ADD restored INTEGER DEFAULT 0;
ALTER TABLE row_groups ADD target_kind TEXT DEFAULT '';
CREATE TABLE lead_ins (row_group INTEGER, piece INTEGER, x BLOB, PRIMARY KEY (row_group, piece));
ALTER TABLE alarms ADD source TEXT;
ALTER TABLE alarms ADD t REAL;
ALTER TABLE alarms ADD kind TEXT;
ALTER TABLE versions ADD adjusted INTEGER DEFAULT 0;
CREATE TABLE archive (number INTEGER PRIMARY KEY, source TEXT, first_t REAL, last_t REAL, samples BLOB);
CREATE INDEX archive_by_time ON archive (source, last_t, first_t);
CREATE TABLE alarm_samples (number INTEGER PRIMARY KEY, samples BLOB);
CREATE TABLE actions (number INTEGER PRIMARY KEY, t REAL, who TEXT, what TEXT, alarm INTEGER, source TEXT, detail TEXT);
CREATE INDEX actions_by_alarm ON actions (alarm);
CREATE INDEX raises ON alarms (id, source, t, kind) WHERE id = cursor;
CREATE INDEX clears ON alarms (id, t, kind) WHERE id != cursor;
CREATE INDEX actions_by_source ON actions (source);
CREATE TABLE sign_ins (
    digest TEXT PRIMARY KEY, name TEXT, roles TEXT, used INTEGER, user INTEGER, expires REAL, duration_s REAL
);
CREATE TABLE shelves (source TEXT, until REAL, who TEXT, first INTEGER, last INTEGER);
CREATE TABLE reminders (alarm INTEGER PRIMARY KEY, at REAL);
CREATE TABLE notices (number INTEGER PRIMARY KEY, letter BLOB);
CREATE TABLE outputs (key TEXT PRIMARY KEY, kind TEXT, cursor INTEGER, notice INTEGER);
CREATE INDEX row_groups_by_serial ON row_groups (serial);
CREATE INDEX row_groups_by_batch ON row_groups (source, target, batch);
CREATE INDEX row_groups_by_position ON row_groups (source, last);
CREATE INDEX row_groups_by_state ON row_groups (state, source)
"""


def _to_format_2(run: Run) -> None:
    for statement in _TO_FORMAT_2.split(";"):
        run(statement)
    head = 0  # Format 1 did not note where the history stood, but it was past all that had been labelled.
    for number, last in run("SELECT number, last FROM row_groups ORDER BY number"):
        run("UPDATE row_groups SET head = ? WHERE number = ?", head := max(head, last + 1), number)
    # Format 1 logged a fleet's refusals only as sentences.
    for number, text in run("SELECT number, entry FROM log WHERE instr(entry, ?)", b'"held_back":'):
        entry = json.loads(text)
        found = [_WHOSE.split(sentence, maxsplit=1) for sentence in entry["held_back"]]
        entry["refusals"] = [{"source": source, "check": "", "message": why} for _, source, why in found]
        run("UPDATE log SET entry = ? WHERE number = ?", json.dumps(entry).encode(), number)
    _note_undone(run)
    _add_to_summaries(run)
    _index_alarms(run)


def _index_alarms(run: Run) -> None:
    """Each gains the columns that it is searched by. Its last four bytes are a checksum."""
    last = -1
    while some := run("SELECT cursor, alarm FROM alarms WHERE cursor > ? ORDER BY cursor LIMIT 300", last):
        values: list[object] = []
        for last, sealed in some:
            with suppress(msgspec.DecodeError, ValueError, KeyError, TypeError):
                alarm = msgspec.msgpack.decode(sealed[:-4])
                values += last, str(alarm["source"]), float(alarm["t"])
        if rows := ",".join(["(?, ?, ?)"] * (len(values) // 3)):
            update = "source = excluded.source, t = excluded.t, kind = 'target'"
            run(
                f"INSERT INTO alarms (cursor, source, t) VALUES {rows} ON CONFLICT (cursor) DO UPDATE SET {update}",
                *values,
            )


def _add_to_summaries(run: Run) -> None:
    """The calibrations in the log gain the keys that every one now has."""
    for number, text in run("SELECT number, entry FROM log WHERE instr(entry, ?)", b'"candidate":'):
        with suppress(ValueError, KeyError):
            candidate = (entry := json.loads(text))["candidate"]
            kind = "unfamiliar" if candidate["density"] == "novelty" or not candidate["targets"] else "target"
            candidate |= {"memory": 0, "unfamiliar": False, "kinds": [kind]}
            candidate["levels"] = [
                level | {"kinds": {}, "extrapolated": False} for level in candidate["levels"]
            ]
            run("UPDATE log SET entry = ? WHERE number = ?", json.dumps(entry).encode(), number)


def _note_undone(run: Run) -> None:
    """Format 1 kept no record of the settings that a rollback undid. They are those of the last fit before it."""
    with suppress(ValueError, KeyError):  # Damage to an old record must not keep the store from opening.
        entries = (json.loads(text) for (text,) in run("SELECT entry FROM log ORDER BY number"))
        causes = {entry["version"]: entry["cause"] for entry in entries if entry["adopted"]}
        fitted = max(number for number, cause in causes.items() if cause not in ("rollback", "install"))
        if any(cause == "rollback" for number, cause in causes.items() if number > fitted):
            for (manifest,) in run("SELECT manifest FROM versions WHERE number = ?", fitted):
                method = msgspec.json.encode(msgspec.msgpack.decode(manifest)["method"])
                run("INSERT INTO facts VALUES ('undone', ?)", method)


STEPS: tuple[Callable[[Run], None], ...] = (_to_format_2,)
