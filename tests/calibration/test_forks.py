"""Sharing a fleet's fits between forks changes no result, and leaves nothing running."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import streamdet
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.model import packing
from tests.support import eventually, run, simulate, write_csv

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.process_cpu_count() < 2,
    reason="Only Linux forks, and only for a second core.",
)

PROGRAM = """
import os, signal, time
from streamdet import StreamdetError
from streamdet.calibration.cluster import forked_map

parent = os.getpid()

def work(item):
    {}

try:
    forked_map(work, range(100))
except StreamdetError as error:
    print(error, flush=True)
    time.sleep(60)
"""


@contextmanager
def forking(body):
    """Yield the process, and the first line that it or its fork prints."""
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM.format(body)], stdout=subprocess.PIPE, text=True
    ) as own:
        try:
            yield own, own.stdout.readline()
        finally:
            own.kill()


@pytest.mark.parametrize("memory", [0, 3])
def test_the_worker_gives_a_fleet_the_calibrations_that_one_thread_does(tmp_path, monkeypatch, memory):
    # Models of their own, borrowers, and sources with too few rows for either.
    drawn = [simulate(i, *[(300, 0.4), (150, 0.0), (5, 0.0)][i % 3]) for i in range(102)]
    X, y = (np.concatenate(column) for column in zip(*drawn, strict=True))
    names = [f"pump {i}" for i in range(len(drawn))]
    file = write_csv(tmp_path / "fleet.csv", X, y, pump=np.repeat(names, [len(y) for _, y in drawn]))
    forked, plain = tmp_path / "forked", tmp_path / "plain"
    flags = "--per-source", "--source-column", "pump", "--pfa", "5%", "--memory", memory
    run("calibrate", file, "--out", forked, *flags)
    shutil.copytree(forked, plain)
    mark = tmp_path / "a fork was made"
    (tmp_path / "sitecustomize.py").write_text(
        f"import os; os.register_at_fork(after_in_child=lambda: os.mkdir({str(mark)!r}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    run("recalibrate", forked)
    assert mark.exists()
    with streamdet.open(plain) as detector:
        assert detector.recalibrate()["reason"] == "69 calibrations adopted, 0 held back."
    with open_store(Folder(plain), False) as one, open_store(Folder(forked), False) as other:
        assert packing.pack(one.version) == packing.pack(other.version)


@pytest.mark.parametrize(
    "body",
    [
        "if os.getpid() != parent: os.kill(os.getpid(), signal.SIGKILL)",
        # The parent reads nothing until the fork has been killed, part of the way through its results.
        "if item == 0: os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)\n"
        "    if item == 99: signal.setitimer(signal.ITIMER_REAL, 0.2)\n"
        "    return bytes(100_000)",
    ],
    ids=["while fitting", "while sending"],
)
def test_a_fork_that_dies_is_an_error(body):
    with forking(body) as (process, said):
        assert "died while fitting" in said
        assert psutil.Process(process.pid).children() == []


def test_an_error_in_a_fork_keeps_its_message():
    with forking("if os.getpid() != parent: raise StreamdetError('No good.')") as (_, said):
        assert said == "No good.\n"


def test_a_failure_in_the_parent_stops_its_forks():
    with forking("time.sleep(60 * item)\n    raise StreamdetError('No good.')") as (process, said):
        assert said == "No good.\n"
        assert psutil.Process(process.pid).children() == []


def test_no_fork_outlives_a_killed_parent():
    with forking("if os.getpid() != parent: print(os.getpid(), flush=True)\n    time.sleep(60)") as (_, said):
        fork = psutil.Process(int(said))
    eventually(lambda: not fork.is_running() or fork.status() == psutil.STATUS_ZOMBIE)
