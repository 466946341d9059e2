"""Further ways for labels, repairs and slow feeds to spoil a detector while it says that all is well."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy.signal import lfilter

import streamdet
from tests.support import FEATURES, edit_settings, eventually, run, run_json, simulate, write_csv

T0 = 1.7e9
BY_HAND = {"every_labels": 0, "every_minutes": 0.0}
FLAT = """
from dataclasses import dataclass
import numpy as np
import streamdet

@dataclass(frozen=True)
class Flat:
    height: np.ndarray

    @classmethod
    def fit(cls, samples):
        return cls(np.zeros(1))

    def log_density(self, samples):
        return self.height.repeat(len(samples))

@streamdet.hookimpl
def streamdet_densities():
    return {"flat": streamdet.per_class(Flat)}
"""


@pytest.fixture
def opened(tmp_path):
    """Makes and opens a detector with one level, 1%, that recalibrates only when asked."""

    def make(X, y, density="lda", **settings):
        calibration = streamdet.calibrate(X, y, 0.01, density=density, features=FEATURES)
        streamdet.save(calibration, tmp_path / "d", X)
        edit_settings(tmp_path / "d", recalibration=BY_HAND, storage={"history_megabytes": 4}, **settings)
        return streamdet.open(tmp_path / "d")

    return make


def serve(detector, X, source=""):
    """Their times, and which are detections."""
    t = T0 + detector.status()["samples"] + np.arange(len(X))
    return t, detector.score(X, source, t).level > 0


def learn(detector, X, y, source=""):
    detector.label(X, y, source, serve(detector, X, source)[0])
    return detector.recalibrate()


def rates(path, source=None, **how):
    (X, y), calibration = simulate(99, 40_000, **how), streamdet.load(path, source)
    detected = calibration.detect(X)
    return detected[~y].mean(), detected[y].mean()


def troubles(detector):
    return {(trouble["kind"], trouble["source"]) for trouble in detector.status()["troubles"]}


def test_a_few_trips_labelled_as_normal_do_not_become_a_code(opened):
    X, more = (simulate(seed, 3000, share=0)[0] + [100, 0, 0, 0] for seed in (0, 1))
    more[[5, 500, 1500], 0] = 0
    with opened(X, None, "novelty") as detector:
        assert learn(detector, more, 0)["adopted"]
        assert detector.score([0, 0, 0, 0]).level.tolist() == [1]


def test_a_guessed_code_is_given_up_once_it_marks_targets_and_is_reported_until_then(opened):
    X, y = simulate(0, 3000)
    X[np.flatnonzero(~y)[::300], 0] = 9999
    faults = simulate(1, 300, share=0)[0] * [0, 1, 1, 1] + [9999, 0, 0, 0]
    with opened(X, y) as detector:
        assert (detector.score(faults).level == -1).all()
        assert ("missing", "") in troubles(detector)
        detector.label(faults, 1)
        detector.recalibrate()
        assert (detector.score(faults).level == 1).all()


@pytest.mark.parametrize("how", ["3276.7", "8888", "in some targets", "other units"])
def test_other_odd_values_cost_nothing(how):
    X, y = simulate(1, 4000)
    if how == "in some targets":
        X[np.flatnonzero(y)[::18], 0] = -999
    elif how == "other units":
        X[1000:1070, 0] = 1000 * (X[1000:1070, 0] + 20)
    else:
        X[::30, 0] = float(how)
    fresh = simulate(2, 5000, share=1)[0]
    assert streamdet.calibrate(X, y, 0.01).detect(fresh).mean() > 0.92


def test_a_real_value_is_not_taken_for_a_code():
    X, y = simulate(1, 4000)
    X[:, 0] += 20
    X[::20, 0], X[:, 2] = -1, np.arange(4000) % 3 - 1  # A code, and a direction.
    X[:, 3] = np.where(np.arange(4000) % 5, X[:, 3] / 2 - 18, -40)  # A freezer's coldest setting.
    calibration = streamdet.calibrate(X, y)
    assert (np.isnan(calibration.score(X)) == (X[:, 0] == -1)).all()
    assert "-40" in calibration.notes[0]


def test_a_burst_of_huge_rows_does_not_blind_a_detector_without_targets(opened, tmp_path):
    more = simulate(1, 3000, share=0)[0]
    more[1000:1060, 0] += 100
    with opened(simulate(0, 5000, share=0)[0], None, "novelty") as detector:
        learn(detector, more, 0)
    assert rates(tmp_path / "d", separation=4)[1] > 0.99


def test_a_sensor_that_freezes_between_frequent_fits_is_not_learnt(opened):
    with opened(*simulate(0, 1000)) as detector:
        for seed in range(1, 12):
            outcome = learn(detector, simulate(seed, 60, share=0)[0] * [0, 1, 1, 1], 0)
        assert ("stuck", "") in troubles(detector)
    assert "Left out 660 rows" in outcome["calibration"]["notes"][-1]


def test_faults_that_hold_a_reading_still_are_not_frozen(opened):
    X, y = simulate(0, 2000, share=0)[0] + 3, np.arange(2000) % 200 >= 180
    X[y, 0] = 0
    with opened(X, y, buffer={"rows": 2000}) as detector:
        assert learn(detector, simulate(1, 2000, share=0)[0] + 3, 0)["calibration"]["targets"] == 200


def test_an_install_keeps_the_codes_and_is_refused_if_it_learnt_frozen_rows(opened):
    with opened(*simulate(0, 2000), data={"missing": ["85"]}) as detector:

        def install():
            rows = detector.buffer()
            return detector.install(streamdet.calibrate(rows.X, rows.y, rows.pfa), rows.version)

        assert install()["adopted"]
        assert detector.score([85, 0, 0, 0]).level.tolist() == [-1]
        detector.label(simulate(1, 500, share=0)[0] * [1, 1, 1, 0], 0)
        with pytest.raises(streamdet.StreamdetError, match="d stuck"):
            install()


def test_a_job_that_could_not_be_stored_is_tried_again_as_it_was(opened, tmp_path):
    with opened(*simulate(0, 1000)) as detector:
        edit_settings(tmp_path / "d", recalibration={"rest_s": 0.0})
        rows = detector.buffer()
        with closing(sqlite3.connect(tmp_path / "d" / "store.sqlite", isolation_level=None)) as store:
            store.execute("CREATE TRIGGER no BEFORE INSERT ON versions BEGIN SELECT zeroblob(2e9) || ''; END")
            with pytest.raises(streamdet.StreamdetError):
                detector.install(streamdet.calibrate(rows.X, rows.y, rows.pfa, density="qda"), rows.version)
            store.execute("DROP TRIGGER no")
        eventually(lambda: detector.status()["versions"] == [1, 2])
        assert detector.status()["calibration"]["density"] == "qda"


def test_a_calibration_that_gives_every_sample_one_score_is_held_back(tmp_path, monkeypatch):
    (plugin := tmp_path / "flat.py").write_text(FLAT)
    monkeypatch.setenv("STREAMDET_PLUGINS", str(plugin))
    file = write_csv(tmp_path / "a.csv", *simulate(0, 1000, separation=0))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%")
    edit_settings(tmp_path / "d", calibration={"density": "flat"})
    assert "score" in run_json("recalibrate", tmp_path / "d", status=3)["reason"]


def test_targets_from_before_a_drift_do_not_hide_the_newer_ones(opened, tmp_path):
    with opened(*simulate(0, 6000, share=0.5), buffer={"rows": 3000}) as detector:
        X, y = simulate(1, 3400, share=0.06)
        notes = learn(detector, X + np.array([-4, 4, -4, 0]), y)["calibration"]["notes"]
    assert "from before the feed drifted" in " ".join(notes)
    assert rates(tmp_path / "d", shift=np.array([-4, 4, -4, 0]))[1] > 0.9


def test_old_targets_do_not_vouch_for_a_fit_that_misses_the_new_ones(opened):
    """The drift is harmless, until a fit takes it for what tells the old targets from the new non-targets."""
    with opened(*simulate(0, 3000), buffer={"rows": 2000}) as detector:
        X, y = simulate(1, 3000, share=0.012)
        assert not learn(detector, X + np.array([10, -10, 0, 0]), y)["adopted"]


def test_one_sources_shift_does_not_excuse_blinding_the_others(opened, tmp_path):
    with opened(*simulate(0, 20_000)) as detector:
        learn(detector, *simulate(1, 3000), "sound")
        detector.label(*simulate(3, 3000), "sound")
        assert not learn(detector, *simulate(2, 600, shift=2), "shifted")["adopted"]
    assert rates(tmp_path / "d")[1] > 0.9


@pytest.mark.parametrize("how", ["only faults that alarmed", "every detection a fault", "few detections"])
def test_labels_that_follow_the_alarms_move_neither_the_rate_nor_the_claim(opened, tmp_path, how):
    with opened(*simulate(0, 5000, separation=1.3)) as detector:
        for seed in range(1, 11):
            X, y = simulate(seed, 3000, 0.1, separation=1.3)
            t, detected = serve(detector, X)
            said = {"only faults that alarmed": y & detected, "every detection a fault": detected}.get(how, y)
            rows = ~detected | (np.arange(3000) % 5 == 0) | (how != "few detections")
            detector.label(X[rows], said[rows], "", t[rows])
            detector.recalibrate()
        claimed = detector.status()["alarms"]["pd"]
        assert "set_aside" in {kind for kind, _ in troubles(detector)}
    pfa, pd = rates(tmp_path / "d", separation=1.3)
    assert pfa < 0.016
    assert claimed < pd + 0.1


@pytest.mark.parametrize("density", ["lda", "novelty"])
@pytest.mark.parametrize(("separation", "share"), [(0.8, 0.4), (1.5, 0.3), (2.5, 0.3), (3.5, 0.02)])
def test_true_labels_are_never_taken_to_follow_the_alarms(opened, density, separation, share):
    with opened(*simulate(0, 3000, separation=separation), density) as detector:
        for seed in range(1, 6):
            learn(detector, *simulate(seed, 3000, share, separation=separation))
        assert detector.status()["buffer"]["set_aside"] == 0


def test_a_quiet_feed_labelled_between_brief_faults_is_fair(opened):
    X = simulate(1, 6000, share=0, shift=-1.0)[0]
    X[np.arange(6000) % 100 >= 95] += 6
    with opened(*simulate(0, 3000)) as detector:
        t = serve(detector, X)[0]
        assert not any(detector.label_interval(t[i], t[i + 94], 0).set_aside for i in range(0, 6000, 100))


def test_a_restored_label_is_not_set_aside_again(opened):
    with opened(*simulate(0, 3000)) as detector:
        for seed in (1, 2):
            t, detected = serve(detector, X := simulate(seed, 3000, share=0)[0])
            assert detector.label(X[~detected], 0, "", t[~detected], id=str(seed)).set_aside
            if seed == 1:
                detector.restore("1")
        assert [label["id"] for label in detector.labels(set_aside=True)] == ["2"]


@pytest.mark.parametrize("saved", ["rounded", "without seconds"])
def test_a_file_that_was_saved_again_corrects_the_samples_that_it_holds(opened, saved):
    X, y = simulate(1, 600)
    with opened(*simulate(0, 1000, share=0.5)) as detector:
        before, (t, _) = len(detector.buffer().X), serve(detector, X)
        detector.label_interval(t[0], t[-1], 0)
        detector.label(*((X.round(2), y, "", t) if saved == "rounded" else (X, y, "", t // 60 * 60)))
        assert detector.buffer().y[before:].tolist() == y.tolist()


def test_a_clock_that_steps_back_into_an_interval_labels_one_pass(opened):
    with opened(*simulate(0, 1000)) as detector:
        detector.score(simulate(1, 1000)[0], t=T0 + np.arange(1000))
        detector.score(simulate(2, 1000)[0], t=T0 + 700 + np.arange(1000))
        receipt = detector.label_interval(T0 + 400, T0 + 899, 0)
        assert (receipt.matched, "set back" in receipt.message) == (500, True)
        for start in (0, 200, 100, 300):  # Batches that overtake each other lose nothing.
            detector.score(simulate(start, 100)[0], "late", T0 + start + np.arange(100))
        assert detector.label_interval(T0, T0 + 399, 0, "late").matched == 400


@pytest.mark.parametrize("start", [0.0, T0 + 1e5], ids=["reset", "right"])
def test_rows_from_a_reset_clock_are_fitted_as_the_newest(tmp_path, start):
    file = write_csv(tmp_path / "a.csv", *simulate(0, 12_000), time=T0 + np.arange(12_000))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%")
    with streamdet.open(tmp_path / "d") as detector:
        detector.label(*simulate(1, 3000, shift=0.8), t=start + np.arange(3000))
        detector.recalibrate()
    assert rates(tmp_path / "d", shift=0.8)[0] < 0.02


def test_a_label_enters_the_full_buffer_of_a_restored_backup(opened, tmp_path):
    with opened(*simulate(0, 1000), buffer={"rows": 1000}) as detector:
        learn(detector, *simulate(1, 2000))
    run("backup", tmp_path / "d", tmp_path / "copy")
    X = simulate(2, 500, share=0)[0]
    run("label", tmp_path / "copy", write_csv(tmp_path / "a.csv", X), "--as", "non-target")
    with streamdet.open(tmp_path / "copy") as detector:
        np.testing.assert_allclose(detector.buffer().X[-500:], X)


def test_an_edit_reaches_every_source_whichever_is_recalibrated(tmp_path):
    file = write_csv(tmp_path / "a.csv", *simulate(0, 4000), source=np.repeat(["a", "b"], 2000))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "5%,1%", "--per-source")
    edit_settings(tmp_path / "d", alarms={"pfa": 0.05})
    run("recalibrate", tmp_path / "d", "--source", "a")
    assert run_json("status", tmp_path / "d", "--source", "b")["alarms"]["pfa"] == 0.05


def test_a_source_in_other_units_does_not_spoil_the_lent_model(tmp_path):
    X, y = simulate(0, 8000)
    X[4000:] -= 2 * y[4000:, None]
    y[4000:], X[6000:] = False, 1000 * X[6000:]
    file = write_csv(tmp_path / "a.csv", X, y, source=np.repeat(["a", "b", "sound", "odd"], 2000))
    run("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%", "--per-source")
    assert rates(tmp_path / "d", "sound")[1] > 0.9
    assert '"odd"' in streamdet.load(tmp_path / "d", "odd").notes[-1]


def test_slow_sources_are_judged_across_versions(opened):
    with opened(*simulate(0, 5000, 0.02)) as detector:
        for seed in range(1, 4):
            learn(detector, *simulate(seed, 500, 0.02), "labelled")
            serve(detector, simulate(seed + 10, 300, 0, shift=0.6)[0], "high")
            serve(detector, simulate(seed + 20, 300, 0, shift=-0.8)[0], "low")
        assert {("flooding", "high"), ("quiet", "low")} <= troubles(detector)


@pytest.mark.parametrize(("shift", "kinds"), [(0.7, {"flooding"}), (0, set()), (-0.8, {"quiet"})])
def test_sources_that_have_each_sent_little_are_judged_together(opened, shift, kinds):
    with opened(*simulate(0, 5000, 0.02)) as detector:
        for seed in range(1, 30):
            detector.score(simulate(seed, 100, 0.02, shift)[0], f"s{seed}")
        assert {kind for kind, _ in troubles(detector)} == kinds


@pytest.mark.parametrize(("gain", "kind"), [(2.0, "flooding"), (0.55, "quiet")])
def test_a_change_of_gain_is_named(opened, gain, kind):
    with opened(*simulate(0, 5000, 0.3, separation=3)) as detector:
        serve(detector, gain * simulate(1, 5000, 0.02, separation=3)[0])
        assert (kind, "") in troubles(detector)


def test_labelling_a_weakened_sensor_as_normal_does_not_clear_the_doubt(opened):
    with opened(*simulate(0, 3000)) as detector:
        assert learn(detector, 0.05 * simulate(1, 4000, share=0)[0], 0)["adopted"]
        assert ("old_targets", None) in troubles(detector)


def test_a_slow_steady_feed_is_seldom_called_quiet(opened):
    X = lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], simulate(0, 50_000, share=0)[0], axis=0)
    y, looks = np.arange(30_000) % 1000 >= 900, []
    with opened(X[:30_000] + 2 * y[:, None], y) as detector:
        for more in np.split(X[30_000:], 20):
            detector.score(more)
            looks.append(("quiet", "") in troubles(detector))
    assert sum(looks) <= 2


def test_a_kind_of_fault_that_is_no_longer_detected_is_named(opened):
    with opened(*simulate(0, 5000, 0.03)) as detector:
        for seed in (1, 2):
            learn(detector, *simulate(seed, 3000, separation=-2))
        assert "oldest" in " ".join(detector.status()["advice"])


def test_a_source_that_sends_too_fast_for_its_budget_is_named(tmp_path):
    file = write_csv(tmp_path / "a.csv", *simulate(0, 5000), time=T0 + 60 * np.arange(5000))
    run("calibrate", file, "--out", tmp_path / "d", "--budget", "8h")
    with streamdet.open(tmp_path / "d") as detector:
        for source, period_s in (("usual", 60), ("fast", 1)):
            detector.score(simulate(1, 600)[0], source, T0 + period_s * np.arange(600))
        assert troubles(detector) == {("false_alarms", "fast")}
