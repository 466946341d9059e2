"""No figure says that all is well when it is not, and no sender's clock keeps labels out."""

import numpy as np
import pytest

import streamdet
from tests.faults.hosts import running
from tests.support import (
    LOUD,
    edit_settings,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)

T0 = 1.7e9


def serve_and_label(client, X, y, source="", start=T0):
    t = start + np.arange(len(X))
    client.score(X, source, t)
    return client.label(X, y, source, t)


@pytest.mark.parametrize(("start", "source"), [(0.0, "a"), (T0 - 3600, "slow")], ids=["reset", "slow"])
def test_no_senders_clock_keeps_newer_labels_out(detector, start, source):
    edit_settings(detector, buffer={"rows": 2000})
    run("recalibrate", detector)
    with running(detector) as client:
        serve_and_label(client, *simulate(1, 12_000), "a")
        serve_and_label(client, *simulate(2, 3000, shift=0.5), source, start)
        assert client.status()["live"][1]["achieved_pfa"] > 0.05
        assert client.recalibrate()["adopted"]
    assert streamdet.load(detector).detect(simulate(3, 20_000, share=0, shift=0.5)[0]).mean() < 0.02


def test_rows_that_were_never_served_enter_the_buffer_and_take_their_place_by_time(client):
    X, y = simulate(1, 200)
    client.label(X[100:], y[100:], "a", T0 + np.arange(100, 200))
    client.label(X[:100], y[:100], "a", T0 + np.arange(100))
    assert client.buffer("a").X.tolist() == X.tolist()


def test_an_interval_means_the_newest_time_that_a_clock_showed_it(client):
    X = simulate(1, 200, share=0)[0]
    client.score(X, "a", np.arange(200) % 100)
    assert "set back" in client.label_interval(10, 59, 0, "a").message
    assert client.buffer("a").X.tolist() == X[110:160].tolist()


def test_a_receipt_says_which_part_of_an_interval_matched(client):
    client.score(simulate(1, 840)[0], t=1_700_002_800 + 2760 + np.arange(840))
    message = client.label_interval(1_700_002_800, 1_700_002_800 + 3599, 0).message
    assert "only from 2023-11-14 23:46:00" in message


def test_an_alarm_that_never_clears_catches_nothing_and_keeps_no_budget(tmp_path):
    X, y = simulate(1, 8000, share=0)[0], np.arange(8000) % 400 >= 380
    X[y] += 3
    X[2000:] += 2.5
    file = write_csv(tmp_path / "a.csv", X, y, time=T0 + 10 * np.arange(8000))
    alarms = run_json("backtest", file, "--every", 0, "--budget", "2h")["alarms"]
    assert alarms["time_in_alarm"] > 0.99
    assert (alarms["events"], alarms["events_caught"], alarms["within_budget"]) == (15, 0, False)


def test_a_budget_is_not_kept_by_never_clearing(tmp_path):
    X, y = simulate(1, 20_000, share=0.05)
    flags = "--budget", "1h", "--samples-per-second", 1, "--clear", 300
    made = run_json("calibrate", write_csv(tmp_path / "a.csv", X, y), "--out", tmp_path / "d", *flags)
    assert made["alarms"]["pfa"] < 0.001


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_live_figures_do_not_depend_on_the_order_of_a_replay(detector, client, order):
    false_alarms = 0
    for source in order:
        X = simulate(ord(source), 7000, share=0, shift=0.35 * (source == "a"))[0]
        serve_and_label(client, X, 0, source)
        false_alarms += streamdet.load(detector).detect(X).mean() / 3
    live = client.status()["live"][1]
    assert live["achieved_pfa"] == live["feed_rate"] == pytest.approx(false_alarms, rel=0.15)


def test_figures_name_their_version_and_do_not_outlive_it(server):
    client = server.client

    def level():
        return client.status()["live"][1]

    serve_and_label(client, *simulate(1, 8000, shift=-0.03))
    assert (level()["verdict"], level()["versions"], client.status()["advice"]) == ("kept", [1, 1], [])
    assert 0 <= level()["age_s"] < 60
    X, y = simulate(2, 6000, shift=1.0)
    client.score(X, t=T0 + 10_000 + np.arange(6000))
    assert level()["verdict"] == "outdated"
    assert "far more than expected" in " ".join(client.status()["advice"])
    assert eventually(lambda: server.events("feed_rate"))[0]["source"] == ""
    client.label(X, y)
    assert level()["verdict"] == "too high"
    client.recalibrate()
    assert (level()["verdict"], level()["feed_rate"]) == ("outdated", None)
    serve_and_label(client, *simulate(3, 3000, shift=1.0), start=T0 + 20_000)
    assert level()["versions"] == [2, 2]
    assert level()["achieved_pfa"] < 0.02


@pytest.mark.parametrize(
    ("shift", "share", "words"), [(-1.2, 0.2, "far lower"), (-0.6, 0, "far lower"), (0.6, 0, "far more")]
)
def test_a_feed_that_has_moved_either_way_gets_advice(client, shift, share, words):
    client.score(simulate(1, 8000, share, shift)[0])
    assert words in " ".join(client.status()["advice"])


@pytest.mark.parametrize("share", [0, 0.3])
def test_fewer_or_more_faults_than_before_get_none(client, share):
    client.score(simulate(1, 8000, share)[0])
    assert not {"flooding", "quiet"} & {trouble["kind"] for trouble in client.status()["troubles"]}


def test_sources_are_ranked_by_harm_and_each_has_its_own_open_alarms(client):
    for number in range(30):
        serve_and_label(client, *simulate(number, 100), f"fine {number}")
        client.score([[-2.0] * 4] * 10, f"fine {number}")
    serve_and_label(client, *simulate(50, 300, separation=0), "blind")
    serve_and_label(client, simulate(51, 100, share=0, shift=1.4)[0], 0, "flooding")
    client.score(simulate(52, 300, share=0)[0] + [1, -1, 0, 0], "drifting")
    for source in ("blind", "flooding", "drifting"):
        client.score([[-2.0] * 4] * 10, source)
    client.score(LOUD, "alarming")
    eventually(lambda: [alarm["source"] for alarm in client.status()["open_alarms"]] == ["alarming"])
    assert [entry["source"] for entry in client.status()["sources"][:3]] == ["blind", "flooding", "alarming"]
    assert [client.status(source)["open_alarm_count"] for source in ("blind", "alarming")] == [0, 1]


@pytest.mark.parametrize("later", [False, True])
def test_a_borrower_that_misses_its_own_targets_says_so(tmp_path, later):
    (X, y), odd = simulate(1, 2000), simulate(2, 2040, share=0)[0]
    odd[2000:, :2] += [4, -4]
    rows = np.vstack([X, odd]), np.r_[y, np.arange(2040) >= 2000], np.repeat(["own", "odd"], [2000, 2040])
    first = slice(4000 if later else None)
    file = write_csv(tmp_path / "a.csv", rows[0][first], rows[1][first], source=rows[2][first])
    run("calibrate", file, "--out", tmp_path / "d", "--per-source", "--pfa", "1%")
    if later:
        run("label", tmp_path / "d", write_csv(file, odd[2000:]), "--as", "target", "--source", "odd")
        run("recalibrate", tmp_path / "d")
    status = run_json("status", tmp_path / "d", "--source", "odd")
    assert status["calibration"]["levels"][0]["pd"] == status["alarms"]["pd"] < 0.1
    assert "of its own 40 targets" in " ".join(status["advice"])


@pytest.mark.parametrize(
    ("fault", "causes", "least"),
    [(4, {51, 9}, 0.95), (7, {4, 45}, 0.8), (11, {9, 51}, 0.9), (14, {9, 21, 51}, 0.9)],
)
def test_an_explanation_names_the_cause_among_correlated_features(data, fault, causes, least):
    normal = np.vstack([np.loadtxt(data / "tep/d00.dat.gz").T, np.loadtxt(data / "tep/d00_te.dat.gz")])
    calibration = streamdet.calibrate(normal, pfa=0.01, density="novelty")
    X = np.loadtxt(data / f"tep/d{fault:02}_te.dat.gz")[160:]
    first = calibration.model.contributions(X[calibration.detect(X)]).argmax(axis=1) + 1
    assert np.isin(first, list(causes)).mean() > least


def test_a_label_over_many_sources_reads_the_history_a_fixed_number_of_times(tmp_path, monkeypatch):
    from streamdet.stream.history import History

    passes, column = [], History.column
    monkeypatch.setattr(History, "column", lambda *given: passes.append(1) or column(*given))
    with streamdet.open(make_detector(tmp_path / "d")) as detector:
        (X, y), names = simulate(1, 3000), [f"s{row % 300}" for row in range(3000)]
        for source in range(300):
            detector.score(X[source::300], names[source])
        passes.clear()
        assert detector.label(X[300:], y[300:], names[300:]).matched == 2700
    assert len(passes) < 20
