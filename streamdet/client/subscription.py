"""Follows what a server publishes. Alarms come in order and once each, however long the link was down."""

import time
from collections import deque
from collections.abc import Callable, Iterator

import msgpack
import zmq

from streamdet.client.control import Closing, Control
from streamdet.client.cursor import Cursor, notice
from streamdet.client.link import Link, Unreachable
from streamdet.errors import StreamdetError
from streamdet.model.events import Alarm
from streamdet.wire.replies import ALARM, DECISION, EVENT, Item

_RETRY_S = 0.2
_SILENCE_S = 5.0  # The server's heartbeat comes every second.


class Subscription(Closing):
    """Iterate over it for (topic, message). Heartbeats are used up here; their absence becomes an event."""

    def __init__(
        self,
        open_link: Callable[[], Link],
        control: Control | None,
        after: int | None,
        decisions: bool,
        timeout_s: float,
    ) -> None:
        self._open_link, self._control = open_link, control
        self._topics = [*([DECISION] if decisions else []), ALARM, EVENT]
        self._link: Link | None = None
        self._ready: deque[Item] = deque()
        self._cursor = None if after is None else Cursor(after)  # At the last alarm taken in.
        self._newest = 0  # The cursor to catch up to, from the store.
        self._held: Alarm | None = None  # An alarm that waits for those before it.
        self._announced = 0  # The highest cursor that the server is known to have published.
        self._heard, self._lost = time.monotonic(), False
        try:
            if self._cursor and control:  # A cursor that is not this detector's shows at once.
                self._ready += self._cursor.page(control, 1)
            link = self._connected()
            if not link.wait(max(timeout_s, 2.0)):  # Anything at all shows that it is live.
                raise link.timed_out(timeout_s)
            while self._cursor is None:  # Or a restart before the first alarm would leave no place to resume.
                if not link.wait(_SILENCE_S):
                    raise link.timed_out(_SILENCE_S)
                self._take(*link.socket.recv_multipart())
        except StreamdetError:
            self.close()
            raise

    def __iter__(self) -> Iterator[Item]:
        while True:
            if item := self.next(1.0):
                yield item

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def next(self, timeout_s: float) -> Item | None:
        """The next (topic, message), or None if there is none in time."""
        deadline = time.monotonic() + timeout_s
        while not self._ready:
            try:
                if self._cursor and self._cursor.at < self._newest:
                    self._catch_up(self._cursor)
                elif self._held and self._cursor:
                    self._ready += self._cursor.take(self._held)
                    self._held = None
                elif (link := self._connected()).wait(min(deadline - time.monotonic(), 1.0)):
                    self._take(*link.socket.recv_multipart())
                    continue
                elif time.monotonic() - self._heard > _SILENCE_S:
                    raise link.timed_out(_SILENCE_S)
            except Unreachable as error:
                self.close()
                self._heard = time.monotonic()
                if not self._lost:
                    self._lost = True
                    self._ready.append(notice("server_lost", f"{error} Trying again."))
                time.sleep(_RETRY_S)
            if time.monotonic() >= deadline:
                break
        return self._ready.popleft() if self._ready else None

    def _connected(self) -> Link:
        if self._link is None:
            self._link = self._open_link()
            for topic in self._topics:
                self._link.socket.set(zmq.SUBSCRIBE, topic)
        return self._link

    def _take(self, topic: bytes, frame: bytes) -> None:
        message = msgpack.unpackb(frame)
        self._heard = time.monotonic()
        if self._lost:
            self._lost = False
            self._ready.append(notice("server_back", "The server is answering again."))
        if topic == ALARM:
            self._announced = max(self._announced, message["cursor"])
            self._cursor = self._cursor or Cursor(message["previous"])
            if message["previous"] <= self._cursor.at:
                self._ready += self._cursor.take(message)
            else:
                self._newest, self._held = message["previous"], message
        elif topic == EVENT and message["kind"] == "heartbeat":
            self._heartbeat(message["cursor"])
        else:
            self._ready.append((topic.decode(), message))

    def _heartbeat(self, cursor: int) -> None:
        self._cursor = self._cursor or Cursor(cursor)
        if cursor < min(self._announced, self._cursor.at):
            self._ready += self._cursor.move(cursor)
        self._newest = self._announced = cursor

    def _catch_up(self, cursor: Cursor) -> None:
        if self._control is None:
            self._ready += cursor.move(self._newest, "were missed, and there is no control endpoint")
        else:
            self._ready += cursor.page(self._control) or cursor.move(self._newest, "are not in the store")
