import re
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdet.text import percent, when
from tests.reports.pages import T0, axis, cards, checked, points, rows_of, steps, text_of, ticks
from tests.support import run, run_json, simulate, write_csv

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def backtest(folder, X, y, *flags, timed=True):
    columns = {"time": T0 + 60 * np.arange(len(X))} if timed else {}
    file, out = write_csv(folder / "feed.csv", X, y, **columns), folder / "out.html"
    result = run_json("backtest", file, *flags, "--report", out)
    return result, cards(checked(out.read_text()))


def rows_at(lefts, result):
    return result["warmup"] + np.asarray(lefts) / 100 * (result["rows"] - result["warmup"])


def bars(card, result, index=0):
    """The row at which each ends, and its rate."""
    tops, rights = np.array(
        re.findall(r"V([\d.]+)H([\d.]+)", steps(card, "area nontarget solid", index)), float
    ).T
    return rows_at(rights[::2], result), axis(card, "y")(tops[::2])


def test_bursts_stay_where_they_were_and_no_level_is_above_a_looser_one(tmp_path):
    X, y = simulate(0, 8000)
    X[4000:4120] += 4
    X[6500:6620] += 4
    result, found = backtest(tmp_path, X, y, "--pfa", "10%,5%,2%,1%,0.5%,0.1%", "--every", 0, timed=False)
    plot = found["False alarms over time"]
    row, rate = bars(plot, result)
    near = (abs(row - 4090) < 120) | (abs(row - 6590) < 120)
    assert np.count_nonzero(rate[near] > 0.99) >= 2 and rate[~near].mean() < 0.02
    assert axis(plot, "x")(50) == pytest.approx(5000, abs=1)
    levels = [bars(found["False alarms at each level"], result, index)[1] for index in range(6)]
    assert (np.diff(levels, axis=0) <= 0).all() and levels[0].mean() > levels[-1].mean()
    assert rows_of(found["Asked against achieved"])[0][1] == percent(result["levels"][0]["achieved_pfa"])


@pytest.mark.parametrize("rule", [["--budget", "1h"], ["--alarm-pfa", "2%"]])
def test_the_bars_add_up_to_the_rate_at_the_threshold_that_alarms(tmp_path, rule):
    result, found = backtest(
        tmp_path, *simulate(0, 6000), "--pfa", "20%,10%,5%,2%,1%,0.5%", "--every", 0, *rule
    )
    plot, alarms = found["False alarms over time"], result["alarms"]
    tops, rights = np.array(re.findall(r"V([\d.]+)H([\d.]+)", steps(plot, "area nontarget solid")), float).T
    widths = np.diff(rights, prepend=0)[::2]
    assert np.average(axis(plot, "y")(tops[::2]), weights=widths) == pytest.approx(
        alarms["achieved_pfa"], rel=0.01
    )
    assert axis(plot, "y")(points(plot, "ink dashed")[0, 1]) == pytest.approx(alarms["pfa"], rel=0.01)


def test_recalibrations_are_marked_on_an_axis_of_dates(tmp_path):
    flags = "--pfa", "5%", "--warmup", 1000, "--every", 1000, "--timezone", "Asia/Tokyo"
    result, found = backtest(tmp_path, *simulate(0, 4000), *flags)
    plot = found["False alarms over time"]
    assert result["recalibrations"]["adopted"] == 2
    np.testing.assert_allclose(rows_at(points(plot, "notch good")[:, 0], result), [2000, 3000], atol=3)
    labels = ticks(plot, "x")
    assert len(labels) == 10
    for (left, day), (_, hour) in zip(labels[::2], labels[1::2], strict=True):
        read = datetime.fromisoformat(f"{day} {hour}").replace(tzinfo=ZoneInfo("Asia/Tokyo"))
        assert read.timestamp() == pytest.approx(T0 + 60 * rows_at(left, result), abs=60)
    data = text_of(found["Data and method"])
    assert "The first 1,000 rows, from 2026-01-01 09:00:00 to 2026-01-02 01:39:00." in data
    assert "The next 3,000 rows, from 2026-01-02 01:40:00 to 2026-01-04 03:39:00." in data


def test_it_does_not_claim_recalibrations_that_were_never_adopted(tmp_path):
    X, y = simulate(0, 3000)
    y[1000:] = False  # Faults labelled as normal.
    flags = "--pfa", "1%", "--warmup", 1000, "--every", 700
    result, found = backtest(tmp_path, X, y, *flags)
    plot = found["False alarms over time"]
    assert (result["recalibrations"]["adopted"], len(points(plot, "notch warn"))) == (0, 2)
    assert "new version" not in text_of(plot)
    for said in (text_of(found["Data and method"]), run("backtest", tmp_path / "feed.csv", *flags).output):
        assert "Never recalibrated: it tried every 700 rows" in said
    for more, words in (
        (["--labels", "none"], "Never recalibrated"),
        (["--labels", "verdicts"], "Gave verdicts"),
    ):
        said = text_of(backtest(tmp_path, X, y, *flags, *more)[1]["Data and method"])
        assert words in said and "every 700" not in said


def test_each_missed_event_is_listed_with_its_reason(tmp_path):
    X, y = simulate(0, 1500, separation=4.0)
    X[1000:], y[1000:] = 0, False
    for event, loud in (
        (slice(1100, 1110), 10),
        (slice(1113, 1120), 7),
        (slice(1200, 1230), 0),
        (slice(1300, 1305), 1),
    ):
        y[event], X[event][:loud] = True, 4
    result, found = backtest(
        tmp_path, X, y, "--pfa", "1%", "--warmup", 1000, "--every", 0, "--confirm", "2/3"
    )
    assert rows_of(found["Events missed: 3 of 4"]) == [
        [when(T0 + 60 * 1113, "UTC"), "7", "7", "An alarm was already open."],
        [when(T0 + 60 * 1200, "UTC"), "30", "0", "No sample was above the threshold."],
        [when(T0 + 60 * 1300, "UTC"), "5", "1", "Too few detections for the alarm rule."],
    ]
    marks = points(found["Detections over time"], "notch bad")[:, 0]
    np.testing.assert_allclose(rows_at(marks, result), [1113, 1200, 1300], atol=3)


@pytest.mark.parametrize("last", [[0], [1], [0, 0, 0], [1, 1, 1]])
def test_a_backtest_of_next_to_nothing_has_a_page(tmp_path, last):
    X, y = simulate(0, 500 + len(last))
    y[500:] = last
    found = backtest(tmp_path, X, y, "--warmup", 500)[1]
    assert f"On {last.count(0)} non-targets and {sum(last)} targets" in text_of(
        found["Asked against achieved"]
    )


def test_one_source_s_bars_end_where_its_rows_do(tmp_path):
    X, y = simulate(0, 9000)
    source = np.where((np.arange(9000) < 6000) & (np.arange(9000) % 2 == 0), "a", "b")
    X[5910:6000:2], y[5910:6000:2] = 5, False
    file = write_csv(tmp_path / "rows.csv", X, y, source=source)
    result = run_json("backtest", file, "--source", "a", "--every", 0, "--report", tmp_path / "page.html")
    plot = cards((tmp_path / "page.html").read_text())["False alarms over time"]
    tops, rights = np.array(re.findall(r"V([\d.]+)H([\d.]+)", steps(plot, "area nontarget solid")), float).T
    drawn = np.average(axis(plot, "y")(tops[::2]), weights=np.diff(rights, prepend=0)[::2])
    assert drawn == pytest.approx(result["alarms"]["achieved_pfa"], rel=0.02)


def test_a_blind_source_is_warned_of(tmp_path):
    (X, y), source = simulate(0, 6000), np.tile(["a", "b", "c"], 2000)
    X[(source == "b") & y & (np.arange(6000) > 1500)] -= 2
    file = write_csv(tmp_path / "rows.csv", X, y, source=source)
    run("backtest", file, "--every", 0, "--report", tmp_path / "page.html")
    assert 'Few targets were detected on "b":' in text_of(
        cards((tmp_path / "page.html").read_text())["Warnings and notes"]
    )
