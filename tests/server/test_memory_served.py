"""However a stream is cut up, interleaved, killed or resent, its scores are those of the library on the whole."""

import io

import numpy as np
import pandas as pd
import pytest
import zmq

import streamdet
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import first_version
from streamdet.model.rows import Rows
from streamdet.model.settings import CalibrationSettings, Method
from streamdet.stream.recall import Recall
from streamdet.stream.scorer import VersionScorer
from tests.calibration.test_memory import creeping
from tests.support import FEATURES, Server, ask, edit_settings, faults, run, run_json, scores_of, write_csv

T0 = 1.7e9
NAMES = ("pump", "fan", "valve")


def make(tmp_path, *flags, n=3000):
    X, names = creeping(0, n)
    file = write_csv(tmp_path / "first.csv", X, names != "ok", time=T0 - n + np.arange(n))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%", *flags)
    edit_settings(tmp_path / "d", recalibration={"every_labels": 0}, storage={"history_megabytes": 2})
    return tmp_path / "d"


@pytest.mark.parametrize("per_source", [False, True])
@pytest.mark.parametrize(
    "method", [{}, {"density": "qda"}, {"density": "novelty"}, {"unfamiliar": True}], ids=str
)
def test_batches_of_any_size_and_mix_get_the_scores_of_each_sources_whole_stream(method, per_source):
    rng, feeds = np.random.default_rng(0), [creeping(i, 1500, share=0.2 * (i > 0)) for i in range(3)]
    X, names = map(np.concatenate, zip(*feeds, strict=True))
    rows = Rows.of(X, names != "ok", np.arange(4500.0), np.arange(4500) // 1500, NAMES)
    asked = CalibrationSettings((0.01,), memory=6, per_source=per_source, **method)
    scorer = VersionScorer(first_version(rows, Fitter(FEATURES, Method(asked))))

    X, codes = creeping(9, 900)[0], rng.integers(3, size=450).repeat(2).astype(np.int16)
    t, recall = np.arange(900.0) + 1000 * (rng.random(900) < 0.02).cumsum(), Recall()
    X[rng.random(900) < 0.03, 1] = np.nan
    batches = np.split(np.arange(900), np.unique(rng.integers(1, 900, 200)))
    scores = np.concatenate([scorer(X[b], t[b], codes[b], scorer.slots(NAMES), recall)[0] for b in batches])
    for code, name in enumerate(NAMES):
        own = np.flatnonzero(codes == code)
        whole = [
            scorer.version.calibration(name).score(X[part]) for part in np.split(own, gaps(X[own], t[own]))
        ]
        np.testing.assert_allclose(scores[own], np.concatenate(whole), atol=1e-5)


def gaps(X, t):
    judged = np.flatnonzero(np.isfinite(X).all(axis=1))
    return judged[1:][np.diff(t[judged]) > 60]


@pytest.mark.parametrize("flags", [[], ["--density", "novelty"]], ids=["lda", "novelty"])
def test_kills_and_resends_change_no_score(tmp_path, flags):
    path, X = make(tmp_path, "--memory", 8, *flags), np.round(creeping(1, 90)[0])  # Equal samples recur.
    expected = streamdet.load(path).score(X)

    def send(server, seqs):
        with server.socket(zmq.REQ, "request") as socket:
            for seq in seqs:
                reply = ask(
                    socket, {"x": X[3 * seq : 3 * seq + 3].tolist(), "source": "p", "run": 7, "seq": seq}
                )
                assert scores_of(reply) == pytest.approx(expected[3 * seq : 3 * seq + 3], abs=1e-6), seq
                server.client.score(X[:2], "another")

    with Server(path) as server:
        send(server, [*range(10), 8, 9, 10, 11])
        server.restart()
        send(server, [9, 10, 11, *range(12, 30)])
        assert server.client.status("p")["history"]["samples"] == 90


def test_a_new_version_starts_with_what_came_before_it(tmp_path):
    path, (X, names) = make(tmp_path), creeping(1, 1000)
    with streamdet.open(path) as detector:
        detector.score(X[:500], t=T0 + np.arange(500))
        detector.label(X[:500], names[:500] != "ok")
        edit_settings(path, calibration={"memory": 12})
        assert detector.recalibrate()["calibration"]["memory"] == 12
        scores = detector.score(X[500:], t=T0 + np.arange(500, 1000)).score
    assert scores == pytest.approx(streamdet.load(path).score(X)[500:], abs=1e-6)


@pytest.mark.parametrize("how", ["intervals", "rows"])
def test_labelled_samples_are_fitted_with_what_led_up_to_them(tmp_path, how):
    path, (X, names), t = make(tmp_path, "--memory", 8), creeping(1, 2000), T0 + np.arange(2000)
    chosen = np.flatnonzero((np.arange(2000) % 100 >= 60) & (names == "ok"))
    with streamdet.open(path) as detector:
        served = np.empty(2000)
        for batch in np.split(np.arange(2000), 50):
            detector.score(X[:3], "other")
            served[batch] = detector.score(X[batch], "p", t[batch]).score
        if how == "rows":
            detector.label(X[chosen], 0, "p", t[chosen])
        for stretch in (
            np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1) if how == "intervals" else ()
        ):
            detector.label_interval(t[stretch[0]], t[stretch[-1]], 0, "p")
        for _ in range(3):  # Until those samples have left the history.
            detector.score(np.tile(X, (10, 1)), "other")
        book = detector._detector.labels
        rows = book.buffers()[None].rows(book.store, lead_in=True)
    scores = streamdet.load(path).score(rows.samples)
    assert scores[rows.t >= T0] == pytest.approx(served[chosen], abs=1e-6)
    assert scores[rows.t < T0] == pytest.approx(streamdet.load(path).score(creeping(0, 3000)[0]), abs=1e-6)


def test_targets_keep_their_lead_in_when_the_non_targets_around_them_have_rolled_out(tmp_path):
    path, (X, names) = make(tmp_path, "--memory", 8), creeping(0, 3000)
    edit_settings(path, buffer={"rows": 1000})
    with streamdet.open(path) as detector:
        book = detector._detector.labels
        rows = book.buffers(detector._detector.store.settings.method)[None].rows(book.store, lead_in=True)
    assert np.count_nonzero(~rows.y) == 1000
    calibration = streamdet.load(path)
    assert calibration.score(rows.samples[rows.y]) == pytest.approx(
        calibration.score(X)[names != "ok"], abs=1e-6
    )


def test_a_borrowers_memory_is_the_same_in_mixed_batches_as_in_its_own():
    feeds = [creeping(i, 3000, share=0.2 * i, run=2) for i in range(2)]
    X, names = map(np.concatenate, zip(*feeds, strict=True))
    X[:, 3] += 0.3 * (names != "ok") + np.tile(np.arange(3000) / 100, 2)
    rows = Rows.of(X, names != "ok", np.arange(6000.0), np.arange(6000) // 3000, NAMES[:2])
    version = first_version(
        rows, Fitter(FEATURES, Method(CalibrationSettings((0.01,), memory=6, per_source=True)))
    )
    assert version.served_by("pump") == "borrowed"
    assert version.calibration("pump").composite.memory.wandering[3]
    scorer, recall = VersionScorer(version), Recall()
    codes = [np.array([0, 0, i % 2], np.int16) for i in range(20)]
    scores = [
        scorer(X[3 * i : 3 * i + 3], np.zeros(3), own, scorer.slots(NAMES), recall)[0]
        for i, own in enumerate(codes)
    ]
    own = np.concatenate(codes) == 0
    np.testing.assert_allclose(
        np.concatenate(scores)[own], version.calibration("pump").score(X[:60][own]), atol=1e-4
    )


@pytest.mark.parametrize("served", [False, True])
def test_targets_that_are_labelled_one_by_one_are_not_joined_into_a_long_fault(tmp_path, served):
    def feed(seed, n):
        X, names = faults(seed, n, run=1, share=0.03, size=1.5, kinds=("leak",))
        return X, names != "ok"

    streamdet.save(streamdet.calibrate(*feed(0, 5000), 0.01), tmp_path / "d", feed(0, 5000)[0])
    edit_settings(tmp_path / "d", recalibration={"every_labels": 0})
    with streamdet.open(tmp_path / "d") as detector:
        X, y = feed(1, 8000)
        if served:
            detector.score(X)
        for row in X[y]:
            detector.label(row, 1)
        edit_settings(tmp_path / "d", calibration={"memory": 8})
        claimed = detector.recalibrate(force=True)["calibration"]["levels"][0]["pd"]
    X, y = feed(2, 50_000)
    assert claimed < streamdet.load(tmp_path / "d").detect(X)[y].mean() + 0.08


def test_a_label_file_that_is_sorted_by_class_is_fitted_in_order_of_time(tmp_path):
    path, (X, names) = make(tmp_path, "--memory", 8), creeping(1, 2000)
    order = names.argsort(kind="stable")
    with streamdet.open(path) as detector:
        detector.label(X[order], names[order] != "ok", t=T0 + 3600 + order)
        book = detector._detector.labels
        rows = book.buffers()[None].rows(book.store, lead_in=True)
    calibration = streamdet.load(path)
    assert calibration.score(rows.samples[rows.t > T0]) == pytest.approx(calibration.score(X), abs=1e-6)


def test_labels_that_follow_each_other_do_not_each_store_a_lead_in(tmp_path):
    with streamdet.open(make(tmp_path, "--memory", 50)) as detector:
        detector.score(X := creeping(1, 200, share=0)[0])
        for row in X[100:]:
            detector.label(row, 0)
        book = detector._detector.labels
        assert len(book.store.leads(book.buffers()[None].groups()[2:]).records) < 2 * (100 + 52)


def test_score_follows_each_source_across_blocks_and_gaps(tmp_path, monkeypatch):
    path, X = make(tmp_path, "--memory", 8), creeping(1, 400)[0]
    t, sources = T0 + np.arange(400) + 3600 * (np.arange(400) >= 300), np.array(["p", "q"] * 200)
    file = write_csv(tmp_path / "new.csv", X, time=t, source=sources)
    monkeypatch.setattr("streamdet.tables.text.BLOCK_CHARS", 4000)
    monkeypatch.setattr("streamdet.tables.text.LAYOUT_LINES", 8)
    scores, calibration = (
        pd.read_csv(io.StringIO(run("score", path, file).stdout))["score"],
        streamdet.load(path),
    )
    assert scores[:300:2].tolist() == pytest.approx(calibration.score(X[:300:2]), abs=1e-5)
    assert scores[301::2].tolist() == pytest.approx(calibration.score(X[301::2]), abs=1e-5)


@pytest.mark.parametrize("flags", [[], ["--density", "novelty"], ["--density", "kde"]], ids=str)
def test_an_alarm_is_blamed_on_the_feature_that_has_been_odd(tmp_path, flags):
    X = creeping(1, 100, share=0)[0]
    X[70:, 1] += 6
    with streamdet.open(make(tmp_path, "--memory", 8, "--confirm", "3/3", *flags, n=1500)) as detector:
        detector.score(X, t=T0 + np.arange(100))
        alarm = detector.alarms()[-1]
    assert (alarm["state"], alarm["features"][0]["name"]) == ("raised", "b")
    assert alarm["features"][0]["value"] == X[alarm["cursor"] - 1, 1]


def test_a_source_too_slow_to_have_a_memory_is_named(tmp_path):
    with streamdet.open(make(tmp_path, "--memory", 8)) as detector:
        detector.score(creeping(1, 30)[0], "slow", T0 + 600 * np.arange(30))
        detector.score(creeping(1, 30)[0], "usual", T0 + np.arange(30))
        assert [t["source"] for t in detector.status()["troubles"] if "memory" in t["message"]] == ["slow"]


def test_a_fleet_with_borrowers_keeps_its_rate_as_it_recalibrates(tmp_path):
    feeds = [faults(i, 8000, 0.5, 0.1 if i else 0.004, kinds=("leak",)) for i in range(3)]
    X = np.stack([X + 5 * i for i, (X, _) in enumerate(feeds)], axis=1).reshape(-1, 4)
    y = np.stack([names != "ok" for _, names in feeds], axis=1).ravel()
    file = write_csv(tmp_path / "f.csv", X, y, time=T0 + np.arange(24_000) // 3, source=NAMES * 8000)
    plain, found = (
        run_json("backtest", file, "--pfa", "1%", "--per-source", "--every", "10%", "--memory", n)
        for n in (0, 8)
    )
    assert "borrowed" in [entry["served_by"] for entry in found["sources"]]
    assert found["levels"][0]["achieved_pfa"] < 0.0125
    assert found["levels"][0]["achieved_pd"] > plain["levels"][0]["achieved_pd"] + 0.15
