"""What the HTTP server shows, read through the control socket as any client would, and throttled.

However many ask, the detector is read by one thread at a time, and rests for far longer than that took.
"""

import json
import math
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from streamdet.client.client import Client, connect
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.replies import Status
from streamdet.web import metrics
from streamdet.web.live import ALARMS, PLOTTED, live_page, trouble_page
from streamdet.web.operation import SOURCES
from streamdet.wire import control as ops

FRESH_S, STALE_S = 1.0, 10.0  # An answer is reused for at least the first, and at most the second.
SHARE = 0.02
_BURST_S = 3.0  # Rest that may be owed, so that a click on a source is answered at once.
_TIMEOUT_S, _LAG_S = 5.0, 5.0
_UNJUDGED = 100  # For each source: with that many in a row, the detector is blind.


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class ThrottledCache[T]:
    """Keeps answers by source, and spends at most SHARE of the time on new ones, or one in STALE_S."""

    def __init__(self, make: Callable[[str | None], T], clock: Callable[[], float] = time.monotonic) -> None:
        self._make, self._clock, self._lock = make, clock, threading.Lock()
        self._kept: dict[str | None, tuple[float, T]] = {}
        self._rested = -math.inf

    def get(self, source: str | None = None) -> T | None:
        """None if it has no answer, and no time to make one. The answer for all sources is never refused."""
        with self._lock:
            now = self._clock()
            self._kept = {key: kept for key, kept in self._kept.items() if now - kept[0] < STALE_S}
            made, answer = self._kept.get(source, (-math.inf, None))
            owed = source is None and answer is None
            if owed or (now - made >= FRESH_S and now >= self._rested - _BURST_S):
                answer = self._make(source)
                done = self._clock()
                self._kept[source] = done, answer
                # One long wait for a busy store must not silence the page for minutes.
                self._rested = max(self._rested, now) + min((done - now) / SHARE, STALE_S)
            return answer


class Reading(NamedTuple):
    status: Status | None
    trouble: str | None  # Why the detector is not scoring.
    health: Response
    metrics: Response


def trouble_of(status: Status, newest_scores: Callable[[int], list[float]]) -> str | None:
    lag_s = status["loop_lag_s"]
    if lag_s is None:
        return "The scoring loop is not running."
    if lag_s > _LAG_S:
        return f"The scoring loop has not come round for {lag_s:.0f} s."
    if rejecting := status["rejecting"]:
        return rejecting
    for most in (1, min(_UNJUDGED * max(status["source_count"], 1), 10_000)):
        scores = newest_scores(most)
        if not scores or not all(map(math.isnan, scores)):
            return None
    return f"None of the newest {len(scores):,} samples could be judged: values are missing, or the density fails."


class Views:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._client: Client | None = None
        self._closed = False
        # Two caches, so that viewers cannot use up the monitors' time.
        self._readings, self._pages = ThrottledCache(self._read), ThrottledCache(self._draw)

    def reading(self) -> Reading:
        reading = self._readings.get()
        assert reading
        return reading

    def page(self, source: str | None) -> Response:
        busy = "Many sources are being viewed, and scoring comes first. This page will load in a moment."
        return self._pages.get(source) or self._apology(HTTPStatus.SERVICE_UNAVAILABLE, busy)

    def close(self) -> None:
        self._closed = True
        with self._lock:
            if self._client:
                self._client.close()

    def _call[T](self, request: ops.Request[T]) -> T:
        with self._lock:
            if self._closed:
                raise StreamdetError("The server is stopping.", "unreachable")
            self._client = self._client or connect(self._folder.path, timeout_s=_TIMEOUT_S)
            return self._client.call(request)

    def _read(self, _: str | None) -> Reading:
        try:
            status = self._call(ops.Status(None, SOURCES))
            trouble = trouble_of(status, lambda most: self._call(ops.Recent(None, most))["score"])
        except StreamdetError as error:
            trouble = f"The detector does not answer. {error}"
            failed = _json(HTTPStatus.SERVICE_UNAVAILABLE, {"scoring": False, "reason": trouble})
            return Reading(None, trouble, failed, failed)
        facts = {key: status.get(key) for key in ("loop_lag_s", "samples", "health_counts")}
        verdict = {"scoring": not trouble, "reason": trouble, "version": status["calibration"]["version"]}
        health = _json(HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK, {**verdict, **facts})
        scraped = Response(HTTPStatus.OK, metrics.exposition(status, not trouble), metrics.CONTENT_TYPE)
        return Reading(status, trouble, health, scraped)

    def _draw(self, source: str | None) -> Response:
        status, trouble, *_ = self.reading()
        try:
            if status is None:
                raise StreamdetError(str(trouble), "unreachable")
            if source is not None:
                status = self._call(ops.Status(source))
            recent = self._call(ops.Recent(source, PLOTTED))
            alarms = self._call(ops.Alarms(None, ALARMS))["alarms"]
        except StreamdetError as error:
            down = error.code in ("unreachable", "timeout", "internal")
            return self._apology(HTTPStatus.SERVICE_UNAVAILABLE if down else HTTPStatus.NOT_FOUND, str(error))
        page = live_page(status, recent, alarms, trouble, self._folder.path.name, time.time())
        return _html(HTTPStatus.OK, page)

    def _apology(self, status: HTTPStatus, message: str) -> Response:
        return _html(status, trouble_page(message, self._folder.path.name))


def _html(status: HTTPStatus, page: str) -> Response:
    return Response(status, page.encode(), "text/html; charset=utf-8")


def _json(status: HTTPStatus, value: dict[str, object]) -> Response:
    return Response(status, f"{json.dumps(value)}\n".encode(), "application/json")
