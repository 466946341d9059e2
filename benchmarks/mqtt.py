"""From a real mosquitto to decisions, beside a paho loop around scikit-learn; and memory while an output is down.

Each side is held still while the broker takes the messages, so that the publisher's cost is not timed.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq
from paho.mqtt import client as paho

from benchmarks.harness import Row, medians
from benchmarks.rig import detector, feed, labelled
from tests.bridges.plant import T0, Mosquitto, all_up, bridges_of, connector, free_port
from tests.support import Server, edit_settings, eventually

_N = 20_000
_TIMES = count()


def peer_loop(port, d):
    """What a user would write. It prints a line for each `_N` decisions."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    model, names, decided = LinearDiscriminantAnalysis().fit(*labelled(20_000, d)), _names(d), count(1)

    def decide(_client, _data, message):
        reading = json.loads(message.payload)
        _ = model.decision_function(np.array([[reading[name] for name in names]]))[0] > 1.0
        if next(decided) % _N == 0:
            print(flush=True)

    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("peer/+/readings", qos=1)
    client.on_subscribe, client.on_message = lambda *_: print(flush=True), decide
    client.connect("127.0.0.1", port, keepalive=600)
    client.loop_forever()


def _names(d):
    return [f"feature{j}" for j in range(d)]


def _drained(broker, process, root, d, sources, wait):
    """Messages a second."""
    process.send_signal(signal.SIGSTOP)
    with broker.device() as device:
        bodies = (
            dict(zip(_names(d), x, strict=True), time=T0 + next(_TIMES))
            for x in feed(_N, d).round(4).tolist()
        )
        device.publish(
            (f"{root}/pump{i % sources}/readings", json.dumps(body)) for i, body in enumerate(bodies)
        )
    began = time.perf_counter()
    process.send_signal(signal.SIGCONT)
    wait()
    return _N / (time.perf_counter() - began)


def _speed(d, sources):
    with ExitStack() as stack:
        path = stack.enter_context(detector(d))
        broker = stack.enter_context(Mosquitto(path.parent))
        edit_settings(path, inputs=[{"endpoint": broker.url, "topic": "plant/{source}/readings"}])
        server = stack.enter_context(Server(path))
        all_up(server)
        bridges = bridges_of(server)
        subscriber = stack.enter_context(server.socket(zmq.SUB, "publish"))
        command = [sys.executable, "-m", __name__, str(broker.port), str(d)]
        peer = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1])
        )
        stack.callback(peer.kill)
        peer.stdout.readline()

        def decisions():
            left = _N
            while left:
                topic, frame = subscriber.recv_multipart()
                left -= len(msgpack.unpackb(frame)["level"]) if topic == b"decision" else 0

        rates = medians(
            {
                "ours": lambda: _drained(broker, bridges, "plant", d, sources, decisions),
                "peer": lambda: _drained(broker, peer, "peer", d, sources, peer.stdout.readline),
            },
            passes=5,
        )
    work = f"MQTT at QoS 1 to decisions, {d} features, {sources:,} sources"
    return Row(work, "a paho loop around scikit-learn", rates["ours"], rates["peer"], "messages/s", must=2)


def _memory():
    with detector(4) as path:
        dead = f"127.0.0.1:{free_port()}"
        urls = {"webhook": "http", "alertmanager": "http", "mqtt": "mqtt", "apprise": "json"}
        outputs = [{"kind": kind, "url": f"{scheme}://{dead}"} for kind, scheme in urls.items()]
        edit_settings(path, outputs=outputs, storage={"history_megabytes": 1, "archive_megabytes": 0})
        with Server(path) as server:
            sizes, process = [], psutil.Process(server.process.pid)
            for round in range(1, 101):
                server.client.score(([[4.0] * 4] + [[-1.0] * 4] * 10) * 1000, f"pump {round % 10}")
                eventually(lambda n=2000 * round: connector(server, "webhook")["waiting"] >= n)
                time.sleep(0.2)
                sizes.append(sum(own.memory_info().rss for own in [process, *process.children()]) / 1e6)
    work = "Memory with four outputs down and 200,000 raises and clears waiting"
    return Row(work, "with 40,000 waiting", sizes[-1], sizes[19], "MB", must=1.05, cost=True)


def run():
    for d, sources in (4, 8), (16, 8), (16, 1000):
        yield _speed(d, sources)
    yield _memory()


if __name__ == "__main__":
    peer_loop(*map(int, sys.argv[1:]))
