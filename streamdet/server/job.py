"""One recalibration, as the worker process runs it: `python -m streamdet.server.job`.

It reads the store itself, so the server does almost nothing for it. The job comes on standard input and the
result leaves on standard output, both as msgpack.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from functools import partial

import msgspec
import numpy as np

from streamdet.calibration import codec
from streamdet.calibration.cluster import open_executor
from streamdet.densities.contract import Floats
from streamdet.detector import packing
from streamdet.detector.buffer import Buffer, Standing
from streamdet.detector.fitting import Fitter
from streamdet.detector.recalibration import Outcome, install, recalibrate
from streamdet.detector.selection import ADVICE
from streamdet.detector.version import Scope, Version
from streamdet.errors import StreamdetError
from streamdet.folder import ring
from streamdet.folder.database import Database
from streamdet.folder.labels import Labels
from streamdet.folder.layout import Folder
from streamdet.folder.versions import Versions
from streamdet.server.worker import Job, Result

_FED_SAMPLES = 5000


def run(job: Job) -> Result:
    with Database.read(Folder(job.folder).store) as database, database.transaction():
        serving = Versions(database).get(anchors=True)
        labels = Labels(database, len(serving.features))
        changes, buffers = labels.changes, labels.buffers(job.method, time.time())
        if job.method.calibration.per_source:  # A source may have lost every label that it had.
            buffers |= {s: Buffer([], job.method, 0) for s in serving.setups.keys() - buffers.keys() - {None}}
        rows = {scope: labels.rows(buffer) for scope, buffer in buffers.items()}
        fitted_changes = database.fact("fitted_changes")

    if job.calibration is not None:
        if job.source not in rows:
            raise StreamdetError("Say which source the calibration is for: one with labels in the buffer.")
        calibration = codec.loads(job.calibration)
        return _result(
            install(serving, calibration, job.source, rows[job.source], job.force, changes), changes
        )

    asked = {scope: buffer for scope, buffer in buffers.items() if job.source in (None, scope)}
    fresh = {scope for scope, buffer in asked.items() if _has_news(serving, scope, buffer, fitted_changes)}
    aside = sum(_newly_set_aside(serving, scope, buffer) for scope, buffer in asked.items())
    note = f"{aside} new labelled samples are set aside, because they were picked for alarming. {ADVICE}"
    edited = job.method != serving.method
    if not (fresh or edited or job.force) and (aside or job.periodic):
        return Result(note if aside else "", changes=changes)
    scopes = fresh if job.periodic and not edited else set(asked)
    with open_executor(job.scheduler) if job.scheduler else nullcontext() as executor:
        fitter = Fitter(serving.features, job.method, rolling=True, executor=executor)
        outcome = recalibrate(
            serving,
            rows,
            {*scopes, job.source},
            fitter,
            job.force,
            changes,
            partial(_unlabelled, job, serving, buffers),
        )
    return _result(outcome, changes, note if aside else "")


def _unlabelled(job: Job, serving: Version, buffers: dict[Scope, Buffer], scope: Scope) -> Floats:
    history = ring.read(Folder(job.folder).history, len(serving.features))
    code = None if scope is None else history.sources().get(scope, -1)
    labelled = [buffer.index["position"] for own, buffer in buffers.items() if scope in (None, own)]
    newest = history.positions_of(code)[-2 * _FED_SAMPLES :]
    return history.take(newest[~np.isin(newest, np.concatenate(labelled))][-_FED_SAMPLES:])[1].X


def _has_news(serving: Version, scope: Scope, buffer: Buffer, fitted_changes: int) -> bool:
    parts = buffer.parts(fair_only=True)
    if scope not in serving.setups:
        return any(part.changed > fitted_changes for part in parts)
    return not np.array_equal([part.number for part in parts], np.sort(serving.setups[scope].parts))


def _newly_set_aside(serving: Version, scope: Scope, buffer: Buffer) -> int:
    since = serving.setup(scope).changes
    new = [part.number for part in buffer.parts() if part.standing != Standing.FAIR and part.changed > since]
    return int(np.count_nonzero(np.isin(buffer.part, new))) if new else 0


def _result(outcome: Outcome, changes: int, note: str = "") -> Result:
    packed = packing.pack(outcome.version) if outcome.version else None
    return Result(f"{outcome.reason} {note}".strip(), packed, outcome.evidence, changes)


def _die_with_parent(parent: int) -> None:
    if sys.platform == "linux":  # This works even when a fit hangs while holding the GIL.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    _die_with_parent(int(sys.argv[1]))
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a plugin prints must not land in the result.
    with suppress(BrokenPipeError), reply:  # A killed server's pipes close just before its signal comes.
        if request := sys.stdin.buffer.read():
            reply.write(msgspec.msgpack.encode(_attempt(msgspec.msgpack.decode(request, type=Job))))
    os._exit(0)  # A plugin's threads must not keep it alive.


def _attempt(job: Job) -> Result:
    try:
        return run(job)
    except StreamdetError as error:
        return Result(str(error), error=error.code)
    except MemoryError:
        return Result("The worker ran out of memory. Try a smaller buffer.", error="worker")


if __name__ == "__main__":
    main()
