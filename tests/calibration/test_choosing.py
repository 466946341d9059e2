import tomllib

import numpy as np
import pytest

import streamdet
from tests.calibration.test_memory import creeping
from tests.support import edit_settings, faults, run, run_json, simulate, write_csv

T0 = 1.7e9


@pytest.fixture(autouse=True)
def built_in_only(monkeypatch):
    """The plugins would take most of the time. tests/plugins/test_compare.py walks with them."""
    entries = list(map(streamdet.densities.registry.find, ("lda", "qda", "novelty")))
    monkeypatch.setattr("streamdet.densities.registry.installed", lambda: (entries, []))


def noisier(seed, n):
    X, y = simulate(seed, n, separation=0)
    return X * (1 + 3 * y[:, None]), y


def lasting(seed, n):
    X, names = faults(seed, n, run=100, size=1.5, kinds=("leak",))
    return X, names != "ok"


@pytest.mark.parametrize(
    ("make", "timed", "chosen"),
    [
        (simulate, True, ("lda", 0)),
        (noisier, True, ("qda", 0)),
        (lasting, True, ("lda", 8)),
        (lasting, False, ("lda", 0)),
    ],
)
def test_it_takes_the_simplest_choice_that_detects_about_as_much_as_any(make, timed, chosen):
    calibration = streamdet.calibrate(*make(0, 8000), auto=True, t=np.arange(8000) if timed else None)
    assert (calibration.density, calibration.memory, calibration.unfamiliar) == (*chosen, False)


def test_without_targets_it_adds_memory_only_to_keep_the_rate():
    for make, memory in ((faults, 0), (creeping, 8)):
        assert streamdet.calibrate(make(0, 8000, share=0)[0], auto=True, t=np.arange(8000)).memory == memory


@pytest.mark.parametrize("times", ["none", "true", "row numbers"])
def test_on_a_file_sorted_by_class_it_claims_no_more_than_new_rows_bear_out(times):
    X, y = simulate(0, 8000, separation=0.8)
    order = y.argsort(kind="stable")
    t = {"none": None, "true": order, "row numbers": np.arange(8000)}[times]
    calibration, (X, y) = (
        streamdet.calibrate(X[order], y[order], 0.01, auto=True, t=t),
        simulate(1, 50_000, separation=0.8),
    )
    assert calibration.memory == 0
    assert calibration.levels[0].pd < calibration.detect(X)[y].mean() + 0.05


def test_the_command_shows_the_comparison_and_writes_its_choice_and_compare_agrees(tmp_path):
    file = write_csv(tmp_path / "a.csv", *lasting(0, 8000), time=T0 + np.arange(8000))
    shown = run("calibrate", file, "--out", tmp_path / "d", "--auto").output
    settings = tomllib.loads((tmp_path / "d" / "streamdet.toml").read_text())["calibration"]
    assert (settings["memory"], settings.get("auto", False)) == (8, False)
    table = shown[shown.index("Walking forward") : shown.index("Chose --density lda --memory 8.")]
    assert table in run("compare", file, "--density", "lda,qda,novelty").output
    assert run_json("backtest", file, "--auto", "--warmup", "60%", "--every", 0)["calibration"]["memory"] == 8


def test_what_is_given_beside_it_stands(tmp_path):
    file = write_csv(tmp_path / "a.csv", *noisier(0, 4000), time=T0 + np.arange(4000))
    made = run_json("calibrate", file, "--out", tmp_path / "d", "--auto", "--density", "lda", "--memory", 1)
    assert (made["density"], made["memory"], made["unfamiliar"]) == ("lda", 1, True)


def test_it_chooses_no_memory_that_a_level_or_a_source_has_too_few_rows_for(tmp_path):
    X, y = lasting(0, 2000)
    assert streamdet.calibrate(X, y, [0.01, 0.001], auto=True, t=np.arange(2000)).memory == 0
    X, y = lasting(0, 8400)
    file = write_csv(
        tmp_path / "a.csv",
        X + np.arange(8400)[:, None] // 700,
        y,
        time=T0 + np.arange(8400),
        source=np.arange(8400) // 700,
    )
    made = run_json("calibrate", file, "--out", tmp_path / "d", "--auto", "--per-source")
    assert made["memory"] == 8
    assert "fleet" not in [entry["served_by"] for entry in made["sources"]]


def test_as_a_setting_it_chooses_at_the_next_recalibration_and_keeps_to_that(tmp_path):
    X, y = noisier(0, 4000)
    streamdet.save(streamdet.calibrate(X, y), tmp_path / "d", X)
    edit_settings(tmp_path / "d", calibration={"auto": True})
    with streamdet.open(tmp_path / "d") as detector:
        assert detector.status()["calibration"]["density"] == "qda"
        detector.label(*noisier(1, 500))
        assert detector.recalibrate()["calibration"]["density"] == "qda"
        assert detector.status()["troubles"] == []


def advice(tmp_path, X, y, *flags):
    file = write_csv(tmp_path / "a.csv", X, y, time=T0 + np.arange(len(X)))
    return run_json("calibrate", file, "--out", tmp_path / "d", *flags)["advice"]


@pytest.mark.parametrize(
    ("make", "better"), [(noisier, "--density qda would"), (lasting, "--memory 8 would")]
)
def test_a_plain_calibration_names_a_choice_that_would_miss_far_fewer(tmp_path, make, better):
    [line] = advice(tmp_path, *make(0, 8000))
    assert better in line


def test_it_says_when_the_rate_did_not_hold_and_what_wanders(tmp_path):
    [line] = advice(tmp_path, creeping(0, 8000, share=0)[0], None, "--no-label", "--features", "a,b,c,d")
    assert "did not hold" in line
    assert 'wander: "d".' in line


@pytest.mark.parametrize("seed", range(5))
def test_it_says_neither_of_a_steady_feed_that_suits_it(tmp_path, seed):
    assert advice(tmp_path, *simulate(seed, 3000, separation=1.2)) == []
