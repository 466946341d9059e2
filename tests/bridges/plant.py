"""A real broker, a real Alertmanager and a receiver of webhooks, all on loopback."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from paho.mqtt import client as paho

from tests.support import FEATURES, eventually

T0 = 1_800_000_000.0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def payload(x, t=None, **more):
    return json.dumps(dict(zip(FEATURES, x, strict=True)) | ({} if t is None else {"time": t}) | more)


def connector(server, name):
    return next(own for own in server.client.status()["connectors"] if own["name"] == name)


def all_up(server):
    eventually(lambda: all(own["up"] for own in server.client.status()["connectors"]))


class _Program:
    def __init__(self, folder, *names):
        path = f"{os.environ['PATH']}:/usr/sbin"
        self.program = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
        if not self.program:
            pytest.skip(f"{names[0]} is not installed")
        self.folder, self.port = folder / names[0], free_port()
        self.folder.mkdir()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([self.program, *self.arguments], stdout=log, stderr=log)
        eventually(self._listens)

    def _listens(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class Mosquitto(_Program):
    def __init__(self, folder, *lines, logins=None):
        super().__init__(folder, "mosquitto")
        self.url = f"mqtt://127.0.0.1:{self.port}"
        own = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "max_queued_messages 1000000"]
        own += [
            "persistence true",
            f"persistence_location {self.folder}/",
            f"allow_anonymous {str(not logins).lower()}",
        ]
        if logins:
            (passwords := self.folder / "passwords").write_text(
                "".join(f"{u}:{p}\n" for u, p in logins.items())
            )
            subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
            own.append(f"password_file {passwords}")
        (self.folder / "conf").write_text("\n".join([*own, *lines, ""]))
        self.arguments = ["-c", self.folder / "conf"]

    def save(self):
        """What it holds now outlasts a kill."""
        (file := self.folder / "mosquitto.db").unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        eventually(file.exists)

    def device(self, **options):
        return Device(self.port, **options)


class Device:
    """Publishes, and keeps in `heard` what it is sent."""

    def __init__(self, port, subscribe=None, login=None, ca_file=None):
        self.heard, ready = [], threading.Event()
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_message = lambda _c, _d, message: self.heard.append(
            (message.topic, json.loads(message.payload))
        )
        client.on_connect = lambda *_: client.subscribe(subscribe or "nothing", qos=1)
        client.on_subscribe = lambda *_: ready.set()
        client.max_inflight_messages = 200
        if login:
            client.username_pw_set(*login)
        if ca_file:
            client.tls_set(str(ca_file))
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert ready.wait(30)

    def publish(self, messages, retain=False):
        """(topic, payload) pairs. It returns once the broker has them all."""
        for sent in [self._client.publish(topic, body, qos=1, retain=retain) for topic, body in messages]:
            sent.wait_for_publish(60)
            assert sent.is_published()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._client.disconnect()
        self._client.loop_stop()


class Alertmanager(_Program):
    def __init__(self, folder, resolve_timeout_s, webhook):
        super().__init__(folder, "alertmanager", "prometheus-alertmanager")
        self.url = f"http://127.0.0.1:{self.port}"
        settings = {
            "global": {"resolve_timeout": f"{resolve_timeout_s}s"},
            "route": {"receiver": "test", "group_wait": "0s", "group_interval": "1s", "group_by": ["..."]},
            "receivers": [{"name": "test", "webhook_configs": [{"url": webhook, "send_resolved": True}]}],
        }
        (self.folder / "conf.yml").write_text(json.dumps(settings))
        self.arguments = [f"--config.file={self.folder}/conf.yml", f"--storage.path={self.folder}"]
        self.arguments += [f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="]


class Receiver:
    """It answers each POST with `answer(body)`, and keeps in `posts` those that it took."""

    def __init__(self, answer=lambda body: 200):
        self.posts, self.headers, self.answer, self.port = [], [], answer, free_port()
        self.url = f"http://127.0.0.1:{self.port}/alarms"

    @property
    def alarms(self):
        return [body for body in self.posts if "state" in body]

    def events(self, kind):
        return [body for body in self.posts if "state" not in body and body["kind"] == kind]

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                text = self.rfile.read(length := int(self.headers["Content-Length"]))
                if len(text) < length:  # Its sender was killed.
                    return
                if (status := receiver.answer(body := json.loads(text))) == 200:
                    receiver.posts.append(body)
                    receiver.headers.append(self.headers)
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Location", receiver.url)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


def stays(check, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check()
        time.sleep(0.05)


def bridges_of(server):
    """Their process."""
    return next(
        own
        for own in psutil.Process(server.process.pid).children()
        if "streamdet.bridges.process" in own.cmdline()
    )
