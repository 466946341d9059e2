"""Short-lived names give their places up, and an alarm that ends for that reason says so."""

import signal

import msgpack
import numpy as np
import zmq

from tests.support import LOUD, QUIET, Server, ask, eventually, make_detector, run, run_json

PLACES = 16_384


def fill(server, x):
    before = server.client.status(sources=0)["samples"]
    with server.socket(zmq.PUSH, "ingest") as push:
        for number in range(PLACES - 1):
            push.send(msgpack.packb({"x": x, "source": f"job {number}"}))
        eventually(lambda: server.client.status("steady", 0)["samples"] == before + PLACES - 1)


def test_names_that_ended_inside_an_alarm_are_freed_and_their_alarms_expire_aloud(tmp_path):
    path = make_detector(tmp_path / "detector", storage={"history_megabytes": 1})
    with Server(path) as server, server.socket(zmq.DEALER, "request") as request:
        server.client.score([QUIET], "steady")
        fill(server, LOUD)
        server.client.score(np.tile(QUIET, (20_000, 1)), "steady")
        assert "score" in ask(request, {"x": LOUD, "source": "new"})
        eventually(lambda: server.client.alarms(None, 1)[0]["source"] == "new")
        assert eventually(lambda: server.events("sources_dropped"))
        server.restart(signal.SIGKILL)
        status = server.client.status(sources=0)
    listed = run_json("alarms", path, "--after", 0)
    raised = {alarm["id"]: alarm["source"] for alarm in listed["alarms"] if alarm["state"] == "raised"}
    ended = [alarm for alarm in listed["alarms"] if alarm["state"] == "cleared"]
    assert listed["complete"] and len(raised) == PLACES == len(ended) + status["open_alarm_count"]
    assert ended and all(alarm["expired"] and raised[alarm["id"]] == alarm["source"] for alarm in ended)
    assert "expired" in run("explain", path, ended[0]["id"]).stdout
    assert status["samples"] == PLACES + 20_001


def test_silent_names_are_freed_even_if_nothing_pushes_their_samples_out(tmp_path):
    path = make_detector(tmp_path / "detector", server={"silence_s": 0.2}, storage={"history_megabytes": 2})
    with Server(path) as server, server.socket(zmq.DEALER, "request") as request:
        server.client.score([LOUD] * 5, "steady")
        fill(server, QUIET)
        eventually(lambda: "score" in ask(request, {"x": LOUD, "source": "new"}))
        server.restart(signal.SIGKILL)
        assert (
            server.client.label_interval(0, 4e9, 1, "new").matched == 1
        )  # And none of its code's last holder.
        assert server.client.label_interval(0, 4e9, 1, "steady").matched == 5
        assert [alarm["source"] for alarm in server.client.status(sources=0)["open_alarms"]] == [
            "steady",
            "new",
        ]
        assert not server.events("storage")
