"""One function over many items. The results are the same, and in the same order, wherever it runs."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from dataclasses import dataclass
from typing import Any, TypeVar

from streamdet.densities import registry
from streamdet.errors import StreamdetError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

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
    if type(executor).__module__.startswith("distributed."):
        submit, tasks = _dask_submitter(executor, job), _DASK_TASKS
    else:
        submit, tasks = lambda part: executor.submit(job, part), _TASKS_PER_CORE * (os.cpu_count() or 1)
    # Neighbouring items tend to cost alike, so they are dealt out in turn.
    tasks = min(tasks, len(items))
    futures: dict[Future[list[Any]], int] = {}
    ordered: list[Any] = [None] * len(items)
    done = 0
    try:
        for first in range(tasks):
            futures[submit(items[first::tasks])] = first
        for future in as_completed(futures):
            ordered[futures[future] :: tasks] = part = _result(future)
            done += len(part)
            report(done, len(items))
    finally:
        for future in futures:
            future.cancel()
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


def _dask_submitter(executor: Any, job: _Job) -> Callable[[list[Any]], Future[list[Any]]]:
    import pickle
    import warnings

    import cloudpickle

    def send(submit: Callable[..., Any], function: Callable[..., Any], value: object, *more: object) -> Any:
        # As bytes, which the scheduler passes on without needing any plugin itself.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return submit(function, cloudpickle.dumps(value), *more, pure=False)

    # A task rather than `scatter`: scattered data dies with its worker, and a task is simply run again.
    sent = send(executor._client.submit, pickle.loads, job)
    return lambda items: send(executor.submit, _run_pickled, items, sent)


def _run_pickled(items: bytes, job: _Job) -> list[Any]:
    import pickle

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
