"""A restart neither mends a sensor nor breaks one."""

import signal
import time

import numpy as np
import pytest

from tests.faults.hosts import running
from tests.support import QUIET, Server, edit_settings, eventually, make_detector, run, run_json, simulate


@pytest.fixture
def path(tmp_path):
    return make_detector(tmp_path / "detector", storage={"history_megabytes": 1})


def normal(seed, n, c=None):
    X = simulate(seed, n, 0)[0]
    X[:, 2] = X[:, 2] if c is None else c
    return X


def faults(status):
    return sorted((own["source"], own["kind"], own["feature"]) for own in status["health"])


def test_stuck_and_silent_stand_through_a_kill_and_with_no_server(path):
    edit_settings(path, server={"silence_s": 0.5})
    expected = [("pump", "silent", None), ("pump", "stuck", "c")]
    with Server(path) as server:
        server.client.score(normal(1, 200, c=0.25), "pump")
        eventually(lambda: faults(server.client.status()) == expected)
        server.stop(signal.SIGKILL)
        assert faults(run_json("status", path)) == expected
        assert "stuck" in run("status", path).stdout
        server.start()
        assert faults(server.client.status()) == expected
        server.client.score(normal(2, 1), "pump")
        eventually(lambda: server.events("resumed"))
        assert ("pump", "stuck", "c") not in faults(server.client.status())
        assert len(server.events("stuck")) == 1


def test_faults_outlast_their_samples_and_end_when_they_would_have(path):
    with running(path) as client:
        client.score(normal(1, 200, c=0.25), "stuck")
        client.score(normal(2, 1, c=np.nan), "missing")
        client.score(normal(3, 1, c=99), "outside")
        client.score(normal(4, 256) + np.array([0, 0, 2, 0]), "drift")
        client.score(normal(5, 20_000), "sound")
    expected = [(kind, kind, "c") for kind in ("drift", "missing", "outside", "stuck")]
    for _ in range(2):
        with running(path) as client:
            assert faults(client.status()) == expected
            client.score(normal(6, 5, c=0.25), "stuck")
            client.score(normal(7, 50), "missing")
    with running(path) as client:
        assert faults(client.status()) == [own for own in expected if own[0] != "missing"]


def test_a_fault_is_found_by_a_program_that_runs_for_a_few_samples_at_a_time(path):
    for seed in range(6):
        with running(path) as client:
            client.score(normal(seed, 50, c=0.25) + np.array([2, 0, 0, 0]), "pump")
    assert faults(run_json("status", path)) == [("pump", "drift", "a"), ("pump", "stuck", "c")]


def test_silence_is_counted_while_the_detector_runs_and_not_while_it_is_down(path):
    edit_settings(path, server={"silence_s": 1.0})
    with running(path) as client:
        client.score([QUIET], "dead")
        time.sleep(1.1)
        client.score([QUIET], "alive")
    time.sleep(1.1)
    with running(path) as client:
        assert faults(client.status()) == [("dead", "silent", None)]
