import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgpack
import pytest
import zmq

import streamdet
from streamdet.folder.database import FORMAT_VERSION
from tests.released import runs
from tests.released.test_released import RECORD, assert_holds, unpacked
from tests.support import Server, ask, edit_settings, run

# Opens a folder, and is killed just before the statement of the given number that a migration runs on it.
KILLED = """
import itertools, os, signal, sys, streamdet
from streamdet.folder import database
statements, (step,) = itertools.count(), database.STEPS
def dying(run):
    real = bool(run("PRAGMA database_list")[0][2])
    def counted(*words):
        if real and next(statements) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        return run(*words)
    step(counted)
database.STEPS = (dying,)
streamdet.open(sys.argv[1]).close()
"""


def schema(folder):
    with closing(sqlite3.connect(folder / "store.sqlite")) as store:
        names = sorted(store.execute("SELECT type, name FROM sqlite_master"))
        columns = [
            sorted(row[1:] for row in store.execute(f"PRAGMA {kind}_info({name})")) for kind, name in names
        ]
        return store.execute("PRAGMA user_version").fetchone()[0], names, columns


def test_a_migrated_store_has_the_schema_of_a_new_one(tmp_path, detector):
    run("keys", "revoke", folder := unpacked("shared", tmp_path), "gateway")
    assert schema(folder) == schema(detector)


def test_reading_a_folder_leaves_it_in_its_format(tmp_path):
    run("status", folder := unpacked("shared", tmp_path))
    assert schema(folder)[0] == 1


@pytest.mark.parametrize("statement", [1, 6, 14])
def test_a_kill_during_a_migration_loses_nothing(tmp_path, statement):
    folder = unpacked("fleet", tmp_path)
    for at, status, version in ((statement, -signal.SIGKILL, 1), (-1, 0, FORMAT_VERSION)):
        assert (
            subprocess.run([sys.executable, "-c", KILLED, folder, str(at)], check=False).returncode == status
        )
        assert schema(folder)[0] == version
    assert_holds(runs.contents(folder), RECORD["folders"]["fleet"])


def test_a_fleets_logged_refusals_gain_their_sources(tmp_path):
    log = runs.run_json("status", unpacked("fleet", tmp_path))["log"]
    assert [refusal["source"] for entry in log for refusal in entry.get("refusals", [])] == ["pump"]


def test_a_history_is_read_in_its_format_and_a_kill_while_it_is_converted_loses_nothing(tmp_path):
    ring = unpacked("fleet", tmp_path) / "history.ring"
    before = ring.read_bytes()
    dying = "import os, sys, streamdet; os.replace = lambda *_: os._exit(9); streamdet.open(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", dying, ring.parent], check=False).returncode == 9
    assert_holds(runs.contents(ring.parent), RECORD["folders"]["fleet"])
    assert ring.read_bytes() == before
    streamdet.open(ring.parent).close()
    assert_holds(runs.contents(ring.parent), RECORD["folders"]["fleet"])
    assert [path.name for path in ring.parent.glob("history.*")] == [ring.name]


def test_a_released_history_that_was_cut_short_is_reported(tmp_path):
    ring = unpacked("shared", tmp_path) / "history.ring"
    os.truncate(ring, ring.stat().st_size - 56 * 715)
    assert "history.ring is damaged" in run("status", ring.parent, status=1).stderr


def test_a_released_receipt_tells_a_resend_from_other_contents(tmp_path):
    """The archives' runs were random, so this gives the receipt of their first message a known one."""
    folder = unpacked("shared", tmp_path)
    key = int.from_bytes(hashlib.blake2b(b"('pump', 7)", digest_size=8).digest()) | 1
    with (folder / "history.ring").open("r+b") as file:
        file.seek(64 + 1034 * 16_384)
        file.write(key.to_bytes(8, sys.byteorder))
    X = runs.readings("shared", "pump", 10, 250, drift=0.1)[0]
    with Server(folder) as server, server.socket(zmq.DEALER, "request") as request:
        for sent, samples in ((X, 3001), (X + 1, 3251)):
            ask(request, {"x": sent.tolist(), "source": "pump", "run": 7, "seq": 0})
            assert server.client.status()["samples"] == samples


def test_a_detector_is_the_same_one_after_its_migration(tmp_path, detector):
    folder, backup = unpacked("shared", tmp_path), tmp_path / "backup"
    shutil.copy(folder / "history.ring", detector)
    assert "this detector's history" in run("status", detector, status=1).stderr
    run("backup", folder, backup)
    restored = shutil.copytree(backup, tmp_path / "restored")
    streamdet.open(folder).close()
    run("backup", folder, backup)
    shutil.copy(folder / "history.ring", restored)
    assert runs.run_json("status", restored)["samples"] == 3001


@pytest.mark.parametrize(("newest", "density"), [(5, "lda"), (6, "qda")])
def test_a_released_rollback_stands_against_the_settings_that_it_undid(tmp_path, newest, density):
    """Version 5 is a rollback, and version 4 is marked as made for qda. After version 6, qda is a new edit."""
    edit_settings(folder := unpacked("shared", tmp_path), calibration={"density": "qda"})
    with closing(sqlite3.connect(folder / "store.sqlite")) as store, store:
        manifest = msgpack.unpackb(
            *store.execute("SELECT manifest FROM versions WHERE number = 4").fetchone()
        )
        manifest["method"]["calibration"]["density"] = "qda"
        store.execute("UPDATE versions SET manifest = ? WHERE number = 4", [msgpack.packb(manifest)])
        store.execute("DELETE FROM versions WHERE number > ?", [newest])
        store.execute("DELETE FROM log WHERE CAST(entry AS TEXT) LIKE ?", [f'%"version":{newest + 1},%'])
    with streamdet.open(folder) as detector:
        status = detector.status()
    assert status["calibration"]["density"] == density
    assert ("settings_unused" in [trouble["kind"] for trouble in status["troubles"]]) == (density == "lda")
