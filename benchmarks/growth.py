"""How processor time and peak memory grow when a job is ten times its usual size. All data is simulated.

Each job is prepared here, and then done in a fresh process. Imports are left out, since they would hide the growth.
"""

import importlib
import os
import re
import signal
import sqlite3
import tarfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
from click.testing import CliRunner

import streamdet
from benchmarks.harness import Row
from benchmarks.rig import detector, feed, labelled, product
from streamdet.cli.main import main
from streamdet.folder import ring_format_1

FEATURES = [f"feature{j}" for j in range(8)]
START = 1_700_000_000  # Unix seconds. Each sample comes a second after the last.
# A job that grows in proportion costs 10 times as much. The Must leaves room for noise.
BOUNDS = {"must": 12, "goal": 10, "cost": True}
RELEASED = Path(__file__).parents[1] / "tests" / "released" / "shared.tar.xz"
IMPORTED = "scipy.special", "streamdet.cli.commands.calibrate", "streamdet.client.local", "fastexcel"


def table(X, **more):
    times = pl.from_epoch(pl.Series("time", START + np.arange(len(X))))
    return pl.DataFrame(X.round(6), FEATURES).select(times, pl.all(), **more)


def labelled_table(rows):
    X, y = labelled(rows, len(FEATURES))
    return table(X, label=pl.Series(y.astype(int)))


def command(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def set_setting(folder, name, value):
    path = folder / "streamdet.toml"
    path.write_text(re.sub(f"(?m)^{name} = .*", f"{name} = {value}", path.read_text()))


@contextmanager
def calibrating(write, *flags):
    with TemporaryDirectory() as scratch:
        write(file := Path(scratch, "table"))
        yield partial(command, "calibrate", file, "--out", Path(scratch, "detector"), *flags)


def kinds(rows):
    rng = np.random.default_rng(0)
    codes = rng.choice(5, rows, p=[0.8, 0.05, 0.05, 0.05, 0.05])
    X = rng.normal(size=(rows, len(FEATURES))) + 4 * np.eye(5, len(FEATURES), -1)[codes]
    names = pl.Series(["normal", "leak", "bearing", "blockage", "cavitation"]).gather(codes)
    return calibrating(table(X, label=names).write_csv, "--normal", "normal")


def auto(rows):
    return calibrating(labelled_table(rows).write_csv, "--auto")


def long_form(readings):
    """One tag after another, so that the reader has to sort it."""
    wide = labelled_table(readings // len(FEATURES))
    return calibrating(wide.unpivot(FEATURES, index=["time", "label"], variable_name="tag").write_csv)


def workbook(rows):
    def write(path):
        with path.open("wb") as file:
            labelled_table(rows).write_excel(file)

    return calibrating(write)


@contextmanager
def small_ring():
    """So that even the usual job fills the ring, and goes on to the archive."""
    with detector() as folder:
        set_setting(folder, "history_megabytes", 4)
        yield folder


@contextmanager
def scoring(samples, each):
    with small_ring() as folder:
        yield partial(score, folder, samples, each)


def score(folder, samples, each):
    batches = feed(8192, 16, alarming=0.001).reshape(-1, each, 16)
    with streamdet.open(folder) as opened:
        for call in range(samples // each):
            opened.score(batches[call % len(batches)], "pump", START + call * each + np.arange(each))


@contextmanager
def old_interval(samples):
    """The archive is 25 times as long as the interval."""
    with small_ring() as folder:
        score(folder, 25 * samples, 1024)
        yield partial(label_interval, folder, samples)


def label_interval(folder, samples):
    with streamdet.open(folder) as opened:
        assert opened.label_interval(START + samples, START + 2 * samples - 1, 0, "pump").matched == samples


@contextmanager
def migration(alarms):
    """A folder from the first release, filled to its limits with repeats of its own contents.

    The limits keep the proportions of the defaults: 200,000 alarms, as many labelled rows, and 64 MB of history.
    """
    with TemporaryDirectory() as scratch, tarfile.open(RELEASED) as archive:
        archive.extractall(scratch, filter="data")
        folder, megabytes = Path(scratch, "shared"), 64 * alarms // 200_000
        for name, value in {"alarms": alarms, "rows": alarms // 2, "history_megabytes": megabytes}.items():
            set_setting(folder, name, value)
        fill_store(folder / "store.sqlite", alarms, fill_ring(folder / "history.ring", megabytes))
        yield partial(open_and_close, folder)


def fill_ring(path, megabytes):
    """Return how many samples it then holds."""
    arrays = {name: own.copy() for name, own in ring_format_1.arrays(path, features=4).items()}
    served, old_capacity, capacity = arrays["counters"][1], len(arrays["t"]), (megabytes << 20) // 56
    arrays["counters"][1] = capacity
    with path.open("wb") as file:
        for own in arrays.values():
            (np.resize(own[:served], (capacity, *own.shape[1:])) if len(own) == old_capacity else own).tofile(
                file
            )
    return capacity


def fill_store(path, size, samples):
    with closing(sqlite3.connect(path)) as store, store:
        [(alarms, rows, groups)] = store.execute(
            "SELECT (SELECT count(*) FROM alarms), sum(rows), max(number) FROM parts"
        )
        for copy in range(1, size // alarms):
            store.execute(
                "INSERT INTO alarms SELECT cursor + ?1, id + ?1, alarm FROM alarms WHERE cursor <= 3000",
                [3000 * copy],
            )
        columns = (
            "serial, source, target, standing, received, changed, rows, first, last, pool, shelved, row_index"
        )
        for shift in range(groups, groups * (size // rows), groups):
            values = shift, groups
            store.execute(
                f"INSERT INTO parts SELECT number + ?, {columns} FROM parts WHERE number <= ?", values
            )
            store.execute(
                "INSERT INTO samples SELECT part + ?, piece, x FROM samples WHERE part <= ?", values
            )
        store.execute("UPDATE facts SET value = ? WHERE name = 'settled'", [samples])


def open_and_close(folder):
    streamdet.open(folder).close()


@contextmanager
def resuming(rows):
    """The server has had the whole log but for its last row."""
    with detector(len(FEATURES)) as folder, product(folder):
        log, lines = folder.parent / "log.csv", table(feed(rows + 1, len(FEATURES)))
        lines.head(rows).write_csv(log)
        command("replay", folder, log)
        lines.write_csv(log)
        yield partial(follow_until_a_decision, folder, log)


def follow_until_a_decision(folder, log):
    def stop():
        next(topic for topic, _ in watch if topic == "decision")
        signal.raise_signal(signal.SIGINT)

    with streamdet.connect(folder) as client, client.watch(decisions=True) as watch:
        threading.Thread(target=stop, daemon=True).start()
        assert "Scored 1 samples" in command("replay", folder, log, "--follow")


JOBS = (  # Each with its usual size.
    ("`calibrate` with four kinds, {:,} rows", kinds, 50_000),
    ("`calibrate --auto`, {:,} rows", auto, 5_000),
    ("`calibrate`, a long-form file of {:,} readings", long_form, 200_000),
    ("`calibrate`, a workbook of {:,} rows", workbook, 10_000),
    ("`streamdet.open`, {:,} samples, one a call", partial(scoring, each=1), 3_000),
    ("`streamdet.open`, {:,} samples, 1,024 a call", partial(scoring, each=1024), 200_000),
    ("Labelling an interval of {:,} archived samples", old_interval, 8_000),
    ("Migrating a full folder, with {:,} alarms", migration, 50_000),
    ("`replay --follow` finding its place after {:,} rows", resuming, 100_000),
)


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def measured(work, servers):
    """The processor's seconds and the extra megabytes that `work` takes, here and in those processes."""
    for name in IMPORTED:
        importlib.import_module(name)
    others = list(map(psutil.Process, servers))
    everyone = [psutil.Process(), *others]

    def used():
        seconds = time.process_time() + sum(sum(other.cpu_times()[:2]) for other in others)
        seconds += sum(os.times()[2:4])  # Workers that have ended. Their memory is not counted.
        return np.array([seconds, sum(map(peak_megabytes, everyone))])

    for process in everyone:
        Path(f"/proc/{process.pid}/clear_refs").write_text(
            "5"
        )  # The peak starts again from what it holds now.
    before = used()
    work()
    return (used() - before).tolist()


def cost(job, size):
    with job(size) as work, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        servers = [child.pid for child in psutil.Process().children() if "serve" in child.cmdline()]
        return fresh.submit(measured, work, servers).result()


def run():
    for name, job, size in JOBS:
        usual, large = cost(job, size), cost(job, 10 * size)
        for i, (what, unit) in enumerate((("processor time", "s"), ("extra memory", "MB"))):
            yield Row(
                f"{name.format(10 * size)}: {what}", "a tenth of the job", large[i], usual[i], unit, **BOUNDS
            )
