"""The gate must let no harm through, and hold no cure back."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import streamdet
from benchmarks.drift import RECORDINGS
from streamdet import StreamdetError
from tests.faults.hosts import running
from tests.support import (
    LOUD,
    PFA,
    QUIET,
    Server,
    command,
    edit_settings,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)

T0 = 1.7e9
LAPLACE = (Path(__file__).parents[2] / "examples" / "laplace.py").read_text()


def rates(path, pfa=0.01, **how):
    X, y = simulate(99, 60_000, **how)
    detected = streamdet.load(path).detect(X, pfa)
    return detected[~y].mean(), detected[y].mean()


def label_as_normal(path, X):
    run("label", path, write_csv(path.parent / "normal.csv", X), "--as", "non-target")


@pytest.mark.parametrize("lot", [20_000, 50])
def test_a_frozen_sensor_stays_stuck_and_teaches_nothing(tmp_path, lot):
    X, y = simulate(0, 3000, separation=0)
    X[y, 0] += 5
    streamdet.save(first := streamdet.calibrate(X, y, PFA), tmp_path / "d", X)
    frozen = simulate(1, min(20_000, 40 * lot), share=0)[0]
    frozen[:, 0] = 0.25
    with running(tmp_path / "d") as client:
        client.score(frozen)
        for rows in np.split(frozen, len(frozen) // lot):
            client.label(rows, 0)
        client.recalibrate()
        client.score(frozen[:500])
        eventually(lambda: client.status()["history"]["samples"] == len(frozen) + 500)
        np.testing.assert_allclose(streamdet.load(tmp_path / "d").score(X), first.score(X))
        assert "stuck" in [condition["kind"] for condition in client.status()["health"]]
        assert any("stuck" in advice for advice in client.status()["advice"])
        assert client.recalibrate(force=True)["calibration"]["nontargets"] > 4000


@pytest.mark.parametrize("edit", [{"pfa": (0.001,)}, {"pfa": (0.05,)}])
def test_editing_the_level_lets_no_mislabelled_faults_through(tmp_path, edit):
    path = make_detector(tmp_path / "d", n=20_000)
    label_as_normal(path, simulate(1, 6000, share=1)[0])
    edit_settings(path, calibration=edit, alarms={"pfa": edit["pfa"][0]})
    with Server(path) as server:
        assert not eventually(lambda: server.events("recalibration"))[0]["adopted"]
        server.client.withdraw(server.client.labels()[0]["id"])
        assert server.client.recalibrate()["adopted"]
    assert rates(path, edit["pfa"][0])[1] > 0.75


def test_a_weak_detector_is_not_blinded(tmp_path):
    path = make_detector(tmp_path / "d", separation=0.75)
    assert 0.15 < streamdet.load(path).levels[1].pd < 0.25
    label_as_normal(path, simulate(1, 1500, share=1, separation=0.75)[0])
    run("recalibrate", path, status=None)
    assert rates(path, separation=0.75)[1] > 0.1


def test_a_detector_that_is_no_better_than_chance_holds_nothing_back(tmp_path):
    X, y = simulate(5, 1000, share=0.03, separation=0.3)
    streamdet.save(calibration := streamdet.calibrate(X, y, 0.01, features="abcd"), tmp_path / "d", X)
    assert calibration.levels[0].pd > 0
    label_as_normal(tmp_path / "d", 1.5 * simulate(1, 3000, share=0)[0])
    assert run_json("recalibrate", tmp_path / "d")["adopted"]


def test_the_first_targets_vouch_for_a_detector_that_had_none(tmp_path):
    run(
        "calibrate",
        write_csv(tmp_path / "a.csv", simulate(0, 500, share=0)[0]),
        "--no-label",
        "--out",
        tmp_path / "d",
    )
    run("label", tmp_path / "d", write_csv(tmp_path / "b.csv", *simulate(1, 1000, 0.1, 10, [8, -8, 0, 0])))
    assert run_json("recalibrate", tmp_path / "d")["calibration"]["levels"][2]["pd"] > 0.99


def test_with_no_targets_a_flood_that_goes_on_is_cured(tmp_path):
    run(
        "calibrate",
        write_csv(tmp_path / "a.csv", simulate(0, 2000, share=0)[0]),
        "--no-label",
        "--out",
        tmp_path / "d",
    )
    with running(tmp_path / "d") as client:
        client.score(simulate(1, 2000, share=0, shift=6)[0], t=T0 + np.arange(2000))
        client.label_interval(T0, T0 + 1699, 0)
        assert client.recalibrate()["adopted"]
    assert rates(tmp_path / "d", shift=6)[0] < 0.02


def test_a_real_recording_with_no_targets_in_its_warm_up_is_not_left_flooding(data):
    files = [data / file for file in RECORDINGS["SKAB valve1"]]
    flags = "--label", "anomaly", "--ignore", "changepoint", "--density", "novelty", "--pfa", "1%"
    result = run_json("backtest", *files, *flags, "--warmup", 500, "--every", 480)
    assert result["recalibrations"]["adopted"] > 30
    assert result["levels"][0]["achieved_pfa"] < 0.15


@pytest.mark.parametrize("how", ["rows", "rows with targets", "intervals", "padded intervals"])
def test_labelling_only_what_did_not_alarm_does_not_lower_the_threshold(detector, client, how):
    before = rates(detector)[0]
    for day in range(6):
        (X, y), t = (
            simulate(day + 1, 3000, share=0.01 * (how == "rows with targets")),
            T0 + 3000 * day + np.arange(3000),
        )
        quiet = client.score(X, t=t).level < 2
        if "rows" in how:
            client.label(X[quiet], y[quiet], t=t[quiet])
        else:
            edges, pad = np.flatnonzero(np.r_[True, ~quiet, True]) - 1, 1 + 15 * ("padded" in how)
            for first, last in zip(edges[:-1] + pad, edges[1:] - pad, strict=True):
                if first <= last:
                    client.label_interval(t[first], t[last], 0)
        client.recalibrate()
    assert rates(detector)[0] < 1.35 * before
    status = client.status()
    assert status["live"][1]["nontargets"] < 1500
    assert any("whole stretch" in advice for advice in status["advice"])


def test_a_quiet_feed_labelled_between_its_faults_is_fair(client):
    X = simulate(1, 12_000, share=0, shift=-1.5)[0]
    X[np.arange(12_000) % 1000 >= 950] += 6
    client.score(X, t=T0 + np.arange(12_000))
    for start in range(0, 12_000, 1000):
        assert client.label_interval(T0 + start, T0 + start + 949, 0).set_aside == 0


def test_a_rollback_stands_against_the_settings_that_it_undid(detector):
    edit_settings(detector, calibration={"density": "qda"}, recalibration={"rest_s": 0.0})
    run("recalibrate", detector)
    run("rollback", detector)
    with Server(detector) as server:
        server.client.label(*simulate(1, 1500))
        eventually(lambda: server.events("recalibration"))
        assert server.client.status()["calibration"]["density"] == "lda"
        assert any("rollback" in advice for advice in server.client.status()["advice"])
        assert server.client.recalibrate(force=True)["calibration"]["density"] == "qda"
        assert server.client.status()["advice"] == []


def test_a_stale_install_does_not_pause_the_schedule(detector):
    edit_settings(detector, recalibration={"rest_s": 0.0})
    with Server(detector) as server:
        with pytest.raises(StreamdetError, match="based on version 7"):
            server.client.install(streamdet.load(detector), base=7)
        server.client.label(*simulate(1, 1500))
        eventually(lambda: server.client.status()["versions"] == [1, 2], 20)


def test_a_commit_that_fails_is_shown_and_tried_again(detector):
    edit_settings(detector, recalibration={"rest_s": 0.0, "every_labels": 0})
    with (
        Server(detector) as server,
        closing(sqlite3.connect(detector / "store.sqlite", isolation_level=None)) as store,
    ):
        server.client.label(*simulate(1, 1500))
        store.execute("CREATE TRIGGER full BEFORE INSERT ON versions BEGIN SELECT zeroblob(2e9) || ''; END")
        with pytest.raises(StreamdetError):
            server.client.recalibrate()
        assert not server.client.status()["log"][-1]["adopted"]
        store.execute("DROP TRIGGER full")
        eventually(lambda: server.client.status()["versions"] == [1, 2], 20)
        assert [entry["adopted"] for entry in server.client.status()["log"]] == [True, False, True]


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A detector of a plugin file's density, and a way to run commands in a process that loads that file afresh."""
    (file := tmp_path / "mine.py").write_text(LAPLACE)
    monkeypatch.setenv("STREAMDET_PLUGINS", str(file))
    rows = write_csv(tmp_path / "a.csv", *simulate(0, 1500))

    def afresh(name, *words):
        return subprocess.run(
            command(name, tmp_path / "d", *words), capture_output=True, text=True, timeout=60
        )

    run("calibrate", rows, "--out", tmp_path / "d", "--density", "laplace")
    return file, rows, afresh


def test_a_plugin_whose_scores_have_changed_is_refused_until_it_is_refitted(plugin):
    file, rows, afresh = plugin
    file.write_text(LAPLACE.replace("return -(", "return -0.3 * ("))
    refused = afresh("score", rows)
    assert refused.returncode == 1
    assert "recalibrate" in refused.stderr
    assert afresh("recalibrate").returncode == afresh("score", rows).returncode == 0


def test_a_plugin_that_is_gone_is_needed_only_to_score_with_it(plugin, monkeypatch):
    file, rows, afresh = plugin
    monkeypatch.delenv("STREAMDET_PLUGINS")
    path = file.parent / "d"
    for words in (["export", path], ["alarms", path], ["keys", "list", path], ["status", path]):
        run(*words)
    assert "--plugin" in run("score", path, rows, status=1).stderr
    edit_settings(path, calibration={"density": "lda"})
    run("recalibrate", path)
    run("recalibrate", path)
    assert run_json("rollback", path)["calibration"]["density"] == "lda"
    assert "--plugin" in run("rollback", path, "--to", 1, status=1).stderr
    assert afresh("score", rows).returncode == 0


@pytest.fixture
def fleet(tmp_path):
    X, y = simulate(1, 4000)
    names = np.array(["own", "few"]).repeat(2000)
    keep = (names == "own") | ~y | (np.cumsum(y & (names == "few")) <= 30)
    file = write_csv(tmp_path / "a.csv", X[keep], y[keep], source=names[keep])
    run("calibrate", file, "--out", tmp_path / "pump", "--per-source", "--pfa", "1%")
    return tmp_path / "pump"


def test_a_job_cannot_give_a_source_a_model_from_too_few_targets(fleet):
    with running(fleet) as client:
        for source, adopted in (("few", False), ("own", True)):
            rows = client.buffer(source)
            outcome = client.install(streamdet.calibrate(rows.X, rows.y, rows.pfa), rows.version, source)
            assert outcome["adopted"] == adopted
        assert client.status("few")["served_by"] == "borrowed"


@pytest.mark.parametrize("page", ["docs/recalibration.md", "tests/released/manual.md"])
def test_the_documented_job_works_on_a_fleet(fleet, monkeypatch, page):
    job = (Path(__file__).parents[2] / page).read_text().split("```python\n")[-1].split("```")[0]
    monkeypatch.chdir(fleet.parent)
    with Server(fleet) as server:
        exec(job, {})
        made = server.client.status("own" if "docs" in page else None)["calibration"]
    assert (made["density"], made["features"]) == ("qda", list("abcd"))


def test_only_the_missed_starts_of_faults_are_not_a_fair_sample_of_targets(tmp_path):
    X = np.tile(np.r_[[QUIET] * 30, [LOUD] * 10], (20, 1)) + simulate(1, 800, share=0)[0] / 10
    starts = np.flatnonzero(np.isin(np.arange(800) % 40, [27, 28, 29]))
    with running(make_detector(tmp_path / "d")) as client:
        client.score(X)
        assert client.label(X[starts], 1).set_aside == 60
    with running(make_detector(tmp_path / "other")) as client:
        client.score(X)
        assert client.label(X[starts - 10], 1).set_aside == 0  # These faults were missed whole.
