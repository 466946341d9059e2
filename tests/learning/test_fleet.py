from dataclasses import replace

import numpy as np
import pytest

import streamdet
from streamdet.learning import gate
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import first_version
from streamdet.learning.targets import detected as detected_among
from streamdet.model import packing
from streamdet.model.rows import Rows
from streamdet.model.settings import AlarmSettings, CalibrationSettings, Method
from streamdet.stream.recall import Recall
from streamdet.stream.scorer import VersionScorer

D = 8
NAMES = [f"pump {i}" for i in range(20)]
OFFSETS = np.random.default_rng(0).normal(size=(20, D))


def draw(rng, source, nontargets, targets):
    y = np.arange(nontargets + targets) >= nontargets
    return rng.normal(size=(len(y), D)) + OFFSETS[source] + y[:, None], y


def fleet(rng, sizes, density="lda"):
    drawn = [draw(rng, source, *size) for source, size in enumerate(sizes)]
    X, y = (np.concatenate(column) for column in zip(*drawn, strict=True))
    rows = Rows.of(
        X, y, None, np.arange(len(sizes)).repeat([sum(size) for size in sizes]), NAMES[: len(sizes)]
    )
    method = Method(CalibrationSettings((0.01,), density=density, per_source=True))
    return first_version(rows, Fitter([f"f{i}" for i in range(D)], method)), drawn


@pytest.mark.parametrize("with_targets", [20, 3])
def test_every_source_gets_its_rate_and_about_the_pd_of_a_detector_of_its_own(with_targets):
    rng = np.random.default_rng(1)
    version, drawn = fleet(rng, [(2000, 200 * (source < with_targets)) for source in range(20)])
    shared = []
    for source, name in enumerate(NAMES):
        X, y = drawn[source]
        if not y.any():
            X, y = np.vstack([X, draw(rng, source, 0, 200)[0]]), np.arange(2200) >= 2000
        fresh, truth = draw(rng, source, 30_000, 5000)
        detected = version.calibration(name).detect(fresh)
        assert detected[~truth].mean() < 0.02
        assert (
            abs(detected[truth].mean() - streamdet.calibrate(X, y, 0.01).detect(fresh[truth]).mean()) < 0.05
        )
        assert version.served_by(name) == ("own" if source < with_targets else "borrowed")
        shared.append(version.calibration().detect(fresh[~truth]).mean())
    assert min(shared) < 0.001 < 0.01 < max(shared)  # Which is why one threshold will not do.


@pytest.mark.filterwarnings("error")
def test_a_model_that_overflows_leaves_samples_unjudged_without_a_warning():
    version, _ = fleet(np.random.default_rng(3), [(500, 200)])
    shared = version.deployments[None]
    model = replace(shared.calibration.model, means=np.full((2, D), 8e307))
    broken = replace(
        version, deployments={None: replace(shared, calibration=replace(shared.calibration, model=model))}
    )
    zero = np.zeros(1, int)
    assert VersionScorer(broken)(np.zeros((1, D)), 0.0 * zero, zero, zero, Recall())[1].tolist() == [-1]


@pytest.mark.parametrize("density", ["lda", "qda"])
def test_a_mixed_batch_is_scored_as_each_sources_stored_calibration_would(density):
    rng = np.random.default_rng(2)
    version, _ = fleet(rng, [(500, 200), (500, 3), (500, 0), (30, 0)], density)
    assert [version.served_by(name) for name in NAMES[:5]] == [
        "own",
        "borrowed",
        "borrowed",
        "fleet",
        "fleet",
    ]
    manifest, blobs = packing.pack(version)
    scorer = VersionScorer(packing.unpack(manifest, blobs.__getitem__))
    X, codes = rng.normal(1, 2, (500, D)), rng.integers(5, size=500).astype(np.int16)
    X[3, 0], X[4, 1] = np.nan, np.inf
    score, level, detected = scorer(X, np.zeros(500), codes, scorer.slots(NAMES), Recall())
    for code in range(5):
        calibration, own = version.calibration(NAMES[code]), codes == code
        np.testing.assert_allclose(score[own], calibration.score(X[own]), atol=1e-9)
        assert level[own].tolist() == calibration.level(calibration.score(X[own])).tolist()
    assert level[3:5].tolist() == [-1, -1]
    assert detected.tolist() == (level > 0).tolist()


@pytest.mark.parametrize("alarms", [{}, {"budget_hours": 100 / 3600, "samples_per_second": 1.0, "clear": 1}])
def test_an_alarms_rates_are_true_when_scores_come_in_narrow_clusters(alarms):
    rng, y = np.random.default_rng(0), np.arange(24_000) >= 20_000
    X, new = (np.c_[rng.random(len(y)) < 0.03 + 0.8 * y, rng.normal(size=len(y))] for _ in range(2))
    method = Method(CalibrationSettings((0.01,)), alarms=AlarmSettings(**alarms))
    version = first_version(Rows.of(X, y), Fitter(["on", "noise"], method))
    manifest, blobs = packing.pack(version)
    stored = packing.unpack(manifest, blobs.__getitem__).deployments[None]
    alarm = stored.alarm
    detected = stored.calibration.score(new) > alarm.threshold
    assert (
        alarm.pd == np.mean(stored.targets > alarm.threshold) == pytest.approx(detected[y].mean(), abs=0.03)
    )
    assert alarm.pfa == pytest.approx(detected[~y].mean(), rel=0.3)


def test_a_dead_source_is_no_part_of_the_fleets_calibration_or_its_lent_model():
    rng = np.random.default_rng(0)
    y, source = np.tile(np.arange(400) >= 340, 6), np.arange(6).repeat(400)
    y[source == 1] = False
    X = np.where(source[:, None] == 5, 7.0, rng.normal(size=(len(y), 3)) + 2.0 * y[:, None])
    method = Method(CalibrationSettings((0.01,), per_source=True))
    whole, living = (
        first_version(Rows.of(X[:n], y[:n], None, source[:n], NAMES[: n // 400]), Fitter("abc", method))
        for n in (2400, 2000)
    )
    for scope in (None, NAMES[1]):
        assert whole.calibration(scope).levels == living.calibration(scope).levels
    assert f'check their sensors: "{NAMES[5]}"' in whole.calibration().notes[-1]


def test_the_gate_sees_a_loss_when_scores_come_in_narrow_clusters():
    rng, fitter = np.random.default_rng(0), Fitter(["on", "noise"], Method(CalibrationSettings((0.01,))))
    for _ in range(10):
        y = rng.random(6000) < 0.2
        rows = [
            Rows.of(np.c_[rng.random(6000) < np.where(y, 0.8, on), rng.normal(size=6000)], y)
            for on in (0.002, 0.05)
        ]
        old, new = map(fitter.fit, rows)
        [trial] = gate.trials(new, rows[1], old, True, None)
        assert new.alarm.pd < 0.3 < 0.7 < old.alarm.pd
        assert np.mean(trial.held_out[y] > new.alarm.threshold) == new.alarm.pd
        assert all(
            detected_among(new, end).value > new.alarm.pd / 3 for end in (slice(120), slice(-120, None))
        )


def test_a_target_that_happens_to_come_first_is_not_taken_for_drift():
    rng, fitter = np.random.default_rng(0), Fitter("ab", Method(CalibrationSettings((0.01,))), rolling=True)
    for _ in range(20):
        y = np.append(True, rng.random(600) < 0.3)
        assert not fitter.fit(Rows.of(rng.normal(size=(601, 2)) + 1.5 * y[:, None], y)).calibration.notes
