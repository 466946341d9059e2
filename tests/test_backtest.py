from dataclasses import replace

import numpy as np
import pytest

from benchmarks import drift
from streamdet.labels import book
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import Recalibration, first_version
from streamdet.learning.surge import _surges
from streamdet.model.rows import Rows
from streamdet.model.settings import AlarmSettings, BufferSettings, CalibrationSettings, Method, Settings
from streamdet.policy import POLICY
from streamdet.service import backtest as engine
from streamdet.service.backtest import Replay, Timing
from streamdet.service.scorecard import scorecard
from tests.support import FEATURES, PFA, run, run_json, simulate, write_csv

T0 = 1.7e9
METHOD = Method(CalibrationSettings(pfa=tuple(PFA)))
FITTER = Fitter(FEATURES, METHOD)
ROLLING = replace(FITTER, rolling=True)


def backtest(rows, fitter, timing):
    return engine.replay(rows, fitter, Settings(), timing)


def recalibrate(serving, rows, scopes, fitter):
    return Recalibration(serving, rows, fitter).refit(scopes)


def feed(seed, n, **how):
    return Rows.of(*simulate(seed, n, **how), T0 + np.arange(n))


def labelled(*batches):
    """Each (X, y) as one label, in order."""
    X, y = (np.concatenate(columns) for columns in zip(*batches, strict=True))
    return replace(Rows.of(X, y), group=np.arange(len(batches)).repeat([len(y) for _, y in batches]))


def recalibrated(old, *new, fitter=FITTER):
    serving = first_version(labelled(old), fitter)
    return recalibrate(serving, {None: labelled(old, *new)}, {None}, replace(fitter, rolling=True))


def rates(calibration, **how):
    X, y = simulate(99, 50_000, **how)
    detected = calibration.detect(X, 0.01)
    return detected[~y].mean(), detected[y].mean()


def faults_as_normal(seed, n):
    return simulate(seed, n, share=1)[0], np.zeros(n, bool)


@pytest.mark.parametrize(
    ("name", "most_ratio", "least_pd"),
    [
        ("occupancy", (1.25, 1.25), (0.95, 0.65)),
        ("SKAB valve1", (1.25, 1.25), (0.60, 0.55)),
        ("SKAB other", (1.25, 4.5), (0.20, 0.15)),
    ],
)
def test_the_rate_is_kept_on_real_drifting_feeds(data, name, most_ratio, least_pd):
    columns = ["--label", "anomaly", "--ignore", "changepoint"] if "SKAB" in name else []
    schedule = "--warmup", "25%", "--every", "1%", "--delay", "1%"
    files = [data / file for file in drift.RECORDINGS[name]]
    result = run_json("backtest", *files, *columns, "--pfa", "5%,1%", *schedule)
    for level, ratio, pd in zip(result["levels"], most_ratio, least_pd, strict=True):
        assert level["achieved_pfa"] <= ratio * level["pfa"]
        assert level["achieved_pd"] >= pd


def over_seeds(name):
    return np.mean(
        [drift.recalibrating(drift.simulated(name, seed), every=0.02) for seed in range(100, 105)], axis=0
    )


@pytest.mark.parametrize("name", ["steady", "steady, AR(1) at 0.9"])
def test_a_steady_feed_keeps_its_rate_and_its_detections(name):
    ratio, pd = over_seeds(name)
    assert np.all((ratio > 0.6) & (ratio < 1.2))
    assert np.all(pd > [0.91, 0.75])  # The best that any detector can do is 0.94 and 0.81.


@pytest.mark.parametrize("name", ["step down", "ramp", "two regimes in turn"])
def test_simulated_drift_is_followed(name):
    ratio, pd = over_seeds(name)
    assert np.all(ratio < 1.5)
    assert pd[1] > (0.45 if "regimes" in name else 0.65)


@pytest.mark.parametrize("shift", [-2.0, 2.0])
@pytest.mark.parametrize("new_rows", [400, 5000])
def test_after_a_step_the_rate_returns_however_few_the_new_rows(shift, new_rows):
    old, new = simulate(1, 60_000), simulate(2, new_rows, shift=shift)
    calibration = recalibrated(old, new).version.calibration()
    pfa, pd = rates(calibration, shift=shift)
    assert 0.004 < pfa < 0.017
    assert pd > 0.9
    assert calibration.nontargets + calibration.targets == 60_000 + new_rows
    assert "shifted together" in calibration.notes[0]


def test_a_step_leaves_a_constant_feature_constant():
    old, new = simulate(1, 3000), simulate(2, 1000, shift=2.0)
    old[0][:, 0] = new[0][:, 0] = 0.1
    calibration = recalibrated(old, new).version.calibration()
    assert any("shifted together" in note for note in calibration.notes)
    assert calibration.model.coefficients[0] == 0


def test_a_change_of_source_is_not_taken_for_a_step():
    rows = labelled(simulate(1, 3000), simulate(2, 1000, shift=-2.0))
    rows = replace(rows, source=rows.group.astype(np.int32), source_names=("old", "new"))
    assert rates(ROLLING.fit(rows).calibration)[0] < 0.02


def test_a_surge_in_few_rows_is_met():
    def noisier(seed, n):
        X, y = simulate(seed, n, separation=0)
        return 1.6 * X + 3 * y[:, None], y

    calibration = recalibrated(simulate(1, 60_000, separation=3), noisier(2, 1500)).version.calibration()
    X, y = noisier(3, 50_000)
    assert calibration.detect(X[~y], 0.01).mean() < 0.02  # It was 7%.
    level = calibration.levels[1]
    assert level.pd == np.mean(calibration.held_out[calibration.labels] > level.threshold)


def test_a_surge_is_a_stretch_worse_than_every_earlier_one():
    level = replace(FITTER.draft(feed(0, 500)).calibration.levels[0], threshold=0.5)
    rng, found = np.random.default_rng(0), 0
    for _ in range(200):
        hits = (rng.random(40) < 0.15).repeat(20) & (rng.random(800) < 0.9)
        for size in (200, 100, 50, 25):
            count, earlier = hits[-size:].sum(), np.convolve(hits[:-size], np.ones(size), "valid")
            if count > 0.3 * size:  # Far beyond chance.
                assert (size in _surges(hits.astype(float), level, POLICY)) == (count > earlier.max())
                found += count > earlier.max()
    assert found > 10


def test_a_few_faults_labelled_as_normal_do_not_pass_for_a_surge():
    calibration = recalibrated(simulate(1, 20_000), faults_as_normal(2, 40)).version.calibration()
    assert rates(calibration)[1] > 0.7
    assert "Check those labels" in calibration.notes[-1]


@pytest.mark.parametrize("with_targets", [0, 100])
def test_many_faults_labelled_as_normal_are_held_back(with_targets):
    X, y = faults_as_normal(2, 1000)
    y[np.linspace(0, 999, with_targets).astype(int)] = True
    outcome = recalibrated(simulate(1, 3000), (X, y))
    assert outcome.version is None
    assert "Faults labelled as normal" in outcome.reason


def test_swapped_labels_do_not_vouch_for_an_inverted_model():
    old, (X, y) = simulate(1, 3000), simulate(2, 200)
    rows = labelled(old, (X, ~y), faults_as_normal(3, 3000))
    rolled = rows[rows.y | (rows.group == 2)]
    assert recalibrate(first_version(labelled(old), FITTER), {None: rolled}, {None}, ROLLING).version is None


def test_the_rate_and_the_detections_return_after_several_steps():
    steps = [simulate(seed, 2000, shift=shift) for seed, shift in enumerate([-3, -4.5, -6.5], 2)]
    pfa, pd = rates(recalibrated(simulate(1, 3000), *steps).version.calibration(), shift=-6.5)
    assert 0.004 < pfa < 0.017
    assert pd > 0.9


@pytest.mark.parametrize("harm", ["faults as normal", "normal as faults"])
def test_small_losses_do_not_add_up(harm):
    batches = [simulate(1, 3000)]
    serving = first_version(labelled(*batches), FITTER)
    first = serving.deployment(None).alarm.pd
    for seed in range(2, 32):
        as_faults = simulate(seed, 60, share=0)[0], np.ones(60, bool)
        batches.append(faults_as_normal(seed, 5) if harm == "faults as normal" else as_faults)
        outcome = recalibrate(serving, {None: labelled(*batches)}, {None}, ROLLING)
        serving = outcome.version or serving
    assert serving.number > 2
    assert outcome.version is None
    assert serving.deployment(None).alarm.pd >= first / 2


def test_a_flooding_version_is_not_protected_by_a_pd_that_it_has_lost():
    X, y = simulate(2, 9000, separation=0.5)
    assert recalibrated(simulate(1, 1000), (X, y)).version is None
    assert rates(recalibrated(simulate(1, 1000), (X + 0.4, y)).version.calibration(), shift=0.4)[0] < 0.015


def test_each_decision_is_that_of_a_fit_to_the_labels_that_were_due():
    rows, capacity = feed(1, 3000), 700
    fitter = Fitter(FEATURES, Method(METHOD.calibration, buffer=BufferSettings(rows=capacity)), rolling=True)
    replay = backtest(rows, replace(fitter, rolling=False), Timing(600, 400, 150))
    for start in range(1000, 3000, 400):
        due = rows.y[: start - 150]
        kept = np.sort(np.concatenate([np.flatnonzero(due == label)[-capacity:] for label in (0, 1)]))
        calibration = fitter.fit(rows[kept]).calibration
        scores, tested = calibration.score(rows.X[start : start + 400]), slice(start - 600, start - 200)
        np.testing.assert_allclose(replay.score[tested], scores, atol=1e-9)
        np.testing.assert_array_equal(replay.level[tested], calibration.level(scores))
    assert replay.version[::400].tolist() == [1, 2, 3, 4, 5, 6]


def test_no_decision_depends_on_a_label_before_it_is_due():
    rows, schedule = feed(1, 3000), Timing(600, 100, 300)
    y = rows.y.copy()
    y[2000:2010] ^= True
    differs = backtest(rows, FITTER, schedule).score != backtest(replace(rows, y=y), FITTER, schedule).score
    assert 600 + differs.argmax() == 2400


def test_the_age_limit_follows_the_recording():
    fitter = Fitter(FEATURES, Method(METHOD.calibration, buffer=BufferSettings(max_age_days=2500 / 86_400)))
    rows = feed(1, 8000)
    last = backtest(rows, fitter, Timing(1000, 1000, 0)).last.calibration()
    assert last.nontargets == np.count_nonzero(~rows.y[4000:7000])
    assert last.targets == 1000


def test_a_step_does_not_carry_the_labels_of_all_earlier_steps(monkeypatch):
    sizes, buffers = [], book.buffers
    monkeypatch.setattr(
        book, "buffers", lambda groups, *rest: sizes.append(len(groups)) or buffers(groups, *rest)
    )
    fitter = Fitter(FEATURES, Method(METHOD.calibration, buffer=BufferSettings(rows=100)))
    backtest(feed(1, 6000, share=0.5), fitter, Timing(500, 50, 0))
    assert len(sizes) > 100
    assert max(sizes) < 25


def test_the_figures_match_a_count_by_hand():
    # Source 0 has events at 2-4, 8-9 and 12; source 1, interleaved with it, is quiet but for one detection.
    y = [0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0]
    hit = [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 0]
    y, hit = (np.column_stack([own, [0] * 18]).ravel().astype(bool) for own in (y, hit))
    hit[1] = True
    rows = Rows.of(np.zeros((36, 4)), y, T0 + 50.0 * np.arange(36), np.arange(36) % 2, ("pump", "fan"))
    version = first_version(
        feed(0, 500), Fitter(FEATURES, Method(METHOD.calibration, AlarmSettings(clear=2)))
    )
    level, change = 2 * hit.astype(np.int8), np.zeros(36, np.int8)
    change[[1, 6, 24, 30]], change[[5, 14, 28]] = 1, -1
    replay = Replay(
        Timing(500, 0, 0), rows, 1.0 * hit, level, hit, change, np.ones(36, np.int32), version, [], 0, 0
    )
    result = scorecard(replay)
    expected = {
        "achieved_pfa": 4 / 30,
        "achieved_pd": 3 / 6,
        "events": 3,
        "events_caught": 2,
        "delay_samples": 0.5,
        "delay_s": 50,
        "false_alarms": 2,
        "false_alarms_per_hour": 2 / (30 * 100 / 3600),
    }
    for figures in (*result["levels"], result["alarms"]):
        assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert [entry["source"] for entry in result["sources"]] == ["pump", "fan"]
    assert scorecard(replay, "fan")["alarms"]["achieved_pfa"] == 1 / 18


def test_the_worst_stretch_and_the_timeline_show_a_flood(tmp_path):
    X, y = simulate(1, 9000)
    X[6000:6500] += 3
    file = write_csv(tmp_path / "log.csv", X, y, time=T0 + np.arange(9000))
    result = run_json("backtest", file, "--pfa", "5%", "--warmup", 2000, "--every", 0)
    [level], timeline = result["levels"], result["timeline"]
    assert 6000 <= level["worst_stretch"]["row"] < 6500
    assert level["worst_stretch"]["achieved_pfa"] > 0.95
    assert level["pfa_interval"][0] < 0.06 < level["achieved_pfa"] < level["pfa_interval"][1]
    assert len(timeline) <= 200
    assert (timeline[0]["row"], timeline[0]["t"]) == (2000, T0 + 2000)
    assert sum(s["nontargets"] + s["targets"] for s in timeline) == 7000
    assert sum(s["false_alarms"][0] for s in timeline) == round(level["achieved_pfa"] * result["nontargets"])
    assert {s["version"] for s in timeline} == {1}


def test_each_source_gets_its_rate_and_the_worst_is_listed_first(tmp_path):
    X, y = simulate(1, 15_000)
    code = np.arange(15_000) % 3
    names = np.array(["low", "high", "middle"])[code]
    file = write_csv(tmp_path / "fleet.csv", X + np.array([-1, 1, 0])[code, None], y, pump=names)
    words = "backtest", file, "--source-column", "pump", "--pfa", "5%", "--every", "10%"
    shared, own = run_json(*words), run_json(*words, "--per-source")
    assert [entry["source"] for entry in shared["sources"]] == ["high", "middle", "low"]
    assert shared["sources"][0]["alarms"]["achieved_pfa"] > 0.1
    assert all(0.03 < entry["alarms"]["achieved_pfa"] < 0.065 for entry in own["sources"])
    assert run_json(*words, "--source", "high")["levels"] == shared["sources"][0]["levels"]
    assert "worst first (3 of 3)" in run(*words).output


def test_a_recording_without_labels_or_times(tmp_path):
    file = write_csv(tmp_path / "log.csv", simulate(1, 6000, share=0)[0])
    words = "backtest", file, "--no-label", "--pfa", "5%", "--every", "10%"
    [level] = run_json(*words)["levels"]
    assert 0.03 < level["achieved_pfa"] < 0.065
    assert (level["achieved_pd"], level["delay_s"], level["false_alarms_per_hour"]) == (None, None, None)
    assert "0 of 0 events" in run(*words).output


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--warmup", "100%"], 1, "rows to test"),
        (["--warmup", "0"], 1, "rows to calibrate on"),
        (["--warmup", "50", "--pfa", "1%"], 1, "In the warm-up of 50 rows"),
        (["--every", "-1"], 2, "not a number of rows"),
        (["--delay", "150%"], 2, "not a number of rows"),
        (["--source", "pump"], 1, "--source-column"),
        (["--report", "log.csv"], 1, "would overwrite"),
        (["--report", "missing/page.html"], 1, "no folder"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, flags, status, message):
    monkeypatch.chdir(tmp_path)
    file = write_csv(tmp_path / "log.csv", *simulate(1, 1000))
    assert message in run("backtest", file, *flags, status=status).output


def test_the_report_is_written(tmp_path):
    file = write_csv(tmp_path / "pump.csv", *simulate(1, 2000))
    run("backtest", file, "--every", "25%", "--report", tmp_path / "page.html")
    assert "pump.csv" in (tmp_path / "page.html").read_text(encoding="utf-8")
