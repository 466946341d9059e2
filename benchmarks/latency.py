"""A lone request's round trip: beside a bare echo, and while a full buffer is recalibrated."""

import os
import threading
from contextlib import contextmanager

import numpy as np

import streamdet
from benchmarks.harness import Row, medians, seconds
from benchmarks.rig import detector, feed, peer, product, round_trips
from benchmarks.server import singles


@contextmanager
def one_core():
    """Threads and processes that start meanwhile keep to that core too."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def pinned(frames):
    with (
        one_core(),
        detector() as path,
        product(path) as ours,
        peer("echo") as theirs,
        round_trips(ours["request"], frames) as request,
        round_trips(theirs["request"], frames) as echo,
    ):
        times = medians({"ours": lambda: np.median(request()), "echo": lambda: np.median(echo())})
    work = "Request round trip, median, all on one core"
    return Row(work, "a bare pyzmq echo", times["ours"], times["echo"], "s", 1.5, 1.2, True)


def run():
    X = feed(3000, 16)
    frames = singles(X)
    yield pinned(frames)
    with (
        detector(n=200_000, share=0.5) as path,
        product(path) as ours,
        peer("echo") as theirs,
        round_trips(ours["request"], frames) as request,
        round_trips(theirs["request"], frames) as echo,
        streamdet.connect(path) as client,
    ):
        times = medians(
            {
                "ours": lambda: np.median(request()),
                "echo": lambda: np.median(echo()),
                "client": seconds(lambda: client.score(X[0]), 0.2),
            },
            passes=15,
        )
        peer_name = "a bare pyzmq echo"
        yield Row("Request round trip, median", peer_name, times["ours"], times["echo"], "s", 1.5, 1.2, True)
        yield Row("`client.score` of one sample, mean", peer_name, times["client"], times["echo"], cost=True)

        def recalibrating():
            job = threading.Thread(target=client.recalibrate)
            job.start()
            taken = []
            while job.is_alive():
                taken += request()
            return np.quantile(taken, 0.99)

        tails = medians({"busy": recalibrating, "idle": lambda: np.quantile(request() + request(), 0.99)})
        work = "Its 99th percentile while recalibrating a full buffer"
        yield Row(work, "the same when idle", tails["busy"], tails["idle"], "s", 3, 1.5, True)
