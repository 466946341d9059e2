"""The connections of one socket, by their descriptors: libzmq has no other way to name one or to cut it.

libzmq closes descriptors in a thread of its own. So one that is used here may be closed already, or may be a
newer connection's. It is never closed, read or written here.
"""

import itertools
import os
import socket as system
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import zmq

from streamdet.server.descriptors import Room

_OPENED = int(zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED)
_OTHERS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_LISTENING | zmq.EVENT_MONITOR_STOPPED
_EVENT = struct.Struct("=HI")
_NUMBERS = itertools.count()
_IP_MINTTL, _IPV6_MINHOPCOUNT = 21, 73


class Door:
    def __init__(self, socket: zmq.Socket[bytes], room: Room) -> None:
        """Before the socket binds or connects."""
        self.room, socket.backlog = room, room.backlog
        address = f"inproc://door-{next(_NUMBERS)}"
        socket.monitor(address, _OPENED | _OTHERS)
        self.monitor: zmq.Socket[bytes] = socket.context.socket(zmq.PAIR)
        self.monitor.rcvhwm = 1  # So that libzmq waits for us when it is 1,000 events ahead, its own limit.
        self.monitor.connect(address)
        self.arrivals: set[int] = set()  # Open connections that have not been judged.
        self.dropped_at: float | None = None  # When a link ended, unless libzmq has tried another since.
        self.paused = False
        self._listener: int | None = None
        self._aside: Path | None = None  # Where an ipc socket's file is during a pause.

    def catch_up(self) -> None:
        """Take in all that the monitor has to tell. It is closed once its socket is."""
        with suppress(zmq.Again):
            while not self.monitor.closed:
                event, descriptor = _EVENT.unpack(self.monitor.recv(zmq.NOBLOCK))
                self.monitor.recv()
                self.dropped_at = None
                if event & _OPENED:
                    self.arrivals.add(descriptor)
                    # libzmq may be far ahead of this event.
                    self.pause(self.paused or not self.room.is_left())
                elif event == zmq.EVENT_DISCONNECTED:
                    self.arrivals.discard(descriptor)
                    self.dropped_at = time.monotonic()
                elif event == zmq.EVENT_LISTENING:
                    self._listener = descriptor
                elif event == zmq.EVENT_MONITOR_STOPPED:
                    self.close()

    def close(self) -> None:
        self.arrivals.clear()
        self.monitor.close(0)
        if self._aside:
            self._aside.unlink(missing_ok=True)

    def pause(self, paused: bool) -> None:
        """Keep newcomers from reaching libzmq at all, or let them again. They keep trying, and lose nothing."""
        if paused == self.paused or self._listener is None:
            return
        self.paused = paused
        with suppress(OSError), borrowed(self._listener) as listener:
            if listener.family != system.AF_UNIX:  # The kernel drops packets with a shorter time to live.
                listener.setsockopt(system.IPPROTO_IP, _IP_MINTTL, 255 * paused)
                if listener.family == system.AF_INET6:
                    listener.setsockopt(system.IPPROTO_IPV6, _IPV6_MINHOPCOUNT, 255 * paused)
            elif isinstance(name := listener.getsockname(), str):  # An abstract name is bytes.
                self._aside = Path(f"{name}.full")
                old, new = (name, self._aside) if paused else (self._aside, name)
                Path(old).rename(new)


@contextmanager
def borrowed(descriptor: int) -> Iterator[system.socket]:
    """Not a duplicate: if the number has become the store's, closing that would drop SQLite's locks."""
    connection = system.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def identity(descriptor: int) -> int | None:
    """It changes when libzmq closes the connection, even if another then takes its number."""
    try:
        return os.fstat(descriptor).st_ino
    except OSError:
        return None
