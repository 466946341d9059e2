import math

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.drift import RECORDINGS
from streamdet.learning.fitting import Fitter
from streamdet.model.rows import Rows
from streamdet.model.settings import AlarmSettings, CalibrationSettings, Method, Settings
from streamdet.service.backtest import Timing, replay
from streamdet.service.scorecard import scorecard
from tests.support import FEATURES, run, run_json, simulate, write_csv

T0 = 1.7e9


def fitter(rolling=False, **rule):
    return Fitter(FEATURES, Method(CalibrationSettings(pfa=(0.05, 0.01)), AlarmSettings(**rule)), rolling)


def backtest(rows, fitter, timing):
    return replay(rows, fitter, Settings(), timing)


def feed(seed, n, rho=0.0, sources=1):
    """Each source sends a sample every 10 s, so 360 make an hour. Only its first 100 are targets."""
    noise = np.random.default_rng(seed).normal(size=(n // sources, sources, 4))
    X = lfilter([math.sqrt(1 - rho**2)], [1, -rho], noise, axis=0).reshape(n, 4)
    tick, source = np.divmod(np.arange(n), sources)
    y = tick < 100
    return Rows.of(X + 2 * y[:, None], y, T0 + 10.0 * tick, source, list("pqrs"[:sources]))


@pytest.mark.parametrize("confirm", ["1/1", "3/5"])
def test_the_pump_keeps_a_budget_and_its_faults_are_caught(data, confirm):
    files = [data / file for file in RECORDINGS["SKAB valve1"]]
    columns, halves = ("--label", "anomaly", "--ignore", "changepoint"), ("--warmup", "50%", "--every", 0)
    alarms = run_json("backtest", *files, *columns, *halves, "--budget", "1h", "--confirm", confirm)["alarms"]
    assert alarms["false_alarms_per_hour_interval"][0] <= 1
    assert alarms["events"] == 8
    assert alarms["events_caught"] >= 7


@pytest.mark.parametrize(
    ("rho", "sources", "confirm", "window"), [(0, 1, 1, 1), (0, 1, 3, 5), (0.8, 1, 1, 1), (0.8, 4, 3, 5)]
)
def test_a_budget_holds_on_average(rho, sources, confirm, window):
    fitting = fitter(budget_hours=2, confirm=confirm, window=window)
    replays = (backtest(feed(s, 16_000, rho, sources), fitting, Timing(4100, 0, 0)) for s in range(60))
    per_hour = np.mean([scorecard(done)["alarms"]["false_alarms_per_hour"] for done in replays])
    assert 0.35 < per_hour < 0.57


def test_a_rolling_budget_follows_the_newest_rows():
    rows = feed(1, 40_000)
    rows.X[20_000:] *= 1.5
    future = 1.5 * feed(2, 360_100).X[100:]
    whole, rolling = (fitter(rolling, budget_hours=1).fit(rows) for rolling in (False, True))
    per_hour = [np.sum(s.calibration.score(future) > s.alarm.threshold) / 1000 for s in (whole, rolling)]
    assert per_hour[0] > 1.5
    assert 0.7 < per_hour[1] < 1.3


def test_a_flood_that_never_clears_does_not_pass_for_one_alarm():
    rows = feed(1, 20_000)
    rows.X[:100] += 8
    rows.X[-600:] += 3
    deployment = fitter(budget_hours=1).fit(rows)
    assert np.mean(deployment.calibration.score(rows.X[-600:]) > deployment.alarm.threshold) < 0.5


def test_a_budget_is_refused_with_the_data_that_it_needs(tmp_path):
    def calibrate(nontargets, status):
        rows = feed(1, nontargets + 100)
        file = write_csv(tmp_path / "log.csv", rows.X, rows.y, time=rows.t)
        return run("calibrate", file, "--out", tmp_path / "detector", "--budget", "8h", status=status).output

    assert "needs at least 8 hours of non-targets (2880 samples)" in calibrate(2879, status=1)
    assert "one false alarm in 8 h" in calibrate(2880, status=0)


def test_a_budget_needs_times_or_a_sample_rate(tmp_path):
    words = "backtest", write_csv(tmp_path / "log.csv", *simulate(1, 4000)), "--every", 0, "--budget", "1h"
    assert "--samples-per-second" in run(*words, status=1).output
    result = run_json(*words, "--samples-per-second", 0.01)
    assert result["nontarget_hours"] == pytest.approx(result["nontargets"] / 36)
    assert result["alarms"]["delay_s"] == 100 * result["alarms"]["delay_samples"]


@pytest.mark.parametrize(("prior", "miss_cost"), [(0.2, 1), (0.2, 10), (0.01, 5)])
def test_bayes_rule_is_served_as_asked_and_costs_the_least(prior, miss_cost):
    rows = Rows.of(*simulate(1, 200_000, separation=1.0))
    done = backtest(rows, fitter(prior=prior, miss_cost=miss_cost), Timing(20_000, 60_000, 0))
    threshold, y = math.log((1 - prior) / (prior * miss_cost)), done.rows.y
    np.testing.assert_array_equal(done.detected, done.score >= threshold)

    def cost(detected):
        return (1 - prior) * detected[~y].mean() + prior * miss_cost * (~detected[y]).mean()

    assert cost(done.detected) < min(cost(done.score > threshold + step) for step in (-0.7, 0.7))
    alarms = scorecard(done)["alarms"]
    assert alarms["achieved_pfa"] == pytest.approx(alarms["pfa"], rel=0.1)
    assert alarms["achieved_pd"] == pytest.approx(alarms["pd"], abs=0.02)
