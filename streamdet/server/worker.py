"""A job's process, from the server's side. However it fails, it costs only that job."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from streamdet.detector.method import Method

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_NICENESS = 10


class Job(msgspec.Struct, frozen=True):
    folder: str
    source: str | None
    force: bool
    method: Method
    scheduler: str = ""
    periodic: bool = False
    calibration: bytes | None = None  # One to install, in place of a fit.


class Result(msgspec.Struct, frozen=True):
    reason: str  # Empty when there was nothing to do.
    packed: tuple[bytes, dict[bytes, bytes]] | None = None  # The new version, if there is one.
    evidence: dict[str, Any] = {}
    changes: int | None = None
    error: str | None = None  # A code, if the job failed rather than being held back.


class Worker:
    def __init__(self, job: Job, timeout_s: float, on_done: Callable[[], None]) -> None:
        self.result: Result | None = None
        self._process = subprocess.Popen(
            # -P: never import from the current directory, which may be the detector's folder.
            [sys.executable, "-P", "-m", "streamdet.server.job", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is the server's to handle, and a kill reaches the worker's children.
        )
        with contextlib.suppress(OSError):  # Scoring comes first, for the processor and for memory.
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._thread = threading.Thread(target=self._wait, args=(job, timeout_s, on_done), daemon=True)
        self._thread.start()

    def join(self) -> None:
        self._thread.join()

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _wait(self, job: Job, timeout_s: float, on_done: Callable[[], None]) -> None:
        try:
            output, _ = self._process.communicate(msgspec.msgpack.encode(job), timeout_s)
            self.result = msgspec.msgpack.decode(output, type=Result)
        except subprocess.TimeoutExpired:
            self.kill()
            limit = f"The fit took more than {timeout_s:g} s, and was stopped. See recalibration.timeout_s."
            self.result = Result(limit, error="worker")
        except msgspec.DecodeError:
            death = (
                f"The worker died with status {self._process.returncode}: it crashed or ran out of memory."
            )
            self.result = Result(death, error="worker")
        on_done()
