from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from streamdet.stream.history import RECEIPTS, History, Samples, bytes_needed
from streamdet.stream.resends import Resends
from streamdet.stream.seals import Seals


def empty(capacity):
    return History(np.zeros(bytes_needed(2, capacity), np.uint8), 2, capacity)


def code_of(source, in_use):
    return "ab".index(source)


def admit(streams, keys, t=None):
    """Each key is (source, run, seq), and may go on with the sample's value."""
    messages = [SimpleNamespace(source=key[0], run=key[1], seq=key[2], t=t) for key in keys]
    return streams.admit(messages, [np.full(2, float(sum(key[3:]))).tobytes() for key in keys])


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
    new.copy_from(old.arrays)
    assert new.take(np.arange(120))[1].t.tolist() == list(range(120 - min(capacity, 50), 120))
    assert new.sources() == {"pümp\0": 5}


@pytest.mark.parametrize("seed", range(20))
def test_only_a_repeat_of_source_run_and_seq_is_a_resend_even_across_restarts(seed):
    rng, history, seen = np.random.default_rng(seed), empty(10), set()
    for _ in range(5):
        streams = Resends(history, code_of)
        for _ in range(20):
            keys = [
                ("ab"[rng.integers(2)], [None, 1, "1"][rng.integers(3)], int(rng.integers(60)))
                for _ in range(4)
            ]
            admission = admit(streams, keys)
            history.append(numbered(0, 1), 1, admission.receipts)
            for index, key in enumerate(keys):
                assert (index in admission.resent) == (key[1] is not None and key in seen)
                seen.add(key)


@pytest.mark.parametrize("t", [None, 5.0])
@pytest.mark.parametrize("seed", range(10))
def test_a_counter_that_wraps_loses_nothing_and_its_resends_count_once(seed, t):
    """Without times, values recur from lap to lap, but for each lap's first."""
    rng, history, sent = np.random.default_rng(seed), empty(10), []
    streams = Resends(history, code_of)
    for _ in range(200):
        if rng.random() < 0.1:
            streams = Resends(history, code_of)
        again = sent[len(sent) - rng.integers(min(len(sent), 20) + 1) :] * int(rng.random() < 0.3)
        counts = range(len(sent), len(sent) + rng.integers(1, 9))
        sent += (new := [("a", 1, n % 32, n if t or n % 32 == 0 else rng.integers(2)) for n in counts])
        admission = admit(streams, again + new, t)
        history.append(numbered(0, 1), 1, admission.receipts)
        assert admission.resent == set(range(len(again)))
    assert history.missed == 0


def test_a_slow_senders_resend_is_known_after_others_have_filled_the_receipts():
    history, slow = empty(10), [("a", 1, seq, seq) for seq in range(300)]
    streams = Resends(history, code_of)
    history.append(numbered(0, 1), 1, admit(streams, slow).receipts)
    history.append(numbered(0, 1), 1, [7, 0, 2, 0] * RECEIPTS)
    assert len(admit(streams, slow[-256:]).resent) == 256
    assert not admit(streams, [("a", 1, 0, -1)]).resent


def test_a_kill_while_a_source_is_dropped_costs_the_others_nothing():
    history = empty(50)
    history.name_source(1, "gone")
    history.append(numbered(0, 20)._replace(code=np.arange(20) % 2), 1)
    with mock.patch.object(Seals, "seal", side_effect=InterruptedError), pytest.raises(InterruptedError):
        history.forget_sources([1])
    history.mend()
    assert history.feed().tolist() == list(range(0, 20, 2))


@pytest.mark.parametrize("seed", range(10))
def test_after_any_mix_of_older_pages_each_sample_is_true_or_blank(seed):
    """One code changes hands again and again. A sample's time is its position."""
    rng, capacity, owners, copies = np.random.default_rng(seed), 5000, [], []
    history = History(memory := np.zeros(bytes_needed(2, capacity), np.uint8), 2, capacity)
    history.name_source(0, "steady")
    for turn in range(4):
        history.forget_sources([5])
        history.name_source(5, f"job {turn}")
        for n in rng.choice([1, 30, 900], 8).tolist():
            codes = np.full(n, rng.choice([0, 5]))
            owners += [f"job {turn}" if code else "steady" for code in codes]
            history.append(numbered(history.head, n)._replace(code=codes), 1)
        copies.append(memory.copy())
    assert not any(history.damage())
    for older in copies[:-1]:
        for page in np.unique(np.flatnonzero(older != copies[-1]) // 4096):
            if rng.random() < 0.05:
                memory[page * 4096 :][:4096] = older[page * 4096 :][:4096]
    history.mend(len(owners))
    assert history.head == len(owners) and not any(history.damage())
    held, samples, _ = history.take(history.newest(None, capacity))
    names = {code: name for name, code in history.sources().items()}
    assert held.tolist() == samples.t.tolist() == samples.X[:, 0].tolist() == (samples.score / 2).tolist()
    assert [names[code] for code in samples.code.tolist()] == [owners[position] for position in held]


def test_a_receipt_written_just_before_a_kill_is_not_believed():
    history = empty(10)
    history.append(numbered(0, 1), 1, [7, 0, 2, 0] * (RECEIPTS + 5))
    counters = history.arrays["counters"]
    head_and_count = counters[1:3].copy()
    history.append(numbered(1, 1), 1, [9, 0, 2, 0, 9, 1, 2, 0])
    counters[1:3] = head_and_count  # As if it died before the last step.
    assert set(np.hstack(history.receipts())[0].tolist()) == {7}
    history.append(numbered(1, 1), 1, [11, 0, 2, 0])
    assert set(np.hstack(history.receipts())[0].tolist()) == {7, 11}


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
    admit(Resends(history, code_of), sent)
    assert history.missed_by_code[:2].tolist() == [2, 2]
    assert history.missed == 4
