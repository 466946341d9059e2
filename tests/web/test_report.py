import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdet
from streamdet.folder.layout import Folder
from streamdet.text import normal_range, percent
from streamdet.web import scales
from streamdet.web.backtest import backtest_page, moving_rate
from streamdet.web.calibration import calibration_page
from tests.support import FREE, Server, make_detector, run, run_json, simulate, write_csv
from tests.web.pages import AWKWARD, axis, cards, make_fleet, points, rows_of, text_of, write_fleet

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def report(detector, *flags):
    page = run("report", detector, "--out", "-", *flags).stdout
    assert len(page) < 60_000
    assert not re.search(r"\b(nan|inf|None)\b", page.partition("<body>")[2])
    return page


def saved(path, X, y, **options):
    streamdet.save(streamdet.calibrate(X, y, [0.05, 0.01], **options), path, X)
    return path


def test_the_roc_curve_read_off_its_axes_is_that_of_the_held_out_scores(detector):
    calibration = streamdet.load(make_detector(detector.with_name("weak"), separation=1.0))
    roc = cards(report(detector.with_name("weak")))["ROC curve"]
    x, y = axis(roc, "x", np.log10), axis(roc, "y")
    quiet, targets = (calibration.held_out[rows] for rows in (~calibration.labels, calibration.labels))
    curve = points(roc, "line nontarget curve")
    assert len(curve) > 100
    for left, top in curve[:-2]:
        threshold = np.sort(quiet)[::-1][round(10 ** x(left) * len(quiet))]
        assert y(top) == pytest.approx(np.mean(targets > threshold), abs=0.005)
    marks = [(10 ** x(float(c.get("cx"))), y(float(c.get("cy")))) for c in roc.iter("circle")]
    np.testing.assert_allclose(marks, [(level.pfa, level.pd) for level in calibration.levels], rtol=0.01)


def test_thresholds_and_levels_are_the_calibrations(detector):
    calibration, found = streamdet.load(detector), cards(report(detector))
    scores = found["Held-out scores"]
    lefts = [
        float(path.get("d")[1:].split()[0]) for path in scores.findall(".//path[@class='line ink dashed']")
    ]
    np.testing.assert_allclose(axis(scores, "x")(lefts), calibration.thresholds, atol=0.05)
    assert f"{calibration.targets} targets" in text_of(scores)
    for row, level in zip(rows_of(found["Levels"]), calibration.levels, strict=True):
        assert row[1:4] == [
            percent(level.pfa),
            " to ".join(map(percent, level.pfa_interval)),
            f"{level.threshold:.4g}",
        ]


def test_effects_do_not_depend_on_units(tmp_path):
    X, y = simulate(1, 2000)
    X[y] += [0.5, 0, -1, -3]
    plain, scaled = (
        [row[:3] for row in rows_of(cards(report(saved(tmp_path / name, X * units, y)))["Coefficients"])]
        for name, units in (("plain", 1), ("scaled", [1e9, 1e-9, 1, 1e3]))
    )
    assert plain == scaled
    assert [float(row[2]) > 0 for row in plain].count(False) == 1


def test_a_feature_that_moves_only_in_targets_has_an_effect(tmp_path):
    X, y = simulate(1, 2000, separation=0.0)
    X[:, 2] = y * np.random.default_rng(0).uniform(1, 2, len(y))
    page = report(saved(tmp_path / "d", X, y, features=list("abcd")))
    assert rows_of(cards(page)["Coefficients"])[0][0] == "c"


def test_a_narrow_range_far_from_zero_keeps_its_digits():
    assert normal_range(101_324.512, 101_326.049) == "101324.51 to 101326.05"
    assert normal_range(-2.71828, 31_415.9) == "-2.718 to 31420"


def test_a_one_class_calibration_shows_false_alarms_by_threshold(tmp_path):
    found = cards(report(saved(tmp_path / "d", *simulate(0, 1000, share=0), density="novelty")))
    assert "ROC curve" not in found and "Coefficients" not in found
    assert len(points(found["False alarms by threshold"], "line nontarget curve")) > 50


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
def test_wild_scores_leave_the_non_targets_visible(tmp_path, density):
    X, y = simulate(0, 2000)
    X[np.flatnonzero(y)[::40]] *= 1e6
    X[np.flatnonzero(~y)[5]] *= 1e3
    scores = cards(report(saved(tmp_path / "d", X, y, density=density)))["Held-out scores"]
    [area] = scores.findall(".//path[@class='area nontarget']")
    assert len(set(re.findall(r"V([\d.]+)", area.get("d")))) >= 4


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20), st.floats(-1e300, 1e300))
def test_any_scores_get_an_ordered_axis_with_distinct_ticks(scores, threshold):
    with warnings.catch_warnings(action="error"):
        scale = scales.scores(scores, scores, threshold)
        places = scale(sorted(scores))
    assert places.min() >= 0 and places.max() <= 1 and (np.diff(places) >= 0).all()
    assert scale.low < threshold < scale.high
    values, labels = zip(*scale.ticks, strict=True)
    assert len(set(labels)) == len(labels) >= 2
    assert (np.diff(scale(values)) > 0).all()


def test_a_thousand_features_give_a_small_page(tmp_path):
    page = report(saved(tmp_path / "d", *simulate(0, 300, d=1000)))
    assert len(rows_of(cards(page)["Coefficients: the 20 strongest of 1,000"])) == 20


def test_a_fleet_is_shown_whole_or_by_source(tmp_path):
    fleet = make_fleet(tmp_path / "fleet", {"sharp": 2.0, "dull": 0.5, "new": None})
    listed = [row[0] for row in rows_of(cards(report(fleet))["Sources, worst first"])]
    assert listed == [entry["source"] for entry in run_json("status", fleet)["sources"]]
    assert f"the worst {percent(streamdet.load(fleet, 'dull').levels[1].pd)}" in report(fleet)
    own = cards(report(fleet, "--source", "dull"))
    assert rows_of(own["Levels"])[1][4] == percent(streamdet.load(fleet, "dull").levels[1].pd)
    assert "the fleet's detection probability" in text_of(
        cards(report(fleet, "--source", "new"))["ROC curve"]
    )
    assert 'no source "nobody"' in run("report", fleet, "--source", "nobody", "--out", "-", status=1).output

    version, status = Folder(fleet).version(), run_json("status", fleet)
    many = version.deployments | {f"pump {i}": version.deployments["sharp"] for i in range(997)}
    status["calibration"]["version"] += 1
    page = calibration_page(replace(version, deployments=many), status, "fleet", 0.0)
    assert rows_of(cards(page)["Sources, worst first: 50 of 1,000"])[0][0] == "dull"
    assert len(page) < 60_000


def test_live_figures_are_shown_only_for_the_version_that_serves(server):
    client = server.client
    X, _ = simulate(5, 1000, shift=1.0)
    t = 1.7e9 + np.arange(len(X))
    levels = client.score(X, t=t).level
    client.label_interval(t[0], t[-1], 0)
    first = rows_of(cards(report(server.path))["Asked against achieved"])[0]
    assert (first[1], first[3]) == (percent(np.mean(levels > 0)), "too high")
    client.recalibrate(force=True)
    earlier = report(server.path, "--version", 1)
    assert "This is version 1; 2 is the newest" in earlier and "Asked against achieved" not in earlier
    assert "no version 9" in run("report", server.path, "--version", 9, "--out", "-", status=1).output


def test_a_key_file_serves_for_the_folder(detector, tmp_path):
    key = tmp_path / "viewer.key"
    run(
        "keys",
        "create",
        detector,
        "first",
        "--role",
        "send",
        "--host",
        "127.0.0.1",
        "--out",
        tmp_path / "first.key",
    )
    with Server(detector, "--control", FREE, "--http", "0"):
        run("keys", "create", detector, "viewer", "--role", "read", "--host", "127.0.0.1", "--out", key)
        assert rows_of(cards(report(key))["Levels"]) == rows_of(cards(report(detector))["Levels"])


def test_the_file_goes_where_it_says(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "streamdet-report.html" in run("report", detector).stdout
    assert "ROC curve" in cards((tmp_path / "streamdet-report.html").read_text())
    assert "nowhere" in run("report", detector, "--out", "nowhere/r.html", status=1).output


def test_the_moving_rate_matches_counting():
    rng = np.random.default_rng(0)
    totals = rng.integers(0, 3, 50) * 10
    hits = rng.binomial(totals, 0.3)
    spans = [slice(max(i - 2, 0), i + 3) for i in range(50)]
    slow = [
        hits[s].sum() / totals[s].sum() if total else np.nan for s, total in zip(spans, totals, strict=True)
    ]
    np.testing.assert_allclose(moving_rate(hits.tolist(), totals.tolist(), 4 * totals.mean()), slow)


def test_a_backtest_shows_when_the_rate_was_lost(tmp_path):
    X, y = simulate(0, 8000)
    X[5000:] += 1.5
    file, out = write_csv(tmp_path / "feed.csv", X, y), tmp_path / "out.html"
    result = run_json("backtest", file, "--pfa", "5%", "--every", 0, "--report", out)
    found = cards(out.read_text())
    plot = found["False alarms over time"]
    left, top = points(plot, "line series0 curve").T
    row, rate = axis(plot, "x")(left), 10 ** axis(plot, "y", np.log10)(top)
    assert 0.03 < rate[row < 4800].mean() < 0.07 and rate[row > 5200].min() > 0.5
    assert rows_of(found["Asked against achieved"])[0][1] == percent(result["levels"][0]["achieved_pfa"])


@pytest.mark.parametrize("last", [[0], [1], [0, 0, 0], [1, 1, 1]])
def test_a_backtest_of_next_to_nothing_has_a_page(tmp_path, last):
    X, y = simulate(0, 500 + len(last))
    y[500:] = last
    result = run_json("backtest", write_csv(tmp_path / "feed.csv", X, y), "--warmup", 500)
    found = cards(backtest_page(result, streamdet.calibrate(X, y), "short"))
    assert f"On {last.count(0)} non-targets and {sum(last)} targets" in text_of(
        found["Asked against achieved"]
    )


def test_in_a_browser_reports_load_nothing_and_names_stay_text(browser, tmp_path):
    sources, out = dict.fromkeys(AWKWARD, 1.0), tmp_path / "out.html"
    fleet = make_fleet(tmp_path / "<b>fleet", sources, list(AWKWARD), n=400)
    backtest = ["backtest", *write_fleet(tmp_path / "<b>.csv", sources, list(AWKWARD)), "--every", 0]
    for words in (
        ["report", fleet, "--out"],
        ["report", fleet, "--source", "=1+1", "--out"],
        [*backtest, "--report"],
    ):
        run(*words, out)
        browser.open(out.as_uri())
        assert set(browser.texts(".name")) == set(AWKWARD.values())
        assert "<b>" in browser.texts("h1")[0]
        assert browser.texts("script, img") == [] and "\x1b" not in out.read_text()
        assert browser.value("performance.getEntriesByType('resource').length") == 0
        assert browser.value("getComputedStyle(document.querySelector('.curve')).fill") == "none"
        assert browser.complaints() == []
