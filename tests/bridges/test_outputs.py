"""Alarms reach each output at least once and in order, and people hear of a flood in a few messages."""

import json
import re
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamdet.bridges.chat import Digest
from streamdet.web.metrics import exposition
from tests.bridges.plant import Alertmanager, Receiver, connector, free_port, stays
from tests.support import FREE, LOUD, QUIET, Server, edit_settings, eventually, run, simulate, write_csv

EPISODE = [LOUD] + [QUIET] * 10


def webhook(receiver, **keys):
    return {"kind": "webhook", "url": receiver.url, **keys}


def test_a_dead_or_slow_output_delays_no_other_and_catches_up_after_a_restart(detector, receiver):
    dead = Receiver()
    with Receiver(lambda body: time.sleep(60) or 500) as slow:
        edit_settings(
            detector, outputs=[webhook(dead), webhook(slow, name="slow", timeout_s=60), webhook(receiver)]
        )
        with Server(detector) as server:
            server.client.score(EPISODE * 150, "pump")
            eventually(lambda: len(receiver.alarms) == 300)
            assert receiver.alarms == server.client.alarms(0)
            eventually(lambda: receiver.events("connector"))
            own = connector(server, "webhook")
            assert not own["up"] and own["waiting"] >= 300 and "Check that it is running" in own["error"]
            assert connector(server, "slow")["waiting"] >= 300 and not connector(server, "slow")["messages"]
            status = server.client.status()
            assert 'The output "webhook" is down' in " ".join(status["advice"])
            assert b'streamdet_connector_up{direction="output",name="webhook"} 0.0' in exposition(
                status, True
            )

            eventually(lambda: connector(server, "webhook 2")["waiting"] == 0)
            server.stop(9)
            edit_settings(detector, outputs=[webhook(receiver), webhook(mended := Receiver())])
            with mended:
                server.start()
                eventually(lambda: mended.alarms == receiver.alarms)
            assert len(receiver.alarms) == 300


def test_a_receiver_that_redirects_fails_or_knows_only_alarms_loses_none(detector):
    with Receiver(lambda body: 302) as receiver:
        headers = {"X-Token": {"env": "TOKEN"}}
        edit_settings(detector, server={"silence_s": 0.2}, outputs=[webhook(receiver, headers=headers)])
        with Server(detector, env={"TOKEN": "a token"}) as server:
            server.client.score(LOUD, "pump")
            assert "redirects" in eventually(lambda: connector(server, "webhook")["error"])
            eventually(lambda: server.events("silent"))
            server.client.score([QUIET] * 10, "pump")
            receiver.answer = lambda body: 500  # Unlike an event, an alarm is never passed over for this.
            eventually(lambda: "HTTP 500" in connector(server, "webhook")["error"])
            receiver.answer = lambda body: 200 if "state" in body else 400
            eventually(lambda: len(receiver.alarms) == 2 and connector(server, "webhook")["rejected"])
            assert receiver.alarms == server.client.alarms(0)
            assert receiver.headers[0]["X-Token"] == "a token"


def test_an_output_is_told_of_the_alarms_that_were_pruned_while_it_was_down(detector):
    edit_settings(detector, storage={"alarms": 20}, outputs=[webhook(receiver := Receiver())])
    with Server(detector) as server:
        server.client.score(EPISODE * 50)
        eventually(lambda: (newest := server.client.alarms(most=1)) and newest[0]["cursor"] == 550)
        with receiver:
            eventually(lambda: receiver.alarms == server.client.alarms(0))
        assert len(receiver.alarms) == 20 and receiver.posts[0]["kind"] == "alarms_lost"


def test_overwriting_a_detector_clears_its_open_alarms(detector, receiver, tmp_path):
    edit_settings(detector, outputs=[webhook(receiver)])
    with Server(detector) as server:
        server.client.score(LOUD, "pump")
        eventually(lambda: receiver.alarms)
        server.stop()
        run(
            "calibrate",
            write_csv(tmp_path / "rows.csv", *simulate(0, 2000)),
            "--out",
            detector,
            "--overwrite",
        )
        server.start()
        server.client.score(LOUD, "fan")
        eventually(lambda: len(receiver.alarms) == 3)
    told = [(own["source"], own["state"], own["id"] == 1) for own in receiver.alarms]
    assert told == [("pump", "raised", True), ("pump", "cleared", True), ("fan", "raised", False)]
    assert not receiver.events("alarms_lost")


def test_alertmanager_shows_an_alarm_as_firing_until_its_clear(detector, tmp_path, receiver):
    def firing():
        with urllib.request.urlopen(f"{manager.url}/api/v2/alerts") as reply:
            return [own for own in json.load(reply) if own["labels"]["alertname"] == "StreamdetAlarm"]

    with Alertmanager(tmp_path, 1, receiver.url) as manager:
        edit_settings(detector, outputs=[{"kind": "alertmanager", "url": manager.url}])
        with Server(detector) as server:
            server.client.score(LOUD, name := 'pump "1" {{ . }}', t=time.time() + 3600)
            [alert] = eventually(firing)
            assert (
                alert["labels"]["source"] == name and " is 4 (normal " in alert["annotations"]["description"]
            )
            stays(firing, 3)
            assert [post["status"] for post in receiver.posts] == ["firing"]
            manager.stop()
            manager.start()
            assert not firing()
            server.restart()
            eventually(firing)
            stays(firing, 1.5)
            server.client.score([QUIET] * 10, name)
            eventually(lambda: not firing() and receiver.posts[-1]["status"] == "resolved")
        run("test-alarm", detector)
        assert firing()[0]["annotations"]["summary"].startswith("Test alarm")


def test_people_get_one_alarm_at_once_and_a_flood_in_a_few_messages(detector, receiver):
    edit_settings(
        detector, timezone="Europe/Oslo", outputs=[{"kind": "apprise", "url": {"env": "CHAT"}, "group_s": 3}]
    )
    with Server(detector, env={"CHAT": f"json://127.0.0.1:{receiver.port}/secret-token"}) as server:
        server.client.score(LOUD, "pump\n@everyone", t=1_800_000_000)
        [first] = eventually(lambda: list(receiver.posts))
        assert first["title"] == 'detector: Alarm 1 raised on "pump\\n\uff20everyone"'
        assert "At 2027-01-15 09:00:00+01:00: " in first["message"] and " is 4 (normal " in first["message"]
        receiver.answer = lambda body: 500
        for number in range(100):
            server.client.score(EPISODE * 10 + [LOUD] * (number < 2), f"pump {number}")
        error = eventually(lambda: connector(server, "apprise")["error"])
        assert "500" in error and "secret-token" not in error + server.log.read_text()
        receiver.answer = lambda body: 200
        eventually(lambda: connector(server, "apprise")["waiting"] == 0)
        [_, flood] = receiver.posts
        assert flood["title"].startswith("detector: 1,002 alarms raised, 1,000 alarms cleared")
        assert 'Still open: "pump 0" (raised 11 times), "pump 1" (raised 11 times).' in flood["message"]


def test_a_digest_does_not_grow_with_the_flood():
    digest, sizes = Digest("UTC"), []
    for n in range(20_000):
        digest.add_alarm({"id": n, "state": "raised", "source": str(n % 50), "t": 0.0, "score": 1.0})
        digest.add_event({"kind": "silent", "t": 0.0, "message": "quiet"})
        if n in (2000, 19_999):
            sizes.append(len(repr(vars(digest))))
    assert sizes[1] < 1.1 * sizes[0] and len(digest.body()) < 2000


def test_the_test_alarm_says_which_outputs_took_it(detector, receiver, broker, monkeypatch):
    assert "Add an [[outputs]]" in run("test-alarm", detector, status=1).output
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{free_port()}/hooks/secret-token")
    chat = {"kind": "apprise", "url": f"json://127.0.0.1:{receiver.port}"}
    outputs = [
        {"kind": "webhook", "url": {"env": "HOOK"}},
        webhook(receiver),
        chat,
        {"kind": "mqtt", "url": broker.url},
    ]
    edit_settings(detector, outputs=outputs)
    with broker.device(subscribe="streamdet/alarms") as device:
        said = run("test-alarm", detector, status=1).output
        eventually(lambda: len(device.heard) == 2)
    assert said.count(": sent.") == 3 and "webhook: not sent. Cannot reach the address in HOOK" in said
    assert "secret" not in said
    assert [(own["state"], own["test"]) for own in receiver.alarms] == [("raised", True), ("cleared", True)]
    assert "Test alarm" in receiver.posts[-1]["title"]
    run("test-alarm", detector, "--output", "mqtt")


def test_a_secret_that_the_other_end_echoes_is_hidden(detector, monkeypatch):
    def echo():
        with listener.accept()[0] as peer:
            peer.sendall(re.search(rb"X-Token: (.*\n)", peer.recv(65_536))[1])
            peer.recv(65_536)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("TOKEN", "hunter2")
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        edit_settings(
            detector, outputs=[{"kind": "webhook", "url": url, "headers": {"X-Token": {"env": "TOKEN"}}}]
        )
        pool.submit(echo)
        said = run("test-alarm", detector, status=1).output
    assert "***" in said and "hunter2" not in said


MQTT = {"endpoint": "mqtt://127.0.0.1:1", "topic": "a"}
HOOK = {"kind": "webhook", "url": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("table", "own", "remedy"),
    [
        ("inputs", MQTT | {"username": "u", "password": "hunter2"}, 'Write password = { env = "NAME" }'),
        ("inputs", MQTT | {"endpoint": "mqtt://u:hunter2@127.0.0.1:1"}, "holds a login"),
        ("inputs", MQTT | {"username": "u", "password": {"env": "NOT_SET"}}, "NOT_SET is not set"),
        ("inputs", MQTT | {"ca_file": "ca.pem"}, "Write mqtts://"),
        ("inputs", MQTT | {"keys": {"e": "x"}}, 'the features are "a"'),
        ("inputs", MQTT | {"hold_s": 5}, "`hold_s` is for joining"),
        ("inputs", MQTT | {"socket": "sub"}, "`socket` is not for an MQTT input"),
        ("outputs", HOOK | {"url": {"file": "gone"}}, "Cannot read the secret"),
        ("outputs", HOOK | {"url": "file:///hunter2"}, "not one such as http://"),
        ("outputs", HOOK | {"headers": {"A": "hunter2\nB: c"}}, "one line"),
        ("outputs", HOOK | {"group_s": 5}, "is not for an output"),
        ("outputs", {"kind": "apprise", "url": "nonesuch://hunter2"}, "apprise cannot use its URL"),
        ("outputs", {"kind": "mqtt", "url": MQTT["endpoint"], "topic": "a/#"}, "not a topic to publish on"),
    ],
)
def test_settings_that_cannot_work_stop_the_server_with_a_remedy(detector, table, own, remedy):
    edit_settings(detector, **{table: [own]})
    said = run("serve", detector, "--ingest", FREE, "--request", FREE, "--publish", FREE, status=1).output
    assert remedy in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("module", "extra", "settings"),
    [
        ("paho", "mqtt", {"inputs": [MQTT]}),
        ("apprise", "notify", {"outputs": [{"kind": "apprise", "url": "json://127.0.0.1:1"}]}),
    ],
)
def test_a_missing_extra_is_named(detector, monkeypatch, module, extra, settings):
    monkeypatch.setitem(sys.modules, module, None)
    edit_settings(detector, **settings)
    said = run("serve", detector, "--ingest", FREE, "--request", FREE, "--publish", FREE, status=1).output
    assert f'pip install ".[{extra}]"' in said
