"""All that a detector keeps, in a folder or in memory. One thread at a time uses it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from streamdet.errors import StreamdetError
from streamdet.folder import ring
from streamdet.folder import settings as settings_file
from streamdet.folder.alarms import AlarmLog
from streamdet.folder.archive import Archive
from streamdet.folder.database import Database
from streamdet.folder.desk import DeskLog
from streamdet.folder.keys import Keys
from streamdet.folder.labels import Labels
from streamdet.folder.layout import BACKUP_OF, HISTORY, SETTINGS, STORE, UNSERVED, Folder, check_unreserved
from streamdet.folder.outbox import OutboxLog
from streamdet.folder.outputs import put_in_place, replacing
from streamdet.folder.search import Search
from streamdet.folder.sign_ins import SignIns
from streamdet.folder.versions import Versions
from streamdet.model.settings import Settings, changed
from streamdet.model.version import Version
from streamdet.stream.history import History


class Store:
    def __init__(
        self, database: Database, version: Version, settings: Settings, folder: Folder | None = None
    ) -> None:
        self.version, self.settings, self.folder = version, settings, folder  # The newest, and as last read.
        self.transaction = database.transaction
        self.identity = ring.Identity(database.fact("identity"), version.features)
        self.labels = Labels(database, len(version.features))
        self.archive = Archive(database, len(version.features))
        self.versions, self.alarms, self.keys = Versions(database), AlarmLog(database), Keys(database)
        self.desk, self.outbox = DeskLog(database), OutboxLog(database)
        self.search, self.sign_ins = Search(database), SignIns(database)

    @cached_property
    def history(self) -> History:
        """In a folder, it is read-only until `record_history` is called."""
        if self.folder is None:
            return ring.in_memory(len(self.version.features), self.settings.storage.history_megabytes)
        return ring.read(self.folder.history, self.identity)

    def record_history(self) -> History:
        if self.folder:
            megabytes, lost = self.settings.storage.history_megabytes, self._history_is_lost()
            self.history = ring.write(self.folder.history, self.identity, megabytes, self._reached(), lost)
            (self.folder.path / UNSERVED).unlink(missing_ok=True)
        return self.history

    def resumed_from(self, cursor: int) -> int:
        """`cursor`, unless it is certainly none of this detector's: then the last one before it that is."""
        if cursor <= self.alarms.settled or (not self.history.head and self._history_is_lost()):
            return self.alarms.last_up_to(cursor)
        if cursor > self.history.head:  # Cursors will come to pass it, so waiting there would skip alarms.
            raise StreamdetError(
                f"The cursor {cursor} is not this detector's, whose cursors reach "
                f"{max(self.alarms.settled, self.history.head)} at most. Start again from 0."
            )
        return cursor

    def _reached(self) -> int:
        return max(self.alarms.settled, self.labels.reached, self.archive.reached)

    def _history_is_lost(self) -> bool:
        """Whether it is missing for another reason than that the detector is new."""
        if not self.folder or self.folder.history.exists():
            return False
        new = (self.folder.path / UNSERVED).exists() or not self.alarms.may_have_served
        return not new or self._reached() > 0

    def reread_settings(self) -> Settings:
        """Read again the settings that a fit uses. The others stay as they were at the start."""
        read = self.folder.settings() if self.folder else self.settings
        self.settings = changed(
            self.settings.with_method(read.method), data=read.data, recalibration=read.recalibration
        )
        return self.settings


@contextmanager
def open_store(folder: Folder, write: bool, anchors: bool = False) -> Iterator[Store]:
    """To `write`, hold the folder's write lock."""
    settings = folder.settings()
    with Database.read(folder.store) as database:
        # First, so that a damaged store is never written to.
        version = Versions(database).get(anchors=anchors)
        if not write:
            yield Store(database, version, settings, folder)
            return
    with Database.write(folder.store, settings.storage.store_megabytes) as database:
        yield Store(database, version, settings, folder)


def check_vacant(path: Path, overwrite: bool) -> None:
    check_unreserved(path)
    if path.exists() and not path.is_dir():
        raise StreamdetError(f"{path} is a file, and a detector is a folder. Choose another name.")
    if (path / STORE).exists():
        if not overwrite:
            raise StreamdetError(
                f"{path} already holds a detector. Choose another folder, recalibrate this one, "
                "or pass --overwrite to discard it with its labels and alarms."
            )
    elif path.exists() and any(path.iterdir()) and not overwrite:
        raise StreamdetError(
            f"{path} is not empty, and a detector's folder is made private to its owner. "
            "Choose a new folder, or pass --overwrite to use this one."
        )


def kept_settings(path: Path, overwrite: bool) -> Settings:
    """The settings of the detector that a new one at `path` would replace, or else the defaults."""
    return settings_file.read(path / SETTINGS) if overwrite and (path / SETTINGS).exists() else Settings()


@contextmanager
def creating(path: Path, settings: Settings, overwrite: bool) -> Iterator[Database]:
    """Yield a new store, to be filled. It appears last and whole, so a failure leaves no half-made detector.

    It takes over the keys of the one that it replaces, so that their holders still get in.
    """
    check_vacant(path, overwrite)
    with ExitStack() as stack:
        if (path / STORE).exists() and not stack.enter_context(Folder(path).writing()):
            raise StreamdetError(f"A server is running on {path}. Stop it before overwriting the detector.")
        if not path.exists():
            path.mkdir(parents=True)
            stack.callback(_remove_if_empty, path)
        path.chmod(0o700)
        fresh = path / f"{STORE}.{os.getpid()}"
        stack.callback(fresh.unlink, missing_ok=True)
        with Database.create(fresh) as database, database.transaction():
            database.set_fact("settled", 0)
            database.set_fact("identity", 1 + secrets.randbits(62))
            yield database
            # There may be no store to replace, or a damaged one, from which this is the way out.
            with suppress(StreamdetError), Database.read(path / STORE) as replaced:
                Keys(database).take_over(Keys(replaced))
                OutboxLog(database).take_over(replaced)
        if not (path / STORE).exists():  # Or consumers may hold the cursors of the detector that it replaces.
            (path / UNSERVED).touch(0o600)
        with replacing(path / SETTINGS, 0o600) as file:
            file.write(settings_file.text(settings).encode())
        for old in (STORE, f"{STORE}-wal", f"{STORE}-shm", HISTORY, BACKUP_OF):
            (path / old).unlink(missing_ok=True)
        put_in_place(fresh, path / STORE)


def _remove_if_empty(path: Path) -> None:
    if not any(path.iterdir()):
        path.rmdir()
