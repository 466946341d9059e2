"""The publish socket. It numbers what it sends, so that a subscriber can see its gaps.

A burst can fill a healthy subscriber's queue before any other thread has run, so a full queue gets a moment to
drain. After that ZeroMQ passes over that subscriber, with no more waiting, until it has read half of its queue.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import zmq

from streamdet.model.events import Event, Heartbeat
from streamdet.server import sockets
from streamdet.server.doorkeeper import Doorkeeper
from streamdet.server.endpoints import SocketSpec
from streamdet.server.log import Log, Throttle
from streamdet.service.outbox import Outbox
from streamdet.wire.replies import ALARM, DECISION, EVENT, Block, encode

BLOCK_SAMPLES = 2048  # With the queue, this bounds what a stalled subscriber holds. A message is never split.
_GRACE_MS = 50
_MORE = int(zmq.SNDMORE)


class Publisher:
    def __init__(
        self,
        context: zmq.Context[Any],
        spec: SocketSpec,
        keeper: Doorkeeper,
        log: Log,
        cursor: int,
        outbox: Outbox,
    ) -> None:
        self._context, self._keeper, self._log, self._outbox = context, keeper, log, outbox
        self._socket = self._open(spec, patience_s=0.0)
        self.spec = replace(spec, endpoint=sockets.bound(self._socket))
        self.run, self.published, self._cursor = os.urandom(8).hex(), 0, cursor
        self._throttle = Throttle()

    def close(self) -> None:
        self._socket.close()

    def reopen(self) -> None:
        """Make every subscriber show its key again. PUB has no other way to drop one."""
        if self.spec.role:
            self._socket.close(0)
            self._socket = self._open(self.spec, patience_s=5.0)

    def decisions(self, block: Block) -> None:
        if len(block.level) <= BLOCK_SAMPLES:
            self._send(DECISION, encode(block))
        else:
            first = start = stop = 0
            for index, rows in enumerate([*block.rows, BLOCK_SAMPLES + 1]):
                if stop > start and stop + rows - start > BLOCK_SAMPLES:
                    self._send(DECISION, encode(block.part(first, index, start, stop)))
                    first, start = index, stop
                stop += rows
        self.published += len(block.level)

    def alarms(self, packed: Sequence[bytes], cursor: int) -> None:
        for frame in packed:
            self._send(ALARM, frame)
        self._cursor = cursor

    def event(self, event: Event) -> None:
        self._outbox.hear(event)
        admitted = event if event["kind"] == "recalibration" else self._throttle.admit(event)
        if admitted:
            self._log.add(admitted)
            self._send(EVENT, encode(admitted))

    def heartbeat(self, version: int) -> None:
        beat = Heartbeat(
            kind="heartbeat",
            t=time.time(),
            message="Serving.",
            version=version,
            run=self.run,
            published=self.published,
            cursor=self._cursor,
        )
        self._send(EVENT, encode(beat))

    def _open(self, spec: SocketSpec, patience_s: float) -> sockets.Socket:
        socket, _ = sockets.open_socket(self._context, spec, self._keeper, patience_s)
        socket.xpub_nodrop, socket.sndtimeo = 1, _GRACE_MS
        return socket

    def _send(self, topic: bytes, frame: bytes) -> None:
        socket = self._socket
        try:
            sockets.send_frame(socket, topic, _MORE)
            sockets.send_frame(socket, frame)
        except zmq.Again:
            socket.xpub_nodrop = 0
            socket.send_multipart([topic, frame])
            socket.xpub_nodrop = 1
