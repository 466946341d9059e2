"""No command destroys what it was not asked to."""

import shutil
import threading
import tomllib
from itertools import count, takewhile

import pytest

import streamdet
from tests.support import (
    FREE,
    LOUD,
    Server,
    edit_settings,
    eventually,
    make_detector,
    run,
    run_json,
    simulate,
    write_csv,
)

X, y = simulate(0, 1000)


@pytest.fixture
def rows(tmp_path):
    return write_csv(tmp_path / "rows.csv", X, y)


def settings_of(path):
    return tomllib.loads((path / "streamdet.toml").read_text())


def contents(folder):
    """But for the empty files and the shared memory that SQLite's readers leave."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm")]
    return {path: path.read_bytes() for path in files if path.stat().st_size}


def test_overwriting_keeps_the_settings_and_the_keys(rows, tmp_path):
    out, key = tmp_path / "d", tmp_path / "k.key"
    flags = "--confirm", "2/3", "--timezone", "Europe/Oslo", "--density", "qda", "--features", "a,b"
    run("calibrate", rows, "--out", out, "--pfa", "5%", *flags)
    edit_settings(out, server={"keys": True}, buffer={"rows": 5000}, inputs=[{"endpoint": FREE}])
    run("keys", "create", out, "gateway", "--role", "send", "--out", key)
    expected = settings_of(out)
    expected["calibration"]["pfa"], expected["alarms"]["pfa"] = [0.02], 0.02
    assert "server.keys" in run("calibrate", rows, "--out", out, "--overwrite", "--pfa", "2%").stdout
    found = settings_of(out)
    assert found.pop("inputs")[0].items() >= expected.pop("inputs")[0].items() and found == expected
    with Server(out) as server, streamdet.connect(key, request=server.endpoints["request"]) as client:
        assert client.score([[4.0, 4.0]]).level == [1]


def test_a_file_of_settings_changes_only_those_that_it_has(rows, tmp_path):
    out, config = tmp_path / "d", tmp_path / "c.toml"
    run("calibrate", rows, "--out", out, "--prior", "10%", "--clear", "7")
    edit_settings(out, server={"keys": True})
    config.write_text("[server]\nsilence_s = 5\n[alarms]\npfa = 0.05\n")
    run("calibrate", rows, "--out", out, "--overwrite", "--config", config)
    server, alarms = (settings_of(out)[name] for name in ("server", "alarms"))
    assert (server["keys"], server["silence_s"]) == (True, 5)
    assert (alarms["pfa"], alarms["clear"], "prior" in alarms) == (0.05, 7, False)


def test_saving_over_a_detector_keeps_them_too(detector):
    edit_settings(detector, server={"keys": True}, alarms={"pfa": 0.01})
    streamdet.save(streamdet.calibrate(X, y, 0.1), detector, X, overwrite=True)
    assert settings_of(detector)["server"]["keys"]
    assert run_json("status", detector)["alarms"]["pfa"] == 0.1


@pytest.mark.parametrize(
    ("first", "second", "features"),
    [
        (("a,b,c,label", "--ignore", "b"), "a,b,c,d,label", ["a", "c", "d"]),
        (("a,b,c,label", "--features", "a,b"), "a,b,c,d,label", ["a", "b"]),
        (("a,b,c,label", "--features", "a,b"), "p,q,label", ["p", "q"]),
        (("a,b,fault",), "p,q,state", ["p", "q"]),
        ((",,",), ",,,", ["1", "2", "3"]),
    ],
)
def test_the_old_columns_are_kept_as_far_as_they_fit(tmp_path, first, second, features):
    def calibrate(header, *flags):
        lines = write_csv(file := tmp_path / "f.csv", X[:, : header.count(",")], y).read_text().splitlines()
        file.write_text("\n".join([header] * bool(header.strip(",")) + lines[1:]))
        return run_json("calibrate", file, "--out", tmp_path / "d", "--overwrite", *flags)

    calibrate(*first, "--pfa", "5%")
    made = calibrate(second)
    assert (made["features"], [level["pfa"] for level in made["levels"]]) == (features, [0.05])


WRITERS = {
    "report": lambda detector, rows, out: ("report", detector, "--out", out),
    "backtest": lambda detector, rows, out: ("backtest", rows, "--every", 0, "--report", out),
    "export": lambda detector, rows, out: ("export", detector, out),
    "keys": lambda detector, rows, out: ("keys", "create", detector, "new", "--role", "read", "--out", out),
    "backup": lambda detector, rows, out: ("backup", detector, out),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_data_keys_and_detectors_are_never_written_over(detector, rows, tmp_path, writer):
    other, key, link = make_detector(tmp_path / "other"), tmp_path / "k.key", tmp_path / "link.html"
    run("keys", "create", detector, "k", "--role", "read", "--out", key)
    link.symlink_to(other / "store.sqlite")
    (page := tmp_path / "index.html").write_text("<!doctype html>\n<title>Mine</title>")
    data = write_csv(tmp_path / "data.csv", X, y)  # It has the very header of an export.
    own = [detector / name for name in ("store.sqlite", "streamdet.toml", "history.ring", "server.lock")]
    before = contents(tmp_path)
    for out in data, rows, key, link, page, other / "streamdet.toml", *own:
        assert out.name in run(*WRITERS[writer](detector, rows, out), status=1).stderr
        assert contents(tmp_path) == before


@pytest.mark.parametrize("writer", ["report", "backtest", "export"])
def test_a_command_replaces_its_own_output_and_keeps_its_mode(detector, rows, writer):
    out = detector / "output"
    run(*WRITERS[writer](detector, rows, out))
    out.chmod(0o600)
    first = out.stat().st_ino
    run(*WRITERS[writer](detector, rows, out))
    assert out.stat().st_ino != first and out.stat().st_mode & 0o777 == 0o600


def test_an_export_that_was_edited_is_the_users_data(detector, tmp_path):
    run("export", detector, out := tmp_path / "buffer.csv")
    exported = out.read_text()
    out.write_text(exported.replace(",0\n", ",1\n", 1))
    assert "--overwrite" in run("export", detector, out, status=1).stderr
    run("export", detector, out, "--overwrite")
    assert out.read_text() == exported
    run("export", detector, detector / "store.sqlite", "--overwrite", status=1)


def test_a_backup_while_labels_come_can_be_repeated_and_restored(server, tmp_path):
    detector, out, done = server.path, tmp_path / "backups" / "pump ?#%41", threading.Event()
    run("keys", "create", detector, "k", "--role", "send", "--out", tmp_path / "k.key")

    def label():
        with streamdet.connect(detector) as client:
            for seed in takewhile(lambda _: not done.is_set(), count(1)):
                client.label(*simulate(seed, 10))

    (labeller := threading.Thread(target=label)).start()
    try:
        for _ in range(3):
            run("backup", detector, out)
            assert sum(run_json("status", out)["buffer"].values()) % 10 == 0
    finally:
        done.set()
        labeller.join()
    server.client.score([LOUD])
    alarms, labelled = eventually(lambda: server.client.alarms(0)), len(server.client.buffer().y)
    run("backup", detector, out)
    assert [path.stat().st_mode & 0o077 for path in (out, *out.iterdir())] == [0] * 4

    server.stop()
    detector.rename(tmp_path / "old")
    shutil.copytree(out, detector)
    server.start()
    assert (server.client.alarms(0), len(server.client.buffer().y)) == (alarms, labelled)
    assert run_json("keys", "list", detector)["keys"][0]["name"] == "k"
    run("backup", detector, out)


def test_a_backup_replaces_only_its_own_and_only_with_a_whole_one(detector, rows, tmp_path):
    out, used, other = tmp_path / "backup", tmp_path / "used", make_detector(tmp_path / "other")
    run("backup", detector, out)
    run("backup", detector, used)
    run("label", used, rows)
    before = contents(tmp_path)
    for words in (
        (other, out),
        (detector, used),
        (detector, other),
        (detector, detector),
        (detector, tmp_path),
    ):
        assert "left as it is" in run("backup", *words, status=1).stderr
    assert contents(tmp_path) == before

    before = contents(out)
    with (detector / "store.sqlite").open("r+b") as store:
        store.seek(8192)
        store.write(b"\xff" * 8192)
    assert "damaged" in run("backup", detector, out, status=1).stderr
    assert contents(out) == before


def test_a_backup_outlasts_the_overwriting_of_its_detector(detector, rows, tmp_path):
    run("backup", detector, out := tmp_path / "backup")
    before = contents(out)
    run("calibrate", rows, "--out", detector, "--overwrite")
    assert "backup of another detector" in run("backup", detector, out, status=1).stderr
    assert contents(out) == before
