"""A socket that samples come in by with no reply: the ingest endpoint, or an input from the settings."""

import contextlib
import time
from collections.abc import Sequence
from itertools import repeat

import zmq
from zmq.utils.monitor import recv_monitor_message

from streamdet.errors import StreamdetError
from streamdet.model.settings import InputSettings
from streamdet.server.access import Access
from streamdet.server.sockets import Socket
from streamdet.wire.raw import RawDecoder
from streamdet.wire.samples import Batch, Decoder

BATCH_MESSAGES = 1024
BATCH_BYTES = 1 << 19  # Larger batches leave the processor's cache, and are slower.
_NOBLOCK = int(zmq.NOBLOCK)
_LINK_EVENTS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_CONNECTED


class Input:
    def __init__(
        self, socket: Socket, settings: InputSettings, features: Sequence[str], access: Access | None
    ) -> None:
        """`access` is given if the socket takes keys."""
        self.socket, self.settings, self._features, self._access = socket, settings, features, access
        self._decoder = self._new_decoder()
        self._dropped_at: float | None = None
        monitored = settings.connect or settings.format == "raw"
        self.monitor = socket.get_monitor_socket(_LINK_EVENTS) if monitored else None
        if settings.socket == "sub":
            socket.set(zmq.SUBSCRIBE, settings.topic.encode())

    def close(self) -> None:
        if self.monitor:
            self.socket.disable_monitor()
            self.monitor.close(0)
        self.socket.close(0)

    def receive(self) -> tuple[Batch, list[StreamdetError]]:
        """Whatever has arrived, up to a bound. It never waits for more."""
        frames: list[bytes] = []
        refused: list[StreamdetError] = []
        try:
            if self._access or self.settings.socket == "sub":
                self._receive_each(frames, refused)
            else:
                self._receive_burst(frames)
        except zmq.Again:
            pass
        batch, errors = self._decoder.decode(frames)
        if self.settings.source:
            for message in batch.messages:
                message.source = message.source or self.settings.source
        return batch, [*refused, *errors.values()]

    def link_changed(self) -> None:
        """Read an event from `monitor`, once what the link delivered has been received."""
        dropped = self.monitor and recv_monitor_message(self.monitor)["event"] == zmq.EVENT_DISCONNECTED
        self._dropped_at = time.monotonic() if dropped else None
        if dropped:
            self._decoder = self._new_decoder()  # Half a raw sample is no part of the next link's first.

    def mend(self, now: float) -> bool:
        """After a frame over its limit, libzmq does not reconnect. Return whether that had to be done."""
        if not self.settings.connect or self._dropped_at is None or now - self._dropped_at < 1.0:
            return False
        self._dropped_at = None
        with contextlib.suppress(zmq.ZMQError):  # It may have forgotten the endpoint already.
            self.socket.disconnect(self.settings.endpoint)
        self.socket.connect(self.settings.endpoint)
        return True

    def _receive_burst(self, frames: list[bytes]) -> None:
        """Each frame counts as a message: asking whether it is part of a longer one would double the cost."""
        recv, size = self.socket.recv, 0
        count = 1
        while count > 0:
            start = len(frames)
            frames.extend(map(recv, repeat(_NOBLOCK, count)))  # Keeps what came before zmq.Again.
            size += sum(map(len, frames[start:]))
            count = min(BATCH_MESSAGES - len(frames), (BATCH_BYTES - size) * len(frames) // (size + 1), 128)

    def _receive_each(self, frames: list[bytes], refused: list[StreamdetError]) -> None:
        recv, size = self.socket.recv, 0
        for _ in range(BATCH_MESSAGES):
            frame = recv(_NOBLOCK, False)
            while frame.more:  # A topic comes first.
                frame = recv(0, False)
            try:
                if self._access:
                    self._access.check(frame, "send")
            except StreamdetError as error:
                refused.append(error.detached())
                continue
            frames.append(frame.bytes)
            if (size := size + len(frames[-1])) >= BATCH_BYTES:
                return

    def _new_decoder(self) -> Decoder | RawDecoder:
        if self.settings.format == "raw":
            return RawDecoder(len(self._features), self.settings.dtype, self.settings.source)
        return Decoder(self._features, self.settings.format)
