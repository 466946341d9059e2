"""A socket that samples come in by with no reply: the ingest endpoint, or an input from the settings."""

import contextlib
import time
from collections.abc import Sequence
from itertools import repeat

import zmq

from streamdet.errors import StreamdetError
from streamdet.model.connectors import InputSettings
from streamdet.server.access import Access
from streamdet.server.door import Door
from streamdet.server.sockets import Socket
from streamdet.wire.raw import RawDecoder
from streamdet.wire.samples import Batch, Decoder, bad_message

BATCH_MESSAGES = 1024
BATCH_BYTES = 1 << 20  # Larger batches leave the processor's cache, and are slower.
_NOBLOCK = int(zmq.NOBLOCK)


class Input:
    def __init__(
        self,
        socket: Socket,
        door: Door,
        settings: InputSettings,
        features: Sequence[str],
        access: Access | None,
    ) -> None:
        """`access` is given if the socket takes keys."""
        self.socket, self._door, self.settings, self._access = socket, door, settings, access
        self._decoder: Decoder | RawDecoder = (
            RawDecoder(len(features), settings.dtype, settings.source)
            if settings.format == "raw"
            else Decoder(features, settings.format)
        )
        if settings.socket == "sub":
            socket.set(zmq.SUBSCRIBE, settings.topic.encode())

    @property
    def holds_messages(self) -> bool:
        """Whether `receive` must be called again even if nothing more arrives."""
        return isinstance(self._decoder, RawDecoder) and bool(self._decoder.held)

    def receive(self) -> tuple[Batch, list[StreamdetError]]:
        """Whatever has arrived, up to a bound. It never waits for more."""
        frames: list[bytes] = []
        refused: list[StreamdetError] = []
        try:
            if self._access or self.settings.socket == "sub" or self.settings.format == "raw":
                self._receive_each(frames, refused)
            else:
                self._receive_burst(frames)
        except zmq.Again:
            pass
        if isinstance(self._decoder, RawDecoder):
            batch, unread = self._decoder.decode(frames, time.monotonic())
            return batch, refused + unread
        batch, errors = self._decoder.decode(frames)
        if self.settings.source:
            for message in batch.messages:
                message.source = message.source or self.settings.source
        return batch, [*refused, *errors.values()]

    def mend(self, now: float) -> bool:
        """After a frame over its limit, libzmq does not reconnect. Return whether that had to be done."""
        dropped_at = self._door.dropped_at
        if not self.settings.connect or dropped_at is None or now - dropped_at < 1.0:
            return False
        self._door.dropped_at = None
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
        """On PULL, as in a burst, each frame is a message. Bare numbers cannot be told from a topic, though."""
        recv, size = self.socket.recv, 0
        topics, raw = self.settings.socket == "sub", self.settings.format == "raw"
        for _ in range(BATCH_MESSAGES):
            first = frame = recv(_NOBLOCK, False)
            while (topics or raw) and frame.more:
                frame = recv(0, False)
            try:
                if self._access:
                    self._access.check(frame, "send")
                if frame is not first and not topics:
                    raise bad_message("A message of raw samples is one frame, and this one has several.")
            except StreamdetError as error:
                refused.append(error.detached())
                continue
            frames.append(frame.bytes)
            if (size := size + len(frames[-1])) >= BATCH_BYTES:
                return
