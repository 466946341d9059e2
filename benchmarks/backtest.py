"""A backtest with its figures, beside scikit-learn loops and a River pipeline, on simulated rows."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
from river import linear_model, metrics, preprocessing, stats, utils
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

import streamdet
from benchmarks.harness import Row, race
from streamdet.model.rows import Rows
from streamdet.service.backtest import Timing

PFA = (0.05, 0.01)
FEATURES, MEMORY = 8, 10


def simulated(n: int) -> tuple[Rows, Timing]:
    """A tenth of the rows are targets, in runs of 20. The timing is the default."""
    rng = np.random.default_rng(0)
    y = (rng.random(n // 20) < 0.1).repeat(20)
    rows = Rows.of(rng.normal(size=(n, FEATURES)) + y[:, None], y, np.arange(float(n)))
    return rows, Timing(n // 4, n // 100, n // 100)


def ours(rows: Rows, schedule: Timing, memory: int = 0) -> object:
    return streamdet.backtest(
        rows.X, rows.y, rows.t, None, PFA, schedule.warmup, schedule.every, schedule.delay, memory=memory
    )


def river_pipeline(rows: Rows, schedule: Timing) -> object:
    """Each feature with its rolling mean, scaled, into a logistic regression that learns once a label is due."""
    means = [utils.Rolling(stats.Mean, window_size=MEMORY) for _ in range(FEATURES)]
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    confusion, waiting = metrics.ConfusionMatrix(), deque()
    for row, (values, y) in enumerate(zip(rows.X.tolist(), rows.y.tolist(), strict=True)):
        for mean, value in zip(means, values, strict=True):
            mean.update(value)
        x = dict(enumerate(values + [mean.get() for mean in means]))
        waiting.append((x, y))
        if row >= schedule.warmup:
            confusion.update(y, model.predict_one(x))
        if row < schedule.warmup or len(waiting) > schedule.delay:
            model.learn_one(*waiting.popleft())
    return confusion


def refitting(rows: Rows, schedule: Timing, hold_out: bool) -> object:
    detected = []
    for start in range(schedule.warmup, len(rows), schedule.every):
        known = rows[: max(schedule.warmup, start - schedule.delay)]
        model = LinearDiscriminantAnalysis(solver="lsqr").fit(known.X, known.y)
        if hold_out:
            scores = cross_val_predict(model, known.X, known.y, cv=10, method="decision_function")
        else:
            scores = model.decision_function(known.X)
        thresholds = np.quantile(scores[~known.y], 1 - np.array(PFA))
        detected.append(model.decision_function(rows.X[start : start + schedule.every])[:, None] > thresholds)
    y, hits = rows.y[schedule.warmup :], np.concatenate(detected)
    return hits[~y].mean(axis=0), hits[y].mean(axis=0)


def run() -> Iterator[Row]:
    rows, schedule = simulated(20_000)
    work = f"Backtest of {len(rows):,} x {FEATURES}, recalibrating every {schedule.every} rows"
    for peer, hold_out in (("10-fold scikit-learn", True), ("scikit-learn, nothing held out", False)):
        theirs = partial(refitting, rows, schedule, hold_out)
        yield race(work, partial(ours, rows, schedule), {peer: theirs}, passes=3)
    for rows, schedule in map(simulated, (20_000, 200_000)):
        yield race(
            f"Backtest with memory of {len(rows):,} x {FEATURES}, recalibrating every {schedule.every:,} rows",
            partial(ours, rows, schedule, MEMORY),
            {"a River pipeline with rolling means": partial(river_pipeline, rows, schedule)},
            must=5,
            goal=20,
            passes=3,
        )
