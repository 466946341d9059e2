"""`Calibration.score` beside scikit-learn's `decision_function`, input checks included, on simulated rows."""

from collections.abc import Iterator
from functools import partial

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

import streamdet
from benchmarks.calibration import simulated
from benchmarks.harness import Row, race

PEERS = {"lda": LinearDiscriminantAnalysis, "qda": QuadraticDiscriminantAnalysis}
CASES = [  # density, samples, dtype, must, goal
    ("lda", 1, "float64", 10, 20),
    ("lda", 100_000, "float64", 2, 5),
    ("lda", 1_000_000, "float64", 2, 5),
    ("lda", 1_000_000, "float32", 2, 5),
    ("qda", 1, "float64", 2, None),
    ("qda", 100_000, "float64", 2, None),
]


def run() -> Iterator[Row]:
    X, y = simulated(1_000_000, 16)
    for density, n, dtype, must, goal in CASES:
        calibration = streamdet.calibrate(X[:20_000], y[:20_000], density=density)
        peer = PEERS[density]().fit(X[:20_000], y[:20_000])
        samples = X[:n].astype(dtype)
        yield race(
            f"Score {density}, {n:,} x 16 {dtype}",
            partial(calibration.score, samples),
            {"scikit-learn's decision_function": partial(peer.decision_function, samples)},
            must=must,
            goal=goal,
        )
