"""Prints the accuracy tables of docs/drift.md: `STREAMDET_DATA=DIR python -m benchmarks.drift`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
HABITS: dict[str, dict[str, Any]] = {
    "No labels": {"labels": "none"},
    "Verdicts": {"labels": "verdicts"},
    "30% reviewed": {"labels": "verdicts", "reviewed": 0.3},
    "10% wrong": {"labels": "verdicts", "wrong": 0.1},
}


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


def judged_stream(drift: str, seed: int, n: int = 20_000) -> Rows:
    """Four features of unit noise, with 50 targets in every 700 rows, 1.6 higher in each."""
    rows = np.arange(n)
    y = rows % 700 >= 650
    baseline = {"ramp": 2 * np.maximum(rows - 5000, 0) / (n - 5000), "step": 1.0 * (rows >= 9000)}.get(
        drift, 0.0
    )
    return Rows.of(np.random.default_rng(seed).normal(size=(n, 4)) + (1.6 * y + baseline)[:, None], y)


def with_habit(rows: Rows, **habit: Any) -> tuple[float, float]:
    """Achieved over requested P_FA at 1%, and P_D."""
    t = None if np.isnan(rows.t).all() else rows.t
    [level] = streamdet.backtest(rows.X, rows.y, t, pfa=[0.01], every="0.5%", **habit)["levels"]
    return level["achieved_pfa"] / 0.01, level["achieved_pd"]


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


def _habits(streams: dict[str, list[Rows]]) -> None:
    print(f"| Stream | {' | '.join(HABITS)} |\n" + "| --- " * (1 + len(HABITS)) + "|")
    for name, own in streams.items():
        means = [np.mean([with_habit(rows, **habit) for rows in own], axis=0) for habit in HABITS.values()]
        print(f"| {' | '.join([name, *(f'{ratio:.2f}, {pd:.2f}' for ratio, pd in means)])} |", flush=True)


if __name__ == "__main__":
    data = os.environ.get("STREAMDET_DATA")
    recordings = {name: [recording(Path(data), name)] for name in RECORDINGS} if data else {}
    _table(list(recordings), recordings.__getitem__)
    _table(DRIFTS, lambda drift: [simulated(drift, seed) for seed in range(SEEDS)])
    judged = {
        drift: [judged_stream(drift, seed) for seed in range(SEEDS)] for drift in ("steady", "ramp", "step")
    }
    _habits({f"simulated, {drift}": own for drift, own in judged.items()} | recordings)
