"""The thread that takes whatever has arrived, scores it together, answers and publishes.

It never touches the store, runs a fit or waits to fill a batch.
"""

import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import numpy as np
import zmq

from streamdet.errors import StreamdetError
from streamdet.model.events import Event
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.inputs import Input
from streamdet.server.mailbox import Mailbox
from streamdet.server.publisher import Publisher
from streamdet.server.rejections import Rejections
from streamdet.server.requests import Requests
from streamdet.service.detector import Detector
from streamdet.stream.history import Samples
from streamdet.stream.pipeline import TICK_S, Pipeline
from streamdet.wire.replies import Block, greeting
from streamdet.wire.samples import Batch, Decoder

_HEARTBEAT_S = 1.0
_QUIET_MS, _DRAIN_S = 200, 10.0  # On a stop, read until it is this quiet, or for this long.


class ScoringLoop:
    def __init__(
        self,
        detector: Detector,
        pipeline: Pipeline,
        inputs: Sequence[Input],
        requests: sockets.Socket,
        access: Access | None,
        publisher: Publisher,
        mailbox: Mailbox,
    ) -> None:
        """`access` is given if the request socket takes keys."""
        self._pipeline, self._inputs, self._publisher = pipeline, inputs, publisher
        self._alarms, self._archiver = detector.alarm_writer, detector.archiver
        self.rejections = Rejections(pipeline.history.head)

        def greet() -> object:
            return greeting(pipeline.version, detector.store.settings)

        self._requests = Requests(requests, access, greet, self.reject, publisher.event)
        self._decoder = Decoder(pipeline.version.features)
        self._handlers: dict[Any, Callable[[], object]] = {requests: self._answer}
        self._handlers |= {source.socket: partial(self._ingest, source) for source in inputs}
        self._data = [(socket, zmq.POLLIN) for socket in self._handlers]
        self._handlers[mailbox.fileno()] = mailbox.run
        self._tick_at = self._beat_at = 0.0
        self.stopping = False

    def run(self) -> None:
        watched, handlers = [(socket, int(zmq.POLLIN)) for socket in self._handlers], self._handlers
        while not self.stopping:
            for socket, _ in zmq.zmq_poll(watched, int(1000 * TICK_S)):
                handlers[socket]()
            if (now := time.monotonic()) >= self._tick_at:
                self._tick(now)
        deadline = time.monotonic() + _DRAIN_S
        while time.monotonic() < deadline and (ready := zmq.zmq_poll(self._data, _QUIET_MS)):
            for socket, _ in ready:
                handlers[socket]()
        self._tick(time.monotonic())

    def _tick(self, now: float) -> None:
        self._pipeline.tick(now, time.time())
        for source in self._inputs:
            if source.holds_messages:
                self._ingest(source)
            if source.mend(now):
                cause = "a frame was far over the limit, or the sender's key or kind of socket is wrong"
                self.reject(
                    StreamdetError(f"The link to {source.settings.endpoint} was cut: {cause}.", "too_large")
                )
        if now >= self._beat_at:
            self._publisher.heartbeat(self._pipeline.version.number)
            self._beat_at = now + _HEARTBEAT_S
        self._tick_at = now + TICK_S

    def _ingest(self, source: Input) -> None:
        batch, errors = source.receive()
        admission = self._pipeline.resends.admit(batch.messages, batch.blocks)
        codes = admission.codes
        if dropped := admission.resent | admission.refused.keys():
            batch, codes = batch.without(dropped), _without(codes, dropped)
        if codes:
            self._follow(*self._decide(batch, codes, admission.receipts))
        for error in (*errors, *admission.refused.values()):
            self.reject(error)

    def _answer(self) -> None:
        requests = self._requests
        envelopes, frames = requests.receive()
        batch, errors = self._decoder.decode(frames)
        if errors:
            for index, error in errors.items():
                requests.refuse(envelopes[index], frames[index], error)
            envelopes, frames = _without(envelopes, errors), _without(frames, errors)
        admission = self._pipeline.resends.admit(batch.messages, batch.blocks)
        codes, resent = admission.codes, admission.resent
        for index, error in admission.refused.items():
            requests.refuse(envelopes[index], frames[index], error)
        new, new_codes, senders = batch, codes, envelopes
        if dropped := resent | admission.refused.keys():
            new, new_codes, senders = (
                batch.without(dropped),
                _without(codes, dropped),
                _without(envelopes, dropped),
            )
        decided = self._decide(new, new_codes, admission.receipts) if new_codes else None
        if resent:  # Answered again, and neither recorded nor published again.
            others = set(range(len(codes))) - resent
            again = batch.without(others)
            _, block = self._decide(again, _without(codes, others), None)
            requests.reply(_without(envelopes, others), again.messages, block)
        if decided:
            requests.reply(senders, new.messages, decided[1])
            self._follow(*decided)
        requests.look_ahead(len(frames))

    def _decide(self, batch: Batch, codes: list[int], receipts: list[int] | None) -> tuple[Samples, Block]:
        """With `receipts` of None, the messages are resends."""
        pipeline, messages, rows = self._pipeline, batch.messages, batch.rows()
        first_t, t = batch.times(rows, time.time())
        by_message = np.fromiter(codes, np.int16, len(codes))
        X, by_sample = batch.samples(), by_message if batch.single else by_message.repeat(rows)
        if receipts is None:
            samples = pipeline.decide_again(X, t, by_sample, messages, rows)
        else:
            samples = pipeline.decide(X, t, by_sample, receipts)
        return samples, Block(
            pipeline.version.number,
            pipeline.version.pfa,
            samples.score.tobytes(),
            samples.level.tobytes(),
            first_t.tobytes(),
            [message.source for message in messages],
            [message.seq for message in messages],
            rows,
            self._publisher.run,
            self._publisher.published,
        )

    def _follow(self, samples: Samples, block: Block) -> None:
        self._publisher.decisions(block)
        self._pipeline.follow(samples)
        self._alarms.keep_up(self._pipeline.history)
        self._archiver.hold_back()

    def reject(self, error: StreamdetError, messages: int = 1) -> None:
        self._pipeline.history.count_rejected(messages)
        self.rejections.add(str(error), self._pipeline.history.head, messages)
        event: Event = {"kind": "rejected", "t": time.time(), "message": str(error), "code": error.code}
        self._publisher.event(event)


def _without(items: list[Any], indexes: Container[int]) -> list[Any]:
    return [item for index, item in enumerate(items) if index not in indexes]
