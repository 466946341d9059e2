"""Input past a limit is refused with a reason, and no client can make memory, disk or logs grow without end."""

import gc
import json
import weakref

import msgpack
import numpy as np
import psutil
import pytest
import zmq

from streamdet.folder.layout import Folder
from streamdet.model import packing
from streamdet.model.limits import MAX_SOURCES
from streamdet.server.endpoints import LONGEST_FRAME
from tests.safety.test_faults import EPISODE
from tests.support import LOUD, QUIET, Server, ask, eventually, make_detector, run

MEGABYTE = 1 << 20


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    storage = {"history_megabytes": 4, "alarms": 2000}
    with Server(make_detector(tmp_path_factory.mktemp("limits") / "detector", storage=storage)) as server:
        yield server


def growth(server, work):
    """Of memory and of the folder, in MB, over three more rounds of `work` once two have warmed it up."""
    sizes = []
    for _ in range(5):
        work()
        disk = sum(path.stat().st_size for path in server.path.iterdir() if not path.name.endswith("-wal"))
        sizes.append([psutil.Process(server.process.pid).memory_info().rss, disk])
    return (np.array(sizes[-1]) - sizes[1]) / MEGABYTE


def block(rows):
    return {"x": np.float32(rows).tobytes(), "dtype": "f4", "features": 4}


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        ({"x": bytes(MEGABYTE), "dtype": "f4", "features": 4}, "too_large", "1048576"),
        ({"x": QUIET, "source": "s" * 257}, "bad_message", "256"),
        ({"x": QUIET, "run": "r" * 257}, "bad_message", "256"),
        ({"x": QUIET, "id": "i" * 1025}, "too_large", "1024"),
        ({"x": [0.5] * 100_000}, "wrong_features", "100000 values"),
        (b"\x82\xa1x\x90\xa2id" + b"\x91" * 900_000 + b"\0", "bad_message", "nested too deeply"),
    ],
    ids=["size", "source", "run", "id", "features", "depth"],
)
def test_a_message_past_a_limit_is_refused_and_the_next_is_served(small, message, code, words):
    with small.socket(zmq.DEALER, "request") as request:
        error = ask(request, message)["error"]
        assert error["code"] == code and words in error["message"] and len(error["message"]) < 500
        assert ask(request, {"x": QUIET})["level"] == b"\0"


def test_a_huge_frame_costs_only_its_own_link(small):
    before = small.client.status()["samples"]
    with small.socket(zmq.PUSH, "ingest") as push, push.get_monitor_socket(zmq.EVENT_DISCONNECTED) as cut:
        push.linger = 0
        push.send(bytes(LONGEST_FRAME + 1))
        assert cut.poll(30_000)
        push.disable_monitor()
    small.client.score([QUIET])
    assert small.client.status()["samples"] == before + 1


def test_a_client_that_never_reads_holds_little_and_delays_nobody(small):
    frame = msgpack.packb(block([QUIET] * 2000))
    with small.context.socket(zmq.DEALER) as deaf:
        deaf.rcvhwm, deaf.rcvbuf, deaf.linger = 1, 4096, 0
        deaf.connect(small.endpoints["request"])

        def work():
            target = small.client.status()["samples"] + 600 * 2000
            for _ in range(600):  # The replies come to 11 MB.
                deaf.send(frame)
            eventually(lambda: small.client.status()["samples"] == target)

        assert growth(small, work)[0] < 16
        assert small.client.score([LOUD, *[QUIET] * 10]).level[0] == 2
    eventually(lambda: small.events("reply_dropped"))


@pytest.mark.parametrize(("kind", "name"), [(zmq.PUSH, "ingest"), (zmq.DEALER, "request")])
def test_large_refused_messages_are_not_kept(small, kind, name):
    frames = [msgpack.packb(block([QUIET] * rows) | {"features": 3}) for rows in (60_000, 70_000)]
    with small.socket(kind, name) as peer:

        def work():
            for _ in range(5):  # In all 40 MB, and never much at once.
                refuse(frames * 4)

        def refuse(frames):
            target = small.client.status()["rejected_messages"] + len(frames)
            for frame in frames:
                peer.send(frame)
            eventually(lambda: small.client.status()["rejected_messages"] == target)

        assert growth(small, work)[0] < 30


def test_a_version_is_freed_without_the_garbage_collector(detector):
    gc.disable()
    try:
        version = Folder(detector).version()
        packing.pack(version)
        deployment = weakref.ref(version.deployments[None])
        del version
        assert deployment() is None
    finally:
        gc.enable()


def test_alarms_without_end_fill_neither_memory_nor_disk(small):
    def work():
        small.client.score(EPISODE * 5000)
        last = small.client.status()["samples"]
        eventually(lambda: small.client.alarms(last - 1))

    memory, disk = growth(small, work)
    assert memory < 16 and disk < 4
    assert 2000 <= len(small.client.alarms(0, 10_000)) <= 2100
    small.client.score([LOUD] * 50_000, "always")
    eventually(lambda: small.client.status("always")["open_alarms"])
    assert [alarm["source"] for alarm in small.client.alarms(None, 2)] == ["", "always"]


def test_bad_messages_are_all_counted_seldom_logged_and_stay_text(small):
    before = small.client.status()["rejected_messages"]
    nasty = '\x1b[2J\n{"kind": "forged"}'
    with small.socket(zmq.PUSH, "ingest") as push:
        for _ in range(5000):
            push.send(msgpack.packb({"x": {nasty: 1}}))
        eventually(lambda: small.client.status()["rejected_messages"] == before + 5000)

        def reported():
            push.send(msgpack.packb({"x": {nasty: 1}}))
            return any(nasty in e["message"] and e.get("suppressed") for e in small.events("rejected"))

        eventually(reported)
    assert len(small.events("rejected")) < 500 and not small.events("forged")
    small.client.score([LOUD], nasty)
    eventually(lambda: small.client.status(nasty)["open_alarms"])
    shown = small.log.read_text() + run("alarms", small.path).output + run("status", small.path).output
    assert "\x1b" not in shown and json.dumps(nasty)[1:-1] in shown


def test_a_new_source_on_every_message_meets_the_limit(server):
    names = (f"{number:0250}" for number in range(10**9))
    server.client.score([QUIET], "old")
    with server.socket(zmq.PUSH, "ingest") as push:

        def work():
            before = taken()
            for _ in range(15_000):  # Their names come to 4 MB.
                push.send(msgpack.packb({"x": LOUD, "source": next(names), "seq": 0}))
            eventually(lambda: taken() == before + 15_000)

        def taken():
            status = server.client.status(sources=0)
            return status["samples"] + status["rejected_messages"]

        memory, _ = growth(server, work)
    assert memory < 13  # Keeping those of three rounds would take more than this.
    assert server.client.status()["open_alarm_count"] == MAX_SOURCES - 1
    with server.socket(zmq.DEALER, "request") as request:
        assert ask(request, {"x": QUIET, "source": "new"})["error"]["code"] == "too_many_sources"
        assert ask(request, {"x": QUIET, "source": "old"})["level"] == b"\0"
