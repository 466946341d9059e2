"""It neither hangs nor dies for want of a descriptor, a worker or a newer system."""

import configparser
import os
import re
import resource
import sqlite3
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
import zmq

import streamdet
from tests import support
from tests.support import FREE, QUIET, Server, edit_settings, eventually, run, run_json, simulate, write_csv

ROOT = Path(__file__).parents[2]
SOAK = bool(os.environ.get("STREAMDET_SOAK"))
MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]


@pytest.fixture
def limit_files(monkeypatch):
    """Of the servers that are started from now on."""

    def limit(soft, hard, command=support.command):
        shell = f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"'
        monkeypatch.setattr(support, "command", lambda *words: ["sh", "-c", shell, "sh", *command(*words)])

    return limit


@pytest.fixture
def sensors():
    """Each is a connection that has one sample to send, and that keeps trying."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if MOST_FILES < 4096:
        pytest.skip("this machine allows too few open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (MOST_FILES, MOST_FILES))
    context, opened = zmq.Context(), []  # A socket that nothing refers to is closed.

    def connect(endpoint, count):
        opened.append(socket := context.socket(zmq.PUSH))
        socket.linger = 0
        for _ in range(count):
            socket.connect(endpoint)
        for _ in range(count):  # PUSH deals them out in turn.
            socket.send(msgpack.packb({"x": QUIET}))
        return socket

    yield connect
    context.destroy(0)
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_more_sensors_than_the_soft_limit_are_served(detector, limit_files, sensors):
    count = 16_384 if SOAK and MOST_FILES >= 20_000 else 1050
    limit_files(1024, MOST_FILES)
    with Server(detector) as server:
        sensors(server.endpoints["ingest"], count)
        eventually(lambda: run_json("status", detector)["samples"] == count, 120)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_beyond_the_hard_limit_sensors_wait_and_the_server_works_on(
    detector, limit_files, sensors, transport
):
    limit_files(1024, 1024)
    edit_settings(detector, inputs=[{"endpoint": FREE if transport == "tcp" else f"ipc://{detector}/in"}])
    with Server(detector) as server:
        first = sensors(server.endpoints["input 1"], 800)
        eventually(lambda: server.client.status()["samples"] == 800)
        sensors(server.endpoints["input 1"], 150)
        eventually(lambda: server.events("refused"))
        sensors(server.endpoints["input 1"], 100)
        assert "LimitNOFILE" in run("status", detector).stdout
        assert run_json("recalibrate", detector)["adopted"]
        first.close()
        eventually(lambda: server.client.status()["samples"] == 1050)


def test_clients_that_are_never_closed_neither_hang_nor_pile_up(server):
    loop = f"""if True:
        import gc, os, streamdet
        for turn in range(60):
            streamdet.connect({str(server.path)!r}).status()
            streamdet.connect({str(server.path)!r}).score([{QUIET}])
            gc.collect(0)
        assert len(os.listdir("/proc/self/fd")) < 30
        kept = streamdet.connect({str(server.path)!r})
        kept.status()
    """
    subprocess.run([sys.executable, "-c", loop], check=True, timeout=30)


DEADLY = """
import dataclasses, os, numpy as np, streamdet

@dataclasses.dataclass(frozen=True)
class Deadly:
    @classmethod
    def fit(cls, samples):
        if os.getpid() != {pid}:
            os._exit(1)
        return cls()

    def log_density(self, samples):
        return np.zeros(len(samples))

@streamdet.hookimpl
def streamdet_densities():
    return {{"deadly": streamdet.per_class(Deadly)}}
"""


@pytest.mark.timeout(60)
def test_calibrating_on_a_cluster_whose_last_worker_dies_is_an_error(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("streamdet.calibration.parallel._WORKERLESS_S", 1, raising=False)
    (plugin := tmp_path / "deadly.py").write_text(DEADLY.format(pid=os.getpid()))
    monkeypatch.setenv("STREAMDET_PLUGINS", str(plugin))
    rows = write_csv(tmp_path / "rows.csv", *simulate(0, 500))
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        address = cluster.scheduler_address
        here = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        words = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny", *here]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as worker:
            try:
                eventually(lambda: cluster.scheduler.workers)
                flags = "--out", tmp_path / "d", "--density", "deadly", "--scheduler", address
                assert "has had no worker" in run("calibrate", rows, *flags, status=1).stderr
            finally:
                worker.kill()


def test_no_statement_needs_sqlite_3_35():
    newer = re.compile(r"\bRETURNING\b|\bDROP COLUMN\b|\bSTRICT\b|\bMATERIALIZED\b|\b(RIGHT|FULL) JOIN\b|->>")
    assert not [
        path for path in Path(streamdet.__file__).parent.rglob("*.py") if newer.search(path.read_text())
    ]


def test_an_older_sqlite_is_named_as_the_cause(detector):
    old = (
        "import sqlite3; sqlite3.sqlite_version_info = 3, 22, 0; from streamdet.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", old, "status", detector], capture_output=True, text=True)
    assert "needs SQLite 3.27" in done.stderr and sqlite3.sqlite_version in done.stderr


def test_the_server_says_that_it_needs_linux(detector, monkeypatch):
    run("serve", "--help")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only on Linux" in run("serve", detector, "--ingest", "nowhere", status=1).stderr


def test_the_systemd_unit_never_gives_up():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(re.search(r"```ini\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)[1])
    assert (unit["Unit"].get("StartLimitIntervalSec"), unit["Service"]["Restart"]) == ("0", "always")
