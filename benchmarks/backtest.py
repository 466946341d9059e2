"""A backtest with its figures, beside scikit-learn loops that refit on the same schedule, on simulated rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

import streamdet
from benchmarks.harness import Row, race
from streamdet.model.rows import Rows
from streamdet.service.backtest import Timing

PFA = (0.05, 0.01)
ROWS, FEATURES = 20_000, 8


def ours(rows: Rows, schedule: Timing) -> object:
    return streamdet.backtest(
        rows.X, rows.y, rows.t, None, PFA, schedule.warmup, schedule.every, schedule.delay
    )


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
    rng = np.random.default_rng(0)
    y = rng.random(ROWS) < 0.1
    rows = Rows.of(rng.normal(size=(ROWS, FEATURES)) + y[:, None], y, np.arange(float(ROWS)))
    schedule = Timing(ROWS // 4, ROWS // 100, ROWS // 100)
    work = f"Backtest of {ROWS:,} x {FEATURES}, recalibrating every {schedule.every} rows"
    for peer, hold_out in (("10-fold scikit-learn", True), ("scikit-learn, nothing held out", False)):
        theirs = partial(refitting, rows, schedule, hold_out)
        yield race(work, partial(ours, rows, schedule), {peer: theirs}, passes=3)
