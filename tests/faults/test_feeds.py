"""What arrives is scored as it was meant, or else refused where a monitor sees it."""

import json
import tomllib

import msgpack
import numpy as np
import zmq

import streamdet
from tests.support import (
    FREE,
    QUIET,
    Server,
    edit_settings,
    eventually,
    read_blocks,
    run,
    scores_of,
    simulate,
)
from tests.web.pages import get

X = (simulate(1, 500)[0] + np.array([0, 10, 20, 30])).astype("<f4")


def test_a_stream_that_is_cut_anywhere_never_has_its_features_rotated(detector):
    edit_settings(detector, inputs=[{"endpoint": FREE, "format": "raw"}])
    # As GNU Radio sends with a vector length of 1, joined in mid-sample. Some are whole samples long by chance.
    pieces = np.split(X.ravel()[1:], np.cumsum([6, 8, 40, 7, 400, 13, 4]))
    with (
        Server(detector) as server,
        server.socket(zmq.SUB, "publish") as subscriber,
        server.socket(zmq.PUSH, "input 1") as sender,
    ):
        for piece in pieces:
            sender.send(piece.tobytes())
        sender.send_multipart([b"sixteen letters.", X[:1].tobytes()])
        sender.send(X[:3].tobytes())
        scores = scores_of(read_blocks(subscriber, 1)[0])
        np.testing.assert_allclose(scores, streamdet.load(detector).score(X[:3]), atol=1e-9)
        assert server.client.status()["rejected_messages"] == len(pieces) + 1
        eventually(lambda: "vector length to 4" in str(server.events("rejected")))


def test_no_frame_of_a_message_is_dropped_when_keys_are_on(detector, tmp_path):
    run("keys", "create", detector, "k", "--role", "send", "--out", tmp_path / "k.key")
    key = tomllib.loads((tmp_path / "k.key").read_text())
    with Server(detector, "--keys") as server, server.context.socket(zmq.PUSH) as sender:
        sender.curve_publickey, sender.curve_secretkey = key["public"].encode(), key["secret"].encode()
        sender.curve_serverkey = key["server"].encode()
        sender.connect(server.endpoints["ingest"])
        sender.send_multipart([msgpack.packb({"x": QUIET})] * 3)
        assert eventually(lambda: server.client.status()["samples"]) == 3


def test_health_fails_while_every_message_is_rejected(detector):
    with Server(detector, "--http", "0") as server, server.socket(zmq.PUSH, "ingest") as sender:
        url = server.client.status()["endpoints"]["http"]
        server.client.score([QUIET])
        sender.send(msgpack.packb({"x": [1.0, 2.0]}))
        assert (
            eventually(lambda: (now := server.client.status())["rejected_messages"] and now)["advice"] == []
        )
        for _ in range(20):
            sender.send(msgpack.packb({"x": [1.0, 2.0]}))
        reply = eventually(lambda: (reply := get(url, "/health")).status == 503 and reply, 15)
        assert "has 2 values, and the detector has 4" in json.loads(reply.text)["reason"]
        assert "Every message is being rejected" in run("status", detector).stdout
        server.client.score([QUIET])
        eventually(lambda: get(url, "/health").status == 200)
