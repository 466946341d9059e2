"""SIGKILL at random moments, under samples, labels, recalibrations and an alarm consumer."""

import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

import streamdet
from streamdet.client.link import Unreachable
from streamdet.folder.layout import Folder
from streamdet.wire import control as ops
from tests.support import Server, edit_settings, eventually, simulate

SOURCES = ("north", "south", "east")
CONFIRM, WINDOW, CLEAR = 2, 4, 6
EPOCH = 1_700_000_000
soak = pytest.mark.skipif(not os.environ.get("STREAMDET_SOAK"), reason="STREAMDET_SOAK is not set")


def slow_alarms(sources, loud):
    """The rule, a sample at a time: (cursor, state, source, id) for each change."""
    recent, open_id, changes = {name: [] for name in SOURCES}, {}, []
    for cursor, (source, hit) in enumerate(zip(sources, loud, strict=True), 1):
        seen = recent[source] = [*recent[source][-CLEAR:], hit]
        if source not in open_id and sum(seen[-WINDOW:]) >= CONFIRM:
            open_id[source] = cursor
            changes.append((cursor, "raised", source, cursor))
        elif source in open_id and not any(seen[-CLEAR:]):
            changes.append((cursor, "cleared", source, open_id.pop(source)))
            recent[source] = []
    return changes


class Load:
    """Three clients, each in its own thread, that go on until `done`."""

    def __init__(self, path):
        self.path, self.done = path, threading.Event()
        self.messages, self.decisions, self.labels, self.alarms = [], [], {}, []
        self.connected = threading.Barrier(4)

    def send(self):
        """Samples lie far from any threshold, so every version detects the same ones."""
        rng, count = np.random.default_rng(1), 0
        with streamdet.connect(self.path) as client, client.sender(self.decisions.append, 100) as sender:
            self.connected.wait(60)
            while not self.done.is_set():
                rows, source = int(rng.choice([1, 1, 3, 40])), SOURCES[rng.integers(3)]
                X = rng.normal(-3, 0.1, (rows, 4)) + 9 * (rng.random((rows, 1)) < 0.04)
                self.messages.append((source, X))
                sender.send(X, source, EPOCH + count + np.arange(rows))
                count += rows

    def label(self):
        with streamdet.connect(self.path) as client:
            self.connected.wait(60)
            while not self.done.wait(0.005):
                number = len(self.labels)
                X, y = simulate(100 + number, 5)
                while number not in self.labels:
                    try:
                        client.label(X, y, "bench", id=f"label-{number}")
                        self.labels[number] = X
                    except Unreachable:
                        time.sleep(0.05)

    def await_progress(self, clients):
        decisions, labels = len(self.decisions), len(self.labels)

        def moved():
            for client in clients:
                assert not client.done(), client.result()
            return len(self.decisions) > decisions and len(self.labels) > labels

        eventually(moved)

    def consume(self, until):
        with streamdet.connect(self.path) as client, client.watch(after=0) as subscription:
            self.connected.wait(60)
            while not until.is_set():
                topic, message = subscription.next(0.2) or (None, {})
                assert message.get("kind") not in ("alarms_lost", "cursor_reset"), message
                if topic == "alarm":
                    self.alarms.append(message)


def kill_repeatedly(server, load, kills, clients):
    chance = random.Random(5)
    for kill in range(kills):
        load.await_progress(clients)
        if kill % 10 == 1:
            assert server.client.recalibrate()["adopted"]
        before, unanswered = server.client.version(), kill % 10 == 2
        if unanswered:
            with server.context.socket(zmq.DEALER) as control:
                control.connect(Folder(server.path).control)
                control.send(ops.encode(ops.Recalibrate()))
        time.sleep(chance.uniform(0, 2.0 if unanswered and kills > 10 else 0.3))
        server.restart(signal.SIGKILL)
        assert server.client.version().number - before.number in (0, int(unanswered))
        assert server.client.version(before.number).calibration().summary() == before.calibration().summary()


@pytest.mark.parametrize(
    "kills", [3, pytest.param(100, marks=[pytest.mark.soak, soak, pytest.mark.timeout(1800)])]
)
def test_nothing_acknowledged_is_lost_or_doubled(detector, kills):
    edit_settings(
        detector,
        alarms={"confirm": CONFIRM, "window": WINDOW, "clear": CLEAR},
        recalibration={"every_minutes": 0, "every_labels": 0},
        storage={"alarms": 10**8},
    )
    load, finished = Load(detector), threading.Event()
    with Server(detector) as server, ThreadPoolExecutor(3) as threads:
        eventually(lambda: server.client.version().method.alarms.clear == CLEAR)
        clients = [threads.submit(load.send), threads.submit(load.label)]
        consumer = threads.submit(load.consume, finished)
        try:
            load.connected.wait(60)
            kill_repeatedly(server, load, kills, [*clients, consumer])
            load.done.set()
            for client in clients:
                client.result()
            X = np.concatenate([X for _, X in load.messages])
            sources = [source for source, X in load.messages for _ in X]
            expected = slow_alarms(sources, (X[:, 0] > 0).tolist())
            eventually(lambda: consumer.done() or len(load.alarms) >= len(expected), 120)
        finally:
            load.done.set()
            finished.set()
        consumer.result()

        status = server.client.status()
        assert (status["samples"], status["missed_messages"], status["rejected_messages"]) == (len(X), 0, 0)
        calibrations = {number: server.client.version(number).calibration() for number in status["versions"]}
        assert len(calibrations) > 1
        for (source, sent), decided in zip(load.messages, load.decisions, strict=True):
            assert decided.source == source
            assert abs(decided.score - calibrations[decided.version].score(sent)).max() < 1e-9

        assert len(expected) > kills
        assert [(a["cursor"], a["state"], a["source"], a["id"]) for a in load.alarms] == expected
        assert all(alarm["t"] == EPOCH + alarm["cursor"] - 1 and alarm["stored"] for alarm in load.alarms)
        stored = []
        while page := server.client.alarms(stored[-1]["cursor"] if stored else 0, 10_000):
            stored += page
        assert stored == load.alarms

        rows = server.client.buffer("bench", set_aside=True).X
        assert sorted(rows.tolist()) == sorted(np.concatenate(list(load.labels.values())).tolist())
    print(f"{kills} kills, {len(X)} samples, {len(load.labels)} labels, {len(expected)} raises and clears")
