"""A server that is older than its client is named as the cause."""

from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
import zmq

import streamdet
from tests.support import FREE

HELLO = {"v": 1, "version": 1, "features": ["a"], "pfa": [0.01], "timezone": "UTC", "data": {}}


def test_a_client_says_to_restart_an_older_server_and_goes_on_once_that_is_done():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket, ThreadPoolExecutor() as pool:
        socket.rcvtimeo, socket.linger = 10_000, 0
        socket.bind(FREE)

        def serve(*replies):
            for reply in replies:
                socket.send_multipart([*socket.recv_multipart()[:-1], msgpack.packb(reply)])

        pool.submit(serve, HELLO, HELLO, HELLO | {"revision": 99}, {"labels": []})
        with streamdet.connect(control=socket.last_endpoint.decode()) as client:
            with pytest.raises(streamdet.StreamdetError, match=r"older streamdet.*Restart"):
                client.status()
            assert client.labels() == []
