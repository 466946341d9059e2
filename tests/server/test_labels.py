import numpy as np
import pytest
import zmq

import streamdet
from streamdet import StreamdetError
from tests.support import (
    LOUD,
    QUIET,
    Server,
    ask,
    edit_settings,
    eventually,
    run,
    run_json,
    simulate,
    write_csv,
)

NOON = 1_700_049_600.0  # 2023-11-15 12:00 UTC


def counts(client):
    buffer = client.status()["buffer"]
    return np.array([buffer["nontargets"], buffer["targets"]])


def test_rows_count_once_when_resent_and_can_be_corrected_and_withdrawn(server):
    client, (X, y) = server.client, simulate(1, 300)
    before, added = counts(client), np.bincount(y)
    assert client.label(X, y, id="shift 1").matched == 300
    assert client.label(X, y, id="shift 1").resent
    assert (counts(client) - before).tolist() == added.tolist()
    client.label(X, ~y, id="shift 1")
    assert (counts(client) - before).tolist() == added[::-1].tolist()
    rows = client.buffer()
    assert (rows.X[-300:].tolist(), rows.y[-300:].tolist()) == (X.tolist(), (~y).tolist())
    client.withdraw("shift 1")
    assert counts(client).tolist() == before.tolist()
    with pytest.raises(StreamdetError, match='no label "shift 1"'):
        client.withdraw("shift 1")


def test_a_bad_label_stores_nothing_and_a_missing_value_costs_only_its_row(server):
    client, before = server.client, counts(server.client)
    for arguments, cause in [
        (([QUIET], [0, 1]), "1 samples and 2 labels"),
        (([QUIET], [2]), "0 and 1"),
        (([QUIET[:3]], [0]), "3 features"),
        (([[np.nan] * 4], [0]), "missing"),
        (([QUIET], [0], "s", 1.7e12), "milliseconds"),
        (([QUIET], [0], "s" * 300), "256"),
    ]:
        with pytest.raises(StreamdetError, match=cause):
            client.label(*arguments)
    assert counts(client).tolist() == before.tolist()
    receipt = client.label([QUIET, [np.nan] * 4], 0)
    assert receipt.matched == 1
    assert "Left out 1" in receipt.message


def test_an_interval_is_read_in_the_detectors_zone_and_outlives_the_server(detector):
    edit_settings(detector, timezone="Europe/Oslo")
    X = simulate(1, 600, share=0)[0]
    with Server(detector) as server:
        server.client.score(X, "pump", NOON + np.arange(600))
        server.client.score(X + 1, "fan", NOON + np.arange(600))
    span = ["--source", "pump", "--from", "2023-11-15 13:01", "--to", "2023-11-15 13:02"]
    assert "Europe/Oslo" in run("label", detector, *span, "--as", "target").stdout
    assert run_json("label", detector, *span, "--as", "target")["labels"][0]["resent"]
    assert run_json("label", detector, *span, "--as", "non-target")["matched"] == 61
    with Server(detector) as server:
        rows = server.client.buffer("pump")
    assert (rows.X.tolist(), rows.y.any()) == (X[60:121].tolist(), False)
    wrong = run(
        "label", detector, *span[:2], "--from", "2020-01-01", "--to", "2020-01-02", "--as", 0, status=1
    )
    assert "from 2023-11-15 13:00:00+01:00 to 2023-11-15 13:09:59+01:00" in wrong.stderr


def test_a_maintenance_log_labels_what_it_can_and_says_what_it_cannot(server, tmp_path):
    server.client.score(simulate(1, 600, share=0)[0], "pump", NOON + np.arange(600))
    log = tmp_path / "log.csv"
    log.write_text(
        "start,end,label,source\n2023-01-01 00:00,2023-01-01 01:00,0,pump\n"
        "2023-11-15 12:00,2023-11-15 12:05,0,pump\n2023-11-15 12:04,2023-11-15 12:06,1,pump\n"
    )
    for _ in range(2):
        assert len(run_json("label", server.path, "--log", log, status=1)["unmatched"]) == 1
        assert np.bincount(server.client.buffer("pump").y).tolist() == [240, 121]


def test_an_interval_keeps_its_samples_after_they_leave_the_history(detector):
    edit_settings(detector, storage={"history_megabytes": 1})
    with Server(detector) as server:
        client = server.client
        client.score([QUIET] * 10, t=NOON + np.arange(10))
        client.label_interval(NOON, NOON + 99, 0)
        client.score(np.tile(QUIET, (30_000, 1)), "other")
        client.score([QUIET] * 5, t=NOON + 10 + np.arange(5))
        assert client.label_interval(NOON, NOON + 99, 1).targets == 15


def test_a_file_counts_once_and_the_export_calibrates_like_the_buffer(detector, tmp_path):
    X, y = simulate(1, 500)
    file = write_csv(tmp_path / "more.csv", X, y)
    for _ in range(2):
        assert run_json("label", detector, file)["matched"] == 500
    run("export", detector, tmp_path / "buffer.csv")
    again = run_json("calibrate", tmp_path / "buffer.csv", "--out", tmp_path / "again")
    assert again["nontargets"] + again["targets"] == 3500
    run("recalibrate", detector)
    np.testing.assert_allclose(streamdet.load(tmp_path / "again").score(X), streamdet.load(detector).score(X))


@pytest.mark.parametrize(("target", "other"), [("0", "1"), ("-1", "1"), ("fault", "ok"), ("2", "4")])
def test_an_export_means_the_same_when_it_is_labelled_back(tmp_path, target, other):
    X, y = simulate(1, 500)
    file = write_csv(tmp_path / "rows.csv", X, label=np.where(y, target, other))
    run("calibrate", file, "--out", tmp_path / "d", f"--target={target}")
    run("export", tmp_path / "d", file, "--overwrite")
    assert run_json("label", tmp_path / "d", file)["labels"][0]["targets"] == y.sum()


def test_an_export_of_timed_and_untimed_rows_reads_back_whole(server, tmp_path):
    X, y = simulate(1, 50)
    server.client.label(X, y, "pump", NOON + np.arange(50))
    run("export", server.path, tmp_path / "buffer.csv")
    again = run_json("calibrate", tmp_path / "buffer.csv", "--out", tmp_path / "again")
    assert (again["nontargets"] + again["targets"], again["features"]) == (3050, list("abcd"))


def test_served_rows_and_an_interval_over_them_count_once_and_the_later_decides(server):
    client, before, X = server.client, counts(server.client), simulate(1, 1000, share=0)[0]
    client.score(X, t=NOON + np.arange(1000))
    client.label(X, 0)
    client.label_interval(NOON, NOON + 99, 1)
    assert (counts(client) - before).tolist() == [900, 100]


def test_equal_rows_with_one_time_are_all_kept(server):
    X, y = simulate(1, 4000)
    before = counts(server.client)
    for rows in np.split(np.arange(4000), 8):
        server.client.label(X[rows].round(), y[rows], t=NOON)
    assert (counts(server.client) - before).tolist() == np.bincount(y).tolist()


def test_a_verdict_is_kept_but_sets_no_threshold(server):
    client, before = server.client, counts(server.client)
    client.score([QUIET, LOUD, QUIET, LOUD, *[QUIET] * 10])
    alarm = eventually(client.alarms)[0]["id"]
    assert run_json("label", server.path, "--alarm", alarm, "--as", "non-target")["matched"] == 2
    assert (counts(client) - before).tolist() == [2, 0]
    assert len(client.buffer().X) == before.sum()
    assert [label["id"] for label in client.labels(set_aside=True)] == [f"alarm-{alarm}"]


def test_withdrawing_a_label_brings_back_what_it_displaced(detector):
    edit_settings(detector, buffer={"rows": 3000})
    run("recalibrate", detector)
    with Server(detector) as server:
        client = server.client
        X, y = simulate(1, 200)
        client.label(X, y, t=NOON + np.arange(200))
        before = client.buffer()
        client.label(X, ~y, t=NOON + np.arange(200), id="same samples")
        client.label(simulate(2, 5000, share=1)[0], 0, id="flood")
        assert not client.recalibrate()["adopted"]
        client.withdraw("flood")
        client.withdraw("same samples")
        after = client.buffer()
    assert (after.X.tolist(), after.y.tolist()) == (before.X.tolist(), before.y.tolist())


def test_live_figures_come_from_the_served_samples_that_were_fairly_labelled(server):
    X, y = simulate(1, 8000, shift=0.3)
    level = server.client.score(X.astype(np.float32)).level
    server.client.label(X, y)
    server.client.label(*simulate(2, 500))  # Never served.
    status = run_json("status", server.path)
    live = status["live"][1]
    assert (live["achieved_pfa"], live["achieved_pd"]) == (np.mean(level[~y] > 1), np.mean(level[y] > 1))
    assert 0.01 < live["achieved_pfa_interval"][0] < live["achieved_pfa"] < live["achieved_pfa_interval"][1]
    assert live["feed_rate"] == np.mean(level > 1) > live["expected_rate"]
    assert status["newest_fair_label_age_s"] < 60
    assert status["history"]["samples"] == 8000


def test_a_lack_of_labels_is_an_event(detector):
    edit_settings(detector, recalibration={"stale_hours": 1e-6})
    with Server(detector) as server:
        assert "--from START" in eventually(lambda: server.events("labels_stale"))[0]["message"]
        assert "newest fair label" in server.client.status()["advice"][0]


def test_labels_can_be_sent_with_pyzmq_alone(server):
    with server.context.socket(zmq.REQ) as socket:
        socket.rcvtimeo = 30_000
        socket.connect(f"ipc://{server.path}/control.sock")
        label = {"op": "label", "x": [QUIET, LOUD], "y": [0, 1], "id": "mine"}
        assert [ask(socket, label)[key] for key in ("id", "resent")] == ["mine", True]
