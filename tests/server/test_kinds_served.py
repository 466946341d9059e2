import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import zmq

import streamdet
from streamdet import StreamdetError
from tests.support import FEATURES, Server, ask, edit_settings, faults, run, run_json

T0 = 1.7e9


def write(path, X, names, start=T0):
    frame = pd.DataFrame(X, columns=FEATURES).assign(time=start + np.arange(len(X)), label=names)
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def path(tmp_path):
    file = write(tmp_path / "first.csv", *faults(0, 4000, size=4, kinds=("leak", "=wear")), T0 - 4000)
    made = run_json("calibrate", file, "--out", tmp_path / "d", "--normal", "ok", "--pfa", "1%")
    assert made["kinds"] == list(made["levels"][0]["kinds"]) == ["=wear", "leak"]
    edit_settings(tmp_path / "d", recalibration={"every_labels": 0})
    return tmp_path / "d"


def test_an_alarms_name_improves_as_it_goes_on(path):
    with streamdet.open(path) as detector:
        detector.score([[3, 6, 0, 0], *[[5, 1, 0, 0]] * 5])
        [raised], [open_now] = detector.alarms(), detector.status()["open_alarms"]
        assert (raised["kind"], open_now["kind"], detector.explain(raised["id"])["kind"]) == (
            "=wear",
            "leak",
            "leak",
        )
        detector.score(np.zeros((10, 4)))
        assert detector.alarms()[-1]["kind"] == "leak"
    assert 'kind "leak"' in run("alarms", path).stdout


def test_with_memory_a_short_severe_fault_is_not_named_as_a_mild_one(tmp_path):
    X, names = faults(0, 8000, size=0, kinds=("mild", "severe"))
    X[:, 0] += 4 * (names == "mild") + 9 * (names == "severe")
    streamdet.save(streamdet.calibrate(X, names, 0.01, normal="ok", memory=8), tmp_path / "d", X)
    with streamdet.open(tmp_path / "d") as detector:
        detector.score([[0] * 4] * 20 + [[9, 0, 0, 0]] * 3 + [[0] * 4] * 30)
        assert [alarm["kind"] for alarm in detector.alarms()] == ["severe", "severe"]


def test_a_source_detects_a_kind_that_only_another_has_had(tmp_path):
    feeds = faults(0, 3000, size=5, kinds=("leak",)), faults(1, 3000, size=5, kinds=("leak", "wear"))
    frame = pd.concat(
        pd.DataFrame(X + 9 * i, columns=FEATURES).assign(source=f"p{i}", label=y)
        for i, (X, y) in enumerate(feeds)
    )
    frame.to_csv(tmp_path / "f.csv", index=False)
    run("calibrate", tmp_path / "f.csv", "--out", tmp_path / "d", "--normal", "ok", "--per-source")
    assert streamdet.load(tmp_path / "d", "p0").detect(faults(2, 500, share=0)[0] + [0, 5, 0, 0]).mean() > 0.9


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_inside_another_of_a_log_stands_whatever_its_label(path, tmp_path, order):
    spans = [(0, 99, "ok"), (10, 49, "leak"), (20, 29, "jam"), (60, 69, "")][::order]
    (tmp_path / "log.csv").write_text(
        "start,end,label\n" + "".join(f"{T0 + a},{T0 + b},{y}\n" for a, b, y in spans)
    )
    with streamdet.open(path) as detector:
        detector.score(faults(1, 100, share=0)[0], t=T0 + np.arange(100))
    run("label", path, "--log", tmp_path / "log.csv")
    with streamdet.open(path) as detector:
        rows = detector.buffer()
    assert Counter(rows.kind[rows.t >= T0]) == {"ok": 50, "leak": 30, "jam": 10}


def test_a_new_kind_can_appear_in_service_however_hard_it_is_to_see(path):
    X, names = faults(1, 6000, share=0.5, size=1.5, kinds=("leak", "=wear", "Jam"))
    X, names = X[np.isin(names, ["ok", "Jam"])], names[np.isin(names, ["ok", "Jam"])]
    with streamdet.open(path) as detector:
        detector.score(X)
        assert 'New kinds of target: "Jam"' in detector.label(X, names).message
        assert "New" not in detector.label(X[:5] + 1, "jam").message
        assert detector.recalibrate()["calibration"]["kinds"] == ["=wear", "Jam", "leak"]
        assert "misses" not in [t["kind"] for t in detector.status()["troubles"] if "oldest" in t["message"]]


def test_a_common_kind_never_pushes_a_rare_one_out(path):
    edit_settings(path, buffer={"rows": 1000})
    with streamdet.open(path) as detector:
        before = np.count_nonzero(detector.buffer().kind == "=wear")
        for seed in range(3):
            detector.label(*faults(seed, 2000, share=0.8, size=4, kinds=("leak",)))
            assert detector.recalibrate()["adopted"]
        kinds = detector.buffer().kind
    assert [np.count_nonzero(kinds == kind) for kind in ("=wear", "leak")] == [before, 1000 - before]


def test_a_kind_that_is_always_detected_is_not_taken_to_be_picked_by_its_scores(tmp_path):
    X, names = faults(0, 6000, size=1, kinds=("leak", "wear"))
    X[names == "leak", 0] += 9
    streamdet.save(streamdet.calibrate(X, names, 0.01, normal="ok"), tmp_path / "d", X)
    with streamdet.open(tmp_path / "d") as detector:
        X = faults(1, 500, share=0)[0]
        X[200:260, 0] += 10
        detector.score(X)
        assert detector.label(X[200:260], "leak").set_aside == 0


def test_every_way_of_labelling_takes_a_kinds_name_and_an_export_reads_back(path, tmp_path):
    (log := tmp_path / "log.csv").write_text(f"start,end,label\n{T0},{T0 + 9},jam\n{T0 + 10},{T0 + 19},OK\n")
    X = faults(1, 100, share=0)[0]
    X[90:, 0] += 9
    with Server(path) as server:
        server.client.score(X, t=T0 + np.arange(100))
        run("label", path, "--log", log)
        run("label", path, "--from", T0 + 20, "--to", T0 + 24, "--as", "Jam")
        run("label", path, "--from", T0 + 25, "--to", T0 + 29, "--as", "target")
        run("label", path, write(tmp_path / "more.csv", X[30:34], ["rust", "ok", "LEAK", "ok"], T0 + 30))
        run("label", path, "--alarm", server.client.alarms()[-1]["id"], "--as", "burst")
        rows = server.client.buffer(set_aside=True)
    named = ["jam"] * 10 + ["ok"] * 10 + ["jam"] * 5 + ["target"] * 5 + ["rust", "ok", "leak", "ok"]
    assert rows.kind[(rows.t >= T0) & rows.fair].tolist() == named
    assert set(rows.kind[~rows.fair]) == {"burst"}
    run("export", path, tmp_path / "out.csv")
    assert streamdet.read(tmp_path / "out.csv", normal="ok").kind.tolist() == rows.kind[rows.fair].tolist()


def test_a_program_without_streamdet_can_name_kinds(path):
    with Server(path) as server, server.context.socket(zmq.REQ) as socket:
        socket.connect(f"ipc://{path / 'control.sock'}")
        reply = ask(socket, {"op": "label", "x": [[0] * 4, [4] * 4], "kind": ["ok", "jam"]})
        assert (reply["nontargets"], reply["targets"]) == (1, 1)
        assert "`y`, or by name" in ask(socket, {"op": "label", "x": [0] * 4})["error"]["message"]


@pytest.mark.parametrize("word", ["normal operation", "False alarm", "O.K."])
def test_another_word_for_normal_does_not_become_a_kind(path, word):
    with streamdet.open(path) as detector, pytest.raises(StreamdetError, match='say "ok"'):
        detector.label([0] * 4, word)


def test_a_detector_without_kinds_refuses_their_names_until_it_is_given_its_normal(detector):
    assert "data.normal" in run("label", detector, "--alarm", 1, "--as", "leak", status=2).output
    edit_settings(detector, data={"normal": "ok"})
    with streamdet.open(detector) as opened:
        assert opened.recalibrate()["adopted"]
        opened.label(*faults(0, 2000, size=5, kinds=("leak",)))
        assert opened.recalibrate()["calibration"]["kinds"] == ["leak", "target"]


def test_numbers_are_names_where_normal_is_a_number(tmp_path):
    X, names = faults(0, 3000, size=4, kinds=("0", "2"))
    streamdet.save(streamdet.calibrate(X, np.where(names == "ok", "1", names), normal=1), tmp_path / "d", X)
    with streamdet.open(tmp_path / "d") as detector:
        assert [detector.label(X[0] + y, y).targets for y in (0, 1, 2, False, True)] == [1, 0, 1, 0, 1]


def test_score_and_the_backtest_give_the_kinds(path, tmp_path):
    file = write(tmp_path / "new.csv", np.array([[0, 0, 0, 0], [6, 0, 0, 0], [0, 6, 0, 0]]), "ok")
    kinds = pd.read_csv(io.StringIO(run("score", path, file).stdout))["kind"].fillna("")
    assert kinds.tolist() == ["", "leak", "'=wear"]
    table = streamdet.read(tmp_path / "first.csv", normal="ok")
    found = streamdet.backtest(table.X, table.kind, table.t, normal="ok", every="20%")
    assert found == run_json(
        "backtest", tmp_path / "first.csv", "--normal", "ok", "--pfa", "1%", "--every", "20%"
    )
    assert min(own["achieved_pd"] for own in found["alarms"]["kinds"].values()) > 0.8
    assert "<td" in (page := run("report", path, "--out", "-").stdout) and "=wear" in page
