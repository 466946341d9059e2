"""Samples that have left the history's ring can still be labelled, fairly, and explained."""

import os

import numpy as np
import pytest
from scipy.stats import ks_2samp

import streamdet
from streamdet.stream.archive import around_raises
from tests.hosted import T0, hosted
from tests.support import LOUD, QUIET, Server, edit_settings, make_detector, simulate

HOUR, DAY = 3600, 86_400
SMALL = {"history_megabytes": 1, "archive_megabytes": 2}


def long_feed(here, rng, sources, rate, seconds, d):
    """Each sample's last feature is its number among its source's."""
    step, start = max(100_000 // (len(sources) * rate), 1), here.clock.now
    for first in range(0, seconds, step):
        numbers = np.arange(first * rate, min(first + step, seconds) * rate).repeat(len(sources))
        X = rng.normal(-1, 1, (len(numbers), d))
        X[:, -1] = numbers
        here.feed(X, sources, start + numbers / rate)


def numbered_detector(path, d, **sections):
    X, y = simulate(0, 3000, d=d)
    X[:, -1] = 0
    streamdet.save(streamdet.calibrate(X, y, 0.01), path, X)
    edit_settings(path, recalibration={"every_labels": 0, "every_minutes": 0}, **sections)
    return path


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("sources", "rate"), [(1, 10), (500, 1)])
def test_with_default_settings_every_hour_keeps_a_fair_part_at_a_pace_that_lasts_weeks(
    tmp_path, sources, rate
):
    names, hours = (
        [f"s{i}" for i in range(sources)],
        192 if "STREAMDET_SOAK" in os.environ else 3 if sources > 1 else 24,
    )
    with hosted(numbered_detector(tmp_path / "d", 16)) as here:
        long_feed(here, np.random.default_rng(1), names, rate, hours * HOUR, 16)
        history = here.status()["history"]
        receipt = here.label_interval(T0 + HOUR, T0 + 2 * HOUR - 0.01, 0, names[-1])
    print(f"after {hours} hours: {receipt.matched} of {receipt.sent}, {history['archive_bytes'] >> 20} MB")
    assert history["oldest"] > T0 + 2 * HOUR
    assert receipt.sent == pytest.approx(rate * HOUR, rel=0.01)
    assert 20 < receipt.matched < receipt.sent
    assert f"{receipt.matched:,} of its about {receipt.sent:,}" in receipt.message
    archived_s = hours * HOUR - (hours * HOUR + T0 - history["oldest"]) / 2
    assert history["archive_bytes"] / archived_s * 14 * DAY < 1024 << 20


def test_what_is_kept_does_not_depend_on_the_scores(tmp_path):
    kept = []
    for shift in (0, 4):
        X = simulate(1, 100_000, share=0, shift=shift - 2)[0]
        with hosted(make_detector(tmp_path / str(shift), storage=SMALL | {"archive_days": 2})) as here:
            here.feed(X, ["pump"], T0 + np.arange(len(X)))
            here.label_interval(T0, T0 + 60_000, 0, "pump")
            rows = here.buffer("pump", set_aside=True)
        np.testing.assert_array_equal(rows.X, X[(rows.t - T0).astype(int)])
        assert ks_2samp(rows.X.sum(axis=1), X[:60_000].sum(axis=1)).pvalue > 0.001
        kept.append(rows.t)
    np.testing.assert_array_equal(*kept)
    assert 1000 < len(kept[0]) < 30_000


def test_an_old_label_mends_a_drift(tmp_path):
    path = make_detector(tmp_path / "d", storage=SMALL | {"archive_days": 2})
    with hosted(path) as here:
        here.feed(simulate(1, 100_000, share=0, shift=0.7)[0])
        assert not here.label_interval(T0, T0 + 60_000, 0).set_aside
        here.recalibrate()
        assert 0.003 < here.feed(simulate(2, 20_000, share=0, shift=0.7)[0])[0].mean() < 0.016


def test_the_bound_on_disk_holds_and_the_oldest_go_first(tmp_path):
    path = make_detector(tmp_path / "d", storage=SMALL | {"archive_days": 0.5, "alarms": 100})
    size = (path / "store.sqlite").stat().st_size
    with hosted(path) as here:
        for seed in range(10):
            here.feed(simulate(seed, 30_000, share=0.02)[0])
            history = here.status()["history"]
            assert history["archive_bytes"] <= 2 << 20
        assert T0 + DAY < history["archive_oldest"] < history["oldest"] - DAY / 4
        with pytest.raises(streamdet.StreamdetError, match="holds samples"):
            here.label_interval(T0, T0 + HOUR, 0)
    assert (path / "store.sqlite").stat().st_size - size < 3 << 20


def test_an_old_alarm_can_be_explained_and_judged(tmp_path):
    path = make_detector(tmp_path / "d", storage=SMALL)
    with hosted(path) as here:
        here.feed([QUIET] * 1234 + [LOUD] * 3 + [QUIET] * 20)
        fresh = here.explain(1235)
        here.feed(simulate(1, 60_000, share=0, shift=-3)[0])
    with hosted(path) as here:
        assert here.status()["history"]["oldest"] > T0 + 2000
        assert here.explain(1235) == fresh
        assert here.verdict(1235, 1).targets == 3


def test_it_takes_no_room_until_it_is_needed_and_can_be_switched_off(tmp_path):
    with hosted(make_detector(tmp_path / "a", storage=SMALL)) as here:
        here.feed([QUIET] * 5000)
        assert here.status()["history"]["archive_bytes"] == 0
    with hosted(make_detector(tmp_path / "b", storage=SMALL | {"archive_megabytes": 0})) as here:
        here.feed([QUIET] * 50_000)
        assert here.status()["history"]["archive_oldest"] is None


def test_a_server_keeps_it_however_fast_a_recording_is_replayed(tmp_path):
    X = simulate(1, 60_000, share=0, shift=-3)[0]
    with Server(make_detector(tmp_path / "d", storage={"history_megabytes": 1})) as server:
        for rows in np.split(np.arange(len(X)), 15):
            server.client.score(X[rows], "pump", T0 + rows)
        server.restart()
        assert server.client.label_interval(T0, T0 + len(X), 0, "pump").matched == len(X)


def test_new_sources_push_out_no_more_than_they_need(tmp_path):
    with hosted(make_detector(tmp_path / "d", storage=SMALL | {"archive_days": 0.01})) as here:
        here.feed([QUIET] * 60_000)
        for _ in range(8):
            here.feed([QUIET] * 4000, [f"s{i}" for i in range(200)])
            assert here.status()["history"]["archive_bytes"] > 1.4 * 2**20


def test_it_leaves_a_small_store_room_for_labels_and_gives_its_own_back(tmp_path):
    path = make_detector(
        tmp_path / "d", storage={"history_megabytes": 1, "store_megabytes": 4, "archive_days": 0.1}
    )
    with hosted(path) as here:
        here.feed([QUIET] * 150_000)
        assert here.label(*simulate(1, 20_000)).matched == 20_000
    edit_settings(path, storage={"archive_megabytes": 0})
    with hosted(path) as here:
        here.feed([QUIET] * 20_000)
        assert here.status()["history"]["archive_oldest"] is None


def test_raises_that_the_ring_loses_while_they_are_archived_are_passed_over(detector):
    with hosted(detector) as here:
        here.feed([QUIET] * 1000, ["pump", "fan"])
        found = dict(around_raises(here.detector.store.history, np.array([3, 601]), 500, 1000))
    assert {at: kept["position"].tolist() for at, kept in found.items()} == {601: list(range(591, 612, 2))}
