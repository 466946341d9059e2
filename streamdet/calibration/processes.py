"""Local worker processes, which cost nothing until used and never outlive their parent."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor

Result = TypeVar("Result")


class LocalProcesses(Executor):
    """A process pool that starts with its first task. Leaving it on an error stops the work at once."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        if self._pool is not None:
            with suppress(BrokenExecutor):  # One density's crash must not fail the next one's fits.
                return self._pool.submit(fn, *args, **kwargs)
        # Not fork: a forked child would keep its parent's sockets and locks.
        self._pool = ProcessPoolExecutor(self._workers, get_context("spawn"), _prepare_worker)
        return self._pool.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait, cancel_futures=cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and self._pool is not None:
            for process in list((self._pool._processes or {}).values()):  # `kill_workers` from Python 3.14.
                process.kill()
        self.shutdown()


def _prepare_worker() -> None:
    import signal
    import threading
    from multiprocessing import parent_process

    from threadpoolctl import threadpool_limits

    def die_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threadpool_limits(1)  # The libraries loaded so far; the variables are for those to come.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
