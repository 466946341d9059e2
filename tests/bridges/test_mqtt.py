"""Readings in and alarms out, through a real mosquitto."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import streamdet
from streamdet.wire import control as ops
from tests.bridges.plant import T0, Mosquitto, all_up, bridges_of, connector, free_port, payload
from tests.support import (
    FEATURES,
    LOUD,
    QUIET,
    Server,
    edit_settings,
    eventually,
    make_detector,
    run,
    simulate,
)

READINGS = "plant/{source}/readings"


def scored(server, n, source=None):
    eventually(lambda: server.client.status()["samples"] >= n, 60)
    return server.client.call(ops.Recent(source, 10_000))


@pytest.mark.parametrize("version", [5, 3])
def test_readings_get_the_library_s_scores_and_their_alarms_come_out(detector, broker, receiver, version):
    X, _ = simulate(1, 600, share=0.02)
    inputs = [
        {"endpoint": broker.url, "topic": READINGS, "mqtt_version": version},
        {"endpoint": broker.url, "topic": "plant/{source}/{feature}", "period_s": 1, "hold_s": 0.5},
    ]
    outputs = [
        {"kind": "webhook", "url": receiver.url},
        {"kind": "mqtt", "url": broker.url, "topic": "alarms/{source}", "mqtt_version": version},
    ]
    edit_settings(detector, inputs=inputs, outputs=outputs)
    with broker.device(subscribe="alarms/#") as device:
        device.publish([("plant/old/readings", payload(LOUD))], retain=True)
        with Server(detector) as server:
            all_up(server)
            messages = []
            for i, x in enumerate(X.tolist()):
                messages.append(("plant/whole/readings", payload(x, (T0 + i) * 1000, rssi=-60)))
                messages += [
                    (f"plant/tags/{f}", f'{{"value": {v}, "ts": {T0 + i}}}')
                    for f, v in zip(FEATURES, x, strict=True)
                ]
                if i % 100 == 0:
                    messages += [("plant/whole/readings", b"{oops"), ("plant/tags/a", "hot")]
            device.publish(messages)
            server.client.score(dict(zip(FEATURES, LOUD, strict=True)), "a/+#\n")
            for source in "whole", "tags":
                recent = scored(server, 1201, source)
                np.testing.assert_allclose(recent["score"], streamdet.load(detector).score(X), rtol=1e-9)
                assert recent["t"] == [T0 + i for i in range(600)]
            eventually(lambda: server.client.status()["rejected_messages"] == 12)
            status = server.client.status()
            assert status["samples"] == 1201
            assert [own["rejected"] for own in status["connectors"]] == [6, 6, 0, 0]
            assert '"a" is "hot", which is not a number' in " ".join(status["advice"])
            assert eventually(lambda: server.events("rejected")) and eventually(
                lambda: receiver.events("rejected")
            )
            alarms = server.client.alarms(0)
            assert len(alarms) > 20
            eventually(lambda: receiver.alarms == alarms == [body for _, body in device.heard])
            assert {topic for topic, _ in device.heard} == {
                "alarms/whole",
                "alarms/tags",
                "alarms/a%2F%2B%23%0A",
            }


def test_bare_numbers_are_joined_by_their_arrival_until_they_are_too_old(detector, broker):
    own = {"endpoint": broker.url, "topic": "{feature}", "source": "pump", "period_s": 0.05, "hold_s": 1}
    edit_settings(detector, inputs=[own])
    with Server(detector) as server, broker.device() as device:
        all_up(server)
        device.publish([(name, value) for name, value in zip(FEATURES, LOUD, strict=True)])
        time.sleep(1.5)
        recent = scored(server, 20, "pump")
        assert 17 <= len(recent["t"]) <= 21
        np.testing.assert_allclose(np.diff(recent["t"]), 0.05, atol=1e-5)
        np.testing.assert_allclose(recent["score"], streamdet.load(detector).score(LOUD)[0])


def test_a_login_over_tls_and_the_remedy_for_each_way_that_it_fails(detector, tmp_path):
    key, certificate = tmp_path / "key.pem", detector / "ca.pem"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (detector / "password").write_text("right-secret\n")
    lines = f"certfile {certificate}", f"keyfile {key}"
    with Mosquitto(tmp_path, *lines, logins={"plant": "right-secret"}) as broker:
        good = {
            "endpoint": f"mqtts://127.0.0.1:{broker.port}",
            "username": "plant",
            "password": {"file": "password"},
            "ca_file": "ca.pem",
        }
        wrong = {
            "Check `username` and `password`": {"password": {"env": "WRONG"}},
            "what the broker lets that user do": {"password": {"env": "WRONG"}, "mqtt_version": 3},
            "Check that it is running": {"endpoint": f"mqtts://127.0.0.1:{free_port()}"},
            "as `ca_file`": {"ca_file": ""},
            "uses TLS": {"endpoint": broker.url, "ca_file": ""},
        }
        inputs = [good | own | {"topic": f"{i}/{{source}}"} for i, own in enumerate([{}, *wrong.values()])]
        edit_settings(detector, inputs=inputs)
        with (
            Server(detector, env={"WRONG": "wrong-secret"}) as server,
            broker.device(login=("plant", "right-secret"), ca_file=certificate) as device,
        ):
            eventually(lambda: all(own["up"] or own["error"] for own in server.client.status()["connectors"]))
            device.publish([("0/pump", payload(QUIET))] * 300)
            assert scored(server, 300)["source"] == ["pump"] * 300
            for number, remedy in enumerate(wrong, 2):
                assert remedy in connector(server, f"input {number}")["error"]
            said = run("status", detector).output
            assert said.count("is down") == len(eventually(lambda: server.events("connector"))) == 5
            assert "-secret" not in said + server.log.read_text()


def test_tags_that_are_all_strangers_are_not_ignored_in_silence(detector, broker):
    edit_settings(detector, inputs=[{"endpoint": broker.url, "topic": "plant/{feature}"}])
    with Server(detector) as server, broker.device() as device:
        all_up(server)
        device.publish([("plant/TT101", "1")] * 120)
        assert "Map them with `keys`" in eventually(lambda: server.client.status()["rejecting"])


def test_what_a_killed_broker_repeats_counts_once_and_a_lost_session_is_told(detector, broker):
    edit_settings(detector, inputs=[{"endpoint": broker.url, "topic": READINGS}])
    with Server(detector) as server:
        all_up(server)
        server.stop()
        with broker.device() as device:
            device.publish([(f"plant/{i}/readings", payload(QUIET, T0)) for i in range(50)])
        broker.save()
        server.start()
        scored(server, 50)
        broker.stop()
        broker.start()
        eventually(lambda: connector(server, "input 1")["messages"] == 100)
        assert server.client.status()["samples"] == 50
        assert "is lost" not in server.log.read_text()
        broker.stop()
        (broker.folder / "mosquitto.db").unlink()
        broker.start()
        eventually(
            lambda: "was published while it was away is lost" in " ".join(server.client.status()["advice"])
        )


def test_an_event_that_the_broker_refuses_holds_up_no_alarm(detector, tmp_path):
    (rules := tmp_path / "acl").write_text("topic readwrite streamdet/alarms\n")
    with (
        Mosquitto(tmp_path, f"acl_file {rules}") as broker,
        broker.device(subscribe="streamdet/alarms") as device,
    ):
        edit_settings(detector, server={"silence_s": 0.1}, outputs=[{"kind": "mqtt", "url": broker.url}])
        with Server(detector) as server:
            server.client.score(QUIET)
            assert "streamdet/events" in eventually(lambda: connector(server, "mqtt")["rejection"])
            server.client.score(LOUD)
            eventually(lambda: device.heard)


def test_the_bridges_are_started_again_and_a_clean_stop_repeats_nothing(detector, broker):
    edit_settings(detector, inputs=[{"endpoint": broker.url, "topic": READINGS}])
    with Server(detector) as server, broker.device() as device, ThreadPoolExecutor() as pool:
        all_up(server)
        bridges = bridges_of(server)
        bridges.kill()
        sending = pool.submit(device.publish, [("plant/p/readings", payload(QUIET))] * 10_000)
        scored(server, 1)
        assert "is being started again" in eventually(lambda: server.events("fault"))[0]["message"]
        server.restart(signal.SIGTERM)
        sending.result()
        device.publish([("plant/last/readings", payload(QUIET))])
        eventually(lambda: scored(server, 10_001)["source"][-1] == "last")
        assert server.client.status()["samples"] == 10_001
        bridges = bridges_of(server)
    eventually(lambda: not bridges.is_running() or bridges.status() == psutil.STATUS_ZOMBIE)


_LONG = [
    pytest.mark.soak,
    pytest.mark.timeout(1200),
    pytest.mark.skipif("STREAMDET_SOAK" not in os.environ, reason="long"),
]


@pytest.mark.parametrize(("n", "rounds"), [(9_000, 3), pytest.param(100_000, 40, marks=_LONG)])
def test_killing_the_broker_the_receiver_and_the_server_loses_nothing(
    detector, tmp_path, broker, receiver, n, rounds
):
    rng, (X, _), t = random.Random(n), simulate(2, n, share=0.005), T0 + np.arange(n)
    sources = [f"pump {i % 5}" for i in range(n)]
    messages = [
        (f"plant/{s}/readings", payload(x, at))
        for s, x, at in zip(sources, X.tolist(), t.tolist(), strict=True)
    ]
    edit_settings(
        detector,
        inputs=[{"endpoint": broker.url, "topic": READINGS}],
        outputs=[{"kind": "webhook", "url": receiver.url}],
    )
    victims = (["server", "broker", "receiver"] * rounds)[:rounds]
    rng.shuffle(victims)
    with Server(detector) as server, ThreadPoolExecutor() as pool:
        all_up(server)
        for number, victim in enumerate(victims):
            some, before = (
                messages[number * n // rounds : (number + 1) * n // rounds],
                server.client.status()["samples"],
            )
            with broker.device() as device:
                if victim == "broker":  # It saves a backlog, delivers some of it, and is killed.
                    server.process.send_signal(signal.SIGSTOP)
                    device.publish(some)
                    broker.save()
                    server.process.send_signal(signal.SIGCONT)
                else:
                    sending = pool.submit(device.publish, some)
                scored(server, before + rng.randrange(1, len(some)))
                if victim == "server":
                    server.restart()
                elif victim == "receiver":
                    receiver.stop()
                    time.sleep(rng.random())
                    receiver.start()
                if victim != "broker":
                    sending.result()
            if victim == "broker":
                broker.stop()
                broker.start()
        scored(server, n)
        assert server.client.recorded(X, sources, t).all()
        eventually(lambda: connector(server, "webhook")["waiting"] == 0)
        assert server.client.status()["samples"] == n
        stored = server.client.alarms(0, 10_000)
    assert list({alarm["cursor"]: alarm for alarm in receiver.alarms}.values()) == stored
    with streamdet.open(make_detector(tmp_path / "undisturbed")) as undisturbed:
        for i in range(5):
            undisturbed.score(X[i::5], sources[i], t[i::5])
        expected = undisturbed.alarms(0, 10_000)
    assert sorted((a["t"], a["state"]) for a in stored) == sorted((a["t"], a["state"]) for a in expected)
    assert len(stored) > n / 100
    print(f"{len(stored)} raises and clears, of which {len(receiver.alarms) - len(stored)} came twice")
