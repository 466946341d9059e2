"""Stores alarms, and only then has them published. If the disk is full they go out marked as not stored."""

import threading
from collections import deque

import msgspec

from streamdet.errors import StreamdetError
from streamdet.folder.store import Store
from streamdet.model.events import Alarm
from streamdet.service.host import Clock, Host
from streamdet.stream.episodes import Changes, merged
from streamdet.stream.history import History

encode = msgspec.msgpack.Encoder().encode
_MOST_WAITING = 2000  # Raises and clears. Past this scoring waits, and with it the senders.
_MOST_UNSTORED = 10_000
_RETRY_S = 1.0
BUSY_S = 0.01


class AlarmWriter:
    """The thread that scores calls `put` and `keep_up`; the one that owns the store calls `write`."""

    def __init__(self, store: Store, clock: Clock, host: Host) -> None:
        self._store, self._clock, self._host = store, clock, host
        self.episodes = store.alarms.episodes()
        self._waiting: deque[Changes] = deque()
        self._put = self._written = 0  # Counts of raises and clears, each kept by one thread.
        self._progress = threading.Condition()
        self.unstored: deque[Alarm] = deque(maxlen=_MOST_UNSTORED)
        self._settled = self._stored_settled = store.alarms.settled
        self._retry_at = clock.monotonic()
        self._unpruned = store.settings.storage.alarms  # Or a server that restarts often would never prune.
        self.busy = False  # While it is, `write` is called every `BUSY_S` unasked, and commits are shared.
        self.abandoned = False

    def put(self, changes: Changes) -> None:
        self._put += len(changes.position)
        self._waiting.append(changes)
        if not self.busy:
            self._host.wake()

    def keep_up(self, history: History) -> None:
        """Wait rather than overwrite samples whose alarms are not stored: a restart would need them."""
        if self._waiting and self._behind(history):
            self._host.wake()
            with self._progress:
                while self._behind(history) and not self.abandoned:
                    self._progress.wait(0.1)

    def write(self) -> None:
        self.busy = False
        if not self._waiting and self._settled == self._stored_settled:
            return
        batches = list(self._waiting.copy())
        self.busy = bool(batches)
        alarms = [
            alarm
            for changes in merged(batches)
            for alarm in self.episodes.alarms(changes, self._store.history)
        ]
        packed = [encode(alarm) for alarm in alarms]
        self._settled = batches[-1].through if batches else self._settled
        if alarms or (self._settled != self._stored_settled and self._clock.monotonic() >= self._retry_at):
            if not self._commit(alarms, packed):
                self.unstored.extend(alarms)
                packed = [encode(alarm | {"stored": False}) for alarm in alarms]
            if alarms:
                self._host.on_alarms(alarms, packed)
        if batches:
            with self._progress:
                for _ in batches:
                    self._waiting.popleft()
                self._written += len(alarms)
                self._progress.notify()

    def _behind(self, history: History) -> bool:
        try:
            oldest = self._waiting[0]
        except IndexError:
            return False
        unsafe = (
            history.head - (oldest.position[0] if oldest.position else oldest.through) > history.capacity // 2
        )
        return unsafe or self._put - self._written > _MOST_WAITING

    def _commit(self, alarms: list[Alarm], packed: list[bytes]) -> bool:
        store = self._store
        if self.unstored and self._clock.monotonic() < self._retry_at:
            return False
        try:
            with store.transaction():
                late = list(self.unstored)
                store.alarms.add([*late, *alarms], [*map(encode, late), *packed], self._settled)
                if late:  # The oldest may have been dropped, with a raise or a clear among them.
                    store.alarms.set_open(self.episodes.open)
                self._unpruned += len(alarms)
                if self._unpruned > store.settings.storage.alarms // 20:
                    store.alarms.prune(store.settings.storage.alarms)
                    self._unpruned = 0
        except StreamdetError as error:
            self._retry_at = self._clock.monotonic() + _RETRY_S
            message = f"Alarms are not being stored. {error}"
            self._host.on_event({"kind": "storage", "t": self._clock.time(), "message": message})
            return False
        self.unstored.clear()
        self._stored_settled = self._settled
        return True
