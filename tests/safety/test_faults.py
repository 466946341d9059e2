"""Full disks, damaged files, rivals for a folder or a port, and a clock that steps back."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import streamdet
from streamdet.folder import ring
from streamdet.folder.database import Database
from streamdet.stream.history import bytes_needed
from tests.support import (
    FREE,
    LOUD,
    QUIET,
    Server,
    edit_settings,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
)

pytestmark = pytest.mark.timeout(90)  # A `serve` that is wrongly not refused would never return.

ON_FREE_PORTS = "--ingest", FREE, "--request", FREE, "--publish", FREE
EPISODE = [LOUD, *[QUIET] * 10]


def next_alarms(subscription, count):
    alarms = []
    while len(alarms) < count:
        topic, message = subscription.next(30)
        assert message.get("kind") != "alarms_lost"
        alarms += [message] * (topic == "alarm")
    return alarms


def fill_the_disk(disk):
    """Runs with a small file system of its own at `disk`."""
    detector = make_detector(disk / "detector", storage={"history_megabytes": 1})
    (disk / "detector.log").symlink_to(disk.parent / "server.log")
    with Server(detector) as server, server.client.watch() as subscription:
        client = server.client
        client.score(EPISODE)
        assert all(alarm["stored"] for alarm in next_alarms(subscription, 2))
        with suppress(OSError), (disk / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(4096))

        with pytest.raises(streamdet.StreamdetError, match="disk has room"):
            client.label(*simulate(1, 2000), id="refused")
        assert len(client.score(np.tile(QUIET, (40_000, 1))).score) == 40_000  # Twice round the history.
        client.score(EPISODE * 30)
        live = next_alarms(subscription, 60)
        assert not live[-1]["stored"]
        with client.watch(after=0) as latecomer:  # An unstored alarm must not hide the stored ones.
            client.score(EPISODE)
            live += next_alarms(subscription, 2)
            assert next(message for topic, message in latecomer if topic == "alarm")["cursor"] == 1
        with pytest.raises(streamdet.StreamdetError, match="disk has room"):
            client.recalibrate()
        assert client.status()["calibration"]["version"] == 1

        server.restart(signal.SIGKILL)
        client = server.client
        assert client.score([QUIET]).version == 1
        (disk / "filler").unlink()
        eventually(lambda: len(client.alarms(0)) == 64)
        assert client.alarms(0)[2:] == [alarm | {"stored": True} for alarm in live]
        assert [label["kind"] for label in client.labels()] == ["calibration"]
        assert client.label(*simulate(1, 2000), id="refused").matched == 2000


def freeze_the_disk(disk):
    """Likewise. A store that has been written to, and closed, is read from a read-only mount."""
    detector = make_detector(disk / "detector")
    run("keys", "create", detector, "any", "--role", "read", "--out", disk / "any.key")
    subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
    assert streamdet.load(detector).version == run_json("status", detector)["calibration"]["version"] == 1
    assert "Error: " in run("serve", detector, *ON_FREE_PORTS, status=1).stderr


@pytest.mark.parametrize("scene", [fill_the_disk, freeze_the_disk])
def test_on_a_disk_of_its_own(tmp_path, scene):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=30m none "$0" && "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    if not shutil.which("unshare") or subprocess.call([*private, "true"]):
        pytest.skip("a private file system cannot be mounted here")
    code = f"from {__name__} import *; {scene.__name__}(Path({str(disk)!r}))"
    subprocess.run([*private, sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_a_store_at_its_limit_refuses_labels_whole(detector):
    edit_settings(detector, storage={"store_megabytes": 1}, recalibration={"every_labels": 0})
    with Server(detector) as server:
        with pytest.raises(streamdet.StreamdetError, match="store_megabytes"):
            server.client.label(*simulate(1, 30_000))
        assert server.client.label(*simulate(2, 10)).matched == 10
        assert len(server.client.buffer().y) == 3010


def sql(statement):
    def damage(store):
        with closing(sqlite3.connect(store, isolation_level=None)) as connection:
            connection.execute(statement)

    return damage


def overwritten(start, data):
    def damage(store):
        with store.open("r+b") as file:
            file.seek(start)
            file.write(data)

    return damage


DAMAGE = {
    "newer release": sql("PRAGMA user_version = 99"),
    "not a streamdet store": sql("PRAGMA application_id = 1"),
    "not a database": overwritten(0, b"label,a,b,c,d\n" * 100),
    "malformed": lambda store: os.truncate(store, store.stat().st_size // 2),
    "damaged (it is not": lambda store: os.truncate(store, 0),
    "is damaged": overwritten(4096, b"\xff" * 40_000),
    "no such table": sql("DROP TABLE versions"),
    "checksum": sql("UPDATE blobs SET data = zeroblob(9)"),
}


@pytest.mark.parametrize("expected", DAMAGE)
@pytest.mark.parametrize(
    "words", [("serve", *ON_FREE_PORTS), ("status",), ("recalibrate",)], ids=lambda w: w[0]
)
def test_a_damaged_or_newer_store_is_left_untouched(detector, words, expected):
    DAMAGE[expected](store := detector / "store.sqlite")
    before = store.read_bytes()
    error = run(words[0], detector, *words[1:], status=1).stderr
    assert expected in error
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("SELECT nothing_such FROM facts", "internal"),
        ("SELECT ?", "internal"),
        ("INSERT INTO log VALUES (1, NULL)", "internal"),
        ("SELECT CAST(x'ff' AS TEXT)", "damaged"),
    ],
)
def test_only_damage_is_called_damage(statement, code):
    with Database.create(None) as database, pytest.raises(streamdet.StreamdetError) as caught:
        database.run(statement)
    assert caught.value.code == code and ("damaged" in str(caught.value)) == (code == "damaged")


def test_a_store_that_another_program_has_locked_is_not_blamed_on_the_disk(tmp_path):
    with Database.create(path := tmp_path / "store") as database, closing(sqlite3.connect(path)) as other:
        database.run("PRAGMA busy_timeout = 0")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(streamdet.StreamdetError, match=r"locked\. Another program"):
            database.set_fact("any", 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, 1000),
        lambda path: os.truncate(path, 70),
        overwritten(0, b"\x7f" * 16),
        overwritten(48, b"\x7f" * 16),
    ],
)
def test_a_damaged_history_is_left_untouched(detector, damage):
    edit_settings(detector, storage={"history_megabytes": 1})
    streamdet.open(detector).close()
    damage(path := detector / "history.ring")
    before = path.read_bytes()
    assert (
        "Delete it to start with an empty history" in run("serve", detector, *ON_FREE_PORTS, status=1).stderr
    )
    assert path.read_bytes() == before


def test_a_kill_inside_a_batch_longer_than_the_history_empties_it(tmp_path):
    ring.write(path := tmp_path / "history.ring", owner := ring.Identity(1, tuple("abcd")), 1, 0)
    overwritten(0, (5000).to_bytes(8, sys.byteorder))(path)  # The tail has moved, and the head has not.
    history = ring.write(path, owner, 1, 0)
    assert history.head == history.tail and path.stat().st_size == bytes_needed(4, history.capacity)


def test_a_second_server_or_a_taken_port_is_refused_and_harms_nothing(server, tmp_path):
    assert "already running" in run("serve", server.path, *ON_FREE_PORTS, status=1).stderr
    other = make_detector(tmp_path / "other", storage={"history_megabytes": 1})
    for name, endpoint in server.endpoints.items():
        error = run("serve", other, *ON_FREE_PORTS, f"--{name}", endpoint, status=1).stderr
        assert f"{name} endpoint {endpoint}: Address already in use" in error
    (notes := tmp_path / "notes").write_text("mine")
    assert "in use" in run("serve", other, *ON_FREE_PORTS, "--ingest", f"ipc://{notes}", status=1).stderr
    assert notes.read_text() == "mine"
    server.client.score([QUIET])
    assert run_json("status", server.path)["samples"] == 1


def test_a_clock_that_steps_back(detector, sabotage, tmp_path):
    env = sabotage(f"""
        import os, time
        time.time = lambda real=time.time: real() - 86_400 * os.path.exists({str(tmp_path / "back")!r})
    """)
    edit_settings(detector, server={"silence_s": 0.3})
    with Server(detector, env=env) as server:
        server.client.score(EPISODE)
        server.client.label(*simulate(1, 100))
        (tmp_path / "back").touch()
        server.client.score(EPISODE, "later")
        server.client.label(*simulate(2, 100))
        eventually(lambda: any(event["source"] == "later" for event in server.events("silent")))
        alarms = server.client.alarms(0)
        assert [alarm["cursor"] for alarm in alarms] == [1, 11, 12, 22] and alarms[2]["t"] < alarms[0]["t"]
        assert server.client.verdict(12, 1).matched
        assert server.client.recalibrate()["calibration"]["nontargets"] > 2400
        assert (
            len(server.client.buffer().y) == 3200 and server.client.status()["newest_fair_label_age_s"] >= 0
        )


def test_a_deeply_nested_folder_with_an_awkward_name(tmp_path):
    detector = make_detector(tmp_path.joinpath(*["x" * 50] * 6, "pump ?#%41 \N{SNOWMAN}"))
    with Server(detector) as server:
        server.client.score([LOUD])
        assert run_json("status", detector)["serving"]
        assert run_json("recalibrate", detector)["adopted"]
    with pytest.raises(streamdet.StreamdetError, match="SQLite's limit is 504"):
        make_detector(tmp_path.joinpath(*["y" * 100] * 6))


def restore(detector, backup):
    for name in ("store.sqlite-wal", "store.sqlite-shm"):
        (detector / name).unlink(missing_ok=True)
    backup.replace(detector / "store.sqlite")


def test_a_backup_beside_its_history_rebuilds_the_later_alarms(server, tmp_path):
    with closing(sqlite3.connect(server.path / "store.sqlite")) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    server.client.score([*EPISODE, LOUD])
    eventually(lambda: server.client.alarms(11))
    alarms = server.client.alarms(0)
    server.stop()
    restore(server.path, tmp_path / "backup")
    server.start()
    assert server.client.alarms(0) == alarms


def test_a_backup_alone_serves_and_consumers_are_told(server, tmp_path):
    detector, client = server.path, streamdet.connect(server.path)
    with client, client.watch() as subscription:
        client.score(EPISODE)
        client.label(*simulate(1, 100))
        next_alarms(subscription, 2)
        with closing(sqlite3.connect(detector / "store.sqlite")) as connection:
            connection.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
        client.score(EPISODE)
        next_alarms(subscription, 2)
        assert server.stop() == 0
        (detector / "history.ring").unlink()
        restore(detector, tmp_path / "backup")
        server.start()
        eventually(lambda: (subscription.next(1) or ("", {}))[1].get("kind") == "cursor_reset", 10)
        client.score([LOUD])
        assert next_alarms(subscription, 1)[0]["cursor"] > 22  # No cursor is given out twice.
        assert len(client.buffer().y) == 3100
