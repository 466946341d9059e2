"""`streamdet.open`: a detector in this process, with the client's methods."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, cast
from weakref import WeakSet

import msgpack
import numpy as np

from streamdet.calibration import as_samples
from streamdet.calibration.times import as_times
from streamdet.client.control import Closing, Control, Decisions, checked_source
from streamdet.client.cursor import Cursor
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.model.events import Alarm, Event
from streamdet.service.detector import Detector
from streamdet.service.host import Host
from streamdet.wire import control as ops
from streamdet.wire.dispatch import dispatch
from streamdet.wire.replies import Block, Item, encode


def open(directory: str | os.PathLike[str]) -> LocalDetector:
    """Run the detector in a folder in this process, with no server and no socket. Close it when done."""
    folder, host = Folder(directory), _Watchers()
    with ExitStack() as stack:
        stack.enter_context(folder.occupied(by_server=False))
        detector = Detector(stack.enter_context(open_store(folder, write=True, anchors=True)), host=host)
        detector.start()
        stack.callback(detector.close)
        detector.tick(always=True)
        return LocalDetector(detector, host, stack.pop_all())


class DirectControl(Control):
    """Requests go through the wire's form both ways, so that they are checked and answered as by a server."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector

    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        reply = dispatch(self._detector, ops.decode(ops.encode(request)))
        self._detector.recalibrator.wait()
        return cast(Reply, msgpack.unpackb(encode(reply.result() if isinstance(reply, Future) else reply)))


class LocalDetector(DirectControl):
    """For use by one thread at a time. A fit that is due runs inside the next call."""

    def __init__(self, detector: Detector, watchers: _Watchers, resources: ExitStack) -> None:
        super().__init__(detector)
        self._watchers, self._resources, self._closed = watchers, resources, False
        self._run, self._first = os.urandom(8).hex(), detector.store.history.received

    def close(self) -> None:
        self._closed = True
        self._resources.close()

    def score(self, X: Any, source: str = "", t: Any = None) -> Decisions:
        """Decide on samples, record them, and raise and clear their alarms."""
        detector, X = self._ticked(), as_samples(X, self.features)
        times, version, source = as_times(t, len(X)), detector.version, checked_source(source)
        if not len(X):
            return Decisions(np.empty(0), np.empty(0, np.int8), version.number, version.pfa, source)
        assert detector.pipeline
        each = np.full(len(X), time.time() if times is None else times)
        first = detector.store.history.received
        parts = list(detector.score(X, each, np.full(len(X), detector.pipeline.code_of(source), np.int16)))
        score, level = np.concatenate([p.score for p in parts]), np.concatenate([p.level for p in parts])
        if self._watchers.subscriptions:
            by_message: Any = each[:1].tobytes(), [source], [None], [len(X)], self._run, first - self._first
            block = Block(version.number, version.pfa, score.tobytes(), level.tobytes(), *by_message)
            self._watchers.tell("decision", encode(block))
        return Decisions(score, level, version.number, version.pfa, source)

    def sender(
        self,
        on_decisions: Callable[[Decisions], object] | None = None,
        patience_s: float = 0,
        on_refusal: Callable[[StreamdetError], object] | None = None,
    ) -> LocalSender:
        """Nothing is answered later, so a refusal is always raised by `send`."""
        return LocalSender(self, on_decisions)

    def watch(self, after: int | None = None, decisions: bool = False) -> LocalSubscription:
        """Alarms and events, and decisions if asked, from now or from the alarm cursor `after`."""
        subscription = LocalSubscription(self, decisions)
        if after is not None:
            subscription.ready += Cursor(after).stored(self)
        self._watchers.subscriptions.add(subscription)
        return subscription

    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        # What changes the version goes ahead of a fit that is due, so that it acts on the version last seen.
        if self._closed or not isinstance(request, ops.Recalibrate | ops.Install | ops.Rollback):
            self._ticked(always=True)
        return super().call(request)

    def _ticked(self, always: bool = False) -> Detector:
        if self._closed:
            raise StreamdetError("This detector is closed. Open it again.")
        self._detector.tick(always)
        return self._detector


class LocalSender(Closing):
    """Nothing is ever in flight, so `send` gives the decisions at once."""

    def __init__(self, detector: LocalDetector, on_decisions: Callable[[Decisions], object] | None) -> None:
        self._detector, self.on_decisions = detector, on_decisions

    def send(self, X: Any, source: str = "", t: Any = None) -> None:
        if len((decisions := self._detector.score(X, source, t)).score) and self.on_decisions:
            self.on_decisions(decisions)

    flush = poll = Closing.close


class LocalSubscription(Closing):
    """Iterating over it gives what has happened so far, and then ends: nothing else can feed the detector."""

    def __init__(self, detector: LocalDetector, decisions: bool) -> None:
        self._detector, self.topics = detector, {"alarm", "event", *["decision"] * decisions}
        self.ready: deque[Item] = deque()

    def close(self) -> None:
        self.topics.clear()

    def next(self, timeout_s: float = 0) -> Item | None:
        """The next (topic, message), or None at once if there is none."""
        if not self.ready:
            self._detector._ticked(always=True)
        return self.ready.popleft() if self.ready else None

    def __iter__(self) -> Iterator[Item]:
        return iter(self.next, None)


class _Watchers(Host):
    def __init__(self) -> None:
        self.subscriptions: WeakSet[LocalSubscription] = WeakSet()

    def on_event(self, event: Event) -> None:
        self.tell("event", encode(event))

    def on_alarms(self, alarms: Sequence[Alarm], packed: Sequence[bytes]) -> None:
        for frame in packed:
            self.tell("alarm", frame)

    def tell(self, topic: str, frame: bytes) -> None:
        for subscription in self.subscriptions:
            if topic in subscription.topics:
                subscription.ready.append((topic, msgpack.unpackb(frame)))
