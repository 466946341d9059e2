"""Processes that a detector starts. None outlives its parent, however that ends."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def start(module: str, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Run `module`, which begins with `follow_parent`. Start it from a thread that lives as long as it should."""
    # -P: never import from the current directory, which may be the detector's folder.
    command = [sys.executable, "-P", "-m", module, str(os.getpid()), *arguments]
    # In its own group: Ctrl-C is the parent's to handle, and a kill reaches the process's own children.
    return subprocess.Popen(command, env=os.environ | _ONE_THREAD, process_group=0, **streams)


def follow_parent() -> Sequence[str]:
    """Die when the parent does. Return the arguments that it gave to `start`."""
    if sys.platform == "linux":  # This works even when a fit hangs while holding the GIL.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG

    def watch() -> None:
        while os.getppid() == int(sys.argv[1]):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return sys.argv[2:]
