"""Hands work from one thread to another that sleeps in a ZeroMQ poll."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable


class Mailbox:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def post(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # It is full of wake-ups already, or closed.
            self._writer.send(b"!")

    def run(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)
        for _ in range(len(self._calls)):
            self._calls.popleft()()
