"""What two Dask workers gain when `mixture` is calibrated on simulated rows. It needs two idle cores."""

import os
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import dask
from distributed import LocalCluster
from threadpoolctl import threadpool_limits

import streamdet
from benchmarks.densities import clumped
from benchmarks.harness import Row, race
from streamdet.calibration.cluster import open_executor

# By default Dask makes glibc hand freed memory back at once, so every temporary array is paged in afresh.
SETTINGS = {
    "Dask's defaults": {},
    "no malloc trimming": {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None},
}


def run() -> Iterator[Row]:
    calibrate = partial(streamdet.calibrate, *clumped(40_000), density="mixture")
    for name, settings in SETTINGS.items():
        with (
            patch.dict(os.environ),  # Dask sets variables here, which later benchmarks must not inherit.
            dask.config.set(settings),
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            ) as cluster,
            open_executor(cluster.scheduler_address) as executor,
            threadpool_limits(1),
        ):
            row = race(
                f"Calibrate mixture, 40,000 x 16, on two Dask workers, {name}",
                partial(calibrate, executor=executor),
                {"streamdet on one core": calibrate},
                passes=3,
            )
        yield row
