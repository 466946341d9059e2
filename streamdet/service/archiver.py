"""Moves a fair part of the samples into the store, once they are in the older half of the history's ring."""

import numpy as np

from streamdet.folder.store import Store
from streamdet.stream.archive import Pace, Thinner, around_raises

_FOR_ALARMS = 1 / 8  # Of the room.


class Archiver:
    def __init__(self, store: Store) -> None:
        self._store, self._thinner, self._reached = store, Thinner(), store.archive.reached

    def keep_up(self) -> None:
        """What the ring has lost meanwhile is passed over: scoring never waits for this."""
        store, history, storage = self._store, self._store.history, self._store.settings.storage
        quarter = history.capacity // 4
        if not storage.archive_megabytes or history.head - self._reached < 2 * quarter:
            return
        start, stop = max(self._reached, history.tail), history.head - quarter
        self._reached, room = stop, storage.archive_megabytes << 20
        if start >= stop:
            return
        rooms = int(room * (1 - _FOR_ALARMS)), int(room * _FOR_ALARMS)
        names = {code: name for name, code in history.sources().items()}
        rate = rooms[0] / (86_400 * storage.archive_days)
        pace = Pace.of(rate, len(names), len(store.version.features), store.version.reach)
        taken = self._thinner.take(history, start, stop, pace)
        runs = [(names[code], own) for code, own in taken if len(own) and code in names]
        raises = np.array(store.alarms.raised_between(start, stop), np.int64) - 1
        near = around_raises(history, raises, max(start - quarter, history.tail), stop + quarter)
        if (alarms := [(position + 1, own) for position, own in near]) or runs:
            store.archive.add(runs, alarms, stop, rooms)
