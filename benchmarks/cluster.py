"""What two Dask workers gain when `mixture` is calibrated on simulated rows. It needs two idle cores."""

import os
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

from distributed import LocalCluster
from threadpoolctl import threadpool_limits

import streamdet
from benchmarks.densities import clumped
from benchmarks.harness import Row, race
from streamdet.calibration.cluster import open_executor


def run() -> Iterator[Row]:
    calibrate = partial(streamdet.calibrate, *clumped(40_000), density="mixture")
    with (
        patch.dict(os.environ),  # Dask sets variables here, which later benchmarks must not inherit.
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        open_executor(cluster.scheduler_address) as executor,
        threadpool_limits(1),
    ):
        row = race(
            "Calibrate mixture, 40,000 x 16, on two Dask workers with Dask's defaults",
            partial(calibrate, executor=executor),
            {"streamdet on one core": calibrate},
            must=1.4,
            goal=1.8,
            passes=3,
        )
    yield row
