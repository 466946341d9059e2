"""A history of the wrong size is refused. After a power cut it loses its newest samples, and invents none."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest

import streamdet
from tests.faults.hosts import running
from tests.support import FEATURES, LOUD, QUIET, make_detector, run, run_json, simulate

T0, PAGE, OLD = 1.7e9, 4096, 25_000  # More samples than the history holds.
CAPACITY = (1 << 20) // 56
X = np.r_[simulate(1, OLD, 0, shift=-3)[0], simulate(2, 32, 0, shift=-3)[0], [LOUD]]
T = T0 + np.arange(len(X))


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """A detector, and its history's bytes from before a new source sent 33 samples, of which the last alarmed."""
    settings = {"storage": {"history_megabytes": 1}, "recalibration": {"every_labels": 0}}
    path = make_detector(tmp_path_factory.mktemp("cut") / "detector", n=500, **settings)
    with running(path) as client:
        client.score(X[:OLD], "old", T[:OLD])
    before = (path / "history.ring").read_bytes()
    with running(path) as client:
        client.score(X[OLD:], "new", T[OLD:])
    return path, before


def labelled(client, source):
    """The indexes of all that an interval label finds, each of which must be as it was served."""
    with suppress(streamdet.StreamdetError):
        client.label_interval(0, 2 * T0, 0, source)
    rows = client.buffer()
    own = np.array(rows.source) == source
    found = np.sort(rows.t[own] - T0).astype(int)
    np.testing.assert_array_equal(rows.X[own][rows.t[own].argsort()], X[found])
    return found


@pytest.mark.parametrize("change", [-56 * 715, 56 * 715, 56 * 2**14, -1])
def test_a_history_that_was_cut_short_or_lengthened_is_reported(cut, tmp_path, change):
    ring = shutil.copytree(cut[0], tmp_path / "copy") / "history.ring"
    os.truncate(ring, size := ring.stat().st_size + change)
    label = run(
        "label", ring.parent, "--from", T0, "--to", T[-1], "--source", "old", "--as", "target", status=1
    )
    assert "history.ring is damaged" in label.stderr
    with pytest.raises(streamdet.StreamdetError, match=r"history\.ring is damaged"), running(ring.parent):
        pass
    assert ring.stat().st_size == size


def test_a_history_that_is_behind_a_stored_alarm_loses_only_what_it_lacks(cut, tmp_path):
    path = shutil.copytree(cut[0], tmp_path / "copy")
    (path / "history.ring").write_bytes(cut[1])
    with running(path) as client:
        assert labelled(client, "old").tolist() == list(range(OLD))
        assert client.status()["history"]["samples"] == CAPACITY - 33
        assert client.status()["history"]["newest"] == T[OLD - 1]
        client.score([QUIET] * 10, "new")
    alarms = run_json("alarms", path, "--after", 0)["alarms"]
    assert [(a["state"], a["cursor"]) for a in alarms] == [("raised", len(X)), ("cleared", len(X) + 10)]


def test_whichever_page_is_stale_it_starts_with_the_older_samples_and_no_false_ones(cut, tmp_path):
    path, before = cut
    after = (path / "history.ring").read_bytes()
    pages = [slice(at, at + PAGE) for at in range(0, len(after), PAGE)]
    stale = [page for page in pages if before[page] != after[page]]
    assert len(stale) > 8
    for page in stale:
        copy = shutil.copytree(path, tmp_path / "copy")
        with (copy / "history.ring").open("r+b") as file:
            file.seek(page.start)
            file.write(before[page])
        unserved = run_json("status", copy)["history"]["newest"]
        with running(copy) as client:
            assert client.status()["history"]["newest"] == unserved
            assert labelled(client, "old").tolist() == list(range(OLD))
            assert set(labelled(client, "new")) <= set(range(OLD, len(X)))
            assert {source["source"] for source in client.status()["sources"]} <= {"", "old", "new"}
        shutil.rmtree(copy)


def test_a_command_with_no_server_labels_no_row_from_a_stale_page(cut, tmp_path):
    path = shutil.copytree(cut[0], tmp_path / "copy")
    with (path / "history.ring").open("r+b") as file:
        file.seek(file.read().index(X[20_000].tobytes()) // PAGE * PAGE)
        file.write(bytes(PAGE))
    run("label", path, "--from", T0, "--to", T[-1], "--source", "old", "--as", "non-target")
    with running(path) as client:
        assert OLD - 3000 < len(labelled(client, "old")) < OLD


def test_a_position_that_a_label_refers_to_is_not_given_to_another_sample(tmp_path):
    path = make_detector(tmp_path / "detector", n=500, storage={"history_megabytes": 1})
    with running(path) as client:
        client.score(X[:100], "old", T[:100])
    before = (path / "history.ring").read_bytes()
    with running(path) as client:
        client.score(X[100:200], "old", T[100:200])
        client.label_interval(T0, T[299], 0, "old")
    with (
        closing(sqlite3.connect(path / "store.sqlite")) as store,
        store,
    ):  # As a power cut leaves a quiet feed's.
        store.execute("UPDATE facts SET value = 100 WHERE name = 'settled'")
    (path / "history.ring").write_bytes(before)
    with running(path) as client:
        client.score(X[200:300], "old", T[200:300])
        assert client.label_interval(T0, T[299], 0, "old").matched == 300


@pytest.mark.parametrize("features", [FEATURES, FEATURES[::-1]])
def test_another_detectors_history_is_refused(cut, tmp_path, features):
    rows, y = simulate(3, 500)
    streamdet.save(streamdet.calibrate(rows, y, 0.05, features=features), path := tmp_path / "other", rows)
    shutil.copy(cut[0] / "history.ring", path)
    label = run("label", path, "--from", T0, "--to", T[-1], "--source", "old", "--as", "target", status=1)
    assert "history of another detector" in label.stderr
    with pytest.raises(streamdet.StreamdetError, match="history of another detector"), running(path):
        pass
