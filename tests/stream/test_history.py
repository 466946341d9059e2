from types import SimpleNamespace

import numpy as np
import pytest

from streamdet.stream.history import RECEIPTS, History, Samples, bytes_needed
from streamdet.stream.resends import Resends


def empty(capacity):
    return History(np.zeros(bytes_needed(2, capacity), np.uint8), 2)


def numbered(start, n):
    t = np.arange(start, start + n, dtype=float)
    return Samples(np.c_[t, -t], t, 2 * t, np.zeros(n, np.int16), np.zeros(n, np.int8), np.zeros(n, bool))


def test_the_ring_holds_the_newest_samples_whatever_the_batches():
    history = empty(50)
    for n in np.random.default_rng(0).choice([1, 1, 7, 49, 50, 51, 170], 200):
        history.append(numbered(history.head, int(n)), 3)
        held, samples, versions = history.take(np.arange(history.head))
        newest = np.arange(max(history.head - 50, 0), history.head)
        assert held.tolist() == samples.t.tolist() == (-samples.X[:, 1]).tolist() == newest.tolist()
        assert history.column("score", history.tail, history.head).tolist() == (2 * newest).tolist()
        assert set(versions) == {3}


@pytest.mark.parametrize("capacity", [10, 500])
def test_resizing_keeps_the_newest_samples_and_the_names(capacity):
    old, new = empty(50), empty(capacity)
    old.name_source(5, "pümp\0")
    old.append(numbered(0, 120), 1)
    new.copy_from(old)
    assert new.take(np.arange(120))[1].t.tolist() == list(range(120 - min(capacity, 50), 120))
    assert new.sources() == {"pümp\0": 5}


@pytest.mark.parametrize("seed", range(20))
def test_only_a_repeat_of_source_run_and_seq_is_a_resend_even_across_restarts(seed):
    rng, history, seen = np.random.default_rng(seed), empty(10), set()
    for _ in range(5):
        streams = Resends(history, "ab".index)
        for _ in range(20):
            keys = [
                ("ab"[rng.integers(2)], [None, 1, "1"][rng.integers(3)], int(rng.integers(60)))
                for _ in range(4)
            ]
            admission = streams.admit([SimpleNamespace(source=s, run=r, seq=q) for s, r, q in keys])
            history.append(numbered(0, 1), 1, admission.receipts)
            for index, key in enumerate(keys):
                assert (index in admission.resent) == (key[1] is not None and key in seen)
                seen.add(key)


def test_a_receipt_written_just_before_a_kill_is_not_believed():
    history = empty(10)
    history.append(numbered(0, 1), 1, [7, 0] * (RECEIPTS + 5))
    counters = history._arrays["counters"]
    head_and_count = counters[1:3].copy()
    history.append(numbered(1, 1), 1, [9, 0, 9, 1])
    counters[1:3] = head_and_count  # As if it died before the last step.
    assert set(history.receipts()[0].tolist()) == {7}
    history.append(numbered(1, 1), 1, [11, 0])
    assert set(history.receipts()[0].tolist()) == {7, 11}


def test_gaps_are_counted_for_each_source_and_a_late_message_fills_its_gap():
    history = empty(10)
    sent = [
        ("a", None, 7),
        ("b", 1, 0),
        ("a", None, 10),
        ("a", None, 0),
        ("a", None, 1),
        ("b", 1, 4),
        ("b", 1, 2),
    ]
    Resends(history, "ab".index).admit([SimpleNamespace(source=s, run=r, seq=q) for s, r, q in sent])
    assert history.missed_by_code[:2].tolist() == [2, 2]
    assert history.missed == 4
