"""A source is judged without its dead sensors, at the rate that was asked for."""

import numpy as np
import pytest

import streamdet
from benchmarks.detection import ONSET, TennesseeEastman
from tests.hosted import hosted
from tests.support import (
    FEATURES,
    LOUD,
    Server,
    edit_settings,
    eventually,
    make_detector,
    run,
    simulate,
    write_csv,
)


def dead(X, feature, value=np.nan):
    X = np.array(X)
    X[:, feature] = value
    return X


@pytest.mark.parametrize("value", [np.nan, 3.3])
@pytest.mark.parametrize("density", ["lda", "qda", "mixture"])
def test_a_stand_in_takes_over_with_true_rates_and_hands_back(tmp_path, density, value):
    X, y = simulate(1, 20_000, share=0.5, separation=1.6)
    with hosted(make_detector(tmp_path / "d", density=density, separation=1.6)) as here:
        here.feed(dead(simulate(2, 300, share=0)[0], 1, value), ["pump"])
        detected, judged = here.feed(dead(X, 1, value), ["pump"])
        [event] = [event for event in here.events if event["kind"] == "stand_in"]
        assert judged.all()
        assert 0.005 < detected[~y].mean() < 0.017
        assert (event["source"], event["features"]) == ("pump", ["b"])
        assert event["pd"] == pytest.approx(detected[y].mean(), abs=0.06)
        assert here.status("pump")["alarms"]["pd"] == event["pd"]
        assert 'without "b"' in here.troubles()["stand_in"]
        assert here.feed(X, ["fan"])[0][y].mean() > event["pd"] + 0.05
        here.feed(X[:200], ["pump"])
        assert [event["features"] for event in here.events if event["kind"] == "stand_in"] == [["b"], []]
        np.testing.assert_array_equal(here.feed(X, ["pump"])[0], here.feed(X, ["fan"])[0])


def test_tennessee_eastman_is_judged_again_within_seconds(data, tmp_path):
    plant = TennesseeEastman(data)
    X = np.vstack([*plant.normal, plant.training[1]])
    streamdet.save(streamdet.calibrate(X, np.arange(len(X)) >= 1460, 0.01), tmp_path / "d", X)
    quiet = dead(np.vstack([test[:ONSET] for test in plant.tests]), 0)
    with Server(tmp_path / "d") as server:
        eventually(lambda: server.client.score(quiet[:5]).level.min() >= 0)
        server.restart()
        pfa, pd = (
            np.mean(server.client.score(X).level > 0) for X in (quiet, dead(plant.tests[0][ONSET:], 0))
        )
    assert pfa < 0.0125
    assert pd > 0.95


def test_a_thousand_sources_that_each_lose_other_sensors_exhaust_nothing(tmp_path):
    d, rng = 52, np.random.default_rng(0)
    X, y = simulate(0, 3000, d=d, separation=0.6)
    streamdet.save(streamdet.calibrate(X, y, 0.01), tmp_path / "d", X)
    names = [f"s{i}" for i in range(1000)]

    def round_of(lost):
        X = rng.normal(size=(6, len(names), d))
        X[:, np.arange(len(names))[:, None], lost] = np.nan
        return here.feed(X.reshape(-1, d), names)[1].mean()

    with hosted(tmp_path / "d") as here:
        ones = np.arange(1000)[:, None] % d
        assert [round_of(ones), round_of(ones)] == [0, 1]
        assert len(set(here.detector.version.stand_ins.values())) == d
        pairs = np.column_stack([ones, (ones + 1 + np.arange(1000)[:, None] // d) % d])
        round_of(pairs), round_of(pairs)
        assert len(set(here.detector.version.stand_ins.values())) <= here.detector.policy.most_stand_ins
        unjudged = next(name for name in names if name not in here.detector.version.stand_ins)
        assert "limit" in here.troubles(unjudged)["stand_in"]
    assert (tmp_path / "d/store.sqlite").stat().st_size < 40 << 20


def test_a_dead_sensor_whose_last_bit_flickers_is_stuck_and_is_not_learnt(detector):
    X, y = simulate(1, 5000)
    X[:, 0] = np.random.default_rng(0).integers(2, size=len(X)) / 1000
    with hosted(detector) as here:
        here.feed(X[:300])
        assert here.status("")["sources"][0]["without"] == ["a"]
        here.label(X, y)
        assert here.recalibrate()["adopted"]
        assert here.feed(X)[0][y].mean() > 0.8
        assert "stuck" in here.troubles()


def test_a_reading_that_is_missing_now_and_then_changes_nothing(detector):
    X = simulate(1, 3000)[0]
    X[::7, 0] = np.nan
    with hosted(detector) as here:
        for piece in np.array_split(X, 20):
            here.feed(piece)
        assert here.status()["versions"] == [1]


def test_most_sensors_dead_leaves_it_unjudged_and_says_why(detector):
    with hosted(detector) as here:
        for _ in range(2):
            assert not here.feed(dead(simulate(1, 100)[0], [0, 1, 2]))[1].any()
        assert "More than half" in here.troubles()["stand_in"]


def test_a_stand_in_that_ends_as_every_sensor_dies_is_not_told_as_a_recovery(detector):
    X = simulate(1, 100)[0]
    with hosted(detector) as here:
        for lost in ([0], [0, 1, 2, 3]):
            here.feed(dead(X, lost))
            here.clock.now += 60
        _, ended = [event["message"] for event in here.events if event["kind"] == "stand_in"]
        assert ended == "The feed no longer has a stand-in, so it needs all its sensors again."
        assert "More than half" in here.troubles()["stand_in"]


def test_a_sensor_that_has_just_recovered_is_not_called_dead(detector):
    X = simulate(1, 50)[0]
    with hosted(detector) as here:
        here.feed(dead(X, 0))
        here.feed(X)
        assert [event["features"] for event in here.events if event["kind"] == "stand_in"] == [["a"], []]
        assert "has had missing values recently" in here.troubles()["missing"]


def test_labels_from_an_outage_recalibrate_the_stand_in(detector):
    X, y = simulate(1, 6000, shift=1.0)
    with hosted(detector) as here:
        here.feed(dead(X[:10], 0))
        assert here.feed(dead(X, 0))[0][~y].mean() > 0.1
        assert here.label(dead(X, 0), y).matched == len(X)
        here.recalibrate()
        here.feed(dead(X[:10], 0))
        X, y = simulate(2, 20_000, shift=1.0)
        detected = here.feed(dead(X, 0))[0]
    assert detected[~y].mean() < 0.02
    assert detected[y].mean() > 0.7


def test_verdicts_hold_the_rate_of_a_stand_in_too(detector):
    with hosted(detector) as here:
        here.feed(dead(simulate(1, 10, share=0)[0], 0))
        here.feed(dead(simulate(2, 1000, share=0, shift=1.2)[0], 0))
        for alarm in here.alarms():
            here.verdict(alarm["id"], 0)
        assert here.feed(dead(simulate(3, 900, share=0, shift=1.2)[0], 0))[0].mean() < 0.03
        assert here.status("")["lift"]


@pytest.mark.parametrize("memory", [0, 4])
def test_a_column_that_the_model_does_not_use_may_be_missing(tmp_path, memory):
    X, y = simulate(0, 3000)
    streamdet.save(
        calibration := streamdet.calibrate(dead(X, 3, 7), y, memory=memory), tmp_path / "d", dead(X, 3, 7)
    )
    with streamdet.open(tmp_path / "d") as detector:
        np.testing.assert_allclose(
            detector.score(dead(X, 3)).score, calibration.score(dead(X, 3, 7)), atol=1e-9
        )
        assert detector.label(dead(X, 3) + 0.01, y).matched == len(X)
        assert detector.recalibrate()["calibration"]["nontargets"] == 2 * np.count_nonzero(~y)


def test_a_sensor_is_retired_with_labels_alarms_and_keys_kept(detector, tmp_path):
    run("keys", "create", detector, "ada", "--role", "read", "--out", tmp_path / "ada.key")
    with streamdet.open(detector) as opened:
        opened.score([LOUD])
        opened.label(*simulate(1, 500), id="first")
    edit_settings(detector, calibration={"retired": ["d"]})
    run("recalibrate", detector)
    X, y = simulate(2, 10_000)
    without = write_csv(tmp_path / "without.csv", X[:, :3], y)
    assert (
        run("score", detector, without).stdout
        == run("score", detector, write_csv(tmp_path / "all.csv", X)).stdout
    )
    with Server(detector) as server:
        assert "Scored 10,000 samples.\n" in run("replay", detector, without).output
        assert "10000" in run("label", detector, without, "--json").stdout
        assert server.client.recalibrate()["calibration"]["nontargets"] > 10_000
        assert 0.005 < (server.client.score(dead(X, 3)).level[~y] == 2).mean() < 0.015
        assert "first" in [label["id"] for label in server.client.labels()]
        assert server.client.alarms(0)[0]["id"] == 1
        assert not [own for own in server.client.status()["health"] if own["feature"] == "d"]
    assert "ada" in run("keys", "list", detector).output


def test_a_long_file_may_lack_a_retired_tag(detector, tmp_path):
    edit_settings(detector, calibration={"retired": ["d"]})
    run("recalibrate", detector)
    lines = [f"2026-01-01 00:00:0{i},{tag},4" for i in range(3) for tag in FEATURES[:3]]
    (tmp_path / "long.csv").write_text("\n".join(["time,tag,value", *lines]))
    assert [line[-2:] for line in run("score", detector, tmp_path / "long.csv").stdout.splitlines()[1:]] == [
        ",2"
    ] * 3


def test_retiring_a_feature_that_it_lacks_is_refused(detector):
    edit_settings(detector, calibration={"retired": ["flow"]})
    assert '"flow"' in run("recalibrate", detector, status=None).output
    assert streamdet.load(detector).features == FEATURES


def test_one_missing_reading_does_not_keep_an_idle_feature_out_for_good(tmp_path):
    X, y = simulate(0, 3000)
    streamdet.save(streamdet.calibrate(dead(X, 3, 7), y, 0.01), tmp_path / "d", dead(X, 3, 7))
    X, y = simulate(1, 6000, separation=0)
    X[:, 3] += 7 + 8 * y
    with hosted(tmp_path / "d") as here:
        here.label(np.r_[dead(X[:1], 3), X[1:]], y)
        here.recalibrate(force=True)
        assert here.feed(X)[0][y].mean() > 0.9
