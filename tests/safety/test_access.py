"""Without the right key nothing gets in and nothing gets out. Every refusal is held against a key that works."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

import msgpack
import pytest
import zmq
from msgspec.structs import replace

import streamdet
from streamdet.folder.layout import Folder
from streamdet.server.endpoints import socket_specs
from streamdet.wire import control as ops
from streamdet.wire.endpoints import host_of, is_local
from streamdet.wire.keys import Role, read_key
from tests.fuzz.targets import REQUESTS
from tests.support import (
    FREE,
    LOUD,
    QUIET,
    Server,
    ask,
    command,
    edit_settings,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)

KINDS = {"ingest": zmq.PUSH, "request": zmq.DEALER, "publish": zmq.SUB, "control": zmq.DEALER}
SAMPLE = msgpack.packb({"x": LOUD, "source": "outsider"})
LABEL = msgpack.packb({"op": "label", "x": LOUD, "y": 0, "source": "outsider"})


def make_key(detector, name, roles):
    path = detector.parent / f"{name}.key"
    run("keys", "create", detector, name, "--role", roles, "--out", path)
    return path


@contextmanager
def keyed_server(detector, env=None):
    make_key(detector, "first", "read")
    with Server(detector, "--keys", "--control", FREE, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with keyed_server(make_detector(tmp_path_factory.mktemp("keyed") / "detector")) as server:
        yield server


@contextmanager
def peers(server, key, names=tuple(KINDS)):
    """Plain sockets that show `key`, or none, to those endpoints."""
    with ExitStack() as stack:
        opened = {name: stack.enter_context(server.context.socket(KINDS[name])) for name in names}
        for name, peer in opened.items():
            peer.linger, peer.rcvtimeo = 0, 30_000
            if key:
                peer.curve_publickey, peer.curve_secretkey = key.public.encode(), key.secret.encode()
                peer.curve_serverkey = key.server.encode()
            if name == "publish":
                peer.subscribe(b"")
            peer.connect(server.endpoints[name])
        yield opened


def knock(opened):
    for name in opened.keys() - {"publish"}:
        with suppress(zmq.Again):
            opened[name].send(LABEL if name == "control" else SAMPLE, zmq.NOBLOCK)


def assert_shut_out(server, opened):
    """While they knock, the server publishes decisions, and has time to take what they sent."""
    before = server.client.status()
    for _ in range(5):
        knock(opened)
        server.client.score([QUIET])
        time.sleep(0.05)
    after = server.client.status()
    assert (after["samples"] - before["samples"], after["buffer"]) == (5, before["buffer"])
    for name in opened.keys() - {"ingest"}:
        while opened[name].poll(0):
            assert name != "publish"
            assert msgpack.unpackb(opened[name].recv())["error"]["code"] == "forbidden"


def assert_let_in(server, opened):
    before = server.client.status()["samples"]
    opened["publish"].recv_multipart()
    knock(opened)
    assert len(msgpack.unpackb(opened["request"].recv())["level"]) == 1
    assert msgpack.unpackb(opened["control"].recv())["matched"] == 1
    eventually(lambda: server.client.status()["samples"] == before + 2)


def test_no_key_gets_nothing(keyed):
    with peers(keyed, None) as opened:
        assert_shut_out(keyed, opened)
    with pytest.raises(streamdet.StreamdetError, match="may need a key"):
        streamdet.connect(request=keyed.endpoints["request"])


def test_an_unknown_key_gets_nothing(keyed, tmp_path):
    public, secret = (half.decode() for half in zmq.curve_keypair())
    stranger = replace(read_key(make_key(keyed.path, "known", "send")), public=public, secret=secret)
    with peers(keyed, stranger) as opened:
        assert_shut_out(keyed, opened)
    stranger.write(tmp_path / "stranger.key")
    assert "refused this key" in run("status", tmp_path / "stranger.key", status=1).stderr
    eventually(lambda: keyed.events("refused"))


def test_revoking_shuts_open_connections_and_spares_the_others(keyed):
    path = make_key(keyed.path, "leaver", "send,read,label")
    with (
        peers(keyed, read_key(path)) as opened,
        streamdet.connect(make_key(keyed.path, "stayer", "read")) as stayer,
        streamdet.connect(path) as leaver,
        stayer.watch() as staying,
        leaver.watch() as leaving,
    ):
        assert_let_in(keyed, opened)
        run("keys", "revoke", keyed.path, "leaver")
        keyed.client.score([LOUD], "afterwards")
        while opened["publish"].poll(100):
            assert b"afterwards" not in opened["publish"].recv_multipart()[1]
        assert_shut_out(keyed, opened)
        with pytest.raises(streamdet.StreamdetError, match=r"refused this key|revoked"):
            for _, message in leaving:
                assert message.get("source") != "afterwards"
        assert next(m for topic, m in staying if topic == "alarm" and m["source"] == "afterwards")
    assert "leaver" not in [key["name"] for key in run_json("keys", "list", keyed.path)["keys"]]


@pytest.mark.parametrize(
    ("roles", "names"),
    [("read,admin", ["ingest", "request", "control"]), ("send,admin", ["publish", "control"])],
)
def test_the_wrong_role_gets_nothing(keyed, roles, names):
    with peers(keyed, read_key(make_key(keyed.path, roles, roles)), names) as opened:
        assert_shut_out(keyed, opened)


NEEDS = {
    "send": "",
    "read": "status version alarms explain recent buffer labels recorded "
    "find_alarms alarm timeline record versions",
    "label": "label label_interval verdict withdraw acknowledge shelve",
    "admin": "restore recalibrate install rollback keys add_key revoke_key letters report "
    "sign_ins add_sign_in use_sign_in end_sign_in",
}


@pytest.mark.parametrize("role", get_args(Role.__value__))
def test_each_request_needs_its_role(keyed, role):
    kinds = {*ops.Request.__subclasses__(), *ops.Signed.__subclasses__()} - {ops.Signed}
    assert {request["op"] for request in REQUESTS} == {kind.__struct_config__.tag for kind in kinds}
    with peers(keyed, read_key(make_key(keyed.path, f"only-{role}", role)), ["control"]) as opened:
        replies = [(request["op"], ask(opened["control"], request)) for request in REQUESTS]
    allowed = {op for op, reply in replies if reply.get("error", {}).get("code") != "forbidden"}
    assert allowed == {"hello", *NEEDS[role].split()}
    assert "key" not in replies[0][1]  # The server's own, which only the folder's owner is told.


def test_a_dead_authenticator_lets_nobody_in(detector, sabotage, tmp_path):
    env = sabotage(f"""
        import os
        from zmq.utils import z85

        def encode(key, real=z85.encode):
            if os.path.exists({str(tmp_path / "die")!r}):
                raise MemoryError
            return real(key)

        z85.encode = encode
    """)
    with keyed_server(detector, env) as server:
        key = read_key(make_key(detector, "good", "send,read,label"))
        with peers(server, key) as opened:
            assert_let_in(server, opened)
        server.client.score([QUIET])  # This connection is made while it still can be.
        (tmp_path / "die").touch()
        for _ in ("as it dies", "once it is dead"):
            with peers(server, key) as opened:
                assert_shut_out(server, opened)
            eventually(lambda: "authenticator failed" in str(server.events("refused")))


def test_an_input_that_dials_out_asks_for_a_key_too(detector):
    good = read_key(make_key(detector, "good", "send"))
    keys = {"none": None, "reader": read_key(make_key(detector, "reader", "read")), "good": good}
    with zmq.Context() as context, ExitStack() as stack:
        feeds = {name: stack.enter_context(context.socket(zmq.PUB)) for name in keys}
        for name, feed in feeds.items():
            feed.linger = 0
            if key := keys[name]:
                feed.curve_publickey, feed.curve_secretkey = key.public.encode(), key.secret.encode()
                feed.curve_serverkey = key.server.encode()
            feed.bind(FREE)
        inputs = [
            {"endpoint": feed.last_endpoint.decode(), "socket": "sub", "connect": True, "source": name}
            for name, feed in feeds.items()
        ]
        edit_settings(detector, inputs=inputs)
        with Server(detector, "--keys") as server:

            def taken():
                for feed in feeds.values():
                    feed.send(msgpack.packb({"x": QUIET}))
                return server.client.status()["samples"] > 20

            eventually(taken)
            assert set(server.client.call(ops.Recent())["source"]) == {"good"}


def post(endpoint, message):
    """An HTTP request that is also ZMTP 1.0: "P" is a length of 80, and "O" is that frame's flags."""
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 200\r\n\r\n".ljust(81, b" ")
    address = endpoint.removeprefix("ipc://") if host_of(endpoint) is None else None
    with socket.socket(socket.AF_UNIX if address else socket.AF_INET) as link:
        link.settimeout(0.3)
        link.connect(address or ("127.0.0.1", int(endpoint.rpartition(":")[2])))
        link.sendall(head + bytes([len(message) + 1, 0]) + message)
        heard = b""
        with suppress(TimeoutError, ConnectionResetError):
            while more := link.recv(4096):
                heard += more
        return heard


def test_that_request_would_fool_a_socket_left_to_its_defaults():
    with zmq.Context() as context, context.socket(zmq.PULL) as naive:
        naive.rcvtimeo = 30_000
        naive.bind(FREE)
        post(naive.last_endpoint.decode(), SAMPLE)
        assert naive.recv() == SAMPLE


@pytest.mark.parametrize("which", ["server", "keyed"])
def test_an_http_request_is_never_a_message(which, request):
    server = request.getfixturevalue(which)
    before = server.client.status()
    endpoints = server.endpoints | {"private": Folder(server.path).control}
    for name, endpoint in endpoints.items():
        message = {"publish": b"\x01", "ingest": SAMPLE, "request": SAMPLE}.get(name, LABEL)
        assert len(post(endpoint, message)) <= 10  # ZMTP's signature, which precedes any reading.
    after = server.client.status()
    assert all(after[key] == before[key] for key in ("samples", "rejected_messages", "buffer"))


def test_commands_take_a_key_file_in_place_of_the_folder(detector, tmp_path):
    X, y = simulate(1, 400)
    file = write_csv(tmp_path / "rows.csv", X, y)
    with keyed_server(detector):
        send, read, label, admin = (make_key(detector, role, role) for role in get_args(Role.__value__))
        assert send.stat().st_mode & 0o077 == 0
        assert "Scored 400" in run("replay", send, file).stdout
        assert run_json("status", read)["samples"] == 400
        alarm = run_json("alarms", read, "--after", 0)["alarms"][0]
        assert run_json("explain", read, alarm["id"])["alarm"] == alarm
        run("label", label, file)
        run("export", read, tmp_path / "buffer.csv")
        assert len((tmp_path / "buffer.csv").read_text().splitlines()) == 1 + 3000 + 400
        assert run_json("recalibrate", admin)["calibration"]["version"] == 2
        run("rollback", admin)
        run("keys", "create", admin, "remote", "--role", "read", "--out", tmp_path / "remote.key")
        assert run_json("status", tmp_path / "remote.key")["calibration"]["version"] == 3
        assert 'lacks the role "admin"' in run("rollback", read, status=1).stderr


def test_a_reading_key_watches_without_a_control_endpoint(detector):
    make_key(detector, "first", "send")
    with Server(detector, "--keys") as server:
        words = command("watch", make_key(detector, "screen", "read"), "--json")
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
            try:
                assert b"Watching" in watch.stderr.readline()
                server.client.score([LOUD])
                assert next(m for m in map(json.loads, watch.stdout) if m["topic"] == "alarm")["cursor"] == 1
            finally:
                watch.kill()
        assert "no endpoint" in run("status", make_key(detector, "clerk", "label"), status=1).stderr


@pytest.mark.parametrize("flag", ["--ingest", "--request", "--publish", "--control"])
def test_an_endpoint_beyond_loopback_needs_keys(detector, flag):
    error = run("serve", detector, flag, "tcp://0.0.0.0:5599", status=1).stderr
    assert "beyond this machine" in error and f"streamdet keys create {detector}" in error


def test_only_the_input_that_says_so_is_insecure(detector):
    feeds = [{"endpoint": "tcp://*:1", "insecure": True}, {"endpoint": "tcp://*:2"}]
    edit_settings(detector, inputs=feeds, server={"control": FREE})
    planned = socket_specs(Folder(detector), Folder(detector).settings(), has_keys=True)
    assert [planned[name].role for name in ("input 1", "input 2", "control")] == [None, "send", "any"]


def test_only_loopback_counts_as_local():
    assert all(is_local(f"tcp://{host}:1") for host in ("127.0.0.1", "127.8.8.8", "localhost", "[::1]"))
    hosts = "*", "0.0.0.0", "[::]", "eth0", "localhost.example", "127.0.0.1.example", "127.0.0.1:1;0.0.0.0"
    assert not any(is_local(f"tcp://{host}:1") for host in hosts)


def test_the_secure_settings_ask_for_keys_everywhere(tmp_path):
    detector, config = tmp_path / "pump", Path(__file__).parents[2] / "configs" / "secure.toml"
    run(
        "calibrate",
        write_csv(tmp_path / "rows.csv", *simulate(0, 500)),
        "--out",
        detector,
        "--config",
        config,
    )
    run("keys", "create", detector, "k", "--role", "read", "--host", "plant", "--out", tmp_path / "k.key")
    assert read_key(tmp_path / "k.key").endpoints == {
        "publish": "tcp://plant:5556",
        "control": "tcp://plant:5558",
    }
    planned = socket_specs(Folder(detector), Folder(detector).settings(), has_keys=True)
    assert {name for name, plan in planned.items() if not plan.role} == {"private"}
    assert "control" in planned


def test_a_folder_that_a_copy_left_open_is_made_private(detector):
    detector.chmod(0o777)
    with Server(detector) as server:
        assert detector.stat().st_mode & 0o077 == 0
        eventually(lambda: server.events("folder"))
