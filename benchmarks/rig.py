"""Simulated feeds, and servers in processes of their own to send them to."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack
import numpy as np
import zmq

import streamdet

FREE = "tcp://127.0.0.1:*"
PFA = [0.05, 0.01]


def labelled(n, d, seed=0, share=0.2):
    """Unit noise, with the classes four standard deviations apart."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < share
    return rng.normal(size=(n, d)) + y[:, None] * 4 / np.sqrt(d), y


def feed(n, d, alarming=0.0):
    """Non-targets that stay below every threshold, but for a share that is far above them all."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, d))
    X -= 0.8 * X.mean(axis=1, keepdims=True)
    return X + (rng.random((n, 1)) < alarming) * 6 / np.sqrt(d)


@contextmanager
def detector(d=16, n=20_000, share=0.2, **method):
    with TemporaryDirectory() as directory:
        X, y = labelled(n, d, share=share)
        names = [f"feature{j}" for j in range(d)]
        streamdet.save(
            streamdet.calibrate(X, y, PFA, features=names, **method), Path(directory) / "detector", X
        )
        yield Path(directory) / "detector"


@contextmanager
def _process(*words):
    command = [sys.executable, "-m", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def product(path, *flags):
    """Yield the endpoints of `streamdet serve`, with its defaults on."""
    ports = [word for name in ("ingest", "request", "publish") for word in (f"--{name}", FREE)]
    with _process("streamdet", "serve", path, *ports, *flags) as process:
        endpoints = {}
        while not (line := process.stdout.readline()).startswith("Serving"):
            name, endpoint = line.strip().rsplit(maxsplit=1)
            endpoints[name.strip()] = endpoint
        yield endpoints


@contextmanager
def peer(name, d=16):
    with _process("benchmarks.peers", name, d) as process:
        yield dict(zip(("ingest", "publish", "request"), process.stdout.readline().split(), strict=True))


class Pipe:
    """Sends frames in at one end of a server, and times until the last decision comes out at the other."""

    def __init__(self, endpoints, probe, columnar, into="ingest", key=None):
        self._context, self._columnar = zmq.Context(), columnar
        self._push, self._sub = self._context.socket(zmq.PUSH), self._context.socket(zmq.SUB)
        for socket, name in ((self._push, into), (self._sub, "publish")):
            socket.hwm, socket.rcvtimeo = 0, 60_000
            if key:
                socket.curve_publickey, socket.curve_secretkey = key.public.encode(), key.secret.encode()
                socket.curve_serverkey = key.server.encode()
            socket.connect(endpoints[name])
        self._sub.subscribe(b"decision" if columnar else b"")
        while not self._sub.poll(300):
            self._push.send(probe)
        while self._sub.poll(300):
            self._sub.recv()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._context.destroy(0)

    def rate(self, frames, samples_each=1):
        send, receive = zmq.backend.Socket.send, self._sub.recv
        began, left = time.perf_counter(), len(frames)
        for frame in frames:
            send(self._push, frame, 0, len(frame) < 16_384)
        while left:
            receive()
            left -= len(msgpack.unpackb(receive())["rows"]) if self._columnar else 1
        return len(frames) * samples_each / (time.perf_counter() - began)


@contextmanager
def round_trips(endpoint, frames):
    """Yield a function that sends each frame, waits for its reply, and returns the times taken."""
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.connect(endpoint)

        def measure():
            times, clock = [], time.perf_counter
            for frame in frames:
                began = clock()
                socket.send(frame)
                socket.recv()
                times.append(clock() - began)
            return times

        yield measure
