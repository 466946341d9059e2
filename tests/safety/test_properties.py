"""Seeded properties of the protocol and the store, each held against a slow and obvious model."""

import random
import shutil
import sqlite3
from contextlib import closing, suppress

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdet
from streamdet.calibration import codec
from streamdet.cli.connection import control
from streamdet.folder import ring
from streamdet.folder.alarms import AlarmLog
from streamdet.folder.database import Database
from streamdet.stream.history import History, Samples, bytes_needed
from streamdet.stream.resends import Resends
from streamdet.wire.samples import Decoder, Message
from tests.fuzz import targets
from tests.support import LOUD, QUIET, Server, ask, eventually, make_detector, run, simulate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def mutants(seeds, count):
    chance = random.Random(0)
    for _ in range(count):
        data = chance.choice(seeds)
        for _ in range(chance.choice([1, 1, 2, 3])):
            data = targets.mutated(data, chance)
        yield data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
def test_any_input_is_taken_or_refused_with_a_reason(target):
    seeds, chance = targets.SEEDS[target](), random.Random(1)
    for seed in seeds:
        for at in range(0, len(seed), 1 + len(seed) // 200):
            target(seed[:at])
            target(seed[:at] + chance.randbytes(1) + seed[at + 1 :])
    if target not in targets.NOT_MSGPACK:
        for data in mutants(seeds, 3000):
            target(data)


@pytest.mark.parametrize(
    "change",
    [
        {"features": ["a"]},
        {"features": ["a", "a"]},
        {"confidence": float("nan")},
        {"options": {"shrinkage": float("inf")}},
        {"centre": ["<f8", [3], bytes(24)]},
    ],
    ids=str,
)
def test_a_calibration_at_odds_with_itself_is_refused(change):
    record, model = msgpack.unpackb(targets.SEEDS[targets.calibration]()[0])
    with pytest.raises(streamdet.StreamdetError, match="damaged"):
        codec.loads(msgpack.packb([record | change, model]))


@seeded
@given(
    st.lists(st.tuples(*[st.floats(width=32) | st.none()] * 2), min_size=1, max_size=4), st.binary(max_size=9)
)
def test_every_form_of_a_sample_decodes_alike_beside_any_neighbour(rows, junk):
    X = np.array(rows, float)
    messages = [
        {"x": rows},
        {"x": [row[::-1] for row in rows], "features": ["b", "a"]},
        *({"x": X.astype(f"<{dtype}").tobytes(), "dtype": dtype, "features": 2} for dtype in ("f4", "f8")),
        *({"x": row} for row in rows),
        *({"x": {"b": b, "a": a}} for a, b in rows),
    ]
    frames = [frame for message in messages for frame in (msgpack.packb(message), b"\x81" + junk[:3])]
    batch, errors = Decoder(targets.FEATURES).decode(frames)
    assert list(errors) == list(range(1, len(frames), 2))
    np.testing.assert_array_equal(batch.samples(), np.tile(X, (6, 1)))


@pytest.mark.parametrize("features", [1, 2, 15, 16, 300])
def test_a_burst_decodes_as_its_messages_do_alone(features):
    chance, names = random.Random(features), list(map(str, range(features)))
    X = np.frombuffer(chance.randbytes(8 * 20 * features)).reshape(20, -1)
    plain = [{"x": x, "source": "p", "seq": 3, "run": "r", "t": 1.5, "id": 7} for x in X.tolist()]
    x = plain[0]["x"]
    # The last has the size of a plain x, and other tags.
    others = [x[1:], [*x, 1.0], [None, *x[1:]], [x], dict(zip(names, x, strict=True)), [2**40, *x[1:]]]
    changes = [
        {"id": bytes(1100)},
        {"run": True},
        {"run": "r" * 257},
        {"t": [1.0]},
        {"features": names[::-1]},
    ]
    odd = [msgpack.packb(plain[0] | change) for change in (*changes, *({"x": other} for other in others))]
    frames = list(map(msgpack.packb, plain))
    assert Decoder(names)._all_plain(frames).samples().tobytes() == X.tobytes()
    assert len(Decoder(names, "json").decode(frames)[1]) == len(frames)

    def said(batch):
        fields = [(m.source, m.seq, m.run, m.t, bytes(m.id)) for m in batch.messages]
        return list(zip(fields, map(bytes, batch.blocks), strict=True))

    for frame in (*odd, *mutants(frames, 100)):
        burst = frames.copy()
        burst.insert(chance.randrange(len(burst) + 1), frame)
        batch, errors = Decoder(names).decode(burst)
        alone = [Decoder(names).decode([frame]) for frame in burst]
        assert said(batch) == [message for own, _ in alone for message in said(own)]
        assert {i: str(error) for i, error in errors.items()} == {
            i: str(own[0]) for i, (_, own) in enumerate(alone) if own
        }


@seeded
@given(
    st.lists(st.none() | st.tuples(st.sampled_from("pq"), st.integers(1, 2), st.integers(0, 8)), max_size=40)
)
def test_only_a_repeat_is_a_resend_whenever_the_server_restarts(steps):
    history, seen = History(bytearray(bytes_needed(1, 8)), 1, 8), set()
    streams = Resends(history, lambda source, _: "pq".index(source))
    sample = Samples(*(np.zeros(1, int) for _ in Samples._fields))
    for step in steps:
        if step is None:
            streams = Resends(history, lambda source, _: "pq".index(source))
            continue
        admission = streams.admit([Message([], source=step[0], run=step[1], seq=step[2])], [bytes(8)])
        assert bool(admission.resent) == (step in seen)
        history.append(sample, 1, admission.receipts)
        seen.add(step)


@pytest.mark.parametrize("seed", range(3))
def test_the_history_holds_the_newest_samples_however_it_is_resized(tmp_path, seed):
    chance, count = random.Random(seed), 0
    for _ in range(4):
        history = ring.write(tmp_path / "ring", ring.Identity(1, ("x",) * 500), chance.choice([1, 2, 3]), 0)
        history.name_source(0, "")
        held = history.head - history.tail
        for rows in chance.choices([1, 7, 200, 900], k=3):
            t, zeros = np.arange(count, count + rows, dtype=float), np.zeros(rows, int)
            history.append(Samples(t[:, None].repeat(500, 1), t, t, zeros, zeros, zeros), 1)
            count, held = count + rows, min(held + rows, history.capacity)
            positions, samples, _ = history.take(np.arange(count))
            assert positions.tolist() == samples.X[:, -1].tolist() == list(range(count - held, count))


@pytest.mark.parametrize("seed", range(3))
def test_the_alarm_log_is_a_list_that_failed_commits_leave_alone(tmp_path, seed):
    chance, kept, open_ids, cursor = random.Random(seed), [], {}, 0
    with Database.create(tmp_path / "store") as database:
        log = AlarmLog(database)
        for _ in range(60):
            batch, after = [], dict(open_ids)
            for source in chance.choices("pqr", k=chance.randrange(5)):
                cursor += chance.randint(1, 3)
                state, id = ("cleared", after.pop(source)) if source in after else ("raised", cursor)
                after |= {source: id} if state == "raised" else {}
                batch.append({"cursor": cursor, "id": id, "state": state, "source": source, "t": 0.0})
            with suppress(InterruptedError), database.transaction():
                log.add(batch, list(map(msgpack.packb, batch)), cursor)
                log.prune(keep := chance.randint(1, 20))
                if chance.random() < 0.3:
                    raise InterruptedError
                kept, open_ids = kept + batch, after
                kept = [a for a in kept if a in kept[-keep:] or a["cursor"] in open_ids.values()]
            start = chance.randint(0, cursor)
            assert log.after(start, 5) == [alarm for alarm in kept if alarm["cursor"] > start][:5]
            assert log.episodes().open == open_ids


@pytest.mark.parametrize("seed", range(2))
def test_the_buffer_is_the_last_word_on_each_label(detector, seed):
    chance, standing = random.Random(seed), {}
    for step in range(40):
        id = chance.choice("pqrs")
        with control(detector, write=True) as client:
            if id in standing and chance.random() < 0.3:
                client.withdraw(id)
                del standing[id]
            else:
                if id not in standing or chance.random() < 0.6:  # Or else it is a resend.
                    standing[id] = simulate(step + 1, chance.randint(1, 6))
                client.label(*standing[id], id=id)
            rows = client.buffer()
        expected = [row for X, y in standing.values() for row in np.c_[X, y].tolist()]
        assert sorted(np.c_[rows.X, rows.y][3000:].tolist()) == sorted(expected)


def test_a_server_answers_whatever_it_is_asked_and_never_fails(tmp_path):
    X, y = simulate(0, 600, d=2)
    streamdet.save(streamdet.calibrate(X, y, [0.05], features=targets.FEATURES), tmp_path / "d", X)
    quick = [request for request in targets.REQUESTS if request["op"] not in ("recalibrate", "install")]
    with Server(tmp_path / "d") as server, server.socket(zmq.DEALER, "request") as request:
        server.client.score([[9.0, 9.0]])
        for data in mutants(targets.SEEDS[targets.samples_msgpack](), 1500):
            assert ask(request, data).keys() & {"error", "score"}
        server.endpoints["private"] = f"ipc://{server.path}/control.sock"
        with server.socket(zmq.DEALER, "private") as private:
            for data in mutants(list(map(msgpack.packb, quick)), 1500):
                reply = ask(private, data)
                assert reply.get("error", {}).get("code") not in ("internal", "damaged"), (data, reply)
        assert server.client.score([[0.0, 0.0]]).level[0] >= 0


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    detector = make_detector(tmp_path_factory.mktemp("used") / "d", n=500, storage={"history_megabytes": 1})
    with Server(detector) as server:
        server.client.score([LOUD, *[QUIET] * 10, LOUD])
        eventually(lambda: server.client.alarms(11))
        server.client.verdict(1, 1)
        server.stop()
    (detector / "history.ring").unlink()
    return detector


@pytest.mark.parametrize("place", ["alarms.alarm", "blobs.data", "versions.manifest", "log.entry"])
def test_a_byte_gone_bad_inside_a_value_gives_a_message_and_no_traceback(used, tmp_path, place):
    (table, column), chance, refusals = place.split("."), random.Random(0), 0
    for attempt in range(12):
        copy = shutil.copytree(used, tmp_path / str(attempt))
        with closing(sqlite3.connect(copy / "store.sqlite", isolation_level=None)) as connection:
            (row,) = connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()
            with connection.blobopen(table, column, row) as blob:
                blob[chance.randrange(len(blob))] ^= 0x80
        for name in ("status", "alarms"):
            result = run(name, copy, status=None)
            assert not result.exit_code or "damaged" in result.stderr
            refusals += result.exit_code
    assert refusals
