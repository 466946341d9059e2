"""What the outputs are to send: every raise and clear, and between them the events that need a person.

Both are stored, so an output that is down costs no memory. If the disk is full, they are still sent, from memory.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, cast

from streamdet.model.events import Alarm, Event, EventKind
from streamdet.model.replies import Letter, Place

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_ONCE: set[EventKind] = {
    "stuck", "missing", "outside", "drift", "silent", "feed_rate", "stand_in", "sources_dropped",
    "labels_stale", "labels_set_aside", "reminder", "connector",
}  # fmt: skip
_RECURRING: set[EventKind] = {"rejected", "density_failed", "storage", "fault"}
_RECURRING_S = 3600.0
_MOST_UNSTORED = 50_000


class Outbox:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store, self._log = detector, detector.store, detector.store.outbox
        self._heard: deque[Event] = deque(maxlen=_MOST_UNSTORED)
        self._unstored: deque[Letter] = deque(maxlen=_MOST_UNSTORED)
        self._quiet_until: dict[EventKind, float] = defaultdict(lambda: -math.inf)

    def hear(self, event: Event) -> None:
        """From any thread."""
        kind, now = event["kind"], self._detector.clock.monotonic()
        held_back = kind == "recalibration" and event.get("cause") == "periodic" and not event.get("adopted")
        if kind in _RECURRING or held_back:
            if now < self._quiet_until[kind]:
                return
            self._quiet_until[kind] = now + _RECURRING_S
        elif kind not in _ONCE:
            return
        if self._store.settings.outputs:
            public = {key: value for key, value in event.items() if key not in ("candidate", "at")}
            self._heard.append(cast(Event, public))

    def write(self) -> None:
        if count := len(self._heard):  # Other threads may add more meanwhile.
            self._unstored += self._numbered("event", (self._heard.popleft() for _ in range(count)))
        if self._unstored:
            with self._store.transaction():
                self._log.add(list(self._unstored), self._store.settings.storage.alarms)
            self._unstored.clear()

    def send_late(self, raises: Iterable[Alarm]) -> None:
        """Inside the transaction that ends their shelf."""
        if late := self._numbered("alarm", raises):
            self._log.add([*self._unstored, *late], self._store.settings.storage.alarms)

    def end(self) -> Place:
        unstored = self._unstored[-1]["notice"] if self._unstored else 0
        return Place(self._detector.episodes().cursor, max(unstored, self._log.newest))

    def after(self, place: Place, most: int) -> list[Letter]:
        """In the order in which they happened."""
        alarms = self._store.alarms.after(place.cursor, most)
        if self._detector.pipeline:
            alarms += (a for a in self._detector.alarm_writer.unstored if a["cursor"] > place.cursor)
        withheld = defaultdict(list)
        for source, first, last in self._store.desk.withheld(place.cursor) if alarms else ():
            withheld[source].append((first, math.inf if last is None else last))

        def letter(alarm: Alarm) -> Letter:
            # A clear goes out if its raise did: before the shelf, or at its end.
            shelved = any(a < alarm["id"] and alarm["cursor"] <= b for a, b in withheld[alarm["source"]])
            return Letter(
                topic="shelved" if shelved else "alarm", message=alarm, cursor=alarm["cursor"], notice=0
            )

        notices = self._log.after(place.notice, most)
        stored = max(place.notice, self._log.newest)
        notices += (own for own in self._unstored if own["notice"] > stored)
        both = heapq.merge(map(letter, alarms), notices, key=lambda own: (own["cursor"], own["notice"]))
        return list(islice(both, most))

    def firing(self) -> list[Alarm]:
        """The open alarms that no shelf holds back."""
        first = {own.source: own.first for own in self._store.desk.withheld(2**62)}
        raises = self._store.alarms.open(None, -1)
        return [own for own in raises if own["id"] <= first.get(own["source"], math.inf)]

    def _numbered(self, topic: str, messages: Iterable[Alarm | Event]) -> list[Letter]:
        cursor, newest = self.end()
        return [
            Letter(topic=topic, message=message, cursor=cursor, notice=notice)
            for notice, message in enumerate(messages, newest + 1)
        ]
