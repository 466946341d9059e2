import inspect
import json
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import streamdet
from streamdet import StreamdetError, calibrate
from streamdet.errors import NotEnoughData, PluginError

pytestmark = pytest.mark.filterwarnings("error")

y = np.random.default_rng(0).random(500) < 0.3
X = np.random.default_rng(1).normal(size=(500, 3)) + y[:, None]
frame = pd.DataFrame(X, columns=["a", "b", "c"])


@dataclass
class Toy:
    """A density and its model in one. It holds streamdet to the contract; `spoil` breaks its own side."""

    spoil: object = None
    jitter: float = 0.0
    api_version = 1

    def fit(self, nontargets, targets, *, rng):
        for rows in nontargets, targets:
            self.check(rows)
        return replace(self, jitter=rng.random())

    def score(self, rows):
        self.check(rows)
        scores = rows.sum(axis=1) + self.jitter
        return self.spoil(scores) if self.spoil else scores

    def check(self, rows):
        assert (rows.dtype, rows.flags.writeable, np.isfinite(rows).all()) == (np.float64, False, True)

    def to_arrays(self):
        return {"jitter": np.array(self.jitter)}

    def from_arrays(self, arrays):
        return Toy(jitter=float(arrays["jitter"]))


def test_levels_follow_from_the_held_out_scores():
    cal = calibrate(X, y, [0.01, 0.1, 0.01])
    assert [level.pfa for level in cal.levels] == [0.1, 0.01]
    assert (cal.nontargets, cal.targets, cal.features) == ((~y).sum(), y.sum(), ("1", "2", "3"))
    for level in cal.levels:
        assert level.pd == np.mean(cal.held_out[y] > level.threshold)
        assert np.mean(cal.held_out[~y] > level.threshold) <= level.pfa
    summary = cal.summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


@pytest.mark.parametrize("repeats", [1, 100])
def test_a_level_counts_the_thresholds_strictly_below(repeats):
    cal = calibrate(X, y, [0.1, 0.01])
    levels = cal.level(np.tile([np.nan, -np.inf, *cal.thresholds, np.inf], repeats))
    assert (levels.dtype, list(levels)) == (np.int8, [-1, 0, 0, 1, 2] * repeats)


def test_rows_that_are_not_finite_are_left_out_aloud():
    spoilt = X.copy()
    spoilt[[3, 50], [0, 2]] = np.nan, np.inf
    good = np.isfinite(spoilt).all(axis=1)
    cal = calibrate(spoilt, y, 0.1)
    np.testing.assert_array_equal(cal.held_out[good], calibrate(X[good], y[good], 0.1).held_out)
    assert np.isnan(cal.held_out[~good]).all()
    assert cal.notes == ("Left out 2 of 500 rows for a missing or non-finite value in: 1, 3.",)


def test_k_is_a_tenth_by_default_and_capped_aloud():
    labels = np.arange(500) >= 395
    assert calibrate(X, labels).k == (40, 11)
    cal = calibrate(X, labels, 0.1, k=100)
    assert (cal.k, cal.notes) == ((100, 52), ("k was capped at 52 for the targets: half of 105.",))


def test_a_one_class_density_needs_no_labels_and_uses_targets_only_for_pd():
    alone, labelled = calibrate(X[~y], density="novelty"), calibrate(X, y, density="novelty")
    np.testing.assert_array_equal(alone.thresholds, labelled.thresholds)
    assert (alone.targets, alone.levels[0].pd, alone.levels[0].pd_interval) == (0, None, None)
    assert labelled.levels[0].pd == labelled.detect(X[y], 0.1).mean()
    with pytest.raises(StreamdetError, match="Bayes"):
        alone.classify(X)


@pytest.mark.parametrize(
    ("labels", "pfa", "message"),
    [
        (None, None, "at least 2 targets, and there are 500 non-targets and 0 targets"),
        (np.arange(500) == 7, None, "at least 2 targets"),
        (np.ones(500), None, "0 non-targets"),
        (np.arange(500) > 4, None, "at least 9 non-targets"),
        (y, 1e-4, "at least 9999 non-targets"),
    ],
)
def test_too_little_data_says_what_is_needed(labels, pfa, message):
    with pytest.raises(NotEnoughData, match=message):
        calibrate(X, labels, pfa)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"pfa": bad}, "P_FA") for bad in (0, 1, 5, np.nan, "1%", [], [[0.1]])),
        *(({"k": bad}, "k is") for bad in (0, -1, 2.5, True)),
        ({"confidence": 95}, "confidence is 95"),
        ({"seed": -1}, "seed is"),
        ({"y": y[1:]}, "500 samples and 499 labels"),
        ({"y": y + 1}, "labels hold 1, 2"),
        ({"y": np.arange(500) % 3 - 1}, "labels hold -1, 0, 1"),
        ({"y": np.where(y, 1, np.nan)}, "labels hold 1, nan"),
        ({"y": np.where(y, "yes", "no")}, "not numbers"),
        ({"sources": ["a"]}, "1 sources"),
        ({"features": ["a", "b"]}, "3 features, and 2"),
        ({"features": ["a", "b", "a"]}, "named a"),
        ({"X": X[:, :0]}, "no features"),
        ({"X": X[:, :, None]}, "shape"),
        ({"X": X + 1j}, "complex"),
        ({"X": [[1, 2], [3]]}, "equal length"),
        ({"X": frame.assign(site="north")}, "north"),
        ({"X": X[:0], "y": []}, "0 non-targets"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(StreamdetError, match=message):
        calibrate(**{"X": X, "y": y} | change)


@pytest.mark.parametrize("labels", [y * 1.0, 2 * y - 1, list(y), y[:, None], pd.Series(y, dtype="boolean")])
def test_every_form_of_labels_means_the_same(labels):
    np.testing.assert_array_equal(calibrate(X, labels).labels, y)


def test_frames_are_matched_by_name():
    cal = calibrate(frame, y)
    expected = cal.score(X)
    mixed = frame[["c", "a", "b"]].assign(site="north")
    np.testing.assert_allclose(cal.score(mixed), expected)
    np.testing.assert_allclose(cal.score(mixed.iloc[4]), expected[4:5])
    np.testing.assert_allclose(calibrate(X, y).score(frame), expected)
    gappy = frame.astype("Float64")
    gappy.loc[2, "b"] = pd.NA
    assert list(np.flatnonzero(np.isnan(cal.score(gappy)))) == [2]
    with pytest.raises(StreamdetError, match="no column named b"):
        cal.score(frame.rename(columns={"b": "B"}))


@pytest.mark.parametrize(("library", "make"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_other_frames_are_matched_by_name_too(library, make):
    table = getattr(pytest.importorskip(library), make)({name: X[:, "abc".index(name)] for name in "cab"})
    cal = calibrate(frame, y)
    np.testing.assert_allclose(cal.score(table), cal.score(X))


@pytest.mark.parametrize("density", ["lda", "qda", "novelty", Toy()])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_bad_value_spoils_its_own_sample_only(density, dtype, order):
    rows = np.column_stack([X, np.ones(500)])
    cal = calibrate(rows, y, density=density)
    batch = np.array(np.tile(rows, (40, 1)), dtype, order=order)
    expected = cal.model.score(np.broadcast_to(batch.astype(float), batch.shape))
    bad = [0, 1, 2, 3, 19_999]
    batch[bad, [3, 3, 0, 1, 2]] = np.nan, np.inf, np.nan, -np.inf, np.inf
    if isinstance(density, str):  # The built-in ones are known not to use the constant column.
        bad = bad[2:]
    expected[bad] = np.nan
    for n in 0, 1, 7, 20_000:
        part = np.array(batch[:n], order=order)
        np.testing.assert_allclose(cal.score(part), expected[:n], atol=1e-12, strict=True)
    np.testing.assert_allclose(cal.score(list(batch[5])), expected[5:6], atol=1e-12)
    for decide in cal.detect, cal.classify if density != "novelty" else cal.detect:
        with pytest.raises(StreamdetError, match=f"{len(bad)} of 20000 samples cannot be judged"):
            decide(batch)


@pytest.mark.parametrize("density", ["lda", "qda", Toy()])
def test_overflowing_and_masked_samples_are_unjudged(density):
    cal = calibrate(X, y, density=density)
    assert list(np.isnan(cal.score([[1.7e308] * 3, [1e100] * 3, [1, None, 1]]))) == [True, False, True]
    assert list(np.isnan(cal.score(np.ma.masked_equal([[1, -999, 1], [1, 1, 1]], -999)))) == [True, False]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda s: 1 / 0, "ZeroDivisionError"), (lambda s: s[:, None], "shape"), (lambda s: None, "shape")],
)
def test_a_broken_density_is_named(spoil, message):
    with pytest.raises(PluginError, match=f"(?i)toy.*{message}"):
        calibrate(X, y, density=Toy(spoil))
    with pytest.raises(PluginError, match=f"(?i)toy.*{message}"):
        replace(calibrate(X, y, density=Toy()), model=Toy(spoil)).score(X)


def test_held_out_scores_must_be_finite():
    with pytest.raises(PluginError, match="not finite"):
        calibrate(X, y, density=Toy(np.log))


def test_folds_are_seeded_wherever_they_run():
    seen = []
    with ThreadPoolExecutor(2) as pool:
        pooled = calibrate(X, y, density=Toy(), executor=pool, progress=lambda *step: seen.append(step))
    np.testing.assert_array_equal(pooled.held_out, calibrate(X, y, density=Toy()).held_out)
    assert (pooled.held_out != calibrate(X, y, density=Toy(), seed=1).held_out).all()
    assert (seen[-1], pooled.package) == ((20, 20), "")


@pytest.mark.parametrize("name", [*streamdet.__all__, "open"])
def test_every_public_name_shows_its_signature(name):
    public = getattr(streamdet, name)
    for own in (public, *filter(inspect.isfunction, getattr(public, "__dict__", {}).values())):
        assert str(inspect.signature(own)).startswith("(")


@pytest.mark.parametrize("density", ["lda", "qda"])
def test_a_calibration_travels_and_scores_without_scipy(density):
    cal = calibrate(X, y, density=density)
    expected = cal.score([1, 2, 3])[0]
    program = (
        "import pickle, sys; cal = pickle.load(sys.stdin.buffer); cal.summary();"
        "print(cal.score([1, 2, 3])[0], 'scipy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(cal), capture_output=True)
    assert done.stdout.decode().split() == [str(expected), "False"]


@pytest.mark.parametrize("k", [None, 1, 500])
@pytest.mark.parametrize("density", ["lda", "qda"])
def test_calibrating_makes_one_copy_of_the_data_and_keeps_none(density, k):
    rows, labels = np.random.default_rng(0).normal(size=(60_000, 40)), np.arange(60_000) % 4 == 0
    calibrate(X, y)
    tracemalloc.start()
    cal = calibrate(rows, labels, k=k, density=density)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * rows.nbytes
    assert kept < 1.4 * cal.held_out.nbytes
