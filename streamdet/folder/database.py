"""The SQLite store. A commit is on disk when it returns, and a store that cannot be read is left untouched."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from streamdet.errors import StreamdetError
from streamdet.folder.migrations import STEPS

FORMAT_VERSION = 1 + len(STEPS)
AMONG = "IN (SELECT value FROM json_each(?))"  # It takes `listed` values, however many.
_APPLICATION_ID = int.from_bytes(b"sdet")
_PAGE = 4096
_ROWS_A_STATEMENT = 100
_LONGEST_PATH = 504
_OLDEST_SQLITE = 3, 27  # For VACUUM INTO.
_FAILURES = sqlite3.DatabaseError, UnicodeDecodeError
_NO_ROOM = (
    "Check that the disk has room, that the folder is writable, and the setting storage.store_megabytes."
)
_REFUSED = (
    "If its tables were altered, restore a backup. Otherwise this is a bug in streamdet; please report it."
)

_SCHEMA = f"""
PRAGMA page_size = {_PAGE};
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE blobs (name BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE versions (
    number INTEGER PRIMARY KEY, by_hand INTEGER, manifest BLOB, blobs BLOB, row_groups BLOB, adjusted INTEGER DEFAULT 0
);
CREATE TABLE log (number INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE labels (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, kind TEXT, subject BLOB, digest BLOB, selected INTEGER
);
CREATE INDEX labels_by_id ON labels (id);
CREATE TABLE row_groups (
    number INTEGER PRIMARY KEY AUTOINCREMENT, serial INTEGER, source TEXT, target INTEGER, state TEXT,
    received REAL, changed INTEGER, rows INTEGER, first INTEGER, last INTEGER, batch INTEGER,
    archived INTEGER DEFAULT 0, row_index BLOB, head INTEGER DEFAULT 0, restored INTEGER DEFAULT 0,
    target_kind TEXT DEFAULT ''
);
CREATE INDEX row_groups_by_serial ON row_groups (serial);
CREATE INDEX row_groups_by_batch ON row_groups (source, target, batch);
CREATE INDEX row_groups_by_position ON row_groups (source, last);
CREATE INDEX row_groups_by_state ON row_groups (state, source);
CREATE TABLE samples (row_group INTEGER, piece INTEGER, x BLOB, PRIMARY KEY (row_group, piece));
CREATE TABLE lead_ins (row_group INTEGER, piece INTEGER, x BLOB, PRIMARY KEY (row_group, piece));
CREATE TABLE alarms (cursor INTEGER PRIMARY KEY, id INTEGER, alarm BLOB, source TEXT, t REAL, kind TEXT);
CREATE TABLE open_alarms (source TEXT PRIMARY KEY, id INTEGER);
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
CREATE TABLE keys (name TEXT PRIMARY KEY, public TEXT UNIQUE, roles TEXT);
"""


class Database:
    def __init__(self, path: Path, mode: str) -> None:
        """With the `mode` "memory" or "temporary", `path` is only what errors call it."""
        _check_sqlite()
        self.path = path
        address = {"memory": ":memory:", "temporary": ""}.get(mode, f"{path.resolve().as_uri()}?mode={mode}")
        if mode != "memory" and (length := len(bytes(path.resolve()))) > _LONGEST_PATH:
            raise StreamdetError(
                f"The path of the store has {length} bytes, and SQLite's limit is {_LONGEST_PATH}. "
                "Keep the detector nearer the root; a link to it can stay here."
            )
        with self._explained():  # One thread at a time uses it, but not always the one that opened it.
            self._connection = sqlite3.connect(
                address, uri=True, isolation_level=None, check_same_thread=False
            )
        self.run("PRAGMA trusted_schema = OFF")
        self.run("PRAGMA fullfsync = ON")  # On macOS a plain sync leaves the data in the disk's cache.

    @classmethod
    def create(cls, path: Path | None) -> Database:
        """In memory, without a `path`."""
        if path:  # SQLite would make it readable by all, and its journals after it.
            path.touch(0o600, exist_ok=False)
        database = cls(path, "rw") if path else cls(Path("memory"), "memory")
        script = f"PRAGMA synchronous = OFF; {_SCHEMA} PRAGMA synchronous = FULL;"
        with database._explained():
            database._connection.executescript(script)
        return database

    @classmethod
    def read(cls, path: Path) -> Database:
        """Reading never changes a folder, so an older format is migrated in a private copy."""
        stored = cls._checked(path)
        if stored.value("PRAGMA user_version") == FORMAT_VERSION:
            return stored
        with stored, stored._explained():
            copy = cls(path, "temporary")
            stored._connection.backup(copy._connection)
        copy._migrate()
        return copy

    @classmethod
    def write(cls, path: Path, megabytes: int) -> Database:
        """The caller holds the folder's write lock."""
        with cls._checked(path) as reader:  # Merely closing a writing connection would change the file.
            reader._check_structure()
        database = cls(path, "rw")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", f"journal_size_limit = {16 << 20}"):
            database.run(f"PRAGMA {pragma}")
        database._migrate()
        database.run(f"PRAGMA max_page_count = {(megabytes << 20) // _PAGE}")
        return database

    @classmethod
    def copy(cls, path: Path, to: Path) -> None:
        """As of one commit, whoever is writing, and in the format that it has. The copy is not synced."""
        with cls._checked(path) as reader:
            reader._check_structure()
            to.touch(0o600, exist_ok=False)
            try:
                reader._connection.execute("VACUUM INTO ?", [to.resolve().as_uri()])
            except _FAILURES as error:
                raise StreamdetError(
                    f"Cannot copy {path} to {to.parent}: {error}. Check that the disk there has room.",
                    "storage",
                ) from None

    @classmethod
    def _checked(cls, path: Path) -> Database:
        # In a folder that it cannot write to, SQLite cannot make the files that readers and writers share.
        at_rest = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        with ExitStack() as on_failure:
            database = on_failure.enter_context(cls(path, "ro&immutable=1" if at_rest else "ro"))
            version = database.value("PRAGMA user_version")
            if database.value("PRAGMA application_id") != _APPLICATION_ID or version < 1:
                raise database.damaged("it is not a streamdet store")
            if version > FORMAT_VERSION:
                raise StreamdetError(
                    f"{path} has format version {version}, and this streamdet reads up to {FORMAT_VERSION}: "
                    "it was written by a newer release. Upgrade streamdet."
                )
            on_failure.pop_all()
        return database

    def _check_structure(self) -> None:
        if (verdict := self.value("PRAGMA quick_check(1)")) != "ok":
            raise self.damaged(verdict.splitlines()[-1])

    def _migrate(self) -> None:
        """Each step is one transaction with its number, so a kill leaves one format or the next."""
        for version in range(self.value("PRAGMA user_version"), FORMAT_VERSION):
            with self.transaction():
                STEPS[version - 1](self.run)
                self.run(f"PRAGMA user_version = {version + 1}")

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def run(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()  # An open cursor would pin the WAL.
        except _FAILURES as error:
            raise self._explanation(error) from None

    def append(self, into: str, *row: Any) -> int:
        """Insert one row, and return its number."""
        self.run(f"INSERT INTO {into} VALUES ({','.join('?' * len(row))})", *row)
        return int(self.value("SELECT last_insert_rowid()"))

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [value for (value,) in self.run(sql, *values)]

    def insert(self, into: str, rows: Sequence[Sequence[Any]]) -> None:
        """Many rows in each statement: `executemany` would hand the GIL over and back for every row."""
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.run(f"INSERT OR REPLACE INTO {into} VALUES {marks}", *chain.from_iterable(some))

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.run(sql, *values)
        return rows[0][0] if rows else None

    def fact(self, name: str, default: Any = 0) -> Any:
        value = self.value("SELECT value FROM facts WHERE name = ?", name)
        return default if value is None else value

    def set_fact(self, name: str, value: Any) -> None:
        self.run("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, value)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing; on a reader, one consistent view. An inner one is part of the outer."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
            self.run("COMMIT")
        finally:
            with self._explained():
                self._connection.rollback()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise self._explanation(error) from None

    def _explanation(self, error: Exception) -> StreamdetError:
        kind = getattr(error, "sqlite_errorcode", 0) & 0xFF  # 0 if Python found the fault, and not SQLite.
        bad_text = not kind and isinstance(error, sqlite3.OperationalError | UnicodeDecodeError)
        if bad_text or kind in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self.damaged(str(error))
        if kind == sqlite3.SQLITE_BUSY:
            code, advice = "busy", "Another program is using it. Close it there."
        elif kind != sqlite3.SQLITE_ERROR and isinstance(error, sqlite3.OperationalError | sqlite3.DataError):
            code, advice = "storage", _NO_ROOM
        else:
            code, advice = "internal", _REFUSED
        return StreamdetError(f"Cannot use {self.path}: {error}. {advice}", code)

    def damaged(self, how: str) -> StreamdetError:
        return StreamdetError(
            f"{self.path} is damaged ({how}), and was left as it is. Restore a backup, or calibrate afresh.",
            "damaged",
        )


@cache
def _check_sqlite() -> None:
    """Or its complaint about our SQL would be taken for a bug of ours."""
    with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.OperationalError):
        connection.execute(f"SELECT 1 {AMONG}", ["[]"])
        if sqlite3.sqlite_version_info >= _OLDEST_SQLITE:
            return
    raise StreamdetError(
        f"streamdet needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later with its JSON functions, which this "
        f"Python's {sqlite3.sqlite_version} is not. Use a Python that brings its own, as those of uv and conda do."
    )


def listed(values: Iterable[int | str]) -> str:
    return msgspec.json.encode(list(values)).decode()
