"""The wire protocol, spoken with pyzmq and msgpack alone."""

import json
import signal
import subprocess
import time

import msgpack
import numpy as np
import pandas as pd
import pytest
import zmq

import streamdet
from tests.support import (
    FEATURES,
    LOUD,
    PFA,
    QUIET,
    Server,
    ask,
    command,
    eventually,
    make_detector,
    read_blocks,
    run,
    run_json,
    scores_of,
    simulate,
)

X = simulate(1, 3)[0].astype(np.float32).astype(float)
BIN = {"dtype": "f8", "features": 4}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(make_detector(tmp_path_factory.mktemp("serving") / "detector")) as server:
        yield server


@pytest.mark.parametrize(
    ("message", "rows"),
    [
        ({"x": X[0].tolist()}, X[:1]),
        ({"x": [1, 2, 3, 4], "v": 1, "t": [5]}, [[1, 2, 3, 4]]),
        ({"x": dict(zip(FEATURES[::-1], X[0, ::-1].tolist(), strict=True))}, X[:1]),
        ({"x": {"a": 1, "b": 2, "d": 4}}, [[1, 2, np.nan, 4]]),
        ({"x": {"a": 1, "b": 2, "c": None, "d": 4}}, [[1, 2, np.nan, 4]]),
        ({"x": {}}, [[np.nan] * 4]),
        ({"x": X.tolist(), "t": [1, 2, 3]}, X),
        (
            {"x": [[1, None, 3, 4], [1, 2, 3, 4], [float("inf")] * 4]},
            [[np.nan] * 4, [1, 2, 3, 4], [np.nan] * 4],
        ),
        ({"x": X.tobytes(), **BIN}, X),
        ({"x": X.astype("<f4").tobytes(), "dtype": "f4", "features": FEATURES}, X),
        ({"x": X[:, [2, 0, 3, 1]].tobytes(), "dtype": "f8", "features": list("cadb")}, X),
        ({"x": X[0, [2, 0, 3, 1]].tolist(), "features": list("cadb")}, X[:1]),
    ],
)
@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER])
def test_every_form_of_x_gets_the_librarys_decision(shared, message, rows, kind):
    calibration = streamdet.load(shared.path)
    with shared.socket(kind, "request") as socket:
        reply = ask(socket, message | {"id": ["any", 1], "source": "s", "seq": 9})
    np.testing.assert_allclose(scores_of(reply), calibration.score(rows), rtol=1e-12)
    assert (
        np.frombuffer(reply["level"], np.int8).tolist() == calibration.level(calibration.score(rows)).tolist()
    )
    expected = {"id": ["any", 1], "source": ["s"], "seq": [9], "rows": [len(rows)], "version": 1, "pfa": PFA}
    assert {key: reply[key] for key in expected} == expected


BAD = [
    (b"", "cannot be read"),
    (b"\xc1", "cannot be read"),
    (msgpack.packb({"x": QUIET}) + b"\x00", "trailing"),
    (b"\x82\xa1x\x90\xa3run" + b"\x91" * 100_000, "cannot be read"),
    ([1, 2, 3, 4], "Expected `object`"),
    ({}, "missing required field `x`"),
    ({"x": []}, "empty"),
    ({"x": [1, 2, 3]}, "3 values, and the detector has 4"),
    ({"x": [QUIET, [1]]}, "1 values"),
    ({"x": [1, 2, 3, [4]]}, "mixes"),
    ({"x": [1, 2, 3, "4"]}, "got `str`"),
    ({"x": [1, 2, 3, True]}, "got `bool`"),
    ({"x": {"a": 1, "b": 2, "c": 3, "e": 4}}, 'feature "e"'),
    ({"x": b"1234"}, '"dtype" and "features"'),
    ({"x": bytes(33), **BIN}, "33 bytes"),
    ({"x": bytes(32), "dtype": "f4", "features": 8}, "8 features"),
    ({"x": QUIET, "features": list("abca")}, "a, b, c, a"),
    ({"x": QUIET, "features": 3}, "3 features"),
    ({"x": QUIET, "t": 1.7e12}, "milliseconds"),
    ({"x": QUIET, "t": [1, 2]}, "2 times"),
    ({"x": QUIET, "source": "s" * 257}, "256"),
    ({"x": QUIET, "sorce": "s"}, "sorce"),
    ({"x": QUIET, "run": [1]}, "run is"),
    ({"x": QUIET, "v": 2}, "version 1"),
    ({"x": bytes(2 << 20), **BIN}, "limit"),
]


@pytest.mark.parametrize(("message", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_request_gets_an_error_that_names_the_cause(shared, message, cause):
    with shared.socket(zmq.REQ, "request") as socket:
        reply = ask(socket, message | {"id": 7} if isinstance(message, dict) else message)
        assert cause in reply["error"]["message"]
        assert reply.get("id") == (7 if isinstance(message, dict) else None)
        assert "score" in ask(socket, {"x": QUIET})


def test_a_message_of_exactly_one_mebibyte_is_taken(shared):
    message = {"x": bytes(32 * 32_760), **BIN, "id": b""}
    message["id"] = bytes((1 << 20) - len(msgpack.packb(message)))
    assert len(msgpack.packb(message)) == 1 << 20
    with shared.socket(zmq.REQ, "request") as socket:
        assert ask(socket, message)["rows"] == [32_760]


def test_bad_messages_are_counted_and_their_neighbours_are_scored_in_order(server):
    samples = simulate(2, 5000)[0]
    with server.socket(zmq.SUB, "publish") as subscriber, server.socket(zmq.PUSH, "ingest") as sender:
        for row, x in enumerate(samples):
            seq = row // 2 + 3 * (row > 1000)  # Each of the two sources skips three.
            form = {"x": x.tolist()} if row % 7 else {"x": x.tobytes(), **BIN}
            sender.send(msgpack.packb(form | {"source": "ab"[row % 2], "seq": seq, "t": row}))
            if row < len(BAD):
                sender.send(bad if isinstance(bad := BAD[row][0], bytes) else msgpack.packb(bad))
        blocks = read_blocks(subscriber, len(samples))
    scores = np.concatenate([scores_of(block) for block in blocks])
    np.testing.assert_allclose(scores, streamdet.load(server.path).score(samples), atol=1e-12)
    assert np.frombuffer(b"".join(block["t"] for block in blocks)).tolist() == list(range(len(samples)))
    assert [block["first"] for block in blocks] == np.cumsum([0] + [sum(b["rows"]) for b in blocks])[
        :-1
    ].tolist()
    status = run_json("status", server.path)
    assert (status["samples"], status["rejected_messages"], status["missed_messages"]) == (5000, len(BAD), 6)
    assert {entry["source"]: entry["missed_messages"] for entry in status["sources"]} == {
        "a": 3,
        "b": 3,
        "": 0,
    }
    assert eventually(lambda: server.events("rejected"))


def test_pipelined_requests_are_answered_in_order_with_the_delimiter_mirrored(shared):
    with shared.socket(zmq.DEALER, "request") as socket:
        for number in range(100):
            socket.send_multipart(
                [b"", msgpack.packb({"x": [[number] * 4] * (1 + number % 3), "id": number})]
            )
        replies = [socket.recv_multipart() for _ in range(100)]
    assert {delimiter for delimiter, _ in replies} == {b""}
    calibration = streamdet.load(shared.path)
    for number, reply in enumerate(msgpack.unpackb(frame) for _, frame in replies):
        assert reply["id"] == number
        np.testing.assert_allclose(scores_of(reply), calibration.score([[number] * 4] * (1 + number % 3)))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_first_scores_what_was_accepted(server, how):
    with server.socket(zmq.PUSH, "ingest") as sender:
        sender.send(msgpack.packb({"x": QUIET}))
        eventually(lambda: server.client.status()["samples"])
        server.process.send_signal(signal.SIGSTOP)
        for _ in range(3000):
            sender.send(msgpack.packb({"x": QUIET}))
        sender.send(msgpack.packb({"x": LOUD}))
        server.process.send_signal(how)
        assert server.stop(signal.SIGCONT) == 0
    assert run_json("status", server.path)["samples"] == 3002
    assert [alarm["state"] for alarm in run_json("alarms", server.path)["alarms"]] == ["raised"]


def test_an_episode_is_raised_once_and_cleared_once_and_says_why(server):
    with server.client.watch() as subscription:
        odd = [0, 0, 15.0, 0]
        server.client.score([QUIET, odd, LOUD, QUIET, LOUD, *[QUIET] * 10], "pump", t=np.arange(15.0))
        messages = iter(lambda: subscription.next(30), None)
        alarms = (message for topic, message in messages if topic == "alarm")
        raised, cleared = next(alarms), next(alarms)
    assert [(a["state"], a["source"], a["t"]) for a in (raised, cleared)] == [
        ("raised", "pump", 1),
        ("cleared", "pump", 14),
    ]
    assert raised["id"] == cleared["id"]
    assert raised["cursor"] < cleared["cursor"]
    assert (raised["features"][0]["name"], raised["features"][0]["value"]) == ("c", 15)
    assert raised["features"][0]["normal"] == pytest.approx([-2.6, 2.6], abs=0.5)
    explained = run_json("explain", server.path, raised["id"], "--around", 2)
    assert [sample["x"] for sample in explained["samples"]] == [QUIET, odd, LOUD, QUIET]
    assert "raised the alarm" in run("explain", server.path).stdout


def test_a_burst_of_alarms_costs_a_healthy_subscriber_nothing_while_another_is_stalled(server):
    burst = np.tile([LOUD, *[QUIET] * 10], (5000, 1)).astype(
        "<f4"
    )  # Five queues' worth of raises and clears.
    message = msgpack.packb({"x": burst.tobytes(), "dtype": "f4", "features": 4})
    with server.context.socket(zmq.SUB) as stalled:
        stalled.rcvhwm, stalled.rcvbuf = 1, 4096
        stalled.subscribe(b"")
        stalled.connect(server.endpoints["publish"])
        with server.socket(zmq.SUB, "publish") as healthy, server.socket(zmq.PUSH, "ingest") as sender:
            for _ in range(6):
                sender.send(message)
            previous, deadline = 0, time.monotonic() + 60
            while previous < 6 * len(burst):
                assert time.monotonic() < deadline
                topic, frame = healthy.recv_multipart()
                if topic == b"alarm":
                    alarm = msgpack.unpackb(frame)
                    assert alarm["previous"] == previous
                    previous = alarm["cursor"]


def test_a_stuck_feature_is_named_in_an_event_and_in_status(server):
    samples = simulate(3, 300, share=0)[0]
    samples[:, 1] = 0.25
    server.client.score(samples, "pump")
    [event] = eventually(lambda: server.events("stuck"))
    assert (event["source"], event["features"]) == ("pump", ["b"])
    assert server.client.status()["health"] == [{"kind": "stuck", "source": "pump", "feature": "b"}]
    server.client.score(simulate(4, 50, share=0)[0], "pump")
    eventually(lambda: not server.client.status()["health"])


def test_the_client_splits_a_large_batch(shared):
    samples = simulate(5, 100_000, share=0, shift=-3)[0]
    decisions = shared.client.score(pd.DataFrame(samples, columns=FEATURES)[list("dcba")])
    np.testing.assert_allclose(decisions.score, streamdet.load(shared.path).score(samples), atol=1e-12)
    assert (decisions.version, len(shared.client.score(samples[:0]).score)) == (1, 0)


def test_users_text_stays_text_in_the_terminal(server):
    name = 'a"\n\x1b[31m<script>'
    server.client.score(LOUD, name)
    server.client.score(QUIET, "=1+1")
    eventually(server.client.alarms)
    for words in (["status"], ["alarms"], ["explain"]):
        shown = run(*words, server.path).stdout
        assert "\x1b" not in shown
        assert r'a"\n\x1b[31m<script>' in shown


def test_the_three_commands_on_the_occupancy_data(data, tmp_path):
    room, feed = tmp_path / "room", data / "occupancy/datatest2.txt"
    summary = run_json("calibrate", data / "occupancy/datatraining.txt", "--out", room, "--pfa", "5%,1%")
    assert (summary["nontargets"], summary["targets"], summary["features"][0]) == (6414, 1729, "Temperature")
    expected = streamdet.load(room).score(pd.read_csv(feed))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        Server(room) as server,
        server.socket(zmq.SUB, "publish") as subscriber,
        subprocess.Popen(command("watch", room, "--json"), **pipes) as watch,
    ):
        try:
            assert "Watching" in watch.stderr.readline()
            assert "9,752 samples" in run("replay", room, feed).stdout
            assert server.client.status()["samples"] == 9752
            assert any(json.loads(line).get("state") == "raised" for line in watch.stdout)
        finally:
            watch.terminate()
        scores = np.concatenate([scores_of(block) for block in read_blocks(subscriber, 9752)])
    np.testing.assert_allclose(scores, expected, atol=1e-9)
