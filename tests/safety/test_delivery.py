"""The lossless ways in and out."""

import itertools
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import zmq

import streamdet
from tests.safety.test_faults import EPISODE, next_alarms
from tests.support import FREE, LOUD, QUIET, Server, ask, command, edit_settings, eventually, run_json


def test_a_resend_counts_once_and_a_reboot_is_no_resend(server):
    def counted(**message):
        with server.socket(zmq.DEALER, "request") as request:
            before = server.client.status()["samples"]
            assert ask(request, {"x": LOUD, "source": "pump", **message})["level"] == b"\2"
            return server.client.status()["samples"] - before

    assert [counted(run="a", seq=seq) for seq in (0, 1, 0, 1, 3, 2, 2)] == [1, 1, 0, 0, 1, 1, 0]
    assert [counted(run="b", seq=seq) for seq in (0, 1)] == [1, 1]
    assert [counted(seq=seq) for seq in (0, 1, 0, 0)] == [1, 1, 1, 1]
    assert counted(run="a", seq=0, source="fan") == 1
    server.restart(signal.SIGKILL)
    assert [counted(run="a", seq=seq) for seq in (3, 0, 4)] == [0, 0, 1]
    assert server.client.status()["missed_messages"] == 0


def test_the_sender_outlasts_a_frozen_server(server):
    decisions, X = [], np.arange(2000.0).reshape(-1, 4)
    with (
        streamdet.connect(request=server.endpoints["request"], timeout_s=0.5) as client,
        ThreadPoolExecutor(1) as thread,
    ):

        def send():
            with client.sender(decisions.append) as sender:
                for row in X:
                    sender.send(row)

        server.process.send_signal(signal.SIGSTOP)
        sending = thread.submit(send)
        with pytest.raises(TimeoutError):
            sending.result(1.5)
        server.process.send_signal(signal.SIGCONT)
        sending.result()
    np.testing.assert_allclose([d.score[0] for d in decisions], streamdet.load(server.path).score(X))
    assert server.client.status()["samples"] == len(X)


@contextmanager
def scripted(messages, answered):
    """A client of a stand-in that takes that many messages, then answers some, by index, with their own x."""

    def answer():
        peer, _ = router.recv_multipart()
        router.send_multipart([peer, msgpack.packb({"features": ["a"]})])
        received = [router.recv_multipart() for _ in range(messages)]
        for peer, frame in (received[index] for index in answered):
            message = msgpack.unpackb(frame)
            reply = {"score": np.array(message["x"]).tobytes(), "level": b"\0", "version": 1, "pfa": [0.1]}
            reply |= {"source": [""], "rows": [1], "id": message["id"]}
            router.send_multipart([peer, msgpack.packb(reply)])

    with zmq.Context() as context, context.socket(zmq.ROUTER) as router, ThreadPoolExecutor(1) as thread:
        router.rcvtimeo = 30_000
        router.bind(FREE)
        endpoint = router.last_endpoint.decode()
        thread.submit(answer)
        with streamdet.connect(request=endpoint) as client:
            yield client


def test_answers_that_overtake_or_repeat_are_handed_over_in_order():
    decisions = []
    with scripted(3, [2, 2, 0, 0, 1]) as client, client.sender(decisions.append, 10) as sender:
        for value in (1.0, 2.0, 3.0):
            sender.send([[value]])
    assert [decided.score[0] for decided in decisions] == [1, 2, 3]


def test_a_slow_feed_resends_over_a_link_that_has_gone_quiet():
    decisions = []
    with scripted(2, [1]) as client, client.sender(decisions.append, 0.5) as sender:
        sender.send([[1.0]])
        eventually(lambda: sender.poll() or decisions)
    assert [decided.score[0] for decided in decisions] == [1]


def test_silence_and_restarts_leave_an_alarm_open(detector):
    edit_settings(detector, server={"silence_s": 0.3})
    with Server(detector) as server:
        server.client.score([LOUD, *[QUIET] * 4], "pump")
        assert eventually(lambda: server.events("silent"))[0]["source"] == "pump"
        with server.socket(zmq.SUB, "publish") as subscriber:
            beats = (msgpack.unpackb(subscriber.recv_multipart()[1]) for _ in range(5))
            assert next(beat for beat in beats if beat.get("kind") == "heartbeat")["cursor"] == 1
        server.client.score([QUIET], "pump")
        eventually(lambda: server.events("resumed"))
        for how in (signal.SIGKILL, signal.SIGTERM):
            server.restart(how)
            assert [alarm["id"] for alarm in server.client.status()["open_alarms"]] == [1]
        server.client.score([QUIET] * 5, "pump")
        eventually(lambda: not server.client.status()["open_alarms"])
        assert [(a["id"], a["state"], a["cursor"]) for a in server.client.alarms(0)] == [
            (1, "raised", 1),
            (1, "cleared", 11),
        ]


def test_a_consumer_that_was_away_gets_every_alarm(server):
    server.client.score(EPISODE * 1300)  # More than two pages.
    cursors = [11 * (change // 2) + (11 if change % 2 else 1) for change in range(2600)]
    eventually(lambda: server.client.alarms(cursors[-2]))
    with server.client.watch(after=11) as subscription:
        assert [alarm["cursor"] for alarm in next_alarms(subscription, 2598)] == cursors[2:]
    words = command("watch", server.path, "--after", cursors[-3], "--json")
    with subprocess.Popen(words, stdout=subprocess.PIPE) as watch:
        try:
            seen = (line["cursor"] for line in map(json.loads, watch.stdout) if line["topic"] == "alarm")
            assert [next(seen), next(seen)] == cursors[-2:]
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0
    with pytest.raises(streamdet.StreamdetError, match="not this detector's"):
        server.client.watch(after=10**9)
    server.stop()
    listed = run_json("alarms", server.path, "--after", 0)
    assert [alarm["cursor"] for alarm in listed["alarms"]] == cursors and listed["complete"]


def test_a_consumer_is_told_of_alarms_that_were_pruned(detector):
    edit_settings(detector, storage={"alarms": 20})
    with Server(detector) as server:
        with (
            server.client.watch() as live
        ):  # Until they are published, a late consumer may still get them all.
            server.client.score([LOUD], "still open")
            server.client.score(EPISODE * 100)
            eventually(
                lambda: any(item[1].get("cursor") == 1101 for item in iter(lambda: live.next(0.1), None))
            )
        with server.client.watch(after=0) as subscription:
            everything = (subscription.next(30)[1] for _ in itertools.count())
            items = list(itertools.islice((i for i in everything if i.get("kind") != "feed_rate"), 22))
        assert (items[0]["source"], items[1]["kind"], items[-1]["cursor"]) == (
            "still open",
            "alarms_lost",
            1101,
        )
        assert not run_json("alarms", detector, "--after", 0)["complete"]


def test_a_stop_takes_in_what_was_already_sent(server):
    with server.socket(zmq.PUSH, "ingest") as push:
        push.send(msgpack.packb({"x": QUIET}))
        eventually(lambda: server.client.status()["samples"])
        server.process.send_signal(signal.SIGSTOP)
        for x in EPISODE * 50:
            push.send(msgpack.packb({"x": x}))
        server.process.send_signal(signal.SIGTERM)
        assert server.stop(signal.SIGCONT) == 0
    assert run_json("status", server.path)["samples"] == 551
    assert len(run_json("alarms", server.path, "--after", 0)["alarms"]) == 100
