"""Where fits run: on a Dask cluster, or else in local processes."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from streamdet.calibration.processes import LocalProcesses
from streamdet.errors import StreamdetError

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
