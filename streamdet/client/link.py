"""One connection to one endpoint. It never reconnects by itself, so a broken link is always noticed."""

import itertools
import os
import weakref
from typing import Any, NamedTuple

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from streamdet.errors import StreamdetError
from streamdet.wire.endpoints import host_of
from streamdet.wire.keys import Key
from streamdet.wire.replies import raise_if_error

_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH
_MISMATCHED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_ENDED = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
_send, _NOBLOCK = zmq.backend.Socket.send, int(zmq.NOBLOCK)  # pyzmq's own wrappers take as long as a send.
_NUMBERS = itertools.count()


class Address(NamedTuple):
    endpoint: str
    key: Key | None = None


class Unreachable(StreamdetError):
    """The server did not answer. Trying again later may work."""

    def __init__(self, message: str, code: str = "unreachable") -> None:
        super().__init__(message, code)


def check_process(owner: int) -> None:
    """In a forked child, libzmq would spin for ever."""
    if os.getpid() != owner:
        raise StreamdetError("This client belongs to the parent process. Connect again after a fork.")


def _close(socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes]) -> None:
    """libzmq waits for ever to deliver an event to a monitor that was closed first."""
    if not socket.closed:
        socket.disable_monitor()
        monitor.close(0)
        socket.close()


class Link:
    def __init__(self, context: zmq.Context[Any], kind: int, address: Address) -> None:
        self.address, self.closed, self._owner = address, False, os.getpid()
        host = host_of(address.endpoint)
        self.socket: zmq.Socket[bytes] = context.socket(kind)
        # pyzmq would name it after a file descriptor, which a link that is still closing may have had.
        name = f"inproc://link-{next(_NUMBERS)}"
        self._monitor = self.socket.get_monitor_socket(_REFUSED | _MISMATCHED | _ENDED, name)
        # A link that is dropped unclosed must close in this order too, and the garbage collector keeps none.
        weakref.finalize(self, _close, self.socket, self._monitor).atexit = False  # A thread may be using it.
        try:
            self.socket.linger, self.socket.reconnect_ivl, self.socket.tcp_keepalive = 0, -1, 1
            self.socket.ipv6 = ":" in (host or "")
            if key := address.key:
                self.socket.curve_publickey = key.public.encode()
                self.socket.curve_secretkey = key.secret.encode()
                self.socket.curve_serverkey = key.server.encode()
            self.socket.connect(address.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise StreamdetError(
                f"Cannot connect to {address.endpoint}: {error}. Check it, and the key."
            ) from None
        self._watched = [(self.socket, zmq.POLLIN), (self._monitor, zmq.POLLIN)]

    @property
    def holding(self) -> bool:
        """Whether it keeps frames back, to send them with later ones."""
        return False

    def close(self) -> None:
        self.closed = True
        _close(self.socket, self._monitor)

    def send(self, frame: bytes) -> None:
        check_process(self._owner)
        try:  # noqa: SIM105
            _send(self.socket, frame, _NOBLOCK)
        except zmq.Again:  # The link is down, which `wait` reports with its cause.
            pass

    def wait(self, timeout_s: float) -> bool:
        """Whether a message is ready in time."""
        check_process(self._owner)
        ready = zmq.zmq_poll(self._watched, max(int(1000 * timeout_s), 0))
        if ready and ready[0][0] is self._monitor:
            raise self._broken(recv_monitor_message(self._monitor)["event"])
        return bool(ready)

    def receive(self, flags: int = 0) -> dict[str, Any]:
        check_process(self._owner)
        reply: dict[str, Any] = msgspec.msgpack.decode(self.socket.recv(flags))
        return reply

    def receive_if_ready(self) -> dict[str, Any] | None:
        """Quicker than asking first, when replies come in a run."""
        try:
            return self.receive(_NOBLOCK)
        except zmq.Again:
            return None

    def call(self, frame: bytes, timeout_s: float) -> dict[str, Any]:
        self.send(frame)
        if not self.wait(timeout_s):
            raise self.timed_out(timeout_s)
        return raise_if_error(self.receive())

    def timed_out(self, timeout_s: float) -> Unreachable:
        return Unreachable(
            f"No answer from {self.address.endpoint} in {timeout_s:g} s. The server may be stopped or "
            "overloaded, a firewall may be in the way, or this may be another of its endpoints.",
            "timeout",
        )

    def _broken(self, event: int) -> StreamdetError:
        endpoint, key = self.address
        if event == _REFUSED:
            return StreamdetError(
                f"{endpoint} refused this key: it is unknown, revoked or lacks the role. See `streamdet keys list`.",
                "forbidden",
            )
        if event == zmq.EVENT_CLOSED:
            return Unreachable(f"Nothing is listening at {endpoint}. Is `streamdet serve` running?")
        keys = "this key may be for another server, or none needed" if key else "it may need a key"
        return Unreachable(
            f"{endpoint} closed the connection. The server may have stopped, {keys}, it may not let this "
            "user in or have no room (its log says so), or this may be another of its endpoints."
        )
