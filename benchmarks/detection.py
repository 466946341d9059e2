"""Detection on two public benchmarks and four recordings, beside PCA and SKAB's leaderboard.

It prints the tables of docs/detection.md, and needs STREAMDET_DATA.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import streamdet
from benchmarks.drift import RECORDINGS, recording
from streamdet.densities.contract import Floats

PFA, FAULTS, ONSET, SKAB_TRAINING = 0.01, range(1, 22), 160, 400
LEADERBOARD = {  # F1, false alarms and misses, from SKAB's README of August 2024.
    "Convolutional autoencoder": (0.78, 0.1355, 0.2802),
    "MSET": (0.78, 0.3973, 0.1413),
    "PCA, T² and Q": (0.76, 0.2662, 0.2492),
}
Detect = Callable[[Floats], NDArray[np.bool_]]


@dataclass
class TennesseeEastman:
    data: Path

    def __post_init__(self) -> None:
        self.normal = [self._read("d00").T, self._read("d00_te")]
        self.training = {fault: self._read(f"d{fault:02}") for fault in FAULTS}
        self.tests = [self._read(f"d{fault:02}_te") for fault in FAULTS]

    def _read(self, name: str) -> Floats:
        return np.loadtxt(self.data / "tep" / f"{name}.dat.gz")

    def calibration(self, faults: Any = (), **method: Any) -> streamdet.Calibration:
        files = [*self.normal, *(self.training[fault] for fault in faults)]
        sizes = list(map(len, files))
        labels, sources = np.repeat([0, 0, *faults], sizes), np.arange(len(files)).repeat(sizes)
        return streamdet.calibrate(np.vstack(files), labels, PFA, normal=0, sources=sources, **method)

    def rates(self, detect: Detect) -> tuple[float, float]:
        detected = np.array(list(map(detect, self.tests)))
        return float(detected[:, :ONSET].mean()), float(detected[:, ONSET:].mean())

    def named_rightly(self, calibration: streamdet.Calibration) -> float:
        names = [
            calibration.kind(X)[ONSET:] == str(fault) for fault, X in zip(FAULTS, self.tests, strict=True)
        ]
        return float(np.mean(names))

    def pca(self) -> Detect:
        """T² and SPE on 90% of the variance of the first file, each with its limit from the second."""
        fitted, limits = self.normal
        mean, spread = fitted.mean(axis=0), fitted.std(axis=0)
        _, values, axes = np.linalg.svd((fitted - mean) / spread, full_matrices=False)
        kept = 1 + int(np.searchsorted((values**2).cumsum() / (values**2).sum(), 0.9))

        def statistics(X: Floats) -> Floats:
            Z = (X - mean) / spread @ axes.T
            return np.array([((Z / values)[:, :kept] ** 2).sum(axis=1), (Z[:, kept:] ** 2).sum(axis=1)])

        highest = np.quantile(statistics(limits), 1 - PFA, axis=1)
        return lambda X: (statistics(X) > highest[:, None]).any(axis=0)


def skab(data: Path, **method: Any) -> tuple[float, float, float]:
    """F1, and the shares of false alarms and of misses, pooled over the labelled files."""
    detected, labels = [], []
    for file in (file for name, files in RECORDINGS.items() if "SKAB" in name for file in files):
        table = streamdet.read(data / file, label="anomaly", ignore="changepoint")
        calibration = streamdet.calibrate(table.X[:SKAB_TRAINING], None, PFA, density="novelty", **method)
        detected.append(calibration.detect(table.X[SKAB_TRAINING:], PFA))
        labels.append(table.y[SKAB_TRAINING:])
    hit, y = np.concatenate(detected), np.concatenate(labels)
    return 2 * (hit & y).sum() / (hit.sum() + y.sum()), hit[~y].mean(), 1 - hit[y].mean()


def backtested(data: Path, name: str, **method: Any) -> tuple[float, float]:
    """Achieved over requested P_FA, and P_D."""
    rows = recording(data, name)
    [level] = streamdet.backtest(rows.X, rows.y, rows.t, pfa=PFA, **method)["levels"]
    return level["achieved_pfa"] / PFA, level["achieved_pd"]


def _table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def tables(data: Path) -> None:
    plant = TennesseeEastman(data)
    cases = {
        "No targets": ((), {"density": "novelty"}),
        "No targets, `--memory 10`": ((), {"density": "novelty", "memory": 10}),
        "21 kinds, `lda`": (FAULTS, {}),
        "21 kinds, `qda`": (FAULTS, {"density": "qda"}),
        "21 kinds, `qda --memory 10`": (FAULTS, {"density": "qda", "memory": 10}),
        "Faults 1, 2 and 4": ((1, 2, 4), {}),
        "The same, `--unfamiliar`": ((1, 2, 4), {"unfamiliar": True}),
        "The same, `--unfamiliar --memory 10`": ((1, 2, 4), {"unfamiliar": True, "memory": 10}),
    }
    rows = [["PCA, T² and SPE", *"{:.2%} {:.3f} -".format(*plant.rates(plant.pca())).split()]]
    for name, (faults, method) in cases.items():
        calibration = plant.calibration(faults, **method)
        pfa, pd = plant.rates(calibration.detect)
        named = f"{plant.named_rightly(calibration):.1%}" if faults == FAULTS else "-"
        rows.append([name, f"{pfa:.2%}", f"{pd:.3f}", named])
    _table(["Tennessee Eastman", "P_FA", "P_D", "Samples named rightly"], rows)

    entries = {"streamdet": skab(data), "streamdet, `--memory 10`": skab(data, memory=10), **LEADERBOARD}
    rows = [[name, f"{f1:.3g}", f"{pfa:.1%}", f"{missed:.1%}"] for name, (f1, pfa, missed) in entries.items()]
    _table(["SKAB's leaderboard", "F1", "False alarms", "Misses"], rows)

    methods = [{"memory": memory, "every": every} for every in ("1%", 0) for memory in (0, 8)]
    rows = [
        [name, *("{:.2f}, {:.2f}".format(*backtested(data, name, **m)) for m in methods)]
        for name in RECORDINGS
    ]
    _table(
        ["Backtest: P_FA ratio, P_D", "Plain", "`--memory 8`", "`--every 0`", "`--every 0 --memory 8`"], rows
    )


def main() -> None:
    if data := os.environ.get("STREAMDET_DATA"):
        tables(Path(data))
    else:
        print("The detection benchmarks need STREAMDET_DATA, the folder of public data sets.")
