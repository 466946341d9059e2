"""Different contents are never a repeat, and a true resend counts once."""

import signal

import msgpack
import pytest
import zmq

from tests.support import LOUD, QUIET, eventually, simulate


def counted(server, samples, seqs, **fields):
    """How many of these messages the server records."""
    before = server.client.status()["samples"]
    with server.socket(zmq.DEALER, "request") as request:
        for x, seq in zip(samples, seqs, strict=True):
            request.send(msgpack.packb({"x": x, "run": 7, "seq": seq, **fields}))
            assert "score" in msgpack.unpackb(request.recv())
    return server.client.status()["samples"] - before


def test_a_sender_that_restarts_with_the_same_run_loses_nothing(server):
    normal, faults = (simulate(1, 300, share, separation=6)[0].tolist() for share in (0, 1))
    assert counted(server, normal, range(300)) == 300
    assert counted(server, faults[:200], range(200)) == 200
    eventually(lambda: server.client.status()["open_alarms"])
    assert counted(server, faults[100:250], range(100, 250)) == 50
    server.restart(signal.SIGKILL)
    assert counted(server, faults[200:], range(200, 300)) == 50
    server.restart(signal.SIGKILL)
    assert counted(server, simulate(2, 300)[0].tolist(), range(300)) == 300
    assert server.client.status()["missed_messages"] == 0


def test_what_follows_a_new_start_is_new_even_where_the_values_recur(server):
    assert counted(server, [QUIET] * 30, range(30)) == 30
    assert counted(server, [LOUD, *[QUIET] * 29], range(30)) == 30
    eventually(lambda: len(server.client.alarms(0)) == 2)
    assert [counted(server, [QUIET], [0], source="timed", t=t) for t in (5.0, 6.0, 6.0, 5.0)] == [1, 1, 0, 0]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_seq_that_wraps_loses_nothing_on_ingest(server, rows):
    blocks = simulate(1, 1000 * rows)[0].astype("<f4").reshape(1000, -1)
    with server.socket(zmq.PUSH, "ingest") as push:
        for n in [*range(800), *range(700, 1000)]:
            fields = {"dtype": "f4", "features": 4, "run": "plc", "seq": n % 256}
            push.send(msgpack.packb({"x": blocks[n].tobytes(), **fields}))
        push.send(msgpack.packb({"x": LOUD, "source": "last"}))
        eventually(lambda: server.client.status()["source_count"] == 2)
    assert eventually(lambda: server.client.status("last")["open_alarms"])[0]["cursor"] == 1000 * rows + 1
