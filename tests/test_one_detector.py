"""The server, `streamdet.open` and the backtest are one detector, so the same feed gives the same results."""

import shutil
import subprocess
import sys
import time
from dataclasses import asdict

import msgspec
import numpy as np
import pytest

import streamdet
from streamdet import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.learning.fitting import Fitter
from streamdet.model import events, replies
from streamdet.service.backtest import Timing, replay
from streamdet.wire import control as ops
from tests.support import (
    FEATURES,
    LOUD,
    QUIET,
    Server,
    edit_settings,
    eventually,
    run,
    run_json,
    simulate,
    write_csv,
)

T0 = 1.7e9
TIMING = Timing(warmup=1500, every=450, delay=300)


def recording(tmp_path):
    """Three sources in turn, 50 rows at a time, with a glitch, a step, and faults labelled as normal."""
    X, y = simulate(1, 6000)
    X[3000:] += 1.5
    X[2000, 0] = -9999
    X[4300:4700] += 2 * ~y[4300:4700, None] * (np.arange(400) % 2)[:, None]
    sources = np.array(["pump", "fan", "valve"])[np.arange(6000) // 50 % 3]
    return write_csv(tmp_path / "all.csv", X, y, time=T0 + np.arange(6000), source=sources)


def drive(detector, table):
    """As the backtest does: each lot of labels, a recalibration, then the next samples."""
    made, known = [], TIMING.warmup
    for start in range(TIMING.warmup, len(table.X), TIMING.every):
        if (due := start - TIMING.delay) > known:
            rows, known = slice(known, due), due
            detector.label(table.X[rows], table.y[rows], table.source[rows], table.t[rows])
            detector.recalibrate()
        for first in range(start, start + TIMING.every, 50):
            made.append(
                detector.score(table.X[first : first + 50], table.source[first], table.t[first : first + 50])
            )
    return made


@pytest.mark.parametrize("flags", [[], ["--per-source"]], ids=["shared", "per source"])
def test_the_same_feed_and_labels_give_the_same_decisions_alarms_and_versions(tmp_path, flags):
    file = recording(tmp_path)
    first = tmp_path / "first.csv"
    first.write_text("".join(file.read_text().splitlines(keepends=True)[: 1 + TIMING.warmup]))
    run("calibrate", first, "--out", tmp_path / "served", "--pfa", "5%,1%", "--confirm", "2/3", *flags)
    edit_settings(tmp_path / "served", recalibration={"every_labels": 0})
    shutil.copytree(tmp_path / "served", tmp_path / "opened")
    table, settings = streamdet.read(file), Folder(tmp_path / "served").settings()

    tested = replay(table.rows(), Fitter.first(FEATURES, settings), settings, TIMING)
    with Server(tmp_path / "served") as server:
        served = drive(server.client, table)
        server.stop()
    with streamdet.open(tmp_path / "opened") as detector:
        opened = drive(detector, table)

    assert tested.last.number > 5
    assert tested.held_back or flags
    for name, made in (("served", served), ("opened", opened)):
        np.testing.assert_allclose(
            np.concatenate([d.score for d in made]), tested.score, rtol=1e-9, atol=1e-9
        )
        assert np.concatenate([d.level for d in made]).tolist() == tested.level.tolist()
        assert [d.version for d in made] == tested.version[::50].tolist()
        alarms = run_json("alarms", tmp_path / name, "--after", 0)["alarms"]
        assert len(alarms) > 50
        assert [a["cursor"] - 1 for a in alarms] == np.flatnonzero(tested.change).tolist()
        assert [a["state"] == "raised" for a in alarms] == (tested.change[tested.change != 0] > 0).tolist()
        log = run_json("status", tmp_path / name, "--log", 99)["log"]
        assert [e["reason"] for e in log if not e["adopted"]] == [reason for _, reason in tested.held_back]


def test_the_backtest_in_python_is_the_commands(tmp_path):
    file = recording(tmp_path)
    table = streamdet.read(file)
    result = streamdet.backtest(
        table.X, table.y, table.t, table.source, every="10%", per_source=True, clear=3
    )
    assert result == run_json("backtest", file, "--pfa", "1%", "--every", "10%", "--per-source", "--clear", 3)


def test_a_backtest_can_follow_the_schedule_in_the_settings(tmp_path):
    (config := tmp_path / "c.toml").write_text("[recalibration]\nevery_labels = 0\nevery_minutes = 30\n")
    result = streamdet.backtest(*simulate(1, 8000), T0 + np.arange(8000), every="settings", config=config)
    assert result["recalibrations"]["adopted"] == 6000 // 1800


def test_a_backtest_counts_the_rows_that_it_cannot_judge():
    X, y = simulate(1, 4000)
    X[[5, 2000, 2001], 0] = np.nan
    assert streamdet.backtest(X, y, every="25%")["unjudged"] == 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"desnity": "qda"}, "desnity"),
        ({"every": 0.5}, "number of rows"),
        ({"sources": "ab"[:1] * 300}, "256"),
    ],
)
def test_a_mistake_in_a_backtests_arguments_is_named(given, cause):
    with pytest.raises(StreamdetError, match=cause):
        streamdet.backtest(*simulate(1, 1000), **given)


def exercise(client):
    X, y = simulate(1, 600)
    with client.watch() as subscription, client.sender(on_decisions=(made := []).append) as sender:
        sender.send(X, "pump", T0 + np.arange(600))
        sender.flush()
        topic, alarm = eventually(lambda: (item := subscription.next(1)) and item[0] == "alarm" and item)
    client.score([QUIET] * 10 + [LOUD], "pump", T0 + 600)
    eventually(lambda: client.alarms(610))
    receipts = client.label(X, y, "pump", id="a"), client.verdict(alarm["id"], 1), client.withdraw("a")
    receipts += (client.label_interval(T0, T0 + 99, 0, "pump"),)
    outcomes = [client.recalibrate(), client.rollback()]
    status = client.status("pump")
    for reply, kind in ((status, replies.Status), (alarm, events.Alarm), (outcomes[0], replies.Outcome)):
        assert msgspec.convert(reply, kind) == reply  # It would drop a key that its type lacks.
    for key in (
        "serving",
        "loop_lag_s",
        "endpoints",
        "log",
        "newest_fair_label_age_s",
        "health",
        "health_counts",
    ):
        del status[key]
    status["sources"][0].pop("health")
    for stretch in status["review"]:
        del stretch["command"]  # It names the folder.
    shown = (
        client.explain(alarm["id"]) | {"actions": None},
        client.call(ops.Recent()),
        client.alarms(),
        client.buffer().X.tolist(),
    )
    return topic, alarm, made[0].score.tolist(), list(map(asdict, receipts)), outcomes, status, shown


def test_an_open_detector_answers_as_a_client_does(detector, tmp_path):
    copy = shutil.copytree(detector, tmp_path / "copy")
    with Server(detector) as server, streamdet.open(copy) as opened:
        assert exercise(opened) == exercise(server.client)


def test_an_open_detector_recalibrates_by_its_schedule(detector):
    edit_settings(detector, recalibration={"rest_s": 0.0, "every_labels": 100})
    with streamdet.open(detector) as opened:
        opened.label(*simulate(1, 99))
        assert opened.status()["versions"] == [1]
        opened.label(*simulate(2, 1))
        assert opened.status()["log"][-1]["cause"] == "periodic"
        assert opened.score(QUIET).version == 2


def test_a_program_that_opens_a_detector_briefly_still_recalibrates_it(detector):
    edit_settings(detector, recalibration={"rest_s": 0.5})
    time.sleep(0.5)
    with streamdet.open(detector) as opened:
        opened.label(*simulate(1, 1000))
        assert opened.status()["versions"] == [1, 2]


def test_an_open_detector_does_not_keep_the_callers_array(detector):
    X = simulate(1, 200)[0]
    with streamdet.open(detector) as opened:
        opened.score(X)
        X[:] = 1e9
        assert opened.status()["health"] == []


def test_only_one_program_or_server_has_a_folder(detector):
    with streamdet.open(detector) as opened:
        opened.score(LOUD)
        with pytest.raises(StreamdetError, match="program has"):
            streamdet.open(detector)
        for words in (["serve"], ["recalibrate"], ["rollback"]):
            assert "streamdet.open" in run(*words, detector, status=1).stderr
        assert run_json("status", detector)["open_alarm_count"] == 1
    with pytest.raises(StreamdetError, match="closed"):
        opened.score(LOUD)
    with Server(detector), pytest.raises(StreamdetError, match=r"streamdet\.connect"):
        streamdet.open(detector)


def test_a_program_that_dies_with_its_detector_open_loses_nothing(detector):
    program = (
        f"import os, streamdet; d = streamdet.open({str(detector)!r}); d.score([{LOUD}, {QUIET}]); os.abort()"
    )
    subprocess.run([sys.executable, "-c", program], check=False)
    with streamdet.open(detector) as opened:
        opened.score([QUIET] * 9)
        assert [(a["state"], a["cursor"]) for _, a in opened.watch(after=0)] == [
            ("raised", 1),
            ("cleared", 11),
        ]


def test_a_star_import_leaves_the_built_in_open_alone():
    exec("from streamdet import *", names := {})
    assert "backtest" in names
    assert "open" not in names
