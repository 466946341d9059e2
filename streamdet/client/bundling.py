"""Puts messages that come in a burst into one frame, since a frame costs both ends more than a sample does.

The first message of a burst goes at once. The others are held until there are enough, until the link is read, or until
nothing has gone for `_HOLD_S`. Another thread sends them in that last case. It touches the socket only while something
is held, so every other use of the socket first sends what is held, under the lock.
"""

import os
import threading
import time
from typing import Any

import zmq

from streamdet.client.link import Address, Link, check_process
from streamdet.wire.bundles import MOST_MESSAGES, bundle

_BURST_GAP_S = 0.0001
_HOLD_S = 0.005
_LINGER_MS = 1000  # For what was held until the link was closed.
_MOST_BYTES = 1 << 16


class BundlingLink(Link):
    def __init__(self, context: zmq.Context[Any], kind: int, address: Address) -> None:
        self._lock = threading.RLock()  # A signal's handler may close the link in the middle of a send.
        self._timing = False
        self._held: list[bytes] = []
        self._held_bytes, self._sent_at = 0, 0.0
        super().__init__(context, kind, address)
        self.socket.linger = _LINGER_MS

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._release()
        super().close()

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def send(self, frame: bytes) -> None:
        check_process(self._owner)
        with self._lock:
            if self._held_bytes + len(frame) > _MOST_BYTES:
                self._send_held()
            self._held.append(frame)
            self._held_bytes += len(frame)
            if len(self._held) >= MOST_MESSAGES or len(frame) > _MOST_BYTES // 2:
                self._send_held()
            elif self._timing:
                pass
            elif time.monotonic() - self._sent_at > _BURST_GAP_S:
                self._send_held()
            else:
                threading.Thread(target=self._end_burst).start()
                self._timing = True

    def wait(self, timeout_s: float) -> bool:
        self._release()
        return super().wait(timeout_s)

    def receive(self, flags: int = 0) -> dict[str, Any]:
        self._release()
        return super().receive(flags)

    def _release(self) -> None:
        check_process(self._owner)
        with self._lock:
            self._send_held()

    def _end_burst(self) -> None:
        while (left_s := self._sent_at + _HOLD_S - time.monotonic()) > 0:
            time.sleep(left_s)
        with self._lock:
            self._timing = False
            self._send_held()

    def _send_held(self) -> None:
        if held := self._held:
            self._held, self._held_bytes, self._sent_at = [], 0, time.monotonic()
            super().send(bundle(held) if len(held) > 1 else held[0])
