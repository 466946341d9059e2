import json
import subprocess
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

import streamdet
from streamdet.folder import settings
from streamdet.model.connectors import InputSettings
from streamdet.model.settings import changed
from tests.support import FREE, QUIET, Server, edit_settings, eventually, read_blocks, scores_of, simulate

X = simulate(1, 999)[0].astype("<f4")
SYSTEM_PYTHON = "/usr/bin/python3"  # The one that Debian's gnuradio is built for.

FLOWGRAPH = """
import sys
import numpy as np
from gnuradio import blocks, gr, zeromq

values, length, tags = np.fromfile(sys.argv[1], "<f4"), int(sys.argv[2]), sys.argv[3] == "True"
graph, sink = gr.top_block(), zeromq.push_sink(gr.sizeof_float, length, "tcp://127.0.0.1:*", 100, tags)
graph.connect(blocks.vector_source_f(values.tolist(), False, length), sink)
print("at", sink.last_endpoint().strip("\\0"), flush=True)
input()
graph.start()
input()
"""


@pytest.fixture
def feed():
    with zmq.Context() as context:

        def bound(kind, endpoint=FREE):
            socket = context.socket(kind)
            socket.rcvtimeo = socket.sndtimeo = 30_000
            socket.bind(endpoint)
            return socket, socket.last_endpoint.decode()

        yield bound
        context.destroy(0)


def scored(subscriber, path, samples):
    blocks = read_blocks(subscriber, len(samples))
    scores = np.concatenate([scores_of(block) for block in blocks])
    np.testing.assert_allclose(scores, streamdet.load(path).score(samples), atol=1e-9)
    return {source for block in blocks for source in block["source"]}


def test_json_from_a_publisher_with_a_topic(detector, feed):
    publisher, endpoint = feed(zmq.XPUB)
    edit_settings(
        detector, inputs=(InputSettings(endpoint, "sub", True, "json", source="plant", topic="pumps"),)
    )
    with Server(detector) as server, server.socket(zmq.SUB, "publish") as subscriber:
        assert publisher.recv() == b"\x01pumps"
        for topic, message in [
            (b"fans", {"x": QUIET}),
            (b"pumps", {"x": dict(zip("abcd", X[0].tolist(), strict=True))}),
            (b"pumps", {"x": "nonsense"}),
            (b"pumps/2", {"x": X[1:].tolist(), "source": "named"}),
        ]:
            publisher.send_multipart([topic, json.dumps(message).encode()])
        assert scored(subscriber, detector, X) == {"plant", "named"}
        assert eventually(lambda: server.client.status()["rejected_messages"]) == 1


def test_a_second_bound_input(detector):
    edit_settings(detector, inputs=(InputSettings(FREE),))
    with (
        Server(detector) as server,
        server.socket(zmq.SUB, "publish") as subscriber,
        server.socket(zmq.PUSH, "input 1") as sender,
    ):
        sender.send(msgpack.packb({"x": X.tolist()}))
        assert scored(subscriber, detector, X) == {""}


def test_raw_samples_come_by_a_link_that_is_replaced(detector, feed):
    sender, endpoint = feed(zmq.PUSH)
    edit_settings(detector, inputs=(InputSettings(endpoint, connect=True, format="raw", source="radio"),))
    with Server(detector) as server, server.socket(zmq.SUB, "publish") as subscriber:
        for piece in np.array_split(X, 97):
            sender.send(piece.tobytes())
        assert scored(subscriber, detector, X) == {"radio"}
        sender.close()

        def again():
            try:
                return feed(zmq.PUSH, endpoint)[0]
            except zmq.ZMQError:  # Closing frees the port a moment later.
                return None

        eventually(again).send(X.tobytes())
        scored(subscriber, detector, X)


def test_a_connecting_input_comes_back_after_a_frame_far_over_the_limit(detector, feed):
    sender, endpoint = feed(zmq.PUSH)
    edit_settings(detector, inputs=(InputSettings(endpoint, connect=True),))
    with Server(detector) as server:
        sender.send(bytes(9 << 20))
        assert "over the limit" in eventually(lambda: server.events("rejected"))[0]["message"]
        sender.send(msgpack.packb({"x": QUIET}))
        eventually(lambda: server.client.status()["samples"] == 1)


@pytest.mark.parametrize(("length", "tags"), [(4, False), (4, True)])
def test_a_real_gnu_radio_flowgraph(detector, tmp_path, length, tags):
    probe = [SYSTEM_PYTHON, "-c", "import gnuradio.zeromq"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("GNU Radio is not installed")
    samples = np.tile(X, (20, 1))
    samples.tofile(tmp_path / "samples")
    words = [SYSTEM_PYTHON, "-c", FLOWGRAPH, tmp_path / "samples", str(length), str(tags)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as radio:
        try:
            endpoint = next(line for line in radio.stdout if line.startswith("at ")).split()[1]
            [own] = settings.read(Path(__file__).parents[2] / "configs/gnuradio.toml").inputs
            edit_settings(detector, inputs=(changed(own, endpoint=endpoint),))
            with Server(detector) as server, server.socket(zmq.SUB, "publish") as subscriber:
                print(file=radio.stdin, flush=True)
                if tags:
                    assert "Pass Tags" in eventually(lambda: server.events("rejected"))[0]["message"]
                    assert server.client.status()["samples"] == 0
                else:
                    assert scored(subscriber, detector, samples) == {"radio"}
        finally:
            radio.kill()
