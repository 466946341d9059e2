"""The publish socket. It never waits for a subscriber, and numbers what it sends so that one can see its gaps."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import zmq

from streamdet.detector.live import Event
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.log import Log, Throttle
from streamdet.wire.replies import ALARM, DECISION, EVENT, Block, encode

QUEUE_MESSAGES = 2000
BLOCK_SAMPLES = 2048  # With the queue, this bounds what a stalled subscriber holds. A message is never split.


class Publisher:
    def __init__(
        self, context: zmq.Context[Any], plan: sockets.Plan, access: Access, log: Log, cursor: int
    ) -> None:
        self._context, self._access, self._log = context, access, log
        self._socket = sockets.open_socket(context, plan, access)
        self._plan = replace(plan, endpoint=sockets.bound(self._socket))
        self.endpoint = self._plan.endpoint
        self.run, self.published, self._cursor = os.urandom(8).hex(), 0, cursor
        self._throttle = Throttle()

    def close(self) -> None:
        self._socket.close()

    def reopen(self) -> None:
        """Make every subscriber show its key again. PUB has no other way to drop one."""
        if self._plan.role:
            self._socket.close(0)
            self._socket = sockets.open_socket(self._context, self._plan, self._access, patience_s=5.0)

    def decisions(self, block: Block) -> None:
        if len(block.level) <= BLOCK_SAMPLES:
            sockets.send(self._socket, [DECISION], encode(block))
        else:
            first = start = stop = 0
            for index, rows in enumerate([*block.rows, BLOCK_SAMPLES + 1]):
                if stop > start and stop + rows - start > BLOCK_SAMPLES:
                    sockets.send(self._socket, [DECISION], encode(block.part(first, index, start, stop)))
                    first, start = index, stop
                stop += rows
        self.published += len(block.level)

    def alarms(self, packed: Sequence[bytes], cursor: int) -> None:
        for frame in packed:
            sockets.send(self._socket, [ALARM], frame)
        self._cursor = cursor

    def event(self, event: Event) -> None:
        admitted = event if event["kind"] == "recalibration" else self._throttle.admit(event)
        if admitted:
            self._log.add(admitted)
            sockets.send(self._socket, [EVENT], encode(admitted))

    def heartbeat(self, version: int) -> None:
        beat = {"kind": "heartbeat", "t": time.time(), "message": "Serving.", "version": version}
        marks = {"run": self.run, "published": self.published, "cursor": self._cursor}
        sockets.send(self._socket, [EVENT], encode(beat | marks))
