"""Every request holds the server's GIL. So viewers share the answers, which take a bounded part of its time."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamdet.client.client import Client, connect
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.wire import control as ops

FRESH_S = 1.0  # An answer is reused for at least this long.
TIMEOUT_S = 5.0
_WATCHED_S, _MOST_KEPT = 15.0, 256


class Line:
    """One client, for one thread at a time."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self.lock = folder, threading.Lock()
        self._client: Client | None = None

    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        """Hold the `lock`."""
        self._client = self._client or connect(self._folder.path, timeout_s=TIMEOUT_S)
        return self._client.call(request)


@dataclass
class _Answer:
    value: Any  # Or the error.
    made: float
    asked: float
    took_s: float
    weight: float  # The square root of its cost.


class Shared:
    """Answers that take `share` of the time to keep new, or more if they would otherwise pass `oldest_s`.

    With costs c, each rests for sqrt(c) * sum(sqrt(c)) / share, which makes their mean age least.
    """

    def __init__(
        self, lock: threading.Lock, share: float, oldest_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._lock, self._share, self._oldest_s, self._clock = lock, share, oldest_s, clock
        self._kept: dict[object, _Answer] = {}  # Replaced and never changed, so reading takes no lock.
        self._changed = -math.inf

    def get[T](self, key: object, make: Callable[[], T]) -> tuple[T, float]:
        """The answer, and its age in seconds."""
        if not (answer := self._fresh(key)):
            if not self._lock.acquire(timeout=TIMEOUT_S):
                raise StreamdetError(f"The server has been busy for {TIMEOUT_S:g} s.", "timeout")
            try:
                answer = self._fresh(key) or self._made(key, make)
            finally:
                self._lock.release()
        answer.asked = self._clock()
        if isinstance(answer.value, StreamdetError):
            raise answer.value.detached()
        return answer.value, answer.asked - answer.made

    def forget(self) -> None:
        """After a change, which its author must see at once."""
        self._changed = self._clock()

    def _fresh(self, key: object) -> _Answer | None:
        now, kept = self._clock(), self._kept
        if not (answer := kept.get(key)) or answer.made - answer.took_s < self._changed:
            return None
        watched = sum(own.weight for own in kept.values() if own is answer or now - own.asked < _WATCHED_S)
        rest_s = min(max(answer.weight * watched / self._share, FRESH_S), self._oldest_s)
        return answer if now - answer.made < rest_s else None

    def _made(self, key: object, make: Callable[[], object]) -> _Answer:
        began, last = self._clock(), self._kept.get(key)
        try:
            value = make()
        except StreamdetError as error:
            value = error.detached()
        now = self._clock()
        # One slow answer may only have waited for a busy store, and a failure is soon tried again.
        cost_s = (
            0 if isinstance(value, StreamdetError) else min(now - began, last.took_s if last else math.inf)
        )
        others = [
            item for item in self._kept.items() if item[0] != key and now - item[1].asked < 4 * _WATCHED_S
        ]
        answer = _Answer(value, now, now, now - began, math.sqrt(cost_s))
        self._kept = dict([*others[-_MOST_KEPT:], (key, answer)])
        return answer
