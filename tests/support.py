"""Real servers and commands for the tests, on simulated sensors.

It uses only public names of the first release, so that tests/faults can be copied there and run.
"""

import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager, suppress

import msgpack
import msgspec
import numpy as np
import tomli_w
import zmq
from click.testing import CliRunner

import streamdet
from streamdet.cli.main import main

FEATURES = ("a", "b", "c", "d")
PFA = [0.05, 0.01]
FREE = "tcp://127.0.0.1:*"
QUIET, LOUD = [-1.0] * 4, [4.0] * 4  # Far below every threshold, and far above.


def simulate(seed, n, share=0.2, shift=0.0, separation=2.0, d=4):
    """Unit noise; targets are `separation` higher in every feature."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < share
    return rng.normal(size=(n, d)) + separation * y[:, None] + shift, y


def make_detector(path, n=3000, density="lda", separation=2.0, **sections):
    X, y = simulate(0, n, separation=separation)
    streamdet.save(streamdet.calibrate(X, y, PFA, density=density, features=FEATURES), path, X)
    edit_settings(path, **sections)
    return path


def edit_settings(path, **sections):
    """edit_settings(path, buffer={"rows": 500}, timezone="Europe/Oslo")"""
    file = path / "streamdet.toml"
    settings = tomllib.loads(file.read_text(encoding="utf-8"))
    for name, value in msgspec.to_builtins(sections).items():
        settings[name] = settings.get(name, {}) | value if isinstance(value, dict) else value
    file.write_text(tomli_w.dumps(settings), encoding="utf-8")


def write_csv(path, X, y=None, **columns):
    names = [*columns, *FEATURES[: X.shape[1]], *([] if y is None else ["label"])]
    data = [*columns.values(), *X.T.tolist(), *([] if y is None else [y.astype(int)])]
    path.write_text("\n".join(",".join(map(str, row)) for row in [names, *zip(*data, strict=True)]) + "\n")
    return path


def run(*words, status=0):
    """A command in this process, which is quicker than starting one."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def run_json(*words, status=0):
    return json.loads(run(*words, "--json", status=status).stdout)


def command(*words):
    return [sys.executable, "-m", "streamdet", *map(str, words)]


def eventually(check, timeout_s=30.0):
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Server:
    """`streamdet serve` on free ports. Starting it again keeps those ports."""

    def __init__(self, path, *flags, env=None):
        self.path, self._flags, self._env = path, flags, os.environ | (env or {})
        self.endpoints = dict.fromkeys(("ingest", "request", "publish"), FREE)
        self.log = path.parent / f"{path.name}.log"
        self.context = zmq.Context()
        self.start()

    def start(self):
        ports = [
            word for name in ("ingest", "request", "publish") for word in (f"--{name}", self.endpoints[name])
        ]
        with self.log.open("a") as log:
            words = command("serve", self.path, *ports, *self._flags)
            self.process = subprocess.Popen(words, stdout=log, stderr=log, env=self._env)
        try:
            self.client = eventually(self._connected)
        except AssertionError:
            self.process.kill()
            raise AssertionError(self.log.read_text()) from None
        self.endpoints = dict(self.client.greeting["endpoints"])

    def _connected(self):
        assert self.process.poll() is None
        with suppress(streamdet.StreamdetError):
            return streamdet.connect(self.path, timeout_s=30)

    def stop(self, how=signal.SIGTERM):
        self.client.close()
        self.process.send_signal(how)
        return self.process.wait(30)

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.context.destroy(0)
        self.stop(signal.SIGKILL)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    @contextmanager
    def socket(self, kind, name):
        """A plain socket, as a program without streamdet would open."""
        with self.context.socket(kind) as socket:
            socket.rcvtimeo = socket.sndtimeo = 30_000
            socket.linger = 5000
            if kind == zmq.SUB:
                socket.rcvhwm = 0
                socket.subscribe(b"")
            socket.connect(self.endpoints[name])
            if kind == zmq.SUB:
                socket.recv_multipart()  # A heartbeat shows that the subscription is live.
            yield socket

    def events(self, kind):
        """Those in the log so far."""
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]
        return [event for event in lines if event["kind"] == kind]


def ask(socket, message):
    socket.send(message if isinstance(message, bytes) else msgpack.packb(message))
    return msgpack.unpackb(socket.recv())


def scores_of(block):
    return np.frombuffer(block["score"], "<f8")


def read_blocks(subscriber, samples):
    """Decision blocks, until they cover that many samples."""
    blocks = []
    deadline = time.monotonic() + 60  # Heartbeats would keep a receive from ever timing out.
    while samples > 0:
        assert time.monotonic() < deadline, f"{samples} decisions never came"
        topic, frame = subscriber.recv_multipart()
        if topic == b"decision":
            blocks.append(msgpack.unpackb(frame))
            samples -= len(blocks[-1]["level"])
    return blocks


def faults(seed, n, rho=0.0, share=0.15, run=40, size=2.0, kinds=("leak", "wear", "jam")):
    """AR(1) noise in four features, with faults that last. Each kind raises a feature of its own; "ok" is none."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    X = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(n + 100, 4)), axis=0)[100:]
    events = -(-n // run)
    which = ((rng.random(events) < share) * rng.integers(1, len(kinds) + 1, events)).repeat(run)[:n]
    return X + size * np.vstack([np.zeros(4), np.eye(4)])[which], np.array(["ok", *kinds])[which]
