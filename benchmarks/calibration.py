"""A whole calibration (folds of both classes, thresholds, intervals) beside scikit-learn; simulated rows."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

import streamdet
from benchmarks.harness import Row, race


def simulated(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated features on an offset; a fifth of the rows are targets."""
    rng = np.random.default_rng(0)
    y = rng.random(n) < 0.2
    X = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1)) + 10
    X[y] += rng.normal(size=d) * 2 / np.sqrt(d)
    return X, y


def against_one_fit(n: int, d: int, k: int | None) -> Row:
    X, y = simulated(n, d)
    fits = {  # The default solver, svd, is several times slower than either.
        f"one scikit-learn fit ({solver})": partial(LinearDiscriminantAnalysis(solver=solver).fit, X, y)
        for solver in ("lsqr", "eigen")
    }
    work = f"Calibrate lda, {n:,} x {d}, k = {k or 'default'}"
    return race(work, partial(streamdet.calibrate, X, y, k=k), fits, must=1, goal=0.33, cost=True, passes=5)


def peak_memory(n: int, d: int) -> Row:
    X, y = simulated(n, d)
    tracemalloc.start()
    streamdet.calibrate(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Row(
        f"Peak extra memory, {n:,} x {d}", "the data", peak / 1e6, X.nbytes / 1e6, "MB", goal=1, cost=True
    )


def run() -> Iterator[Row]:
    for n, d in (25_000, 200), (120_000, 32), (600_000, 12):
        for k in None, 1, 3, d, 4 * d:
            yield against_one_fit(n, d, k)
        yield peak_memory(n, d)
    yield against_one_fit(2_000, 16, None)
    yield against_one_fit(200_000, 2, None)
    yield against_one_fit(8_000, 1_000, None)

    X, y = simulated(120_000, 32)
    lda = LinearDiscriminantAnalysis(solver="lsqr")
    yield race(
        "Calibrate lda, 120,000 x 32",
        partial(streamdet.calibrate, X, y),
        {
            "10-fold cross_val_predict": partial(
                cross_val_predict, lda, X, y, cv=10, method="decision_function"
            )
        },
        must=8,
        passes=3,
    )
    yield race(
        "Calibrate qda, 120,000 x 32",
        partial(streamdet.calibrate, X, y, density="qda"),
        {"one scikit-learn fit": partial(QuadraticDiscriminantAnalysis(solver="eigen").fit, X, y)},
        cost=True,
        passes=3,
    )
