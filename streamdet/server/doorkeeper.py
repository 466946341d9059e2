"""The thread that decides which connections are let in: by their key, by their user, and while there is room.

libzmq asks through ZAP before a connection may carry a message, but does not say which connection it means. Its
monitor has told of that connection by then. So a question is answered only when every connection so far has been
judged, and those that were refused are closed. Without this thread nothing gets in.
"""

import socket as system
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import zmq
from zmq.utils import z85

from streamdet.server import descriptors
from streamdet.server.access import Access
from streamdet.server.door import Door, borrowed, identity
from streamdet.server.endpoints import PRIVATE, SocketSpec
from streamdet.server.mailbox import Mailbox

_REMEMBERED_S = 60.0  # A refused sender tries ten times a second, and is told of once in this long.
_RESUME_MS = 500
_CLOSING_S = 10.0


class Doorkeeper:
    def __init__(
        self, context: zmq.Context[Any], access: Access, mailbox: Mailbox, on_refusal: Callable[[str], None]
    ) -> None:
        self.access, self._mailbox, self._on_refusal = access, mailbox, on_refusal
        self._limit = descriptors.raise_limit()
        self._doors: dict[Door, SocketSpec] = {}
        self._cut: dict[int, int] = {}  # Descriptors that libzmq has yet to close, with their identity.
        self._told: dict[str, float] = {}
        self._stopping = False
        self._zap: zmq.Socket[bytes] = context.socket(zmq.ROUTER)
        self._zap.bind("inproc://zeromq.zap.01")
        threading.Thread(target=self._run, name="doorkeeper", daemon=True).start()

    def guard(self, socket: zmq.Socket[bytes], spec: SocketSpec) -> Door:
        """From any thread, before the socket binds or connects."""
        # Any domain at all turns off the ZMTP 1.0 fallback, through which an HTTP request can pass for a message.
        socket.zap_domain = spec.name.encode()
        socket.zap_enforce_domain = 1  # Or anyone gets in while this thread does not run.
        if spec.role:
            socket.curve_secretkey, socket.curve_server = self.access.owner.secret.encode(), True
        door = Door(socket, descriptors.room_under(self._limit, for_owner=spec.name == PRIVATE))
        self._mailbox.post(partial(self._doors.__setitem__, door, spec))
        return door

    def stop_admitting(self) -> None:
        """Closing a socket makes room, and a crowd that waits must not be let at it while this thread ends."""
        self._stopping = True

    def refusals(self) -> list[str]:
        """Those of the last minute or two."""
        now = time.monotonic()
        return [message for message, at in self._told.copy().items() if now - at < 2 * _REMEMBERED_S]

    def _run(self) -> None:
        try:
            while True:
                watched: list[Any] = [self._zap, self._mailbox.fileno(), *(d.monitor for d in self._doors)]
                paused = any(door.paused for door in self._doors)
                ready = zmq.zmq_poll([(item, zmq.POLLIN) for item in watched], _RESUME_MS if paused else -1)
                question = self._zap.recv_multipart() if ready and ready[0][0] is self._zap else None
                self._mailbox.run()
                self._judge_arrivals()
                if question:
                    self._answer(*question)
        except zmq.ContextTerminated:
            pass
        except Exception as error:
            self._on_refusal(f"The authenticator failed ({error!r}), so nobody gets in. Restart the server.")
            self._zap.close(0)
            self._discard_events()
        finally:
            self._mailbox.run()  # First: the server closes it once these sockets are closed.
            self._zap.close(0)
            for door in self._doors:
                door.close()

    def _discard_events(self) -> None:
        """Until the server stops. Closing a monitor sooner would stall the connections that are open."""
        with suppress(zmq.ContextTerminated):
            while True:
                for door in self._doors:
                    door.catch_up()
                time.sleep(_RESUME_MS / 1000)

    def _judge_arrivals(self) -> None:
        """But not a link that the server dialled, whose other end has no user until it is accepted there."""
        self._keep_room()
        for door, spec in list(self._doors.items()):
            for descriptor in [] if spec.connect else list(door.arrivals):
                if descriptor in door.arrivals:
                    self._admits(door, descriptor, spec)
                    self._keep_room()  # Judging is slower than accepting.

    def _keep_room(self) -> None:
        for door in list(self._doors):
            door.catch_up()
            if door.monitor.closed:
                del self._doors[door]
                continue
            excess = {descriptor for descriptor in door.arrivals if descriptor >= door.room.ceiling}
            door.arrivals -= excess
            for descriptor in excess:
                self._refuse(descriptor, identity(descriptor))
            if excess or door.paused:
                door.pause(self._stopping or not door.room.is_left())
                self._tell(
                    f"There is no room for more connections: the server may open only {self._limit:,} files. "
                    "Raise that limit, with LimitNOFILE under systemd or `ulimit -n`, and restart."
                )

    def _admits(self, door: Door, descriptor: int, spec: SocketSpec) -> bool:
        door.arrivals.remove(descriptor)
        if spec.users is None:
            return True
        which = identity(descriptor)
        # After an OSError its other end has gone, and may have left messages behind.
        with suppress(OSError), borrowed(descriptor) as connection:
            if not (objection := spec.users.objection(connection)):
                return True
            self._tell(f"Refused a connection at the {spec.name} endpoint: {objection}")
        self._refuse(descriptor, which)
        return False

    def _refuse(self, descriptor: int, which: int | None) -> None:
        with suppress(OSError), borrowed(descriptor) as connection:
            if which is not None and identity(descriptor) == which:
                self._cut[descriptor] = which
                connection.shutdown(system.SHUT_RDWR)

    def _answer(self, *question: bytes) -> None:
        """With no answer, a connection that is still open times out and is made again."""
        envelope, (name, address, _, mechanism, *keys) = question[:4], question[4:]
        by_name = {spec.name.encode(): (door, spec) for door, spec in self._doors.items()}
        if name not in by_name:  # Its socket has been closed since.
            return
        door, spec = by_name[name]
        # libzmq would keep the answer to a dialled link that has ended, and let the next one in on it.
        if spec.connect and not any(self._admits(door, link, spec) for link in list(door.arrivals)):
            return
        public = z85.encode(keys[0]) if mechanism == b"CURVE" else b""
        allowed = spec.role is None or self.access.allows(public.decode(), spec.role)
        if self._all_cut_are_closed():
            self._zap.send_multipart([*envelope, b"200" if allowed else b"400", b"", public, b""])
        if not allowed:
            self._tell(
                f"Refused a connection from {address.decode()}: its key is unknown, revoked or "
                f"lacks the role ({spec.role})."
            )

    def _all_cut_are_closed(self) -> bool:
        deadline = time.monotonic() + _CLOSING_S
        for descriptor, was in list(self._cut.items()):
            while identity(descriptor) == was:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.0005)
                self._keep_room()
            if self._cut[descriptor] == was:
                del self._cut[descriptor]
        return True

    def _tell(self, message: str) -> None:
        now = time.monotonic()
        if message not in self._told or now - self._told[message] > _REMEMBERED_S:
            recent = [(told, at) for told, at in self._told.items() if now - at < 2 * _REMEMBERED_S]
            self._told = dict([*recent[-20:], (message, now)])
            self._on_refusal(message)
