"""Memory, against the slow and obvious way, and against the known truth of simulations."""

import numpy as np
import pytest

import streamdet
from streamdet import StreamdetError
from streamdet.calibration import codec
from streamdet.calibration.runs import Runs, Series, lead_in
from tests.support import faults

METHODS = {
    "lda": {},
    "qda": {"density": "qda"},
    "novelty": {"density": "novelty"},
    "everything": {"normal": "ok", "unfamiliar": True},
}


def creeping(seed, n, **how):
    """The last feature is a random walk, on a large offset."""
    X, names = faults(seed, n, **how)
    X[:, 3] = 1e6 + np.random.default_rng([seed, 1]).normal(0.01, 0.05, n).cumsum()
    return X, names


def calibrated(X, names, memory=8, **method):
    return streamdet.calibrate(
        X, names if "normal" in method else names != "ok", 0.01, memory=memory, **method
    )


@pytest.mark.parametrize("span", [1, 2, 5, 8, 13, 100])
def test_a_windows_total_is_the_sum_of_its_runs_last_rows(span):
    rng = np.random.default_rng(span)
    values, runs = rng.normal(size=(60, 2)), Runs.starting(rng.random(60) < 0.1)
    plainly = [values[i - min(age, span - 1) : i + 1].sum(axis=0) for i, age in enumerate(runs.age)]
    np.testing.assert_allclose(runs.total("", values, span), plainly, atol=1e-12)


def test_the_lead_in_is_what_lies_within_reach_of_a_row():
    at = np.array([1, 2, 9, 11, 30])
    assert lead_in(at, 3, np.array([0, 0, 0, 0, 29])).tolist() == [0, 6, 7, 8, 10, 29]


def test_a_linear_models_shortcut_is_its_score_of_the_derived_rows():
    calibration = calibrated(*creeping(0, 4000, rho=0.8), normal="ok")
    X, model = creeping(1, 200)[0], calibration.composite
    rows, _ = model.inputs(X, Runs.starting(np.arange(200) == 0))
    assert model.memory.wandering.tolist() == [False, False, False, True]
    np.testing.assert_allclose(rows[50, 4:7] + model.memory.centre[:3], X[43:51, :3].mean(axis=0))
    plainly = np.column_stack([own.score(rows) for own in model.known])
    np.testing.assert_allclose(model.columns(X, Runs.starting(np.arange(200) == 0)), plainly, atol=1e-6)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_score_depends_on_the_recent_past_alone_and_survives_saving(method):
    calibration, X = calibrated(*creeping(0, 3000), **method), creeping(1, 300)[0]
    scores = calibration.score(X)
    assert calibration.score(X[:200]) == pytest.approx(scores[:200], abs=1e-6)
    assert calibration.score(X[100:])[10:] == pytest.approx(scores[110:], abs=1e-6)
    assert calibration.score(X[100:])[3] != pytest.approx(scores[103], abs=1e-6)
    loaded = codec.loads(codec.dumps(calibration))
    assert loaded.summary() == calibration.summary()
    assert loaded.score(X).tolist() == scores.tolist()
    assert loaded.kind(X).tolist() == calibration.kind(X).tolist()


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e308])
def test_an_unjudged_sample_leaves_no_trace(method, bad):
    calibration, X = calibrated(*creeping(0, 3000), **method), creeping(1, 60)[0]
    scores = calibration.score(np.insert(X, 30, bad, axis=0))
    assert np.isnan(scores[30])
    assert np.delete(scores, 30) == pytest.approx(calibration.score(X), abs=1e-6)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_cold_start_raises_no_more_false_alarms_than_the_rest(method):
    calibration = calibrated(*creeping(0, 20_000, rho=0.97, run=2, share=0.05, size=1), **method)
    X = creeping(1, 30_000, rho=0.97, share=0)[0]
    scores = calibration.score(Series.of(X, sources=np.arange(len(X)) // 5))
    assert np.mean(scores > calibration.threshold(0.01)) < 0.015


@pytest.mark.parametrize("rho", [0, 0.9])
@pytest.mark.parametrize(
    "method",
    [
        {"memory": 10},
        {"memory": 10, "k": 1},
        {"memory": 10, "density": "novelty"},
        {"memory": 0, "normal": "ok"},
        {"memory": 0, "unfamiliar": True},
        {"memory": 10, "normal": "ok", "unfamiliar": True},
    ],
    ids=str,
)
def test_the_true_rates_are_those_claimed(rho, method):
    found = []
    for seed in range(12):
        calibration = calibrated(*faults(seed, 10_000, rho), **method)
        X, names = faults([seed, 1], 30_000, rho)
        detected = calibration.detect(X)
        found.append(
            [detected[names == "ok"].mean(), detected[names != "ok"].mean() - calibration.levels[0].pd]
        )
    pfa, pd_error = np.mean(found, axis=0)
    assert 0.007 <= pfa <= 0.011
    assert abs(pd_error) < 0.04


@pytest.mark.parametrize("density", ["lda", "novelty"])
def test_a_creeping_feature_floods_only_without_memory(density):
    X, names = creeping(2, 30_000, share=0.1 * (density == "lda"))
    X[:, 3] += 0.3 * (names != "ok")
    rates = [
        calibrated(X[:4000], names[:4000], memory, density=density)
        .detect(X[4000:])[names[4000:] == "ok"]
        .mean()
        for memory in (0, 8)
    ]
    assert rates[1] < 0.02
    assert rates[0] > 0.1 or density == "lda"


@pytest.mark.parametrize("fault", [lambda X: X + 0.6, lambda X: 1.6 * X], ids=["a small shift", "more noise"])
def test_without_targets_memory_detects_what_lasts(fault):
    X, new = faults(0, 5000, share=0)[0], fault(faults(1, 3000, share=0)[0])
    plain, remembering = (
        streamdet.calibrate(X, density="novelty", memory=n).detect(new).mean() for n in (0, 16)
    )
    assert plain < 0.3 < 0.75 < remembering


def test_a_machine_that_is_on_or_off_for_long_does_not_wander():
    def machine(seed, load):
        return np.outer(load, [1, 0.5]) + np.random.default_rng(seed).normal(0, 0.1, (len(load), 2))

    calibration = streamdet.calibrate(
        machine(0, np.repeat([0, 10, 0, 10], 2000)), density="novelty", memory=8
    )
    X = machine(1, np.full(1000, 10))
    X[:, 0] -= np.minimum(np.arange(1000) / 20, 5)
    assert calibration.detect(X)[100:].mean() > 0.95


def test_runs_end_at_a_gap_in_time_and_at_a_change_of_source():
    X, names = faults(0, 3000)
    t = np.arange(3000.0) + 3600 * (np.arange(3000) >= 1000)
    calibration = streamdet.calibrate(X, names != "ok", 0.01, memory=8, t=t)
    sources = np.arange(3000) % 2 * (np.arange(3000) >= 2000)
    scores = calibration.score(Series.of(X, t, sources))
    assert scores[1000:2000] == pytest.approx(calibration.score(X[1000:2000]))
    assert scores[2001::2] == pytest.approx(calibration.score(X[2001::2]))


def test_targets_that_were_picked_out_of_a_feed_are_not_one_long_fault():
    X, names = faults(0, 20_000, run=1, share=0.03, kinds=("leak",))
    order = (names != "ok").argsort(kind="stable")
    calibration = streamdet.calibrate(X[order], names[order] != "ok", 0.01, memory=16, t=order)
    X, names = faults(1, 50_000, run=1, share=0.03, kinds=("leak",))
    assert calibration.levels[0].pd < calibration.detect(X)[names != "ok"].mean() + 0.15


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_wild_value_spoils_none_of_the_rows_that_remember_it(method):
    X, names = faults(0, 6000)
    clean = calibrated(X, names, **method).levels[0].pd
    X[np.flatnonzero(names == "ok")[700], 0] = -9999
    assert calibrated(X, names, **method).levels[0].pd == pytest.approx(clean, abs=0.03)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_constant_copied_and_counting_features_do_not_flood_a_float32_feed(method):
    def awkward(seed):
        X, names = faults(seed, 5000)
        return np.column_stack([X, np.full(5000, 0.1), X[:, 0], np.sin(np.arange(5000) / 50)]), names

    X, names = awkward(1)
    assert calibrated(*awkward(0), **method).detect(X.astype(np.float32))[names == "ok"].mean() < 0.025


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"memory": -1}, "whole number"),
        ({"memory": 2.5}, "whole number"),
        ({"memory": 1001}, "up to 1000"),
        ({"memory": 400}, "with a memory of 400 needs at least 9999"),
        ({"sources": np.arange(3000) // 2}, "needs runs of samples"),
    ],
)
def test_what_memory_cannot_do_is_refused_by_name(given, cause):
    with pytest.raises(StreamdetError, match=cause):
        calibrated(*faults(0, 3000), **given)
