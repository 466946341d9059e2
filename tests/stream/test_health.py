import numpy as np
import pandas as pd
import pytest

from streamdet.model.feature_limits import FeatureLimits, _longest_runs, _runs
from streamdet.model.limits import MAX_SOURCES
from streamdet.model.rows import Rows
from streamdet.stream.health import Health


def onsets(normal, X, batch, codes=None, t=None):
    health, found = Health(X.shape[1]), []
    codes = np.zeros(len(X), np.int16) if codes is None else codes
    t = np.arange(len(X), dtype=float) if t is None else t
    for start in range(0, len(X), batch):
        rows = slice(start, start + batch)
        found += health.examine(
            X[rows], t[rows], codes[rows], np.array(normal)[:, None], np.zeros(MAX_SOURCES, int)
        )
    return found


def noise(seed, n):
    return np.random.default_rng(seed).normal([0, 1e6, 5], [1, 1e-3, 2], (n, 3))


NORMAL = FeatureLimits.learn(Rows.of(noise(0, 5000), None))


@pytest.mark.parametrize("batch", [7, 500, 10**6])
def test_a_sound_feed_raises_nothing(batch):
    assert onsets(NORMAL, noise(1, 5000), batch) == []


@pytest.mark.parametrize("batch", [5, 333, 10**6])
@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("stuck", lambda x: x * 0 + 5),
        ("missing", lambda x: x * np.nan),
        ("outside", lambda x: np.where(np.arange(len(x)) == 0, 90, x)),
        ("drift", lambda x: x + 4),
    ],
)
def test_each_fault_is_reported_once_with_its_feature_and_source(kind, spoil, batch):
    X, codes = noise(2, 6000), (np.arange(6000) % 3).astype(np.int16)
    X[2401::3, 2] = spoil(X[2401::3, 2])
    assert [(o.kind, o.code, o.features) for o in onsets(NORMAL, X, batch, codes)] == [(kind, 1, [2])]


@pytest.mark.parametrize("batch", [1, 100, 10**6])
def test_a_short_drift_is_found_where_it_is_whatever_the_batches(batch):
    X = noise(3, 1500 if batch == 1 else 30_000)
    X[600:1200, 0] += 2
    [onset] = onsets(NORMAL, X, batch)
    assert (onset.kind, onset.features) == ("drift", [0])
    assert 600 < onset.t < 1100


@pytest.mark.parametrize("seed", range(20))
def test_a_run_is_never_overcounted_nor_undercounted_by_two_pieces(seed):
    rng, limit = np.random.default_rng(seed), int(NORMAL.stuck_after[0])
    for length, expected in ((limit, []), (limit + 64, ["stuck"])):
        X, start = noise(seed, 600), rng.integers(300)
        X[start : start + length, 0] = 0.0
        assert [onset.kind for onset in onsets(NORMAL, X, int(rng.choice([3, 50, 600])))] == expected


def test_a_constant_feature_is_not_stuck_nor_drifting_even_as_float32():
    X = np.c_[noise(0, 3000)[:, 0], np.full(3000, 0.1)]
    assert onsets(FeatureLimits.learn(Rows.of(X, None)), X.astype(np.float32), 100) == []


@pytest.mark.parametrize("batch", [10, 10**6])
def test_the_pumps_flow_may_repeat_but_not_for_five_minutes(data, batch):
    frame = pd.concat(pd.read_csv(data / f"skab/valve1/{i}.csv", sep=";") for i in range(16))
    X, y, half = frame.iloc[:, 1:9].to_numpy(copy=True), frame["anomaly"].to_numpy() > 0, len(frame) // 2
    t = pd.to_datetime(frame["datetime"]).to_numpy().astype("datetime64[s]").astype(float)[half:]
    normal, X = FeatureLimits.learn(Rows.of(X[:half], y[:half])), X[half:]
    assert not [onset for onset in onsets(normal, X, batch, t=t) if onset.kind == "stuck"]
    X[2000:, 7] = X[2000, 7]
    [stuck] = [onset for onset in onsets(normal, X, batch, t=t) if onset.kind == "stuck"]
    assert stuck.features == [7]
    assert 0 < stuck.t - t[2000] <= 300


@pytest.mark.parametrize("seed", range(20))
def test_the_quick_search_for_long_runs_misses_none(seed):
    rng = np.random.default_rng(seed)
    X, flicker = rng.normal(size=(300, 3)), np.array([0.0, 0.01, 0.01])
    for feature in (0, 1):
        start, length = rng.integers(279), rng.integers(22, 40)
        X[start : start + length, feature] = 5 + flicker[feature] * rng.random(len(X[start : start + length]))
    slow = [_runs(X[:, feature], flicker[feature]).max() for feature in (0, 1)]
    assert _longest_runs(X, flicker).tolist() == [*slow, 1]
