"""A detector in this process, on a clock that the test moves."""

from contextlib import contextmanager

import numpy as np

from streamdet.client.local import DirectControl
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.service.detector import Detector
from streamdet.service.host import Host, SimulatedClock

T0 = 1.7e9


class Hosted(DirectControl, Host):
    """It has the client's control methods. Leaving its block is like a kill."""

    def __init__(self, store):
        self.clock, self.events = SimulatedClock(T0), []
        self.detector = Detector(store, clock=self.clock, host=self)
        self.detector.start()
        super().__init__(self.detector)

    def on_event(self, event):
        self.events.append(event)

    def feed(self, X, sources=("",), t=None):
        """The sources take turns, a sample a second each. Return which were detected, and which judged."""
        codes = np.array([self.detector.pipeline.code_of(name) for name in sources], np.int16)
        t = self.clock.now + np.arange(len(X)) // len(codes) if t is None else t
        batches = list(self.detector.score(np.asarray(X), t, np.resize(codes, len(X))))
        self.clock.now = float(t[-1]) + 1
        self.detector.tick(always=True)
        return np.concatenate([b.detected for b in batches]), np.concatenate([b.level >= 0 for b in batches])

    def troubles(self, source=None):
        return {trouble["kind"]: trouble["message"] for trouble in self.status(source)["troubles"]}


@contextmanager
def hosted(path):
    with open_store(Folder(path), write=True, anchors=True) as store:
        yield Hosted(store)
