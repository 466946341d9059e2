"""Local pools and a real Dask cluster of worker processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import streamdet
from streamdet.calibration import cluster, parallel
from streamdet.calibration.cluster import open_executor
from streamdet.densities.registry import find
from streamdet.errors import NotEnoughData, StreamdetError

EXAMPLES = Path(__file__).parents[1] / "examples"
y = np.repeat([0, 1], [600, 200])
X = np.random.default_rng(0).standard_t(5, size=(800, 3)) + y[:, None]

# Workers cannot import a test module, so what they run comes from a plugin file.
PROBE = """
import os, signal, time
from pathlib import Path

class Counted:
    copies = 0
    def __reduce__(self):
        Counted.copies += 1
        return Counted, ()

def square(shared, item):
    return item * item

def dawdle(shared, item):
    time.sleep(0.1)

def refuse(shared, item):
    raise streamdet.errors.NotEnoughData("too few", code="few")

def crash(shared, item):
    os.kill(os.getpid(), signal.SIGKILL)

def blas_threads(shared, item):
    import scipy.linalg, threadpoolctl
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

class DiesOnce(Laplace):
    @classmethod
    def fit(cls, samples, *, marker: str):
        if len(samples) == 180:  # A fold of the targets, which come after those of the non-targets.
            try:
                Path(marker).touch(exist_ok=False)
                crash(None, None)
            except FileExistsError:
                pass
        return super().fit(samples)

@streamdet.hookimpl
def streamdet_densities():
    return {"laplace": streamdet.per_class(Laplace), "dies": streamdet.per_class(DiesOnce)}
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    file = tmp_path / "probe.py"
    file.write_text((EXAMPLES / "laplace.py").read_text() + PROBE)
    monkeypatch.setenv("STREAMDET_PLUGINS", str(file))
    return sys.modules[find("laplace").density.cls.__module__]


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(scope="module")
def scheduler():
    with local_cluster(2) as running:
        yield running.scheduler_address


@pytest.fixture(scope="module", params=["pool", "dask", "threads", "own pool"])
def executor(request):
    opened = {
        "pool": lambda: open_executor(None, 2),
        "dask": lambda: open_executor(request.getfixturevalue("scheduler")),
        "threads": lambda: ThreadPoolExecutor(2),
        "own pool": lambda: ProcessPoolExecutor(1, get_context("spawn")),
    }
    with opened[request.param]() as executor:
        yield executor


def assert_same(a, b):
    np.testing.assert_array_equal(a.held_out, b.held_out)
    assert a.summary() == b.summary()


def test_many_items_come_back_in_order_without_a_task_each(executor, probe):
    reports = []
    results = parallel.run(probe.square, probe.Counted(), range(5000), executor, lambda *r: reports.append(r))
    assert results == [i * i for i in range(5000)]
    assert reports == sorted(reports) and reports[-1] == (5000, 5000)
    assert max(len(reports), probe.Counted.copies) <= max(128, 4 * os.cpu_count())


def test_an_error_keeps_its_type_and_code(executor, probe):
    with pytest.raises(NotEnoughData, match="too few") as raised:
        parallel.run(probe.refuse, None, range(4), executor)
    assert raised.value.code == "few"


def test_a_plugin_file_calibrates_as_it_does_inline(executor, probe):
    assert_same(*(streamdet.calibrate(X, y, density="laplace", executor=e) for e in (executor, None)))


def test_a_plugin_with_memory_and_kinds_calibrates_as_it_does_inline(executor, probe):
    method = {"density": "laplace", "normal": 0, "memory": 4, "unfamiliar": True}
    kinds = y * np.repeat([1, 2], [700, 100])
    assert_same(*(streamdet.calibrate(X, kinds, executor=e, **method) for e in (executor, None)))


def test_dask_is_sent_the_shared_data_once(scheduler, probe):
    with open_executor(scheduler) as executor:
        parallel.run(probe.square, probe.Counted(), range(50), executor)
    assert probe.Counted.copies == 1


@pytest.mark.parametrize("density", ["mixture", "boosted"])
def test_seeded_fits_on_dask_equal_the_local_run(scheduler, density):
    with open_executor(scheduler) as executor:
        assert_same(
            *(streamdet.calibrate(X, y, k=100, density=density, executor=e) for e in (executor, None))
        )


def test_compare_on_dask_equals_the_local_run(scheduler, probe, tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.column_stack([X, y]), delimiter=",", fmt="%.6g")

    def ranking(*flags):
        command = [
            sys.executable,
            "-m",
            "streamdet",
            "compare",
            "rows.csv",
            "--density",
            "lda,laplace",
            "--json",
        ]
        result = json.loads(subprocess.check_output([*command, *flags], cwd=tmp_path))
        return {each["density"]: each["levels"] for each in result["densities"]}

    local = ranking()
    assert set(local) == {"lda", "laplace"}
    assert ranking("--scheduler", scheduler) == local


@pytest.mark.parametrize("memory", [0, 5])
def test_a_calibration_scores_parquet_files_partition_by_partition(scheduler, tmp_path, memory):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    calibration = streamdet.calibrate(frame, y, density="qda", memory=memory)
    streamdet.save(calibration, tmp_path / "detector", frame)
    frame = frame[["c", "a", "b"]].assign(source=np.where(np.arange(800) < 300, "north", "south"))
    frame.loc[5, "a"] = np.nan
    (tmp_path / "in").mkdir()
    for part in range(4):
        frame[200 * part : 200 * (part + 1)].to_parquet(tmp_path / f"in/{part}.parquet")
    folders = [tmp_path / name for name in ("detector", "in", "out")]
    subprocess.run([sys.executable, EXAMPLES / "score_parquet.py", *folders, scheduler], check=True)
    scored = pd.read_parquet(tmp_path / "out")
    expected = calibration.score(frame[["a", "b", "c"]], sources=frame["source"])
    np.testing.assert_allclose(scored["score"], expected)
    np.testing.assert_array_equal(scored["level"], calibration.level(expected))
    assert scored["level"].iloc[5] == -1


def test_a_dask_worker_killed_midway_changes_nothing(scheduler, probe, tmp_path):
    options = {"marker": str(tmp_path / "killed")}
    with open_executor(scheduler) as executor:
        survived = streamdet.calibrate(X, y, density="dies", options=options, executor=executor)
    assert (tmp_path / "killed").exists()
    assert_same(survived, streamdet.calibrate(X, y, density="dies", options=options))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.5)


@pytest.mark.parametrize("listening", [False, True])
@pytest.mark.parametrize("scheme", ["tcp", "tls", "nonsense"])
def test_an_unreachable_scheduler_is_a_clear_error(impatient, scheme, listening):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listening:
            ours.listen()
        address = f"{scheme}://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(StreamdetError, match=f"Cannot reach .* {address}"), open_executor(address):
            pass


def test_a_scheduler_without_workers_is_a_clear_error(impatient):
    with (
        local_cluster(0) as empty,
        pytest.raises(StreamdetError, match="no workers"),
        open_executor(empty.scheduler_address),
    ):
        pass


def test_a_scheduler_that_goes_away_midway_is_a_clear_error(impatient, probe):
    with (
        local_cluster(1) as doomed,
        pytest.raises(StreamdetError, match="scheduler went away"),
        open_executor(doomed.scheduler_address) as executor,
    ):
        parallel.run(probe.dawdle, None, range(100), executor, lambda done, total: doomed.close())


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(StreamdetError, match="`dask` extra"), open_executor("tcp://127.0.0.1:0"):
        pass


def test_a_local_pool_starts_nothing_for_a_closed_form():
    script = (
        "import numpy as np, psutil, streamdet; from streamdet.calibration.cluster import open_executor\n"
        "with open_executor(None) as e:\n"
        "    streamdet.calibrate(np.arange(60.0)[:, None], np.arange(60) % 2, executor=e)\n"
        "    print(psutil.Process().children())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_local_pool_has_one_blas_thread_each_and_outlasts_a_crash(probe, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with open_executor(None, 1) as executor:
        with pytest.raises(StreamdetError, match="worker process died"):
            parallel.run(probe.crash, None, [0], executor)
        assert parallel.run(probe.blas_threads, None, [0], executor) == [{1}]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_local_worker_outlives_its_parent(how):
    script = (
        "import os, signal, time; from streamdet.calibration.cluster import open_executor\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with open_executor(None, 1) as e:\n"
        "    pid, busy = e.submit(os.getpid).result(), e.submit(time.sleep, 600)\n"
        "    print(pid, flush=True); busy.result()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.send_signal(how)
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
