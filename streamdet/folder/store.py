"""All that a detector keeps, in a folder or in memory. One thread at a time uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from streamdet.folder import ring
from streamdet.folder.alarms import AlarmLog
from streamdet.folder.database import Database
from streamdet.folder.keys import Keys
from streamdet.folder.labels import Labels
from streamdet.folder.layout import Folder
from streamdet.folder.versions import Versions
from streamdet.model.settings import Settings
from streamdet.model.version import Version
from streamdet.stream.history import History


class Store:
    def __init__(
        self, database: Database, version: Version, settings: Settings, folder: Folder | None = None
    ) -> None:
        self.version, self.settings, self.folder = version, settings, folder  # The newest, and as last read.
        self.transaction = database.transaction
        self.labels = Labels(database, len(version.features))
        self.versions, self.alarms, self.keys = Versions(database), AlarmLog(database), Keys(database)

    @cached_property
    def history(self) -> History:
        """A folder's is read-only until `record_history`."""
        if self.folder is None:
            return ring.in_memory(len(self.version.features), self.settings.storage.history_megabytes)
        return ring.read(self.folder.history, len(self.version.features))

    def record_history(self) -> History:
        if self.folder:
            megabytes = self.settings.storage.history_megabytes
            self.history = ring.write(
                self.folder.history, len(self.version.features), megabytes, self.alarms.settled
            )
        return self.history

    def reread_settings(self) -> Settings:
        self.settings = self.folder.settings() if self.folder else self.settings
        return self.settings


@contextmanager
def open_store(folder: Folder, write: bool, anchors: bool = False) -> Iterator[Store]:
    """To `write`, hold the folder's write lock."""
    settings = folder.settings()
    with Database.read(folder.store) as database:
        version = Versions(database).get(
            anchors=anchors
        )  # First, so that a damaged store is never written to.
        if not write:
            yield Store(database, version, settings, folder)
            return
    with Database.write(folder.store, settings.storage.store_megabytes) as database:
        yield Store(database, version, settings, folder)
