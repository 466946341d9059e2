"""Several messages in one frame: on the wire, and as the client's sender uses them."""

import subprocess
import sys

import msgpack
import numpy as np
import pytest
import zmq

import streamdet
from streamdet.client import bundling
from tests.support import QUIET, Server, ask, eventually, make_detector, read_blocks, scores_of, simulate

X = simulate(1, 2000)[0]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(make_detector(tmp_path_factory.mktemp("bundles") / "detector")) as server:
        yield server


@pytest.fixture
def burst(monkeypatch):
    """However slow the machine, every message but the first is part of a burst."""
    monkeypatch.setattr(bundling, "_BURST_GAP_S", 60)


def expected(server, rows):
    return streamdet.load(server.path).score(rows)


def test_each_message_is_answered_as_if_it_had_come_alone(shared):
    good = {"x": X[0].tolist(), "source": "a", "run": 1, "seq": 0, "id": "first"}
    two = {"x": X[1:3].tolist(), "source": "b"}
    messages = [good, {"x": [1.0], "id": "bad"}, good | {"id": "again"}, two]
    with shared.socket(zmq.DEALER, "request") as socket, shared.socket(zmq.SUB, "publish") as subscriber:
        error = ask(socket, {"messages": messages})
        again, new = (msgpack.unpackb(socket.recv()) for _ in range(2))
        [published] = read_blocks(subscriber, 3)
    assert (error["id"], error["error"]["code"]) == ("bad", "wrong_features")
    assert (again["ids"], new["ids"], new["rows"]) == (["again"], ["first", None], [1, 2])
    np.testing.assert_allclose(scores_of(new), expected(shared, X[:3]))
    assert published["source"] == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "messages", "cause"),
    [
        (zmq.DEALER, [], "length >= 1"),
        (zmq.DEALER, [{"x": [0] * 4}] * 129, "length <= 128"),
        (zmq.DEALER, 5, "Expected `array`"),
        (zmq.DEALER, [{"x": bytes(600_000)}] * 2, "Split it"),
        (zmq.DEALER, [{"messages": []}], "unknown field `messages`"),
        (zmq.REQ, [{"x": [0] * 4}], "by a DEALER"),
    ],
)
def test_a_bad_bundle_gets_one_error_that_names_the_cause(shared, kind, messages, cause):
    with shared.socket(kind, "request") as socket:
        assert cause in ask(socket, {"messages": messages})["error"]["message"]
        assert ask(socket, {"x": [0] * 4, "id": 7})["id"] == 7


def test_the_sender_gives_each_call_its_own_decisions_in_order(shared, burst):
    rng, got = np.random.default_rng(0), []
    calls = [(rows, f"s{rng.integers(5)}") for rows in np.split(X, np.unique(rng.integers(1, len(X), 1500)))]
    with shared.client.sender(got.append) as sender:
        for rows, source in calls:
            sender.send(rows, source)
    assert [(len(own.level), own.source) for own in got] == [(len(rows), source) for rows, source in calls]
    np.testing.assert_allclose(np.concatenate([own.score for own in got]), expected(shared, X))


def test_the_end_of_a_burst_is_sent_with_no_further_call(shared, burst):
    with shared.socket(zmq.SUB, "publish") as subscriber, shared.client.sender() as sender:
        for x in X[:10]:
            sender.send(x)
        scores = np.concatenate([scores_of(block) for block in read_blocks(subscriber, 10)])
    np.testing.assert_allclose(scores, expected(shared, X[:10]))


def test_closing_a_client_sends_what_is_held(shared, burst, monkeypatch):
    monkeypatch.setattr(bundling, "_HOLD_S", 1)
    with shared.socket(zmq.SUB, "publish") as subscriber:
        with streamdet.connect(shared.path) as client:
            sender = client.sender()
            for x in X[:50]:
                sender.send(x)
        scores = np.concatenate([scores_of(block) for block in read_blocks(subscriber, 50)])
    np.testing.assert_allclose(scores, expected(shared, X[:50]))
    with pytest.raises(streamdet.StreamdetError, match="closed"):
        sender.flush()


def test_a_whole_window_of_replies_waits_for_a_client_that_reads_late(shared):
    rows = 10_000  # So many that few replies fit in the kernel's buffers.
    message = msgpack.packb({"x": np.tile(QUIET, rows).astype("<f4").tobytes(), "dtype": "f4", "features": 4})
    with shared.context.socket(zmq.DEALER) as socket:
        socket.rcvhwm, socket.rcvbuf, socket.rcvtimeo, socket.linger = 1, 4096, 5000, 0
        socket.connect(shared.endpoints["request"])
        for count in (40, 256):  # ZeroMQ has not yet counted the first as gone, when the others come.
            target = shared.client.status()["samples"] + count * rows
            for _ in range(count):
                socket.send(message)
            eventually(lambda target=target: shared.client.status()["samples"] == target)
            assert [msgpack.unpackb(socket.recv())["rows"] for _ in range(count)] == [[rows]] * count


def test_a_forked_child_is_told_to_connect_again(shared):
    program = """
import os, sys, streamdet
from streamdet.client import bundling
client = streamdet.connect(sys.argv[1])
client.score([0.0] * 4)
bundling._BURST_GAP_S, bundling._HOLD_S = 60, 2
sender = client.sender()
sender.send([0.0] * 4)
sender.send([0.0] * 4)
for use in (client.status, client.watch, lambda: client.score([0.0] * 4), lambda: sender.send([0.0] * 4)):
    if not os.fork():
        try:
            use()
        except streamdet.StreamdetError as error:
            client.close()
            print(error, streamdet.connect(sys.argv[1]).score([0.0] * 4).version, flush=True)
        os._exit(0)
    os.wait()
client.score([0.0] * 4)
"""
    said = subprocess.check_output([sys.executable, "-c", program, shared.path], text=True, timeout=30)
    assert said.count("Connect again after a fork. 1") == 4


def test_a_callback_that_raises_costs_no_sample(shared):
    got, failures = [], 0

    def take(decisions):
        got.append(decisions.score)
        if len(got) % 100 == 0 and len(got) < 1000:
            raise KeyError

    with shared.client.sender(take) as sender:
        for x in X:
            try:
                sender.send(x)
            except KeyError:
                failures += 1
    assert failures == 9
    np.testing.assert_allclose(np.concatenate(got), expected(shared, X))
