"""Acknowledging, shelving and reminders."""

import numpy as np
import pytest

import streamdet
from streamdet.wire import control as ops
from streamdet.wire.users import this_user
from tests.bridges.plant import Receiver, connector, stays
from tests.support import FEATURES, FREE, LOUD, QUIET, Server, edit_settings, eventually, run, run_json

CLEAR = [QUIET] * 10


def settled(client):
    head = client.status()["samples"]
    eventually(lambda: client.alarms(most=1)[0]["cursor"] == head)


@pytest.mark.parametrize("behind", [False, True])
def test_a_shelf_holds_back_whole_alarms_and_hides_none_that_outlast_it(detector, behind):
    receiver = Receiver(lambda body: 503 if behind else 200)
    edit_settings(detector, outputs=[{"kind": "webhook", "url": receiver.url}])
    with receiver, Server(detector) as server:

        def send(X, source="pump"):
            server.client.score(X, source)
            settled(server.client)

        send(LOUD)  # 1
        assert "recorded, and not sent" in run("shelve", detector, "--source", "pump", "--for", "1h").output
        send(CLEAR)  # 11: its raise was sent.
        send([LOUD, *CLEAR])  # 12 and 22 are held back.
        send(LOUD)  # 23 outlasts the shelf.
        server.restart()
        assert [shelf["source"] for shelf in server.client.status()["shelved"]] == ["pump"]
        send(LOUD, "fan")  # 24
        server.client.shelve("pump", 0.1)
        eventually(lambda: server.events("unshelved"))
        send(CLEAR)  # 34
        receiver.answer = lambda body: 200
        eventually(lambda: connector(server, "webhook")["waiting"] == 0)
        assert list(dict.fromkeys(alarm["cursor"] for alarm in receiver.alarms)) == [1, 11, 24, 23, 34]
        assert [alarm["cursor"] for alarm in server.client.alarms(0)] == [1, 11, 12, 22, 23, 24, 34]
        assert [own["what"] for own in server.client.explain(23)["actions"]] == ["shelve", "unshelve"]
        assert not receiver.events("alarms_lost")


def test_an_open_alarm_brings_reminders_until_someone_acknowledges_it(detector, receiver):
    edit_settings(
        detector, server={"remind_minutes": 0.01}, outputs=[{"kind": "webhook", "url": receiver.url}]
    )
    run(
        "keys",
        "create",
        detector,
        "night shift",
        "--role",
        "label",
        "--out",
        operator := detector.parent / "a.key",
    )
    run("keys", "create", detector, "viewer", "--role", "read", "--out", viewer := detector.parent / "b.key")
    with Server(detector, "--control", FREE) as server:
        server.client.score(LOUD, "pump")
        eventually(lambda: len(receiver.events("reminder")) >= 2)
        assert receiver.events("reminder")[0]["message"].startswith(
            'Source "pump" has had alarm 1 open since'
        )
        with streamdet.connect(viewer, control=server.endpoints["control"]) as client:
            for request in ops.Acknowledge(1), ops.Shelve("pump", 60):
                with pytest.raises(streamdet.StreamdetError, match='lacks the role "label"'):
                    client.call(request)
        with streamdet.connect(operator, control=server.endpoints["control"]) as client:
            client.by = "someone else"
            assert client.acknowledge(1, remind_s=0.5)["by"] == "night shift"

        def actions():
            return [own["what"] for own in server.client.explain(1)["actions"]]

        eventually(lambda: actions()[-2:] == ["acknowledge", "remind"])
        stays(lambda: actions()[-2:] == ["acknowledge", "remind"], 2.5)
    assert "(acknowledged by night shift)" in run("status", detector).output
    assert run_json("acknowledge", detector, 1)["by"] == this_user()
    assert "night shift: Alarm 1 is acknowledged." in run("explain", detector, 1).output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("acknowledge 7", "no stored alarm 7"),
        ("shelve --source pupm --for 1h", 'There are 2: "", "pump"'),
        ("shelve --source pump --for 5w", "30 days at most"),
        ("shelve --source pump --for 5", "not a time such as"),
        ("shelve --source pump --end", "is not shelved"),
    ],
)
def test_a_mistake_is_named(detector, words, cause):
    with streamdet.open(detector) as opened:
        opened.score(LOUD, "pump")
    command, *rest = words.split()
    assert cause in run(command, detector, *rest, status=1).output


def test_a_map_is_a_sample(detector):
    named = {"d": 4.0, "c": 3, "b": np.float32(2), "a": 1.0}
    with streamdet.open(detector) as opened:
        [score] = opened.score([1, 2, 3, 4]).score
        assert opened.score(named).score.tolist() == [score]
        np.testing.assert_allclose(
            opened.score([named, {"a": 1.0}, named | {"b": None}]).score, [score, np.nan, np.nan]
        )
        for wrong, cause in (
            (named | {"e": 1}, "X names 'e'"),
            (dict.fromkeys(FEATURES, (1, 2)), "list of maps"),
        ):
            with pytest.raises(streamdet.StreamdetError, match=cause):
                opened.score(wrong)
