"""One function over many items. The results are the same, and in the same order, wherever it runs."""

import os
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from streamdet.densities import registry
from streamdet.errors import StreamdetError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
_Finished = Generator[tuple[int, Future[list[Any]]], None, None]  # Each part's index and future, when done.

_TASKS_PER_CORE = 4  # Enough to even out the load; few enough that `shared` is seldom copied.
_DASK_TASKS = 128  # There `shared` is sent once, and a task costs only some milliseconds.


def run(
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
    on_dask = type(executor).__module__.startswith("distributed.")
    tasks = min(len(items), _DASK_TASKS if on_dask else _TASKS_PER_CORE * (os.cpu_count() or 1))
    parts = [
        items[first::tasks] for first in range(tasks)
    ]  # Dealt in turn, as neighbours tend to cost alike.
    ordered: list[Any] = [None] * len(items)
    done = 0
    with closing((_on_dask if on_dask else _on_executor)(executor, job, parts)) as finished:
        for first, future in finished:
            ordered[first::tasks] = _result(future)
            done += len(parts[first])
            report(done, len(items))
    return ordered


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


def _on_executor(executor: Executor, job: _Job, parts: list[list[Any]]) -> _Finished:
    futures = {executor.submit(job, part): i for i, part in enumerate(parts)}
    # They are not cancelled on an error: before Python 3.12, a pool that is then killed never shuts down.
    yield from ((futures[future], future) for future in as_completed(futures))


def _on_dask(executor: Any, job: _Job, parts: list[list[Any]]) -> _Finished:
    import cloudpickle
    import distributed

    client = executor._client  # The executor's own futures log a traceback when they are cancelled.
    # All goes as bytes, which the scheduler passes on without needing any plugin itself.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        submit = partial(client.submit, **{**executor._kwargs, "pure": False})
        # A task rather than `scatter`: scattered data dies with its worker, and a task is simply run again.
        sent = submit(pickle.loads, cloudpickle.dumps(job))
        futures = {submit(_run_pickled, cloudpickle.dumps(part), sent): i for i, part in enumerate(parts)}
    in_turn: Any = distributed.as_completed
    try:
        yield from ((futures[future], future) for future in in_turn(futures, loop=client.loop))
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
