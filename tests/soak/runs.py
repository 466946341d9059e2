"""A server under full load, with labels, back-to-back recalibrations and a stalled subscriber.

`python -m tests.soak memory` checks that its memory is flat and under 300 MB, on default settings.
`python -m tests.soak scale` checks that ten times the buffer, sources or features cost in step with the work.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, cycle
from pathlib import Path
from statistics import median

import msgpack
import numpy as np
import psutil
import zmq

import streamdet
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import version_of
from streamdet.model.rows import Rows
from streamdet.model.settings import BufferSettings, Settings
from streamdet.service.creating import in_folder
from tests.support import Server, simulate

MEGABYTE = 1e6
LIMIT_MB, FLAT = 300, 1.1
SLACK = 2  # How far past the growth of the work a cost may grow.


@dataclass(frozen=True)
class Size:
    buffer: int = 100_000
    sources: int = 100
    features: int = 16


@dataclass(frozen=True)
class Figures:
    samples_per_s: float
    recalibration_s: float
    server_mb: list[float]  # The peak in each fifth of the run.
    worker_mb: float
    folder_mb: float


def labelled(seed, n, size):
    return simulate(seed, n, share=0.5, separation=4 / size.features**0.5, d=size.features)


def flood(endpoint, size, rows):
    """Non-targets, as fast as the server takes them, so one sample in a hundred is a false alarm."""
    rng, frames = np.random.default_rng(1), []
    for number in range(max(size.sources, 20_000 // rows)):
        X = rng.normal(size=(rows, size.features)).astype("<f4")
        x = (
            {"x": X[0].tolist()}
            if rows == 1
            else {"x": X.tobytes(), "dtype": "f4", "features": size.features}
        )
        frames.append(msgpack.packb(x | {"source": f"sensor-{number % size.sources}"}))
    push = zmq.Context().socket(zmq.PUSH)
    push.connect(endpoint)
    for frame in cycle(frames):
        push.send(frame)


def label_until(end, path, size):
    with streamdet.connect(path, timeout_s=120) as client:
        for seed in count(1):
            client.label(*labelled(seed, 1000, size), f"sensor-{seed % size.sources}")
            time.sleep(0.2)
            if time.monotonic() > end:
                return


def recalibrate_until(end, path):
    took = []
    with streamdet.connect(path, timeout_s=120) as client:
        while (began := time.monotonic()) < end:
            assert (reply := client.recalibrate())["adopted"], reply["reason"]
            took.append(time.monotonic() - began)
    return took


def make_detector(path, size):
    """With a full buffer, and otherwise on default settings."""
    rows, settings = (
        Rows.of(*labelled(0, 2 * size.buffer, size)),
        Settings(buffer=BufferSettings(size.buffer)),
    )
    calibration = streamdet.calibrate(rows.X, rows.y)
    deployment = Fitter(calibration.features, settings.method).adopt(calibration, rows)
    in_folder(path, settings, version_of({None: deployment}, settings.method), rows)


def measure(size, seconds, rows):
    with tempfile.TemporaryDirectory(prefix="streamdet-soak-") as scratch:
        path = Path(scratch) / "detector"
        make_detector(path, size)
        with (
            Server(path) as server,
            server.context.socket(zmq.SUB) as stalled,
            ThreadPoolExecutor(2) as threads,
        ):
            stalled.rcvhwm, stalled.linger = 1, 0
            stalled.subscribe(b"decision")  # Alarms are small, and would fill its queue cheaply.
            stalled.connect(server.endpoints["publish"])
            sender = multiprocessing.get_context("spawn").Process(
                target=flood, args=(server.endpoints["ingest"], size, rows), daemon=True
            )
            sender.start()
            began, process = time.monotonic(), psutil.Process(server.process.pid)
            labels = threads.submit(label_until, began + seconds, path, size)
            recalibrations = threads.submit(recalibrate_until, began + seconds, path)
            server_mb, worker_mb = [0.0] * 5, 0.0
            while not recalibrations.done() or not labels.done():
                fifth = min(int(5 * (time.monotonic() - began) / seconds), 4)
                server_mb[fifth] = max(server_mb[fifth], process.memory_info().rss / MEGABYTE)
                with suppress(psutil.NoSuchProcess):
                    for child in process.children():
                        if "streamdet.service.worker" in child.cmdline():
                            worker_mb = max(worker_mb, child.memory_info().rss / MEGABYTE)
                time.sleep(0.1)
            labels.result()
            sender.kill()
            rate = server.client.status()["samples"] / (time.monotonic() - began)
            disk = sum(file.stat().st_size for file in path.iterdir()) / MEGABYTE
    took = recalibrations.result()
    print(
        f"{size}, {rows} samples a message: {rate:,.0f} samples a second; {len(took)} recalibrations of "
        f"{median(took):.1f} s; server {', '.join(f'{mb:.0f}' for mb in server_mb)} MB by fifths of the run; "
        f"worker {worker_mb:.0f} MB; folder {disk:.0f} MB",
        flush=True,
    )
    return Figures(rate, median(took), server_mb, worker_mb, disk)


def memory(seconds, rows):
    peaks = measure(Size(), seconds or 600, rows).server_mb
    if max(peaks) >= LIMIT_MB:
        yield f"The server reached {max(peaks):.0f} MB."
    if peaks[-1] > FLAT * max(peaks[1:3]):
        yield "Its memory was still growing."


def scale(seconds, rows, together=False):
    usual = Size()
    base = measure(usual, seconds or 60, rows)
    tenfold = {name: 10 * value for name, value in vars(usual).items()}
    for change in [tenfold] if together else [{name: value} for name, value in tenfold.items()]:
        size = replace(usual, **change)
        figures = measure(size, seconds or 60, rows)
        width, length, fleet = (
            getattr(size, n) / getattr(usual, n) for n in ("features", "buffer", "sources")
        )
        costs = {
            "time for a sample": (base.samples_per_s / figures.samples_per_s, width * fleet),
            "time for a recalibration": (figures.recalibration_s / base.recalibration_s, length * width),
            "server's memory": (max(figures.server_mb) / max(base.server_mb), max(length, width)),
            "worker's memory": (figures.worker_mb / base.worker_mb, length * width),
        }
        for what, (growth, work) in costs.items():
            print(f"  {what}: {growth:.1f} times, for {work:.0f} times the work")
            if growth > SLACK * work:
                yield f"With {change}, the {what} outgrew the work."


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("run", choices=["memory", "scale"])
    parser.add_argument("--seconds", type=float, help="for each server; default 600 for memory, 60 for scale")
    parser.add_argument("--rows", type=int, default=100, help="samples in each message")
    parser.add_argument("--together", action="store_true", help="scale all three at once; needs about 12 GB")
    options = parser.parse_args()
    given = options.seconds, options.rows
    misses = list(memory(*given) if options.run == "memory" else scale(*given, options.together))
    sys.exit("\n".join(misses) or None)
