"""`calibrate` and `score` as whole processes, beside pandas and scikit-learn scripts, on simulated CSV files."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, race
from streamdet.tables.write import write_table

FEATURES = 8

# The same job: a threshold from held-out scores, its P_D, and a saved model.
CALIBRATE = """
import sys, numpy as np, pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict
frame = pd.read_csv(sys.argv[1])
y, X = frame.pop("label").to_numpy(), frame.drop(columns="time").to_numpy()
model = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
if sys.argv[3] == "held out":
    scores = cross_val_predict(model, X, y, cv=10, method="decision_function")
else:
    scores = model.decision_function(X)
thresholds = np.quantile(scores[y == 0], [0.9, 0.95, 0.99, 0.999])
print([(scores[y == 1] > threshold).mean() for threshold in thresholds])
np.savez(sys.argv[2], coef=model.coef_, intercept=model.intercept_, thresholds=thresholds)
"""

SCORE = """
import sys, numpy as np, pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
saved, model = np.load(sys.argv[2]), LinearDiscriminantAnalysis()
model.coef_, model.intercept_ = saved["coef"], saved["intercept"]
frame = pd.read_csv(sys.argv[1])
score = model.decision_function(frame.drop(columns=["time", "label"]).to_numpy())
level = np.searchsorted(saved["thresholds"], score)
pd.DataFrame({"time": frame["time"], "score": score, "level": level}).to_csv(sys.stdout, index=False)
"""


def simulate(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.1
    X = (rng.normal(size=(rows, FEATURES)) + 0.7 * y[:, None]).round(6)
    time = (np.datetime64("2024-01-01T00:00:00") + np.arange(rows)).astype(str)
    write_table(path, {"time": time, **{f"x{i}": X[:, i] for i in range(FEATURES)}, "label": y})


def process(*arguments: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)


def run() -> Iterator[Row]:
    for rows, bounds in ((1_000_000, {"must": 2, "goal": 4}), (2_000, {})):
        with tempfile.TemporaryDirectory() as scratch:
            file, folder, saved = (Path(scratch, name) for name in ("log.csv", "detector", "model.npz"))
            simulate(file, rows)
            size = f"{rows:,} x {FEATURES} CSV, whole process"
            calibrate = process("-m", "streamdet", "calibrate", file, "--out", folder, "--overwrite")
            folds = {"pandas, 10-fold scikit-learn": process("-c", CALIBRATE, file, saved, "held out")}
            one_fit = {"pandas, one fit, nothing held out": process("-c", CALIBRATE, file, saved, "own")}
            yield race(f"`calibrate`, {size}", calibrate, folds, passes=3, **bounds)
            yield race(f"`calibrate`, {size}", calibrate, one_fit, passes=3)
            score = process("-m", "streamdet", "score", folder, file)
            script = {"pandas, scikit-learn": process("-c", SCORE, file, saved)}
            yield race(f"`score`, {size}", score, script, passes=3, **bounds)
