"""A consumer whose cursor is from before a restore is told so, and gets every alarm since."""

import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.faults.hosts import running
from tests.support import (
    LOUD,
    QUIET,
    Server,
    command,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)

EPISODE = [LOUD, *[QUIET] * 10]  # The same before and after, so that cursors would recur if they could.


def back_up(path, to):
    to.mkdir(0o700)
    with closing(sqlite3.connect(path / "store.sqlite")) as store:
        store.execute("VACUUM INTO ?", [str(to / "store.sqlite")])
    shutil.copy(path / "streamdet.toml", to)


def feed(path, episodes, x=EPISODE):
    with running(path) as client:
        client.score(x * episodes)
    return run_json("alarms", path)["cursor"]


def first_items(subscription, count):
    items = []
    while len(items) < count:
        topic, message = subscription.next(30)
        if topic == "alarm" or message["kind"] in ("cursor_reset", "alarms_lost"):
            items.append(message["cursor" if topic == "alarm" else "kind"])
    return items


@pytest.fixture
def path(tmp_path):
    return make_detector(tmp_path / "detector", n=500, storage={"history_megabytes": 1})


@pytest.mark.parametrize("before", [0, 3])
def test_a_feed_that_passes_the_saved_cursor_does_not_hide_a_restore(path, tmp_path, before):
    backed_up = feed(path, before) if before else 0
    back_up(path, restored := tmp_path / "restored")
    saved = feed(path, 10)
    feed(restored, 30)
    whole = run_json("alarms", restored, "--after", backed_up)
    assert whole["complete"] and len(whole["alarms"]) == 60
    listed = run_json("alarms", restored, "--after", saved)
    assert not listed["complete"] and listed["alarms"] == whole["alarms"]
    assert "cursor_reset" in run("alarms", restored, "--after", saved).stderr
    assert run_json("alarms", restored, "--after", listed["cursor"])["complete"]
    assert listed["cursor"] < 2**53  # Which any JSON reader can hold.
    with running(restored) as client, client.watch(saved) as subscription:
        assert first_items(subscription, 61) == ["cursor_reset", *(a["cursor"] for a in whole["alarms"])]


def test_watchers_of_a_server_are_told_before_and_after_its_first_alarm(path, tmp_path):
    feed(path, 3)
    back_up(path, restored := tmp_path / "restored")
    saved = feed(path, 10)
    with Server(restored) as server, server.client.watch(saved) as early:
        assert first_items(early, 1) == ["cursor_reset"]
        server.client.score(EPISODE * 30)
        cursors = first_items(early, 60)
        assert cursors == [alarm["cursor"] for alarm in eventually(lambda: server.client.alarms(33))]
        with subprocess.Popen(
            command("watch", restored, "--after", saved, "--json"), stdout=subprocess.PIPE
        ) as watch:
            try:
                lines = [json.loads(watch.stdout.readline()) for _ in range(2)]
            finally:
                watch.send_signal(signal.SIGINT)
        assert (lines[0]["kind"], lines[1]["cursor"]) == ("cursor_reset", cursors[0])


def test_calibrating_afresh_gives_no_cursor_out_again(path, tmp_path):
    saved = feed(path, 10)
    run("calibrate", write_csv(tmp_path / "new.csv", *simulate(0, 500)), "--out", path, "--overwrite")
    feed(path, 30)
    listed = run_json("alarms", path, "--after", saved)
    assert not listed["complete"] and len(listed["alarms"]) == 60
    assert run_json("status", path)["samples"] == 330


def test_a_cursor_from_after_a_copy_of_the_whole_folder_is_noticed(path, tmp_path):
    feed(path, 3)
    copy = shutil.copytree(path, tmp_path / "copy")
    saved = feed(path, 2)
    feed(copy, 30, [*EPISODE, QUIET, QUIET])
    assert not run_json("alarms", copy, "--after", saved)["complete"]


def test_deleting_only_the_history_disturbs_no_consumer(path):
    saved = feed(path, 10)
    (path / "history.ring").unlink()
    feed(path, 5)
    listed = run_json("alarms", path, "--after", saved)
    assert listed["complete"] and len(listed["alarms"]) == 10


@pytest.mark.parametrize("restore", [True, False])
def test_a_consumer_is_told_before_the_first_start_too(path, tmp_path, restore):
    backed_up = feed(path, 3)
    back_up(path, restored := tmp_path / "restored")
    saved = feed(path, 10)
    run("calibrate", write_csv(tmp_path / "new.csv", *simulate(0, 500)), "--out", path, "--overwrite")
    path, cursor = (restored, backed_up) if restore else (path, 0)
    listed = run_json("alarms", path, "--after", saved)
    assert listed == {"alarms": [], "cursor": cursor, "complete": False, "cursor_reset": True}
    feed(path, 1)
    listed = run_json("alarms", path, "--after", cursor)
    assert listed["complete"] and len(listed["alarms"]) == 2
