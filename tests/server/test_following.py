"""`replay` of a pipe and of a growing file, as real processes. The readings are simulated."""

import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from tests.support import Server, command, eventually, make_detector, simulate

HEADER = "time,a,b,c,d\n"
X, T = simulate(1, 9)[0], 1.7e9 + np.arange(9)
LINES = [",".join(map(str, row)) + "\n" for row in np.column_stack([T, X]).tolist()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(make_detector(tmp_path_factory.mktemp("following") / "pump")) as server:
        yield server


@contextmanager
def replay(server, *words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command("replay", server.path, *words), **pipes, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(server, source, rows):
    eventually(lambda: server.client.recorded(X[:rows], source, T[:rows]).all())


def test_a_pipe_is_scored_while_it_is_open_and_its_status_shows_a_bad_line(server):
    with replay(server, "-", "--source", "pipe") as process:
        process.stdin.write(HEADER + LINES[0])
        wait_for(server, "pipe", 1)
        out, err = process.communicate("oops\n-5,1,2,3,4\n" + LINES[1], timeout=30)
    assert process.returncode == 1 and "line 3 has 1 field" in err
    assert "Scored 2 samples. Left out 2 bad lines." in out


def test_following_outlasts_the_server_and_starts_again_where_it_stopped(server, tmp_path):
    (log := tmp_path / "log.csv").write_text(HEADER + "".join(LINES[:2]))
    with log.open("a", buffering=1) as writer:
        with replay(server, log, "--follow", "--source", "log") as process:
            wait_for(server, "log", 2)
            server.stop(signal.SIGKILL)
            writer.write("".join(LINES[2:5]) + LINES[5][:-3])
            server.start()
            wait_for(server, "log", 5)
            process.send_signal(signal.SIGINT)
            out, _ = process.communicate(timeout=30)
        assert process.returncode == 0 and "Scored 5 samples.\n" in out

        writer.write(LINES[5][-3:] + "".join(LINES[6:]))
    with replay(server, log, "--follow", "--source", "log") as process:
        wait_for(server, "log", 9)
        process.terminate()
        out, err = process.communicate(timeout=30)
    assert process.returncode == 0 and "Scored 4 samples.\n" in out and "skipping 5 rows" in err
