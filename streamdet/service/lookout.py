"""Raises an event for the troubles that come with time, so that nobody has to ask for `status` to hear of them."""

import math
from typing import TYPE_CHECKING

from streamdet.model.events import Details
from streamdet.model.version import Scope
from streamdet.service.status import StatusReader
from streamdet.service.troubles import about_feed, stale_labels
from streamdet.stream.feed_rates import FeedState, newest_feeds

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_CHECK_S, _STALE_REPEAT_S = 2.0, 86_400.0
_SHARE = 0.01  # Of the time, at most, that looking at the feeds may take.


class Lookout:
    def __init__(self, detector: Detector, status: StatusReader) -> None:
        self._detector, self._status = detector, status
        self._labels_at = self._feeds_at = -math.inf
        self._head, self._states = 0, dict[Scope, FeedState]()

    def keep_time(self) -> None:
        detector, now = self._detector, self._detector.clock.monotonic()
        if now >= self._labels_at:
            warning = stale_labels(
                self._status.label_age_s(None), detector.store.settings.recalibration.stale_hours
            )
            self._labels_at = now + (_STALE_REPEAT_S if warning else _CHECK_S)
            if warning:
                detector.tell("labels_stale", warning)
        if now >= self._feeds_at and detector.store.history.head != self._head:
            self._look_at_feeds()
            self._feeds_at = now + max(_CHECK_S, (detector.clock.monotonic() - now) / _SHARE)

    def _look_at_feeds(self) -> None:
        detector, before = self._detector, self._states
        self._head = detector.store.history.head
        self._states = self._status.feed_watch.states(newest_feeds(detector.store.history, detector.version))
        for scope, state in self._states.items():
            if state != before.get(scope):
                details: Details = {} if scope is None else {"source": scope}
                detector.tell("feed_rate", about_feed(scope, state), **details)
