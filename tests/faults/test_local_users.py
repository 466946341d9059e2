"""Other users of the machine are kept out. Each refusal is held against a user who is let in."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import pytest
import zmq

from tests.support import FREE, LOUD, QUIET, Server, edit_settings, eventually, make_detector, run
from tests.web.pages import get

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")

STRANGER, SENSOR = 54321, 54322

# It imports before it changes user, who may not be able to read this Python.
BECOME = """
import encodings.idna, http.client, json, os, sys, time
import msgpack, zmq

os.setgroups([]), os.setgid(int(sys.argv[1])), os.setuid(int(sys.argv[1]))
given, context = json.loads(sys.argv[2]), zmq.Context()
"""
# Until its input closes, it sends quiet samples. Then it says which sockets heard anything.
VISITOR = """
opened = {}
for name, (kind, how, endpoint) in given.items():
    opened[name] = socket = context.socket(kind)
    socket.ipv6, socket.reconnect_ivl = "[" in endpoint, 10
    getattr(socket, how)(endpoint)
    if kind == zmq.SUB:
        socket.subscribe(b"")
print(json.dumps({name: socket.last_endpoint.decode() for name, socket in opened.items()}), flush=True)
while not zmq.zmq_poll([(0, zmq.POLLIN)], 5):
    for socket in opened.values():
        if socket.poll(0, zmq.POLLOUT):
            socket.send(msgpack.packb({"x": [[-1.0] * 4] * 10, "source": sys.argv[1]}))
print(json.dumps([name for name, socket in opened.items() if socket.poll(0)]), flush=True)
os._exit(0)
"""
VIEWER = """
for path in "/", "/metrics", "/health":
    connection = http.client.HTTPConnection(given.split("/")[2])
    connection.request("GET", path)
    print(connection.getresponse().status)
"""


def as_user(user, code, given):
    return [sys.executable, "-c", BECOME + code, str(user), json.dumps(given)]


@contextmanager
def visiting(user, sockets):
    words = as_user(user, VISITOR, sockets)
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as visitor:
        visitor.endpoints = json.loads(visitor.stdout.readline())
        yield visitor


def heard_by(visitor):
    return json.loads(visitor.communicate()[0])


def dialling(server):
    kinds = {"request": zmq.DEALER, "publish": zmq.SUB}
    return {name: [kinds.get(name, zmq.PUSH), "connect", at] for name, at in server.endpoints.items()}


def refused_at(server, names):
    told = [event["message"] for event in server.events("refused")]
    return all(any(f"the {name} endpoint" in message for message in told) for name in names)


def test_another_user_can_neither_read_alarms_nor_clear_them(server):
    source = str(STRANGER)
    server.client.score([LOUD], source)
    with visiting(STRANGER, dialling(server)) as visitor:
        eventually(lambda: refused_at(server, server.endpoints) or server.client.status()["samples"] > 1)
        for _ in range(30):  # Each of our connections is let in while theirs are knocking.
            with server.socket(zmq.DEALER, "request") as own:
                own.send(b"\x81\xa1x\x94\x09\x09\x09\x09")
                own.recv()
        assert heard_by(visitor) == []
    status = server.client.status()
    assert status["samples"] == 31
    assert source in [alarm["source"] for alarm in status["open_alarms"]]
    remedy = f'users = ["{STRANGER}"]'
    assert [remedy in event["message"] for event in server.events("refused")] == [True] * 3
    assert remedy in " ".join(status["advice"])


def test_named_users_and_the_owner_get_in_on_every_kind_of_endpoint(detector):
    owner = SENSOR + 1
    os.chown(detector, owner, owner)
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)  # noqa: PTH101
        places = FREE, f"ipc://{shared}/feed", f"ipc://@{shared}"
        edit_settings(detector, inputs=[{"endpoint": place} for place in places])
        text = (file := detector / "streamdet.toml").read_text()
        file.write_text(text.replace("[server]", f'[server]\nusers = ["nobody", {SENSOR}]'))
        with Server(detector) as server:
            os.chmod(f"{shared}/feed", 0o777)  # noqa: PTH101
            sockets = dialling(server)
            with visiting(STRANGER, sockets) as stranger:
                eventually(lambda: refused_at(server, sockets))
                assert server.client.status()["samples"] == 0
                for user, name in (SENSOR, "input 2"), (65534, "input 3"), (owner, "ingest"):
                    with visiting(user, {name: sockets[name]}):
                        eventually(lambda user=user: f"'{user}'" in str(server.client.status()["sources"]))
                assert heard_by(stranger) == []
            assert str(STRANGER) not in [entry["source"] for entry in server.client.status()["sources"]]


def test_an_input_does_not_take_samples_from_another_users_port(detector):
    with visiting(STRANGER, {"feed": [zmq.PUSH, "bind", FREE]}) as visitor:
        dialled = {"endpoint": visitor.endpoints["feed"], "connect": True}
        edit_settings(detector, inputs=[dialled])
        with Server(detector) as server:
            eventually(lambda: refused_at(server, ["input 1"]) or server.client.status()["samples"])
            time.sleep(1)  # The server dials again several times.
            assert server.client.status()["samples"] == 0
        edit_settings(detector, inputs=[dialled | {"insecure": True}])
        with Server(detector) as server:
            eventually(lambda: server.client.status()["samples"])


def test_the_live_page_is_refused_and_monitors_are_not(tmp_path):
    with Server(make_detector(tmp_path / "d"), "--http", "0") as server:
        server.client.score([QUIET])
        url = server.client.status()["endpoints"]["http"]
        seen = subprocess.run(as_user(STRANGER, VIEWER, url), capture_output=True, check=True).stdout
        assert seen.split() == [b"403", b"200", b"200"]
        assert get(url).status == 200


def test_a_misspelt_user_stops_the_server(detector):
    (detector / "streamdet.toml").write_text('[server]\nusers = ["no such sensor"]\n')
    free = [word for name in ("--ingest", "--request", "--publish") for word in (name, FREE)]
    assert "has no such user" in run("serve", detector, *free, status=1).stderr
