import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from streamdet.folder.database import FORMAT_VERSION
from tests.released import runs
from tests.released.test_released import RECORD, assert_holds, unpacked
from tests.support import run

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
