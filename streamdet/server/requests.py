"""The request socket: every message that comes in by it gets exactly one reply, or a word on why not."""

import time
from collections.abc import Callable

import zmq

from streamdet.errors import StreamdetError
from streamdet.model.events import Event
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.inputs import BATCH_BYTES
from streamdet.wire.replies import HELLO, Block, encode, error_reply
from streamdet.wire.samples import Message, bad_message, id_of

Envelope = list[bytes]  # The frames that a reply must start with.

_BATCH_REQUESTS = 128
_READABLE = int(zmq.POLLIN)


class Requests:
    def __init__(
        self,
        socket: sockets.Socket,
        access: Access | None,
        greeting: Callable[[], object],
        on_refusal: Callable[[StreamdetError], None],
        on_event: Callable[[Event], None],
    ) -> None:
        """`access` is given if the socket takes keys."""
        self.socket, self._access = socket, access
        self._greeting, self._on_refusal, self._on_event = greeting, on_refusal, on_event
        self._backlog = False

    def receive(self) -> tuple[list[Envelope], list[bytes]]:
        """Finding the queue empty takes time, so a lone request is answered before looking for a second."""
        envelopes, frames, size = [], [], 0
        try:
            for _ in range(_BATCH_REQUESTS if self._backlog else 1):
                envelope, frame = sockets.receive_request(self.socket)
                try:
                    if self._access:
                        self._access.check(frame, "send")
                    if len(envelope) > 1 and envelope[-1]:
                        raise bad_message("A message is one frame, after an empty one if any.")
                except StreamdetError as error:
                    self.refuse(envelope[:1] if envelope[-1] else envelope, frame.bytes, error)
                    continue
                envelopes.append(envelope)
                frames.append(frame.bytes)
                if (size := size + len(frames[-1])) >= BATCH_BYTES:
                    break
        except zmq.Again:
            pass
        return envelopes, frames

    def look_ahead(self, answered: int) -> None:
        """Once a batch is answered, see whether the next should be more than one."""
        self._backlog = answered > 1 or bool(int(self.socket.get(zmq.EVENTS)) & _READABLE)

    def reply(self, envelopes: list[Envelope], messages: list[Message], block: Block) -> None:
        start = 0
        for index, rows in enumerate(block.rows):
            reply = block.part(index, index + 1, start, start + rows)
            if id := messages[index].id:
                reply.id = id
            start += rows
            self._send(envelopes[index], encode(reply))

    def refuse(self, envelope: Envelope, frame: bytes, error: StreamdetError) -> None:
        """A greeting comes this way too, since it is no message of samples."""
        if frame == HELLO and error.code != "forbidden":
            self._send(envelope, encode(self._greeting()))
        else:
            self._on_refusal(error)
            self._send(envelope, error_reply(error, id_of(frame)))

    def _send(self, envelope: Envelope, frame: bytes) -> None:
        if not sockets.send(self.socket, envelope, frame):
            message = "A reply was dropped: its client has gone, or is not reading."
            self._on_event({"kind": "reply_dropped", "t": time.time(), "message": message})
