"""Prints the accuracy tables of docs/backtest.md: `STREAMDET_DATA=DIR python -m benchmarks.drift`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import streamdet
from streamdet.densities.contract import Floats
from streamdet.model.rows import Rows

PFA = (0.05, 0.01)
SEEDS = 10
RECORDINGS = {
    "occupancy": [f"occupancy/{name}.txt" for name in ("datatest", "datatraining", "datatest2")],
    "SKAB valve1": [f"skab/valve1/{n}.csv" for n in range(16)],
    "SKAB valve2": [f"skab/valve2/{n}.csv" for n in range(4)],
    "SKAB other": [f"skab/other/{n}.csv" for n in (*range(5, 15), *range(1, 5))],
}
DRIFTS = (
    "steady",
    "steady, AR(1) at 0.9",
    "step up",
    "step down",
    "ramp",
    "two regimes in turn",
    "random walk",
    "noise doubles",
)


def recording(data: Path, name: str) -> Rows:
    columns = {"label": "anomaly", "ignore": ["changepoint"]} if "SKAB" in name else {}
    return streamdet.read(*(data / file for file in RECORDINGS[name]), **columns).rows()


def simulated(drift: str, seed: int, n: int = 12_000) -> Rows:
    """Four features of unit noise. Targets come in runs of 20, and are 1.6 higher in each."""
    from scipy.signal import lfilter

    rng, done = np.random.default_rng(seed), np.arange(n) / n
    rho = 0.9 if "AR(1)" in drift else 0.0
    X = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(n, 4)), axis=0)
    y = (rng.random(n // 20) < 0.15).repeat(20)
    baseline = {
        "step up": 1.5 * (done > 0.6),
        "step down": -1.5 * (done > 0.6),
        "ramp": 3 * np.maximum(done - 0.25, 0),
        "two regimes in turn": np.floor(8 * done) % 2,
        "random walk": 1.5 * rng.normal(size=n).cumsum() / np.sqrt(n),
    }.get(drift, 0.0)
    if drift == "noise doubles":
        X[done > 0.6] *= np.sqrt(2)
    return Rows.of(X + (1.6 * y + baseline)[:, None], y)


def recalibrating(rows: Rows, every: float = 0.01) -> Floats:
    t = None if np.isnan(rows.t).all() else rows.t
    levels = streamdet.backtest(rows.X, rows.y, t, pfa=PFA, every=f"{100 * every:g}%")["levels"]
    return np.array(
        [[own["achieved_pfa"] / own["pfa"] for own in levels], [own["achieved_pd"] for own in levels]]
    )


def fixed(rows: Rows) -> Floats:
    """What a scikit-learn user would set: a quantile of scores from ten shuffled folds of the warm-up."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    warmup, rest = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    model, folds = LinearDiscriminantAnalysis(), StratifiedKFold(10, shuffle=True, random_state=0)
    scores = cross_val_predict(model, warmup.X, warmup.y, cv=folds, method="decision_function")
    thresholds = np.quantile(scores[~warmup.y], 1 - np.array(PFA))
    return _achieved(model.fit(warmup.X, warmup.y).decision_function(rest.X)[:, None] > thresholds, rest.y)


def _achieved(detected: NDArray[np.bool_], y: NDArray[np.bool_]) -> Floats:
    """For each level, achieved over requested P_FA; then, for each level, P_D."""
    return np.array([detected[~y].mean(axis=0) / PFA, detected[y].mean(axis=0)])


def _table(names: Sequence[str], streams: Callable[[str], list[Rows]]) -> None:
    print("| Stream | streamdet: P_FA ratio | P_D | Fixed: P_FA ratio | P_D |\n" + "| --- " * 5 + "|")
    for name in names:
        means = [
            np.mean([method(rows) for rows in streams(name)], axis=0) for method in (recalibrating, fixed)
        ]
        cells = [", ".join(f"{value:.2f}" for value in pair) for pair in np.concatenate(means)]
        print(f"| {' | '.join([name, *cells])} |", flush=True)
    print()


if __name__ == "__main__":
    if "STREAMDET_DATA" in os.environ:
        _table(list(RECORDINGS), lambda name: [recording(Path(os.environ["STREAMDET_DATA"]), name)])
    _table(DRIFTS, lambda drift: [simulated(drift, seed) for seed in range(SEEDS)])
