import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdet
from streamdet.folder.layout import Folder
from streamdet.model.browsing import AlarmFilter
from streamdet.reports import scales
from streamdet.reports.calibration import calibration_page
from streamdet.text import normal_range, percent, printable, quoted
from tests.hosted import hosted
from tests.reports.pages import (
    T0,
    axis,
    cards,
    dots,
    make_fleet,
    points,
    report,
    rows_of,
    text_of,
    write_fleet,
)
from tests.support import FREE, Server, edit_settings, make_detector, run, run_json, simulate, write_csv

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def saved(path, X, y, **options):
    streamdet.save(streamdet.calibrate(X, y, [0.05, 0.01], **options), path, X)
    return path


def test_the_roc_curve_read_off_its_axes_is_that_of_the_held_out_scores(detector):
    calibration = streamdet.load(make_detector(detector.with_name("weak"), separation=1.0))
    roc = cards(report(detector.with_name("weak")))["ROC curve"]
    x, y = axis(roc, "x", np.log10), axis(roc, "y")
    quiet, targets = (calibration.held_out[rows] for rows in (~calibration.labels, calibration.labels))
    curve = points(roc, "nontarget curve")
    assert len(curve) > 100
    for left, top in curve[:-2]:
        threshold = np.sort(quiet)[::-1][round(10 ** x(left) * len(quiet))]
        assert y(top) == pytest.approx(np.mean(targets > threshold), abs=0.005)
    marks = [(10 ** x(left), y(top)) for left, top in dots(roc, "ink point")]
    np.testing.assert_allclose(marks, [(level.pfa, level.pd) for level in calibration.levels], rtol=0.01)


def test_thresholds_and_levels_are_the_calibrations(detector):
    calibration, found = streamdet.load(detector), cards(report(detector))
    scores = found["Held-out scores"]
    lefts = [points(scores, "ink dashed", index)[0, 0] for index in range(len(calibration.levels))]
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
        [row[:2] for row in rows_of(cards(report(saved(tmp_path / name, X * units, y)))["Coefficients"])]
        for name, units in (("plain", 1), ("scaled", [1e9, 1e-9, 1, 1e3]))
    )
    assert plain == scaled
    assert [float(row[1]) > 0 for row in plain].count(False) == 1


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
    assert len(points(found["False alarms by threshold"], "nontarget curve")) > 50


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
def test_wild_scores_leave_the_non_targets_visible(tmp_path, density):
    X, y = simulate(0, 2000)
    X[np.flatnonzero(y)[::40]] *= 1e6
    X[np.flatnonzero(~y)[5]] *= 1e3
    scores = cards(report(saved(tmp_path / "d", X, y, density=density)))["Held-out scores"]
    [area] = scores.findall(".//figure//path[@class='area nontarget']")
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
    fleet = make_fleet(tmp_path / "fleet", {"bright": 2.0, "dull": 0.5, "new": None})
    listed = [row[0] for row in rows_of(cards(report(fleet))["All 3 sources, worst first"])]
    assert listed == [entry["source"] for entry in run_json("status", fleet)["sources"]]
    assert f"the worst {percent(streamdet.load(fleet, 'dull').levels[1].pd)}" in report(fleet)
    own = cards(report(fleet, "--source", "dull"))
    assert rows_of(own["Levels"])[1][4] == percent(streamdet.load(fleet, "dull").levels[1].pd)
    assert "the fleet's detection rate" in text_of(cards(report(fleet, "--source", "new"))["ROC curve"])
    assert 'no source "nobody"' in run("report", fleet, "--source", "nobody", "--out", "-", status=1).output

    version, status = Folder(fleet).version(), run_json("status", fleet)
    many = version.deployments | {f"pump {i}": version.deployments["bright"] for i in range(997)}
    status["calibration"]["version"] += 1
    page = calibration_page(replace(version, deployments=many), status, None, "fleet", 0.0)
    assert rows_of(cards(page)["All 1,000 sources, worst first"])[0][0] == "dull"
    assert len(page) < 300_000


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
        found = cards(report(key))
        assert rows_of(found["Levels"]) == rows_of(cards(report(detector))["Levels"])
        assert "3,000 labelled rows. For their period" in text_of(found["Data and method"])


def test_the_file_goes_where_it_says(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "streamdet-report.html" in run("report", detector).stdout
    assert "ROC curve" in cards((tmp_path / "streamdet-report.html").read_text())
    assert "nowhere" in run("report", detector, "--out", "nowhere/r.html", status=1).output


def test_every_source_is_listed_and_a_list_by_name_says_so(tmp_path):
    far = {f"pump {i:02}": 0.1 if i == 59 else 1.5 for i in range(60)}
    file, *flags = write_fleet(tmp_path / "fleet.csv", far, n=200)
    run("calibrate", file, *flags, "--pfa", "5%", "--out", tmp_path / "own")
    found = cards(report(tmp_path / "own"))
    sources = found["All 60 sources, worst first"]
    listed = [row[0] for row in rows_of(sources)]
    assert (listed[0], sorted(listed)) == ("pump 59", list(far))
    header = [text_of(heading) for heading in sources.iter("th")]
    assert "messages lost" in header and "missed" not in header
    assert "not missed faults" in text_of(found["Terms"])

    run("calibrate", file, "--source-column", "source", "--out", tmp_path / "shared")
    assert [row[0] for row in rows_of(cards(report(tmp_path / "shared"))["All 60 sources, by name"])] == list(
        far
    )


@pytest.mark.parametrize("density", ["lda", "novelty"])
@pytest.mark.parametrize("rule", [["--budget", "6h"], ["--alarm-pfa", "2%"]])
def test_the_threshold_that_alarms_is_on_both_plots(tmp_path, rule, density):
    X, y = simulate(0, 3000, share=0.2 * (density == "lda"), separation=1.0)
    file = write_csv(tmp_path / "rows.csv", X, y if y.any() else None, time=T0 + 60 * np.arange(3000))
    flags = "--pfa", "20%,10%,5%,2%,1%,0.5%", *rule, *([] if y.any() else ["--no-label"])
    alarms = run_json("calibrate", file, *flags, "--out", tmp_path / "d")["alarms"]
    found = cards(report(tmp_path / "d"))
    scores = found["Held-out scores"]
    left = points(scores, "alarm curve")[0, 0]
    assert percent(alarms["pfa"]) == text_of(scores.find(".//text[@class='label alarm curve']"))
    if y.any():
        assert axis(scores, "x")(left) == pytest.approx(alarms["threshold"], abs=0.02)
        [(left, top)] = dots(roc := found["ROC curve"], "alarm point")
        read = 10 ** axis(roc, "x", np.log10)(left), axis(roc, "y")(top)
        assert read == pytest.approx((alarms["pfa"], alarms["pd"]), rel=0.01)
    else:
        [(same, top)] = dots(tail := found["False alarms by threshold"], "alarm point")
        assert (same, 10 ** axis(tail, "y", np.log10)(top)) == pytest.approx((left, alarms["pfa"]), rel=0.01)
    assert ("Alarms use none of these levels" in text_of(found["Levels"])) == ("--budget" in rule)


def test_each_version_gives_the_period_of_its_own_rows_and_defines_its_terms(tmp_path):
    file = write_csv(tmp_path / "rows.csv", *simulate(0, 1440), time=T0 + 60 * np.arange(1440))
    run("calibrate", file, "--out", path := tmp_path / "d", "--timezone", "Europe/Oslo")
    with streamdet.open(path) as detector:
        detector.label(*simulate(1, 1440), t=T0 + 60 * np.arange(1440, 2880), id="second day")
        first = "1,440 labelled rows, from 2026-01-01 01:00:00 to 2026-01-02 00:59:00."
        assert detector.recalibrate()["adopted"]
        detector.withdraw("second day")
    assert first in text_of(cards(report(path, "--version", 1))["Data and method"])
    found = cards(page := report(path, "--version", 2))
    assert "2,880 labelled rows, from 2026-01-01 01:00:00 to 2026-01-03 00:59:00." in text_of(
        found["Data and method"]
    )
    assert "Times are Europe/Oslo" in page
    assert {"P_FA", "P_D", "Kept", "Uncertain", "Too high"} <= set(map(text_of, found["Terms"].iter("dt")))


def test_rows_that_the_buffer_could_not_hold_are_not_given_a_period(tmp_path):
    file = write_csv(tmp_path / "rows.csv", simulate(0, 2880, share=0)[0], time=T0 + 60 * np.arange(2880))
    (config := tmp_path / "config.toml").write_text("[buffer]\nrows = 1440\n")
    run("calibrate", file, "--no-label", "--config", config, "--out", tmp_path / "d")
    assert "2,880 labelled rows. The detector has kept 1,440 of them, from 2026-01-02 00:00:00" in text_of(
        cards(report(tmp_path / "d"))["Data and method"]
    )


def test_the_warnings_that_calibrate_prints_are_in_the_report(tmp_path):
    X, y = simulate(0, 4000, separation=0.1)
    drifting = X + 4 * (np.arange(4000) > 2000)[:, None] * [1, 1, 1, 0]
    drifting[:2000][y[:2000]] += 1
    gappy = np.where(np.arange(4000)[:, None] == 7, np.nan, X)
    for name, rows, expected in (
        ("drifting", drifting, ["The rate did not hold"]),
        ("gappy", gappy, ["Left out 1 row", "Alarms would detect only"]),
    ):
        said = run("calibrate", write_csv(tmp_path / "rows.csv", rows, y), "--out", tmp_path / name).output
        shown = list(map(text_of, cards(report(tmp_path / name))["Warnings and notes"].iter("li")))
        for warning in expected:
            [line] = [line for line in said.splitlines() if line.startswith(warning)]
            assert line in shown
        assert not any(line.startswith(("Features:", "Taken as")) for line in shown)


def test_the_terminal_gives_names_whole_and_as_they_are_spelt(tmp_path):
    names = [
        f"North\N{NO-BREAK SPACE}water works, hall 2, cooling circuit, the feed pump number {i}"
        for i in "123"
    ]
    fleet = make_fleet(tmp_path / "fleet", dict.fromkeys(names, 1.0), n=300)
    for shown in (run("status", fleet).output, report(fleet), quoted(names)):
        assert all(name in shown for name in names)
    assert printable("a\u202fb\u200cc \x1b\u202e\u2028") == "a\u202fb\u200cc \\x1b\\u202e\\u2028"


def test_a_fleet_s_figures_are_those_that_serve_with_their_lifts(tmp_path):
    with hosted(fleet := make_fleet(tmp_path / "fleet", {"a": 2, "b": 2, "c": 2})) as host:
        for seed in range(25):
            X = simulate(10 + seed, 200, 0)[0]
            X[::20] += 3.5
            host.feed(X, ("a",))
            for own in host.detector.browsing.alarms(AlarmFilter(verdict="none", open=False), 1000)["alarms"]:
                host.verdict(own["raised"]["id"], False)
            if lift := host.detector.version.lift_summary("a"):
                break
        number = host.detector.version.number
        host.recalibrate("b", force=True)
    assert lift["pd"] < lift["pd_without"] - 0.01
    page = run("report", fleet, "--out", "-", "--version", number).stdout
    assert f"the worst {percent(lift['pd'])}" in page and "lift" in page


def test_an_earlier_version_may_have_had_more_levels(detector):
    edit_settings(detector, calibration={"pfa": [0.01]})
    run("recalibrate", detector, "--force")
    assert "This is version 1" in run("report", detector, "--out", "-", "--version", 1).stdout
