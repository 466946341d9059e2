import math
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from scipy import stats

import streamdet
from streamdet.calibration import Level, Rate, find_levels, nontargets_needed
from streamdet.errors import NotEnoughData
from tests.calibration.simulation import noise

NONE = np.empty(0)


def shuffled(n):
    """1 to n, so that a threshold is its own rank."""
    return np.random.default_rng(0).permutation(n) + 1.0


def threshold(scores, pfa, served=None, **more):
    return find_levels(scores, scores if served is None else served, NONE, pfa, **more)[0].threshold


@pytest.mark.parametrize("pfa", ["0.29", "0.1", "0.07", "0.05", "0.01", "1/3", "0.999"])
def test_the_threshold_is_the_order_statistic_in_exact_arithmetic(pfa):
    exact = Fraction(pfa)
    assert nontargets_needed(float(exact)) == math.ceil(1 / exact - 1)
    for n in range(nontargets_needed(float(exact)), 310):
        assert threshold(shuffled(n), float(exact)) == math.ceil((n + 1) * (1 - exact))


def test_an_unsupported_level_is_refused_with_what_it_needs():
    with pytest.raises(NotEnoughData, match=r"at least 999 non-targets, and there are 640.*ask for 0\.002"):
        threshold(shuffled(640), [0.1, 0.001])


@pytest.mark.parametrize(("n", "count"), [(9, 1), (98, 2), (99, 3), (998, 3), (999, 4)])
def test_default_levels_are_those_that_the_data_supports(n, count):
    levels = find_levels(shuffled(n), shuffled(n), NONE, None)
    assert [level.pfa for level in levels] == [0.1, 0.05, 0.01, 0.001][:count]


@pytest.mark.parametrize(("n", "pfa"), [(59, 0.05), (500, 0.05), (5000, 0.01)])
def test_confidence_is_the_umbrella_rule_for_independent_rows(n, pfa):
    rank = next(k for k in range(1, n + 1) if stats.binom.sf(k - 1, n, 1 - pfa) <= 0.05)
    assert threshold(shuffled(n), pfa, confidence=0.95) == rank


def test_confidence_is_refused_for_too_few_rows_or_too_alike():
    with pytest.raises(NotEnoughData, match="at least 299 non-targets, and there are 250"):
        threshold(shuffled(250), 0.01, confidence=0.95)
    with pytest.raises(NotEnoughData, match="so alike"):
        threshold(np.arange(1000.0), 0.01, confidence=0.95)
    assert len(find_levels(shuffled(250), shuffled(250), NONE, None, confidence=0.95)) == 2


def test_recent_serves_the_higher_of_the_whole_and_the_newest_half():
    rising = np.arange(1.0, 199)
    assert (threshold(rising, 0.1), threshold(rising, 0.1, recent=True)) == (180, 189)
    assert threshold(rising[::-1], 0.1, recent=True) == 180
    assert threshold(rising[:120], 0.01, recent=True) == 120


@pytest.mark.parametrize("density", ["lda", "qda", "novelty"])
def test_a_large_offset_makes_no_ties(density):
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.3
    X = rng.normal(size=(4000, 3)) + 2.0 * y[:, None]
    plain, moved = (
        streamdet.calibrate(X + np.array([offset, 0, 0]), y, 0.01, density=density).levels[0]
        for offset in (0, 1e12)
    )
    assert moved.pd == pytest.approx(plain.pd, abs=0.03)


@pytest.mark.parametrize(
    "telling",
    [lambda rng, y: rng.random(len(y)) < 0.03 + 0.8 * y, lambda rng, y: rng.poisson(0.2 + 2 * y)],
    ids=["on or off", "a count"],
)
def test_the_rates_are_true_when_scores_come_in_narrow_clusters(telling):
    rng, y, covered = np.random.default_rng(0), np.arange(2400) >= 2000, []
    fresh = np.arange(60_000) >= 50_000
    for _ in range(30):
        X, new = (np.c_[telling(rng, own), rng.normal(size=len(own))] for own in (y, fresh))
        calibration = streamdet.calibrate(X, y, 0.01)
        [level], detected = calibration.levels, calibration.detect(new)
        truth = (level.pfa_interval, detected[~fresh].mean()), (level.pd_interval, detected[fresh].mean())
        covered.append([low <= rate <= high for (low, high), rate in truth])
    assert np.mean(covered, axis=0).min() >= 0.85


def test_the_served_statistic_is_a_floor_and_is_raised_only_on_a_tie():
    held = shuffled(99)
    assert threshold(held, 0.1, held + 3, rounding=lambda row: (1e-8, 0.25)) == 93
    assert threshold(held, 0.1, held - 3, rounding=lambda row: (1e-8, 0.25)) == 90
    tied = np.where(abs(held - 90) <= 2, 90, held)
    assert threshold(held, 0.1, tied, rounding=lambda row: (1e-8, 0.25)) == 90.25
    assert threshold(held, 0.1, tied, rounding=lambda row: (1e-8, 100)) == 91.5
    assert threshold(
        held, 0.1, tied + 1e-14 * (held - 90), rounding=lambda row: (1e-8, 0.25)
    ) == pytest.approx(90.25)
    assert 90 < threshold(held, 0.1, tied) < 90.001


def test_a_level_keeps_its_counts_and_survives_encoding():
    (level,) = find_levels(shuffled(99), shuffled(99), shuffled(100) + 50, 0.1)
    assert (level.false_alarms.count, level.detections.count, level.pd) == (9, 60, 0.6)
    assert level.pd_interval == level.detections.interval
    assert msgspec.json.decode(msgspec.json.encode(level), type=Level) == level


@pytest.mark.parametrize("count", [0, 1, 37, 200])
def test_intervals_are_clopper_pearson(count):
    expected = stats.binomtest(count, 200).proportion_ci()
    assert Rate(count, 200, 200).interval == pytest.approx(expected)
    assert Rate(5 * count, 1000, 200).interval == pytest.approx(expected)


def test_a_rate_of_nothing_says_nothing():
    rate = Rate.of([], [], [])
    assert (rate.value, rate.interval) == (None, (0, 1))


@pytest.mark.parametrize("stay", [0.5, 0.9, 0.995])
def test_tau_matches_theory_for_a_markov_chain(stay):
    hits = np.cumsum(np.random.default_rng(0).random(500_000) > stay) % 2
    assert len(hits) / Rate.of(hits).effective_total == pytest.approx(stay / (1 - stay), rel=0.15)


@pytest.mark.parametrize("keys", [int, str, object])
def test_tau_is_found_within_each_source(keys):
    rng, sources = np.random.default_rng(0), np.tile(np.arange(8), 5000).astype(keys)
    slow = noise(rng, 5000, 8, 0.9)
    apart = Rate.of(slow.T.ravel() > 2, slow.T.ravel()).effective_total
    assert apart < 40_000 / 8
    assert Rate.of(slow.ravel() > 2, slow.ravel(), sources).effective_total == pytest.approx(apart, rel=0.1)
    offset = (rng.normal(size=(5000, 8)) + np.arange(8) / 3).ravel()
    assert Rate.of(offset > 2, offset, sources).effective_total > 38_000
