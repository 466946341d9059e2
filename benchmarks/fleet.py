"""A thousand sources, each with its own calibration."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import streamdet
from benchmarks.harness import Row, medians, race
from benchmarks.rig import PFA, Pipe, detector, feed, labelled, product
from benchmarks.server import singles
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import first_version
from streamdet.model.rows import Rows
from streamdet.model.settings import CalibrationSettings, Settings
from streamdet.service.creating import in_folder

SOURCES, ROWS, D = 1000, 2000, 16


def make_fleet(path, with_targets=SOURCES):
    drawn = [labelled(ROWS, D, seed, 0.2 * (seed < with_targets)) for seed in range(SOURCES)]
    X, y = (np.concatenate(column) for column in zip(*drawn, strict=True))
    rows = Rows.of(X, y, None, np.arange(SOURCES).repeat(ROWS), [f"sensor {i}" for i in range(SOURCES)])
    settings = Settings(calibration=CalibrationSettings(tuple(PFA), per_source=True))
    in_folder(
        path, settings, first_version(rows, Fitter([f"feature{j}" for j in range(D)], settings.method)), rows
    )


def run():
    drawn = [labelled(ROWS, D, seed) for seed in range(SOURCES)]

    def fit_each(solver):
        for X, y in drawn:
            LinearDiscriminantAnalysis(solver=solver).fit(X, y)

    peers = {"scikit-learn fitting each once": partial(fit_each, "lsqr")}
    for with_targets, which in ((SOURCES, "all with targets"), (30, "30 with targets")):
        with TemporaryDirectory() as directory, ExitStack() as stack:
            make_fleet(path := Path(directory) / "fleet", with_targets)
            endpoints = stack.enter_context(product(path))
            client = stack.enter_context(streamdet.connect(path))
            work = f"Recalibrating 1,000 sources of 2,000 x 16 in the server, {which}"
            yield race(work, client.recalibrate, peers, must=1.5, goal=1, cost=True, passes=5)
            if with_targets < SOURCES:
                continue
            one = stack.enter_context(product(stack.enter_context(detector())))
            for alarming in (0.0, 0.01):
                X = feed(200_000, D, alarming)
                with (
                    Pipe(endpoints, singles(X[:1])[0], True) as many,
                    Pipe(one, singles(X[:1])[0], True) as single,
                ):
                    rates = medians(
                        {
                            "many": partial(many.rate, singles(X, SOURCES)),
                            "one": partial(single.rate, singles(X, 1)),
                        }
                    )
                work = f"One sample a message, 1,000 sources interleaved, {alarming:.0%} alarm"
                yield Row(work, "one source", rates["many"], rates["one"], "samples/s", must=0.5)
