"""`mixture` beside scikit-learn's own scoring, and each density's time to calibrate, on simulated rows."""

import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import streamdet
from benchmarks.harness import Row, race, seconds
from streamdet.densities.registry import installed


def clumped(rows: int, features: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Two classes of equal size, each spread over eight operating points."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    centres = rng.normal(size=(2, 8, features))
    return centres[y, rng.integers(8, size=rows)] + rng.normal(size=(rows, features)), y


def scoring() -> Iterator[Row]:
    X, y = clumped(100_000)
    train, labels = X[:4000], y[:4000]
    calibration = streamdet.calibrate(train, labels, k=1000, density="mixture", options={"components": 8})
    nontarget, target = (GaussianMixture(8, random_state=0).fit(train[labels == label]) for label in (0, 1))

    def peer(samples: np.ndarray) -> np.ndarray:
        return target.score_samples(samples) - nontarget.score_samples(samples)

    for n in (1, 100_000):
        yield race(
            f"Score mixture, 8 components a class, {n:,} x 16",
            partial(calibration.score, X[:n]),
            {"scikit-learn's score_samples": partial(peer, X[:n])},
            must=2,
        )


def calibrating() -> Iterator[Row]:
    """At the size of a full default buffer, in one process. Each density is timed once: some take a while."""
    X, y = clumped(200_000)
    lda = seconds(partial(streamdet.calibrate, X, y))()
    for entry in installed()[0]:
        if entry.name != "lda":
            taken = timeit.timeit(partial(streamdet.calibrate, X, y, density=entry.name), number=1)
            yield Row(f"Calibrate {entry.name}, 200,000 x 16", "streamdet's lda", taken, lda, cost=True)


def run() -> Iterator[Row]:
    yield from scoring()
    yield from calibrating()
