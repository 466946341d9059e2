"""The console as its script uses it, and the requests behind it."""

import re

import numpy as np
import pytest
import zmq

import streamdet
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.model.browsing import AlarmFilter
from streamdet.service.outlines import Outlines
from streamdet.web.finding import Finder
from streamdet.wire import control as ops
from tests.support import (
    FEATURES,
    FREE,
    LOUD,
    PFA,
    QUIET,
    Server,
    ask,
    eventually,
    faults,
    make_detector,
    run,
    simulate,
)
from tests.web.pages import Visitor, get, link_for, make_fleet

T = 1.7e9
VIEWS = "", "?source=pump+1", "alarms", "alarm?id=1", "sources", "versions", "report"
CHANGES = {
    "verdict": ("label", {"alarm": 1, "as": "target"}),
    "acknowledge": ("label", {"alarm": 1}),
    "shelve": ("label", {"source": "pump 1", "for": "1h"}),
    "unshelve": ("label", {"source": "pump 1"}),
    "label": ("label", {"source": "pump 1", "from": T, "to": T + 5, "as": "target"}),
    "log": ("label", {}),
    "withdraw": ("label", {"id": "x"}),
    "restore": ("admin", {"id": "x"}),
    "recalibrate": ("admin", {}),
    "rollback": ("admin", {"to": 1}),
}


def normal(seed, n):
    return simulate(seed, n, share=0)[0] - 0.3


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Twelve pumps in alarm, a noisy one with 300 alarms since, and ten with a stuck sensor."""
    path = make_detector(tmp_path_factory.mktemp("plant") / "d", server={"silence_s": 1e6})
    with Server(path, "--http", "0") as server:
        for pump in range(1, 13):
            server.client.score([LOUD], f"pump {pump}", T + pump)
        server.client.score([LOUD, *[QUIET] * 10] * 300, "noisy", T + 100 + np.arange(3300))
        for fan in range(10):
            server.client.score(normal(fan, 400) * [1, 1, 1, 0] - 0.5, f"fan {fan}", T + np.arange(400))
        eventually(lambda: server.client.status()["health_counts"]["stuck"] >= 10)
        yield server


def test_every_open_alarm_and_broken_sensor_is_listed(plant):
    visitor = Visitor(plant)
    eventually(lambda: len(set(re.findall(r"fan \d Stuck", visitor.text("", "concerns")))) == 10)
    assert set(range(1, 13)) <= set(visitor.alarms(""))
    assert visitor.text("sources?q=pump", "list").count(" Alarm ") == 12
    assert visitor.alarms("?source=pump+3") == [3]
    assert "Unnamed" not in visitor.text("sources")


def test_alarms_are_filtered_and_paged(plant):
    visitor, stored = Visitor(plant, "ann"), plant.client.alarms(0, 10_000)
    raises = [own for own in reversed(stored) if own["state"] == "raised"]
    seen, path = [], "alarms?q=NOISY&state=cleared"
    while path:
        seen += visitor.alarms(path)
        path = "".join(re.findall(r'id="older" href="(.*?)"', visitor.get(path).text)).replace("&amp;", "&")
    assert seen == [own["id"] for own in raises if own["source"] == "noisy"] and len(seen) == 300
    assert visitor.alarms("alarms?q=pump&from=2023-11-14+22:13:23&to=2023-11-14+22:13:25") == [5, 4, 3]
    visitor.post("change/verdict", alarm=4, as_="target")
    visitor.post("change/verdict", alarm=5, as_="non-target")
    assert (visitor.alarms("alarms?verdict=real"), visitor.alarms("alarms?verdict=false")) == ([4], [5])
    assert visitor.alarms("alarms?verdict=none&before=7&state=open") == [6, 3, 2, 1]
    visitor.post("change/withdraw", id="alarm-5")
    assert visitor.alarms("alarms?verdict=false") == []
    assert [(own["by"], own["what"]) for own in plant.client.explain(5)["actions"]] == [
        ("ann", "verdict"),
        ("ann", "withdraw"),
    ]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("alarm?id=99999", 404, "no stored alarm 99999"),
        ("alarm?id=%C2%B2", 400, "whole number"),
        ("alarm", 400, '"id" is missing'),
        ("alarms?state=shut", 400, "open, cleared"),
        ("alarms?from=soon", 400, "not one certain time"),
        ("?source=pump+1&from=2024-01-02&to=2024-01-01", 400, "ends before it starts"),
        ("?source=pump+1&from=2024-01-01", 200, "No sample of this stretch"),
        ("?source=pump+1&feature=e", 404, 'no feature "e"'),
        ("?source=Pmup-12", 404, "Did you mean one of these? pump 12"),
        ("sources?page=9", 200, "pump 12"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(plant, path, status, words):
    assert Visitor(plant).get(path).status == status and words in Visitor(plant).text(path)


def test_nothing_changes_without_the_role(plant):
    visitors = {
        "": Visitor(plant),
        **{role: Visitor(plant, role, role) for role in ("read", "label", "admin")},
    }
    before = plant.client.labels(), plant.client.explain(1)["actions"], plant.client.status()["log"]
    for name, (role, fields) in CHANGES.items():
        for visitor in (own for held, own in visitors.items() if held != role):
            status, said = visitor.post(f"change/{name}", **fields)
            assert status == 403 and "streamdet sign-in" in said["message"], name
        assert visitors[role].get(f"change/{name}").status == 405
        elsewhere = {"Sec-Fetch-Site": "same-site", **visitors[role].headers}
        assert get(visitors[role].url, f"/change/{name}", "POST", **elsewhere).status == 403
    assert before == (plant.client.labels(), plant.client.explain(1)["actions"], plant.client.status()["log"])
    assert get(visitors[""].url, "/change/log", "POST", Content_Length=str(1 << 21)).status == 413


def test_a_link_works_once_and_a_session_ends(plant):
    secret, stranger = link_for(plant, "bo", "label").partition("#")[2], Visitor(plant)
    stranger.headers = {"Streamdet-Session": secret}
    assert stranger.post("change/acknowledge", alarm=2)[0] == 403
    assert [stranger.post("sign-in", link=own)[0] for own in ("wrong", secret, secret)] == [403, 200, 403]
    assert secret.encode() not in b"".join(file.read_bytes() for file in plant.path.glob("store.*"))

    first, second, brief = (
        Visitor(plant, "bo"),
        Visitor(plant, "bo"),
        Visitor(plant, "cy", "label", "--for", "1ms"),
    )
    assert brief.post("change/acknowledge", alarm=2)[0] == 403
    assert run("sign-in", plant.path, "bo", "--list").stdout.count("signed in") == 3
    first.post("sign-out")
    assert [own.post("change/acknowledge", alarm=2)[0] for own in (first, second)] == [403, 200]
    second.get()
    run("sign-in", plant.path, "bo", "--revoke")
    assert second.post("change/acknowledge", alarm=2)[0] == 403


def test_where_subscribing_takes_a_key_reading_takes_a_sign_in(detector, tmp_path):
    assert "--http" in run("sign-in", detector, status=1).stderr
    run("keys", "create", detector, "all", "--role", "read", "--out", tmp_path / "key")
    with Server(detector, "--keys", "--control", FREE, "--http", "0") as server:
        server.client.score([LOUD], "pump 1")
        stranger, reader = Visitor(server), Visitor(server, "ann", "read")
        for path in VIEWS:
            assert (refused := stranger.get(path)).status == 403 and "pump" not in refused.text
            assert reader.get(path).status == 200
        assert [stranger.get(path).status for path in ("metrics", "health")] == [200, 200]
        server.restart()
        reader.url = Visitor(server).url
        assert reader.get().status == 200


def test_an_empty_console_says_what_to_send_and_a_lone_source_is_named(detector):
    with Server(detector, "--http", "0") as server, server.socket(zmq.REQ, "request") as sender:
        visitor = Visitor(server, "ann")
        ask(sender, {"x": [1.0]})
        said = eventually(lambda: "has 1 value" in (text := visitor.text("", "waiting")) and text)
        assert server.endpoints["ingest"] in said and " ".join(FEATURES) in said

        server.client.score(normal(1, 600) + 40 * (np.arange(600) > 200)[:, None], "the pump")
        eventually(lambda: server.client.status()["health_counts"]["outside"])
        eventually(lambda: "Readings moved Far out of range" in visitor.text("?source=the+pump", "concerns"))
        eventually(lambda: "the pump : lda" in visitor.text())
        assert "Readings moved" not in visitor.text()
        review = re.search(r'id="review".*?href="./(.*?)"', visitor.get().text, re.S)[1].replace("&amp;", "&")
        stretch = dict(re.findall(r'name="(source|from|to)"[^>]* value="(.*?)"', visitor.get(review).text))
        assert "streamdet label" not in visitor.text(review)
        assert (
            stretch["source"] == "the pump"
            and visitor.post("change/label", as_="target", **stretch)[0] == 200
        )
        assert (
            visitor.alarms("") and "Broken" not in visitor.text() and "Unnamed" not in visitor.text("sources")
        )


def test_a_sharp_loss_on_one_source_is_named(tmp_path, monkeypatch):
    with Server(make_fleet(tmp_path / "fleet", {"a": 2.0, "b": 2.0}), "--http", "0") as server:
        visitor, was = Visitor(server, "ann"), server.client.status("b")["alarms"]
        server.client.label(simulate(5, 3000, share=0.3, shift=0.5, separation=3)[0], 0, "b")
        _, refusal = visitor.post("change/recalibrate", source="b")
        assert refusal["tone"] == "warn" and "“Force it”" in refusal["message"]
        assert "--force" not in visitor.text() + visitor.text("versions?source=b")
        assert "held back" in visitor.text("", "concerns") and "Force it" in visitor.text("versions?source=b")
        visitor.post("change/recalibrate", source="b", force=1)
        now = server.client.status("b")["alarms"]
        assert "Forced by ann" in (said := visitor.text("versions")) and said.count("Sharp loss on b") == 1
        assert f"{was['threshold']:.4g} → {now['threshold']:.4g}" in visitor.text("versions?source=b")
        assert "Sharp loss" not in visitor.text("versions?source=a")
        assert "which was forced, lowered the P_D of" in run("report", server.path, "--out", "-").stdout
        monkeypatch.setattr("streamdet.service.outlines._MOST_COMPARED", 0)  # As in a large fleet.
        with open_store(Folder(server.path), write=False) as store:
            [newest] = Outlines(store.versions).listing(None, None, 1)["versions"]
        assert [own["source"] for own in newest["changes"]] == ["b"]
        assert visitor.post("change/rollback", source="b", to=1)[0] == 200
        assert "Rolled back by ann" in visitor.text("versions") and server.client.status("b")["alarms"] == was
        assert "Set aside: rolled back" in visitor.text("?source=b", "labels")


def test_a_log_that_needs_a_flag_names_the_command_that_takes_it(plant):
    visitor, log = Visitor(plant, "eve"), "start,end\n2026-01-01 00:00,2026-01-01 01:00\n"
    reply = get(visitor.url, "/change/log?name=week.csv", "POST", log, **visitor.headers)
    assert "week.csv has no label column" in reply.text and "streamdet label DIR --log FILE" in reply.text


def floats(data):
    return np.frombuffer(data, "<f8")


def test_a_timeline_keeps_every_extreme_and_reaches_into_the_archive(tmp_path):
    X, t = normal(2, 60_000), T + np.arange(60_000.0)
    X[100], X[55_555, 1], X[56_000, 2] = LOUD, -77, np.nan
    with streamdet.open(make_detector(tmp_path / "d", storage={"history_megabytes": 1})) as detector:
        scores = np.concatenate(
            [detector.score(X[i : i + 2000], "p", t[i : i + 2000]).score for i in range(0, len(X), 2000)]
        )
        recent = detector.call(ops.GetTimeline("p", t[50_000], t[-1]))
        assert recent["samples"] == 10_000 and not recent["thinned"] and len(floats(recent["t"])) <= 401
        assert np.nanmax(floats(recent["score"]["most"])) == np.nanmax(scores[50_000:])
        assert [floats(own["least"]).min() for own in recent["features"]] == np.nanmin(X[50_000:], 0).tolist()
        assert set(floats(recent["threshold"])) == {detector.status()["alarms"]["threshold"]}

        whole = detector.call(ops.GetTimeline("p", last_s=1e9))
        assert (
            whole["extent"] == [t[0], t[-1]]
            and whole["samples"] > 2 * detector.status()["history"]["capacity"]
        )
        few = detector.call(ops.GetTimeline("p", t[10], t[19], features=("c",)))
        assert floats(few["features"][0]["mean"]).tolist() == X[10:20, 2].tolist()
        [old] = detector.call(ops.FindAlarms(AlarmFilter(end=t[100]), 1))["alarms"]
        detail = detector.call(ops.GetAlarm(old["raised"]["id"]))
        assert (detail["peak"]["t"], detail["peak"]["score"]) == (t[100], scores[100])
        assert detail["timeline"]["start"] < t[100] < detail["timeline"]["end"]


def test_alarms_are_found_by_the_kind_that_their_clears_name(tmp_path):
    X, kinds = faults(0, 6000, size=4.0)
    streamdet.save(streamdet.calibrate(X, kinds, PFA, features=FEATURES, normal="ok"), tmp_path / "d", X)
    with streamdet.open(tmp_path / "d") as detector:
        detector.score(faults(1, 4000, size=4.0)[0])
        named = {own["id"]: own["kind"] for own in detector.alarms(0)}
        found = detector.call(ops.FindAlarms(AlarmFilter(kind="leak"), 1000))["alarms"]
        assert (
            [] != [own["raised"]["id"] for own in found[::-1]] == [id for id in named if named[id] == "leak"]
        )


@pytest.mark.parametrize("typed", ["Süd/Pumpe-007", "sud pumpe 7", "7 SÜD", "pumpe7", "sud pmupe 7"])
def test_a_search_forgives(typed):
    assert Finder(["Nord/Pumpe-001", "Lüfter 3", "Süd/Pumpe-007"]).find(typed).names[0] == "Süd/Pumpe-007"


def test_a_verdict_is_still_shown_after_a_rollback(detector):
    with streamdet.open(detector) as opened:
        opened.recalibrate(force=True)
        opened.score(LOUD)
        opened.verdict(1, True)
        opened.rollback(1)
        [found] = opened.call(ops.FindAlarms(AlarmFilter(verdict="real"), 10))["alarms"]
    assert found["verdict"] == "target"


def test_search_forgives_letters_that_are_not_accented_ones():
    assert Finder(["Pumpe Sør", "Kjøl"]).find("sor")[::2] == (["Pumpe Sør"], False)
