"""Where fits run: on a Dask cluster, or else in local processes."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from streamdet.errors import StreamdetError

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.connection import Connection

_MOST_SHARES = 4  # With more, reading and storing would take most of the time anyway.
_FEWEST_IN_A_SHARE = 50  # They pay for a fork, and one fit's memory is then small beside all their rows.


class LocalProcesses(Executor):
    """A process pool that starts with its first task. Leaving it on an error stops the work at once."""

    def __init__(self, workers: int | None) -> None:
        self._max_workers = workers or os.cpu_count() or 1
        self._pool: ProcessPoolExecutor | None = None

    def submit[Result](self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        if self._pool is not None:
            with suppress(BrokenExecutor):  # One density's crash must not fail the next one's fits.
                return self._pool.submit(fn, *args, **kwargs)
        # Not fork: a forked child would keep its parent's sockets and locks.
        self._pool = ProcessPoolExecutor(self._max_workers, get_context("spawn"), _prepare_worker)
        return self._pool.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait, cancel_futures=cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and self._pool is not None:
            self._pool.kill_workers()
        self.shutdown()


def forked_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `map`, shared with forks of this process, which read the items in place. Only results are copied.

    `function` must use nothing that the process has open, and need no other thread, since a fork has none.
    """
    shares = min(os.process_cpu_count() or 1, _MOST_SHARES, len(items) // _FEWEST_IN_A_SHARE)
    if shares < 2 or sys.platform != "linux":  # The libraries of macOS do not survive a fork.
        return list(map(function, items))
    from multiprocessing import get_context

    def send_share(first: int, sender: Connection) -> None:
        _prepare_worker()
        try:
            sender.send(list(map(function, items[first::shares])))
        except Exception as error:
            sender.send(error)

    context, receivers = get_context("fork"), {}
    ordered: list[Any] = [None] * len(items)
    with ExitStack() as stack:
        for first in range(1, shares):
            # Not a pool, whose one pipe waits for ever for a process that died while writing to it.
            receivers[first], sender = context.Pipe(duplex=False)
            stack.enter_context(receivers[first])
            fork = context.Process(target=send_share, args=(first, sender))
            with sender, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                fork.start()  # It warns of any other thread, even one that only waits.
            stack.callback(fork.join)
            stack.callback(fork.kill)
        ordered[::shares] = map(function, items[::shares])
        for first, receiver in receivers.items():
            try:
                share = receiver.recv()
            except EOFError, OSError:
                death = "A process died while fitting: it crashed or ran out of memory. Try a smaller buffer."
                raise StreamdetError(death, "worker") from None
            if isinstance(share, Exception):
                raise share
            ordered[first::shares] = share
    return ordered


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


CONNECT_TIMEOUT_S = 4


def open_executor(scheduler: str | None, workers: int | None = None) -> AbstractContextManager[Executor]:
    """The Dask cluster at the address `scheduler`, or `workers` local processes (default: one a core)."""
    return _dask(scheduler) if scheduler else LocalProcesses(workers)


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise StreamdetError(
            "A scheduler needs Dask: install streamdet's `dask` extra, or pip install 'dask[distributed]'."
        ) from None
    dask: Any = distributed
    try:
        _greet(dask, address)
        client = dask.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise StreamdetError(
            f"Cannot reach the Dask scheduler at {address} ({str(error) or 'no answer'}). Check the address "
            "and Dask's TLS configuration, or leave the scheduler out to fit on this machine."
        ) from None
    try:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise StreamdetError(
                f"The Dask scheduler at {address} has no workers. Start one: dask worker {address}"
            ) from None
        yield client.get_executor()
    finally:
        # Closing while it tries to reconnect logs a traceback, on top of the error that the user is given.
        log = logging.getLogger("distributed.client")
        disabled, log.disabled = log.disabled, True
        try:
            client.close()
        finally:
            log.disabled = disabled


def _greet(dask: Any, address: str) -> None:
    """Dask's client waits for ever on a port that accepts but does not answer, so ask first, with a limit."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def identity() -> Any:
        security = dask.Security().get_connection_args("client")
        async with dask.rpc(address, connection_args=security) as peer, asyncio.timeout(CONNECT_TIMEOUT_S):
            return await peer.identity()

    with ThreadPoolExecutor(1) as thread:  # The caller's own thread may be running an event loop.
        kind = thread.submit(asyncio.run, identity()).result()["type"]
    if kind != "Scheduler":
        raise ValueError(f"a {kind} answers there")
