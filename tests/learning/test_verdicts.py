"""Verdicts alone keep the rate, and a wrong one does little harm."""

import shlex

import numpy as np
import pytest

import streamdet
from benchmarks import drift
from tests.hosted import hosted
from tests.support import (
    FEATURES,
    LOUD,
    PFA,
    QUIET,
    Server,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)


def normal(seed, n, shift=0.0):
    return simulate(seed, n, share=0, shift=shift)[0]


def judge_false(client, after=0):
    alarms = [alarm["id"] for alarm in client.alarms(after) if alarm["state"] == "raised"]
    return [client.verdict(id, 0) for id in alarms]


def rate(path, X, source=None):
    return streamdet.load(path, source).detect(X, 0.01).mean()


@pytest.mark.parametrize("name", ["ramp", "step"])
def test_they_hold_the_rate_through_a_drift(name):
    rows = drift.judged_stream(name, 11)
    ratio, pd = drift.with_habit(rows, labels="verdicts")
    assert ratio <= 2.5 < 20 < drift.with_habit(rows, labels="none")[0]
    assert pd >= 0.72


def test_they_cost_a_steady_feed_little():
    streams = [drift.judged_stream("steady", seed) for seed in range(3)]
    (ratio, pd), (_, without) = (
        np.mean([drift.with_habit(rows, labels=labels) for rows in streams], axis=0)
        for labels in ("verdicts", "none")
    )
    assert ratio <= 1.25
    assert pd >= without - 0.05


@pytest.mark.parametrize(("name", "least_pd"), [("SKAB valve2", 0.7), ("SKAB other", 0.1)])
def test_they_bring_the_pumps_floods_down(data, name, least_pd):
    ratio, pd = drift.with_habit(drift.recording(data, name), labels="verdicts")
    assert ratio <= 8
    assert pd >= least_pd


@pytest.mark.parametrize("habit", [{"reviewed": "30%"}, {"wrong": "10%"}])
def test_some_of_them_will_do_and_some_may_be_wrong(habit):
    ratio, pd = drift.with_habit(drift.judged_stream("ramp", 11), labels="verdicts", **habit)
    assert ratio < 4
    assert pd > 0.7


def test_one_on_an_open_alarm_brings_a_served_flood_down_and_outlasts_a_kill(detector):
    with Server(detector) as server:
        assert (server.client.score(normal(1, 2000, shift=1.2)).level == 2).mean() > 0.3
        [raised] = eventually(lambda: server.client.status()["open_alarms"])
        assert "Verdicts lift" in judge_false(server.client)[-1].message + server.log.read_text()
        assert raised["id"] < 2000
        server.restart()
        decisions, status = server.client.score(normal(2, 900, shift=1.2)), server.client.status()
    assert (decisions.level == 2).mean() < 0.03
    assert decisions.version == status["calibration"]["version"] > 1
    lifted = streamdet.load(detector, version=decisions.version)
    np.testing.assert_array_equal(lifted.level(decisions.score), decisions.level)
    truth = lifted.detect(simulate(3, 20_000, share=1)[0], 0.01).mean()
    assert status["lift"]["pd"] == pytest.approx(truth, abs=0.07)
    assert status["lift"]["pd_without"] > status["lift"]["pd"] + 0.2
    assert "Verdicts lift the thresholds by" in run("status", detector).output


def test_withdrawing_them_undoes_it(detector):
    with hosted(detector) as here:
        before = here.status()["alarms"]["threshold"]
        here.feed(normal(1, 1000, shift=1.2))
        receipts = judge_false(here)
        assert here.status()["alarms"]["threshold"] > before + 5
        for receipt in receipts:
            here.withdraw(receipt.id)
        assert here.status()["alarms"]["threshold"] == before
        assert "lifted" not in here.troubles()


@pytest.mark.parametrize("length", [50, 400, 3000])
def test_a_fault_that_is_judged_false_does_not_deafen_it_for_long(detector, length):
    faults = simulate(3, 5000, share=1)[0]
    with hosted(detector) as here:
        here.feed(np.r_[normal(1, 1000), [QUIET] * 10, simulate(2, length, share=1, separation=4)[0]])
        here.verdict(here.status()["open_alarms"][0]["id"], 0)
        assert length > 50 or rate(detector, faults) > 0.9
        for seed in range(12):
            here.feed(normal(10 + seed, 100))
            assert seed < 3 or rate(detector, faults) > 0.4
        assert rate(detector, faults) > 0.9


def test_the_lift_stays_while_the_feed_is_raised_and_falls_with_it(detector):
    with hosted(detector) as here:
        here.feed(normal(1, 1000, shift=1.2))
        judge_false(here)
        assert np.mean([here.feed(normal(seed, 500, shift=1.2))[0] for seed in range(2, 12)]) < 0.025
        for seed in range(4):
            here.feed(normal(seed, 500, shift=-0.5))
        assert here.status()["lift"] is None
        assert streamdet.load(detector).threshold(0.01) == streamdet.load(detector, version=1).threshold(0.01)


def test_a_fit_on_fair_labels_replaces_it(detector):
    X, y = simulate(1, 5000, shift=1.2)
    with hosted(detector) as here:
        here.feed(normal(2, 1000, shift=1.2))
        judge_false(here)
        assert here.status()["lift"]
        here.label(X, y)
        assert here.recalibrate()["adopted"]
        assert here.status()["lift"] is None
        assert here.feed(normal(3, 5000, shift=1.2))[0].mean() < 0.02


def test_they_lift_only_their_own_source_in_a_fleet(tmp_path):
    X, y = simulate(0, 6000)
    file = write_csv(tmp_path / "a.csv", X, y, source=np.repeat(["pump", "fan"], 3000))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%", "--per-source")
    with hosted(tmp_path / "d") as here:
        here.feed(normal(1, 1000, shift=1.2), ["pump"])
        judge_false(here)
        lifts = {entry["source"]: entry["lift"] for entry in here.status()["sources"]}
    assert lifts["fan"] == 0 < lifts["pump"]


def test_they_hold_the_rate_under_a_rule_that_confirms():
    ratio, pd = drift.with_habit(drift.judged_stream("ramp", 11), labels="verdicts", confirm=3, window=5)
    assert ratio < 5
    assert pd > 0.72


def test_true_verdicts_change_nothing(detector):
    with hosted(detector) as here:
        here.feed([LOUD] * 500)
        here.verdict(1, 1)
        assert here.status()["versions"] == [1]


@pytest.mark.parametrize("shift", [1.0, -1.0])
def test_the_stretches_that_status_asks_for_mend_a_drift_either_way(tmp_path, shift):
    path = make_detector(tmp_path / "a pump's", n=1000)
    with hosted(path) as here:
        here.feed(normal(1, 1000), ["it's a; pump"])
        assert not here.status()["review"]
        here.feed(normal(2, 20_000, shift), ["it's a; pump"])
    review = run_json("status", path)["review"]
    assert len(review) == 3
    assert review[0]["command"] in run("status", path).output
    for stretch in review:
        assert run_json(*shlex.split(stretch["command"])[1:])["matched"] == stretch["samples"]
    X, y = simulate(3, 300, share=1, shift=shift)
    with hosted(path) as here:
        here.label(X, y)
        assert here.recalibrate()["adopted"]
    assert rate(path, normal(4, 20_000, shift)) < 0.02
    faults = simulate(5, 5000, share=1, shift=shift)[0]
    assert rate(path, faults) > min(streamdet.load(path, version=1).detect(faults, 0.01).mean(), 0.7)


def test_the_backtest_takes_habits_and_durations(tmp_path):
    X, y = simulate(1, 4000, share=0.05)
    file = write_csv(tmp_path / "a.csv", X, y, time=1.7e9 + 60 * np.arange(4000))
    timing = "--pfa", "1%", "--warmup", "1d", "--every", "2h", "--delay", "30m"
    every, some = (
        run_json("backtest", file, *timing, "--labels=verdicts", f"--reviewed={p}%") for p in (100, 30)
    )
    assert (every["warmup"], every["every"], every["delay"]) == (1440, 120, 30)
    assert 0.15 < some["verdicts"] / every["verdicts"] < 0.45
    assert "--labels verdicts" in run("backtest", file, "--reviewed=30%", status=2).stderr
    assert "no times" in run("backtest", write_csv(tmp_path / "b.csv", X, y), "--every=2h", status=1).stderr


def test_a_lift_falls_even_if_the_ring_holds_less_than_a_window(tmp_path):
    path = make_detector(tmp_path / "d", storage={"history_megabytes": 1})
    sources = [f"s{i}" for i in range(25)]
    with hosted(path) as here:
        here.feed(normal(1, 2500, shift=1.2), sources)
        judge_false(here)
        assert here.status()["lift"]
        for seed in range(5):
            here.feed(normal(seed, 5000), sources)
        assert here.status()["lift"] is None


def test_those_on_a_version_that_was_rolled_back_do_not_lift_the_restored_one(detector):
    X, y = simulate(1, 3000, shift=-3)
    with hosted(detector) as here:
        assert here.install(streamdet.calibrate(X, y, PFA, features=FEATURES), 1, force=True)["adopted"]
        assert here.feed(normal(2, 1000))[0].mean() > 0.5
        here.rollback()
        here.feed(normal(3, 20))
        judge_false(here)
        assert here.status()["lift"] is None


@pytest.mark.parametrize("density", ["lda", "novelty"])
def test_several_wrong_ones_cost_a_bounded_share_of_the_detections(tmp_path, density):
    X, y = simulate(0, 3000, share=0.2 * (density == "lda"), separation=4)
    streamdet.save(streamdet.calibrate(X, y, 0.01, density=density), tmp_path / "d", X)
    faults = simulate(1, 2000, share=1, separation=4)[0]
    with hosted(tmp_path / "d") as here:
        here.feed(np.vstack([np.r_[normal(i, 200), faults[40 * i : 40 * i + 40]] for i in range(4)]))
        judge_false(here)
        assert here.status()["lift"]
    assert rate(tmp_path / "d", faults) > 0.4
