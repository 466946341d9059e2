"""The protocol page is enough: a sender in C that follows it works, and so do the bytes that it prints."""

import ast
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import msgpack
import numpy as np
import pytest
import zmq

import streamdet
from tests.support import FREE, PFA, Server, ask, scores_of, simulate

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    headers = b"#include <msgpack.h>\n#include <zmq.h>\n"
    if subprocess.run(["cc", "-E", "-"], input=headers, capture_output=True, check=False).returncode:
        pytest.skip("the headers of libzmq or msgpack are absent")
    program = tmp_path_factory.mktemp("c") / "sender"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-lzmq", "-lmsgpackc"]
    subprocess.run(["cc", ROOT / "examples/sender.c", "-o", program, *flags], check=True)
    return program


def lines_of(X, separator=" "):
    return "".join(separator.join(map(repr, row)) + "\n" for row in X.tolist())


def send(sender, server, text):
    words = [sender, server.endpoints["request"], "pump"]
    return subprocess.run(words, input=text, capture_output=True, text=True, timeout=60, check=False)


def assert_decides(output, server, X):
    calibration = streamdet.load(server.path)
    expected = calibration.score(X)
    scores, levels = np.loadtxt(output.splitlines(), ndmin=2).T
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-12)
    assert levels.tolist() == sum(expected > calibration.threshold(pfa) for pfa in PFA).tolist()


def recorded(server):
    with server.context.socket(zmq.REQ) as control:
        control.rcvtimeo = 30_000
        control.connect(f"ipc://{server.path}/control.sock")
        return ask(control, {"op": "recent", "source": "pump", "most": 1000})["score"]


def test_scores_are_the_librarys_and_each_start_is_a_new_run(sender, server):
    X, _ = simulate(1, 100)
    for separator in (" ", ",", ", "):
        result = send(sender, server, lines_of(X, separator))
        assert result.returncode == 0, result.stderr
        assert_decides(result.stdout, server, X)
    assert len(recorded(server)) == 3 * len(X)


@pytest.mark.parametrize(
    ("line", "reason"),
    [("1 2 3", "4 features"), ("1 2x 3 4", "x[1]"), ("", "empty"), ("0 " * 2**20, "too long")],
    ids=["short", "word", "blank", "huge"],
)
def test_a_refused_sample_is_explained_and_the_rest_go_on(sender, server, line, reason):
    result = send(sender, server, f"1 nan 3 4\n{line}\n1 2 3 4")
    unjudged, refused, scored = result.stdout.splitlines()
    assert result.returncode == 1
    assert re.search(f"line 2: .*{re.escape(reason)}", result.stderr)
    assert "line 1" not in result.stderr
    assert unjudged == refused == "nan -1"
    assert_decides(scored, server, np.array([[1.0, 2, 3, 4]]))


@contextmanager
def started(*words):
    with subprocess.Popen(words, stdin=PIPE, stdout=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_samples_sent_across_a_kill_are_counted_once(sender, server):
    """A relay loses the reply to a sample that the killed server had recorded, so a repeat is certain."""
    X, _ = simulate(2, 20)
    with server.context.socket(zmq.ROUTER) as relay:
        relay.rcvtimeo = 30_000
        relay.bind(FREE)

        def forward():
            peer, frame = relay.recv_multipart()
            with server.socket(zmq.REQ, "request") as request:
                request.send(frame)
                return peer, frame, request.recv()

        with started(sender, relay.last_endpoint.decode(), "pump") as process:
            process.stdin.write(lines_of(X))
            process.stdin.close()
            first_peer, first_frame, _ = forward()
            server.restart()
            assert len(recorded(server)) == 1
            peer, frame, reply = forward()
            assert frame == first_frame
            assert peer != first_peer
            relay.send_multipart([peer, reply])
            while process.poll() is None:
                if relay.poll(20):
                    peer, _, reply = forward()
                    relay.send_multipart([peer, reply])
            output = process.stdout.read()
    assert process.returncode == 0
    assert_decides(output, server, X)
    assert recorded(server) == [float(line.split()[0]) for line in output.splitlines()]


def test_samples_sent_while_the_server_is_dead_arrive(sender, server):
    X, _ = simulate(3, 20)
    with started(sender, server.endpoints["request"], "pump") as process:
        print(lines_of(X[:10]), end="", file=process.stdin, flush=True)
        output = "".join(process.stdout.readline() for _ in range(10))
        server.process.kill()
        server.process.wait()
        print(lines_of(X[10:]), end="", file=process.stdin, flush=True)
        server.restart()
        output += process.communicate(timeout=60)[0]
    assert_decides(output, server, X)
    assert recorded(server) == [float(line.split()[0]) for line in output.splitlines()]


def test_the_worked_exchange_is_what_a_server_does(tmp_path):
    page = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    section = page.split("## A worked exchange")[1].split("\n## ")[0]
    sent, received = re.findall(r"(?:^    .*\n)+", section, re.MULTILINE)
    request = bytes.fromhex("".join(re.findall(r"^((?: +(?:[0-9a-f]{2})+\b)+)", sent, re.MULTILINE)))
    hello = bytes.fromhex(re.search(r"`([0-9a-f ]{8,})`", section)[1])
    received = re.sub(r"<(\d+) bytes>", lambda match: repr(bytes(int(match[1]))), received)
    received = re.sub(r"<(\w+)>", lambda match: repr(bytes.fromhex(match[1])), received)
    shown = ast.literal_eval(received.strip())
    assert msgpack.unpackb(request) == ast.literal_eval("{" + ",".join(re.findall(r'".*', sent)) + "}")

    X, y = simulate(0, 3000, d=2)
    calibration = streamdet.calibrate(X, y, PFA, density="lda", features=["a", "b"])
    streamdet.save(calibration, tmp_path / "detector", X)
    with Server(tmp_path / "detector") as server, server.socket(zmq.REQ, "request") as socket:
        greeting, reply = ask(socket, hello), ask(socket, request)

    assert (greeting["features"], greeting["pfa"], greeting["version"]) == (["a", "b"], PFA, 1)
    assert scores_of(reply) == pytest.approx(calibration.score(np.array([[1.5, 2]])))
    for varying in ("score", "t", "run"):
        assert len(reply.pop(varying)) == len(shown.pop(varying))
    assert reply == shown
