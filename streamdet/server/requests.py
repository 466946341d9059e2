"""The request socket: every message that comes in by it is answered exactly once, or an event says why not."""

import time
from collections.abc import Callable
from itertools import groupby

import zmq

from streamdet.errors import StreamdetError
from streamdet.model.events import Event
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.inputs import BATCH_BYTES
from streamdet.wire.bundles import MOST_MESSAGES, OPENING, unbundled
from streamdet.wire.replies import HELLO, Block, encode, error_reply
from streamdet.wire.samples import Message, bad_message, id_of

Envelope = list[bytes]  # The frames that a reply must start with.

_READABLE = int(zmq.POLLIN)


class _Bundled(list[bytes]):
    """The envelope of messages that came in a bundle."""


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
        envelopes: list[Envelope] = []
        frames: list[bytes] = []
        size = 0
        try:
            for _ in range(MOST_MESSAGES if self._backlog else 1):
                envelope, frame = sockets.receive_request(self.socket)
                own = [data := frame.bytes]
                try:
                    if len(envelope) == 1 and data.startswith(OPENING):  # REQ could not take several replies.
                        envelope, own = _Bundled(envelope), unbundled(data)
                    if self._access:
                        self._access.check(frame, "send")
                    if len(envelope) > 1 and envelope[-1]:
                        raise bad_message("A message is one frame, after an empty one if any.")
                except StreamdetError as error:
                    for message in own:
                        self.refuse(envelope[:1] if envelope[-1] else envelope, message, error)
                    continue
                frames += own
                envelopes += [envelope] * len(own)
                if (size := size + len(data)) >= BATCH_BYTES or len(frames) >= MOST_MESSAGES:
                    break
        except zmq.Again:
            pass
        return envelopes, frames

    def look_ahead(self, answered: int) -> None:
        """Once a batch is answered, see whether the next should be more than one."""
        self._backlog = answered > 1 or bool(int(self.socket.get(zmq.EVENTS)) & _READABLE)

    def reply(self, envelopes: list[Envelope], messages: list[Message], block: Block) -> None:
        """The messages of one bundle share an envelope, and so a reply."""
        first = start = 0
        for _, sharing in groupby(envelopes, id):
            last = first + len(list(sharing))
            stop = start + sum(block.rows[first:last])
            reply = block.part(first, last, start, stop)
            if type(envelopes[first]) is _Bundled:
                reply.ids = [message.id or None for message in messages[first:last]]
            elif messages[first].id:
                reply.id = messages[first].id
            self._send(envelopes[first], encode(reply))
            first, start = last, stop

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
