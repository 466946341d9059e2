"""One function over many items. The results are the same, and in the same order, wherever it runs."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from streamdet.densities import registry
from streamdet.errors import StreamdetError

_TASKS_PER_WORKER = 4  # Enough to even out the load; few enough that `shared` is seldom copied.
_DASK_TASKS = 128  # There `shared` is sent once, and a task costs only some milliseconds.
_WORKERLESS_S = 10  # Long enough for a nanny to restart a worker.


def run[Shared, Item, Result](
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> list[Result]:
    """[function(shared, item) for item in items], on `executor` if given. `function` is module-level."""
    items = list(items)
    report = progress or (lambda done, total: None)
    if executor is None or not items:
        results = []
        for item in items:
            results.append(function(shared, item))
            report(len(results), len(items))
        return results

    job = _Job(_PluginFiles(registry.plugin_files()), function, shared)
    # Dask's. Its executor's own futures log when they are cancelled.
    client = getattr(executor, "_client", None)
    most = _DASK_TASKS if client else _TASKS_PER_WORKER * getattr(executor, "_max_workers", 8)
    tasks = min(len(items), most)
    shares = [items[first::tasks] for first in range(tasks)]  # Dealt in turn: neighbours tend to cost alike.
    ordered: list[Any] = [None] * len(items)
    finished, done = SimpleQueue[int](), 0
    local = [] if client else [executor.submit(job, share) for share in shares]
    with _on_dask(executor, job, shares) if client else nullcontext(local) as futures:
        for first, future in enumerate(futures):
            future.add_done_callback(partial(lambda first, _: finished.put(first), first))
        for _ in futures:
            first = _next(finished, client)
            ordered[first::tasks] = _result(futures[first])
            report(done := done + len(shares[first]), len(items))
    return ordered


def _next(finished: SimpleQueue[int], client: Any) -> int:
    """Dask itself would wait for ever once its last worker has died."""
    idle = 0
    while idle < _WORKERLESS_S:
        with suppress(Empty):
            return finished.get(timeout=1.0)
        idle = idle + 1 if client and not (client.status == "running" and client.nthreads()) else 0
    raise StreamdetError(f"The Dask cluster has had no worker for {idle} s. Start one, and try again.")


@dataclass(frozen=True)
class _PluginFiles:
    """Loads the caller's plugin files in whichever process unpickles it."""

    files: tuple[registry.PluginFile, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (self.files,)


def _adopt(files: tuple[registry.PluginFile, ...]) -> _PluginFiles:
    registry.adopt(files)
    return _PluginFiles(files)


@dataclass(frozen=True)
class _Job:
    plugins: _PluginFiles  # First, so that their classes exist by the time the rest is unpickled.
    function: Callable[[Any, Any], Any]
    shared: Any

    def __call__(self, items: Sequence[Any]) -> list[Any]:
        return [self.function(self.shared, item) for item in items]


@contextmanager
def _on_dask(executor: Any, job: _Job, shares: list[list[Any]]) -> Iterator[list[Future[list[Any]]]]:
    import cloudpickle

    # All goes as bytes, which the scheduler passes on without needing any plugin itself.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        submit = partial(executor._client.submit, **{**executor._kwargs, "pure": False})
        # A task rather than `scatter`: scattered data dies with its worker, and a task is simply run again.
        sent = submit(pickle.loads, cloudpickle.dumps(job))
        futures = [submit(_run_pickled, cloudpickle.dumps(share), sent) for share in shares]
    try:
        yield futures
    finally:
        for future in (sent, *futures):
            future.release()


def _run_pickled(items: bytes, job: _Job) -> list[Any]:
    registry.adopt(job.plugins.files)  # Another client's job may have run here since this one arrived.
    return job(pickle.loads(items))


def _result(future: Future[list[Any]]) -> list[Any]:
    try:
        return future.result()
    except CancelledError:
        raise StreamdetError(
            "The work was cancelled, or the scheduler went away. Check it and try again."
        ) from None
    except Exception as error:
        if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
            raise StreamdetError(
                "A worker process died while fitting: it ran out of memory, or the density crashed. "
                "Try fewer rows or another density."
            ) from error
        raise
