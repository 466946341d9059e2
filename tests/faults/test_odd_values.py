"""One odd value or column must not ruin a fit."""

import numpy as np
import pytest

import streamdet
from tests.support import FEATURES, Server, run, run_json, simulate, write_csv

T0 = 1.7e9
FRESH, TRUTH = simulate(99, 40_000)


def rates(calibration, X=FRESH):
    detected = calibration.score(X) > calibration.threshold(0.01)
    return detected[~TRUTH].mean(), detected[TRUTH].mean()


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
@pytest.mark.parametrize(("value", "rows"), [(-9999, [5]), (65535, [5, 6, 900]), (1e30, [2]), (-80, [7])])
@pytest.mark.parametrize("target", [False, True])
def test_wild_values_cost_nothing_and_are_named(density, value, rows, target):
    X, y = simulate(1, 1500)
    y[rows] = target
    clean = streamdet.calibrate(np.delete(X, rows, axis=0), np.delete(y, rows), 0.01, density=density)
    X[rows, :2] = value
    calibration = streamdet.calibrate(X, y, 0.01, density=density)
    assert rates(calibration) == pytest.approx(rates(clean), abs=1e-3)
    assert f"{value:g}" in calibration.notes[0]
    assert f"index {rows[0]}" in calibration.notes[0]


def test_the_command_names_the_line_of_a_wild_value_in_a_small_file(tmp_path):
    X, y = simulate(1, 24, share=0.3, separation=4)
    X[np.argmin(y)] = -9999
    made = run_json("calibrate", write_csv(tmp_path / "a.csv", X, y), "--out", tmp_path / "d", "--pfa", "10%")
    assert made["levels"][0]["pd"] == 1
    assert f"line {np.argmin(y) + 2}" in made["notes"][0]


def test_glitches_that_keep_coming_count_as_the_false_alarms_that_they_are():
    def spiky(X, seed):
        rng = np.random.default_rng(seed)
        return X + (rng.random((len(X), 1)) < 0.006) * rng.uniform(1e3, 1e4, (len(X), 1))

    X, y = simulate(1, 20_000)
    pfa, pd = rates(streamdet.calibrate(spiky(X, 7), y, 0.01), spiky(FRESH, 8))
    assert 0.007 < pfa < 0.013
    assert pd > 0.88


@pytest.mark.parametrize("draw", ["lognormal", "exponential", "poisson"])
def test_a_heavy_tail_or_a_telling_extreme_is_no_glitch(draw):
    X, y = getattr(np.random.default_rng(0), draw)(size=(5000, 4)) + 0.0, np.arange(5000) % 5 == 0
    X[::10, 0] = -9999  # Half of the targets, and none of the others.
    assert streamdet.calibrate(X, y).notes == ()


@pytest.mark.parametrize("code", [-200.0, -999.9, 9999.0])
def test_a_loggers_code_for_no_reading_is_missing_in_the_fit_and_in_service(tmp_path, code):
    def logged(X, seed):
        return np.where(np.random.default_rng(seed).random(X.shape) < 1 / 7, code, 50 + 3 * X)

    X, y = simulate(1, 6000)
    file = write_csv(tmp_path / "a.csv", logged(X, 7), y)
    notes = " ".join(run_json("calibrate", file, "--out", tmp_path / "d", "--pfa", "1%")["notes"])
    assert f"{code:g}" in notes
    assert "--missing" in notes
    with Server(tmp_path / "d") as server:
        for _ in range(2):
            level = server.client.score((fresh := logged(FRESH, 2)).astype(np.float32)).level
            assert ((level < 0) == (fresh == code).any(axis=1)).all()
            assert level[~TRUTH & (level >= 0)].mean() < 0.016
            assert level[TRUTH & (level >= 0)].mean() > 0.9
            assert server.client.recalibrate()["adopted"]


def test_a_number_that_the_settings_call_missing_is_missing_on_a_live_feed_too(tmp_path):
    run(
        "calibrate",
        write_csv(tmp_path / "a.csv", *simulate(1, 500)),
        "--out",
        tmp_path / "d",
        "--missing",
        "85",
    )
    with Server(tmp_path / "d") as server:
        assert server.client.score([[85, 0, 0, 0], [84, 0, 0, 0]]).level.tolist() == [-1, 3]


@pytest.mark.parametrize("source", ["own", "borrower"])
def test_one_wild_value_in_a_fleets_labels_costs_no_source_anything(tmp_path, source):
    X, y = simulate(1, 6000)
    names = np.array(["own", "borrower", "other"]).repeat(2000)
    X[y & (names == "borrower")] -= 2
    y &= names != "borrower"
    run(
        "calibrate",
        write_csv(tmp_path / "a.csv", X, y, source=names),
        "--out",
        tmp_path / "d",
        "--per-source",
    )
    more = simulate(2, 200, share=0)[0]
    more[7, 0] = 1e6
    run(
        "label", tmp_path / "d", write_csv(tmp_path / "b.csv", more), "--as", "non-target", "--source", source
    )
    assert "0 held back" in run_json("recalibrate", tmp_path / "d")["reason"]
    for name in ("own", "borrower", "stranger"):
        assert rates(streamdet.load(tmp_path / "d", name))[1] > 0.92


@pytest.mark.parametrize("density", ["lda", "qda", "novelty", "mixture"])
@pytest.mark.parametrize(("n", "odd"), [(24, 1), (2000, 1), (2000, 6)])
def test_a_set_point_that_hardly_ever_moved_does_not_decide_the_score(density, n, odd):
    X, y = simulate(1, n, share=0.4)
    X[:, 3] = 0.3
    X[np.flatnonzero(~y)[:odd], 3] = 0.3001
    calibration = streamdet.calibrate(X, y, 0.1, density=density, features=FEATURES)
    at = [
        calibration.detect(np.c_[FRESH[:2000, :3], np.full(2000, value)], 0.1)
        for value in (0.3, 0.299, 0.301)
    ]
    assert at[0].tolist() == at[1].tolist() == at[2].tolist()
