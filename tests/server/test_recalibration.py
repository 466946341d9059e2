"""What must hold on default settings, however the labels come."""

import threading

import msgpack
import numpy as np
import pandas as pd
import pytest
import zmq

import streamdet
from streamdet import StreamdetError
from tests.support import (
    PFA,
    Server,
    edit_settings,
    eventually,
    make_detector,
    read_blocks,
    run,
    run_json,
    scores_of,
    simulate,
    write_csv,
)


@pytest.fixture
def weak(tmp_path):
    """A server whose P_D at 1% is about two thirds, so that a climbing threshold shows."""
    with Server(make_detector(tmp_path / "detector", separation=1.4)) as server:
        yield server


def rates(path, shift=0.0, separation=1.4):
    X, y = simulate(99, 60_000, shift=shift, separation=separation)
    detected = streamdet.load(path).detect(X)
    return detected[~y].mean(), detected[y].mean()


def in_bursts(seed, n):
    """A slow feed, whose false alarms come in runs."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n // 50) < 0.2).repeat(50)
    noise = 0.95 * rng.normal(size=(n // 25, 4)).repeat(25, axis=0) + 0.3 * rng.normal(size=(n, 4))
    return noise + 1.4 * y[:, None], y


def test_a_long_quiet_stretch_leaves_the_targets_in_the_buffer(server):
    targets = server.client.status()["buffer"]["targets"]
    for seed in range(3):
        server.client.label(simulate(seed, 50_000, share=0)[0], 0)
    calibration = server.client.recalibrate()["calibration"]
    assert (calibration["nontargets"], calibration["targets"]) == (100_000, targets)


@pytest.mark.parametrize(
    "feed", [lambda seed: simulate(seed, 5000, separation=1.4), lambda seed: in_bursts(seed, 5000)]
)
@pytest.mark.parametrize("how", ["verdicts", "batches", "row by row", "non-targets only"])
def test_labelling_only_what_alarmed_does_not_blind_it(weak, how, feed):
    client, (_, start) = weak.client, rates(weak.path)
    for seed in range(1, 4):
        X, y = feed(seed)
        first = client.status()["samples"]
        alarmed = np.flatnonzero(client.score(X).level > 1)
        if how == "verdicts":
            for id in sorted({alarm["id"] for alarm in eventually(lambda: client.alarms(first))})[1:40]:  # noqa: B023
                client.verdict(id, y[id - 1 - first])
        elif how == "row by row":
            for row in alarmed[~y[alarmed] | (alarmed % 20 == 0)]:
                client.label(X[row], y[row])
        else:
            rows = alarmed if how == "batches" else alarmed[~y[alarmed]]
            client.label(X[rows], y[rows])
    outcome = run_json("recalibrate", weak.path, status=3)
    assert "whole stretch of time" in outcome["reason"]
    run("recalibrate", weak.path, "--force")
    assert abs(rates(weak.path)[1] - start) < 0.1
    assert how == "verdicts" or any("--from START" in advice for advice in client.status()["advice"])


def test_labelling_only_what_alarmed_on_the_pump_neither_floods_nor_flatters_it(data, tmp_path):
    frame = pd.concat(pd.read_csv(data / f"skab/valve1/{i}.csv", sep=";") for i in range(16))
    X, y, first = frame.iloc[:, 1:9].to_numpy(), frame["anomaly"].to_numpy() > 0, len(frame) // 4
    streamdet.save(start := streamdet.calibrate(X[:first], y[:first], PFA), tmp_path / "pump", X[:first])
    with Server(tmp_path / "pump") as server:
        for count, rows in enumerate(np.array_split(np.arange(first, len(X)), 70), 1):
            if len(alarmed := rows[server.client.score(X[rows]).level > 1]):
                server.client.label(X[alarmed], y[alarmed])
            if count % 14 == 0:
                server.client.recalibrate()
    X, y = X[first:], y[first:]
    before, after = start.detect(X), streamdet.load(tmp_path / "pump").detect(X)
    assert after[~y].mean() < 0.015
    assert abs(after[y].mean() - before[y].mean()) < 0.1


def test_a_log_of_faults_alone_cannot_teach_it_that_drift_is_the_fault(server):
    X = simulate(1, 9000, share=0)[0]
    X[3000:6000] += 2
    X[:, 0] -= 4  # A drift that lowers the score, until a model takes it for the mark of a fault.
    X[:, 1] += 4
    server.client.score(X, t=np.arange(9000.0))
    server.client.label_interval(3000, 5999, 1)
    assert "unlabelled samples" in run_json("recalibrate", server.path, status=3)["reason"]
    server.client.label_interval(6000, 8999, 0)
    run("recalibrate", server.path)


@pytest.mark.parametrize("alarms_first", [False, True])
def test_what_alarmed_and_what_did_not_are_fair_together(weak, alarms_first):
    for seed in range(1, 4):
        X, y = simulate(seed, 3000, separation=1.4)
        alarmed = weak.client.score(X).level > 1
        for rows in (alarmed == alarms_first, alarmed != alarms_first):
            weak.client.label(X[rows], y[rows])
    assert weak.client.status()["buffer"]["set_aside"] == 0
    assert weak.client.buffer().X[-3000:].tolist() == X.tolist()


def test_rows_that_cannot_be_found_in_the_feed_are_judged_by_where_their_scores_start(weak):
    X, y = simulate(1, 20_000, separation=1.4)
    alarmed = weak.client.score(X).level > 1
    assert weak.client.label(X[alarmed].round(4), y[alarmed]).set_aside == alarmed.sum()
    for shift in (1.0, 2.0, 2.5, 4.0):
        assert weak.client.label(*simulate(2, 2000, shift=shift)).set_aside == 0


def test_a_weak_detector_is_not_blinded_either(tmp_path):
    path = make_detector(tmp_path / "detector", separation=1.05)
    assert 0.3 < streamdet.load(path).levels[1].pd < 0.5
    faults = write_csv(tmp_path / "faults.csv", simulate(1, 1000, share=1, separation=1.05)[0] + 0.5)
    run("label", path, faults, "--as", "non-target")
    run("recalibrate", path, status=3)


def test_a_glitch_in_a_label_does_not_cost_a_feature(detector, tmp_path):
    X, y = simulate(1, 3000)
    X[[5, 900], 0] = 65535
    run("label", detector, write_csv(tmp_path / "rows.csv", X, y))
    assert 'wild value, such as 65535 in "a"' in run("recalibrate", detector).stdout
    assert rates(detector, separation=2.0)[1] > 0.92


def test_fair_labels_get_through_a_row_at_a_time_or_as_a_sparse_sample(weak):
    X, y = in_bursts(1, 5000)
    weak.client.score(X + 0.5)
    for row in range(600):
        weak.client.label(X[row] + 0.5, y[row])
    weak.client.label(X[600::10] + 0.5, y[600::10])
    status = weak.client.status()
    assert status["buffer"]["set_aside"] == 0
    assert status["live"][1]["achieved_pfa"] > 0.03


def test_faults_labelled_as_normal_are_held_back_and_do_not_return_after_a_rollback(weak):
    client, path, (_, start) = weak.client, weak.path, rates(weak.path)
    buffer = client.status()["buffer"]
    faults = simulate(1, 1500, share=1, separation=1.4)[0]
    client.score(faults)
    receipt = client.label(faults, 0)
    held = run_json("recalibrate", path, status=3)
    assert (held["adopted"], held["calibration"]["version"]) == (False, 1)
    assert "under half" in held["reason"]
    assert client.status()["log"][-1]["candidate"]["levels"][1]["pd"] < start / 2
    assert "under half" in eventually(lambda: weak.events("recalibration"))[0]["message"]

    run("recalibrate", path, "--force")
    assert rates(path)[1] < start / 2
    assert run_json("rollback", path)["calibration"]["version"] == 3
    assert client.status()["buffer"] == buffer
    assert client.label(faults, 0, id=receipt.id).set_aside == 1500  # As a nightly job would send them again.
    assert run_json("recalibrate", path)["calibration"]["version"] == 4
    assert abs(rates(path)[1] - start) < 0.1

    assert receipt.id in run("label", path, "--list", "--set-aside").stdout
    run("label", path, "--restore", receipt.id)
    run("recalibrate", path, status=3)


@pytest.mark.parametrize(("shift", "rows"), [(1.0, 4000), (2.5, 4000), (1.5, 1000)])
def test_fair_labels_from_a_flood_are_adopted_and_the_rate_returns(server, shift, rows):
    server.client.score(simulate(1, 20_000)[0])
    X, y = simulate(2, rows, shift=shift)
    assert np.mean(server.client.score(X).level[~y] > 1) > 0.2
    for piece in np.array_split(np.arange(rows), 8):
        server.client.label(X[piece], y[piece])
    run("recalibrate", server.path)
    pfa, pd = rates(server.path, shift, 2.0)
    assert pfa < 0.025
    assert pd > 0.8


def test_many_small_losses_are_stopped_as_one_large_one_is(detector, tmp_path):
    served = [streamdet.load(detector).levels[1].pd]
    for seed in range(1, 30):
        faults = simulate(seed, 8, share=1)[0]
        run("label", detector, write_csv(tmp_path / "wrong.csv", faults), "--as", "non-target")
        if run("recalibrate", detector, status=None).exit_code == 3:
            break
        served.append(streamdet.load(detector).levels[1].pd)
    assert 2 < len(served) < 29
    assert served[-1] >= served[0] / 2
    assert "version 1." in run_json("status", detector)["log"][-1]["reason"]


def test_under_a_budget_the_gate_looks_at_the_alarm_threshold(tmp_path):
    path, file = tmp_path / "detector", write_csv(tmp_path / "rows.csv", *simulate(0, 20_000, separation=2.5))
    run("calibrate", file, "--out", path, "--pfa", "1%", "--budget", "1h", "--samples-per-second", 1)
    X = simulate(1, 2000, share=0)[0]
    X[::100] += 3.5  # Too few faults to move the 1% level, and enough to use up the budget many times.
    run("label", path, write_csv(file, X), "--as", "non-target")
    assert "under half" in run_json("recalibrate", path, status=3)["reason"]


def test_with_no_targets_a_large_rise_of_the_threshold_is_held_back(tmp_path):
    path = tmp_path / "detector"
    normal = write_csv(tmp_path / "normal.csv", simulate(0, 2000, share=0)[0])
    assert run_json("calibrate", normal, "--no-label", "--out", path)["levels"][0]["pd"] is None
    faults = write_csv(tmp_path / "faults.csv", simulate(1, 300, share=1, separation=4)[0])
    run("label", path, faults, "--as", "non-target")
    assert "no targets to judge by" in run_json("recalibrate", path, status=3)["reason"]
    run("label", path, faults, "--as", "target")
    assert run_json("recalibrate", path)["calibration"]["levels"][0]["pd"] > 0.99


def test_a_job_elsewhere_installs_through_the_same_gate(server):
    client = server.client
    rows = client.buffer()
    swapped = streamdet.calibrate(rows.X, ~rows.y, PFA)
    assert not client.install(swapped, base=rows.version)["adopted"]
    with pytest.raises(StreamdetError, match="levels"):
        client.install(streamdet.calibrate(rows.X, rows.y, 0.1), base=rows.version)
    qda = streamdet.calibrate(rows.X, rows.y, rows.pfa, density="qda")
    assert client.install(qda, base=rows.version)["calibration"]["density"] == "qda"
    decisions = client.score(rows.X[:9])
    assert decisions.version == 2
    np.testing.assert_allclose(decisions.score, qda.score(rows.X[:9]))
    with pytest.raises(StreamdetError, match="version 1, and version 2"):
        client.install(qda, base=rows.version)


@pytest.mark.parametrize("trigger", [{"every_labels": 100}, {"every_minutes": 0.001}])
def test_periodic_recalibration_waits_for_news(detector, trigger):
    edit_settings(detector, recalibration={"rest_s": 0.0, **trigger})
    with Server(detector) as server:
        server.client.label(*simulate(1, 150))
        assert eventually(lambda: server.events("recalibration"))[0]["cause"] == "periodic"
        with server.socket(zmq.SUB, "publish") as subscriber:
            subscriber.recv_multipart()  # A second passes.
        assert server.client.status()["versions"] == [1, 2]


def test_edited_settings_take_effect_at_the_next_start(detector):
    edit_settings(detector, alarms={"confirm": 3, "window": 5}, calibration={"pfa": (0.1, 0.01)})
    with Server(detector) as server:
        eventually(lambda: server.events("recalibration"))
        assert server.client.status()["alarms"]["confirm"] == 3
        assert server.client.score([0, 0, 0, 0]).pfa == [0.1, 0.01]


def test_old_versions_are_pruned_and_those_kept_restore_their_buffers(detector):
    edit_settings(detector, storage={"versions": 2}, buffer={"rows": 500})
    with Server(detector) as server:
        client, buffers = server.client, {}
        client.recalibrate()
        for seed in range(1, 4):
            client.label(*simulate(seed, 3000))
            version = client.recalibrate()["calibration"]["version"]
            buffers[version] = client.buffer().X.tolist()
        assert client.status()["versions"] == [1, version - 1, version]
        assert len(client.labels()) == 3  # The first calibration's, and the last two.
        with pytest.raises(StreamdetError, match="no version 2"):
            client.rollback(2)
        client.rollback()
        assert client.buffer().X.tolist() == buffers[version - 1]
        client.rollback(1)
        assert client.buffer().X.tolist() == simulate(0, 3000)[0].tolist()


def test_under_load_nothing_is_lost_and_each_decision_is_by_the_version_that_it_names(server):
    edit_settings(server.path, recalibration={"every_labels": 0})  # Only the four asked for here.
    X, sent, done = simulate(1, 1000, share=0.01)[0], [], threading.Event()

    def recalibrate():
        with streamdet.connect(server.path, timeout_s=60) as client:
            for seed in range(4):
                client.label(*simulate(seed + 5, 500, shift=0.1 * seed))
                client.recalibrate()
        done.set()

    frames = [msgpack.packb({"x": x, "t": row}) for row, x in enumerate(X.tolist())]
    with server.socket(zmq.SUB, "publish") as subscriber, server.socket(zmq.PUSH, "ingest") as sender:
        threading.Thread(target=recalibrate, daemon=True).start()
        blocks = []
        while not done.is_set() or len(sent) < 2 or blocks[-1]["version"] < 5:
            for frame in frames * 10:
                sender.send(frame)
            sent.append(10 * len(frames))
            blocks += read_blocks(subscriber, sent[-1])
    rows = np.frombuffer(b"".join(block["t"] for block in blocks)).astype(int)
    assert np.array_equal(rows, np.arange(sum(sent)) % len(X))
    versions = np.repeat([block["version"] for block in blocks], [len(block["level"]) for block in blocks])
    scores = np.concatenate([scores_of(block) for block in blocks])
    levels = np.frombuffer(b"".join(block["level"] for block in blocks), np.int8)
    assert np.unique(versions).tolist() == [1, 2, 3, 4, 5]
    for version in range(1, 6):
        calibration, own = streamdet.load(server.path, version=version), versions == version
        np.testing.assert_allclose(scores[own], calibration.score(X)[rows[own]], atol=1e-9)
        assert np.array_equal(levels[own], calibration.level(scores[own]))
