"""Opens the server's sockets. Beyond this machine they speak CURVE or do not open, and they fail closed."""

import socket as system
import time
from pathlib import Path
from typing import Any

import zmq

from streamdet.errors import StreamdetError
from streamdet.server.door import Door
from streamdet.server.doorkeeper import Doorkeeper
from streamdet.server.endpoints import SocketSpec
from streamdet.wire.endpoints import at_host, host_of

Socket = zmq.Socket[bytes]


def open_socket(
    context: zmq.Context[Any], spec: SocketSpec, keeper: Doorkeeper, patience_s: float = 0.0
) -> tuple[Socket, Door]:
    host = host_of(spec.endpoint)
    socket: Socket = context.socket(spec.kind)
    socket.linger, socket.maxmsgsize, socket.hwm = 1000, spec.longest_frame, spec.queue
    socket.sndhwm = spec.queue_out or spec.queue
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60  # ZMTP heartbeats cut links that are merely full.
    socket.ipv6 = ":" in (host or "")
    door = keeper.guard(socket, spec)
    if spec.kind == zmq.ROUTER:
        socket.router_mandatory = 1
    try:
        if spec.connect:
            socket.connect(spec.endpoint)
        else:
            _bind(socket, spec.endpoint, host, patience_s)
    except (zmq.ZMQError, OSError) as error:
        socket.close(0)
        raise StreamdetError(
            f"Cannot open the {spec.name} endpoint {spec.endpoint}: {error.strerror or error}. "
            "If another program has it, stop that or choose another; a port of * takes a free one."
        ) from None
    return socket, door


def bound(socket: Socket) -> str:
    """Its endpoint, with the port that it really got."""
    return socket.get_string(zmq.LAST_ENDPOINT)


def from_here(endpoint: str) -> str:
    return at_host(endpoint, "::1" if host_of(endpoint) == "::" else "127.0.0.1")


def _bind(socket: Socket, endpoint: str, host: str | None, patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    numeric = endpoint.replace("//localhost:", "//127.0.0.1:")
    while True:
        try:
            socket.bind(_free_ipc(endpoint) if host is None else numeric)
            return
        except zmq.ZMQError, OSError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)


def _free_ipc(endpoint: str) -> str:
    """libzmq would delete a file at that path, or take it from a live socket."""
    if endpoint.startswith("ipc://@"):
        return endpoint
    path = Path(endpoint.removeprefix("ipc://")).absolute()
    if path.exists():
        with system.socket(system.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise OSError("that path is in use")
    return f"ipc://{path}"


def receive_request(socket: Socket) -> tuple[list[bytes], zmq.Frame]:
    """From a ROUTER: the frames that a reply must start with, and the message. Raises zmq.Again if none."""
    envelope = [socket.recv(zmq.NOBLOCK)]
    frame = socket.recv(0, False)
    while frame.more:
        envelope.append(frame.bytes)
        frame = socket.recv(0, False)
    return envelope, frame


send_frame = zmq.backend.Socket.send  # pyzmq's own wrapper takes as long as the send.
_MORE, _LAST = int(zmq.NOBLOCK | zmq.SNDMORE), int(zmq.NOBLOCK)


def send(socket: Socket, envelope: list[bytes], frame: bytes) -> bool:
    """Never waits. False if the peer has gone, or is not reading."""
    try:
        for part in envelope:
            send_frame(socket, part, _MORE)
        send_frame(socket, frame, _LAST)
    except zmq.ZMQError:
        return False
    return True
