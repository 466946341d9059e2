"""Moves a fair part of the samples into the store, once they are in the older half of the history's ring."""

import threading

import numpy as np

from streamdet.folder.store import Store
from streamdet.service.host import Host
from streamdet.stream.archive import Pace, Thinner, around_raises

_FOR_ALARMS = 1 / 8  # Of the room.
_WORTH_WAITING_S = 10.0  # Of the samples' own time. A live feed that outruns the archive loses only moments.
_PATIENCE_S = 2.0


class Archiver:
    """A server's scoring thread calls `hold_back`; the one that owns the store calls `keep_up`."""

    def __init__(self, store: Store, host: Host) -> None:
        self._store, self._host, self._thinner = store, host, Thinner()
        self._reached, self._awaited = store.archive.reached, -1
        self._moved = threading.Event()

    @property
    def awaited(self) -> bool:
        return self._awaited == self._reached

    def hold_back(self) -> None:
        """Wait rather than overwrite a long time that is not archived, as when a recording is replayed."""
        history, reached = self._store.history, self._reached
        if history.head - reached < 3 * (history.capacity // 4) or self._awaited == reached:
            return
        first, last = history.values("t", np.array([max(reached, history.tail), history.head - 1])).tolist()
        if abs(last - first) > _WORTH_WAITING_S:
            self._moved.clear()
            self._awaited = reached
            self._host.wake()
            if self.awaited:
                self._moved.wait(_PATIENCE_S)

    def keep_up(self) -> None:
        history = self._store.history
        quarter = history.capacity // 4
        if history.head - self._reached < 2 * quarter:
            return
        start, stop = max(self._reached, history.tail), history.head - quarter
        try:
            if not self._store.settings.storage.archive_megabytes:
                if self._store.archive.bytes:  # It has been turned off, so it is emptied.
                    self._store.archive.add([], [], stop, (0, 0))
            elif start < stop:
                self._archive(start, stop, quarter)
        finally:
            self._reached = stop
            self._moved.set()

    def _archive(self, start: int, stop: int, margin: int) -> None:
        store, history, storage = self._store, self._store.history, self._store.settings.storage
        room = min(storage.archive_megabytes << 20, (storage.store_megabytes << 20) // 4)
        rooms = int(room * (1 - _FOR_ALARMS)), int(room * _FOR_ALARMS)
        names = {code: name for name, code in history.sources().items()}
        rate = rooms[0] / (86_400 * storage.archive_days)
        pace = Pace.of(rate, len(names), len(store.version.features), store.version.reach)
        taken = self._thinner.take(history, start, stop, pace)
        runs = [(names[code], own) for code, own in taken if len(own) and code in names]
        raises = np.array(store.alarms.raised_between(start, stop), np.int64) - 1
        near = around_raises(history, raises, max(start - margin, history.tail), stop + margin)
        if (alarms := [(position + 1, own) for position, own in near]) or runs:
            store.archive.add(runs, alarms, stop, rooms)
