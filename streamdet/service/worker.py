"""Runs a job in a process of its own. However that fails, it costs only the job.

The process reads the store itself. The job comes on its standard input, and the result leaves on its standard output.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from streamdet.calibration.cluster import forked_map
from streamdet.errors import PluginError, StreamdetError
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.learning.recalibration import Proposal
from streamdet.model import packing
from streamdet.model.events import Evidence
from streamdet.service import processes
from streamdet.service.detector import Detector
from streamdet.service.job import Job, Result, run

_NICENESS = 10
_Sent = tuple[str, Evidence, int | None, packing.Packed | None]


class Worker:
    def __init__(self, detector: Detector, job: Job) -> None:
        assert detector.store.folder
        self.result: Result | None = None
        self._must_serve = detector.pipeline is not None
        folder, pipe = str(detector.store.folder.path), subprocess.PIPE
        try:
            self._process = processes.start(__name__, folder, stdin=pipe, stdout=pipe)
        except OSError as error:
            raise StreamdetError(f"The worker could not start: {error}.", "worker") from None
        with suppress(OSError):  # Scoring comes first, for the processor and for memory.
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._thread = threading.Thread(target=self._wait, args=(detector, job), daemon=True)
        self._thread.start()

    def join(self) -> None:
        self._thread.join()

    def kill(self) -> None:
        if self._process.returncode is None:
            # macOS gives the second for a group that has ended.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _wait(self, detector: Detector, job: Job) -> None:
        try:
            self.result = self._exchange(job, detector.store.settings.recalibration.timeout_s)
        except StreamdetError as error:
            self.result = Result.failure(error)
        detector.host.wake()

    def _exchange(self, job: Job, timeout_s: float) -> Result:
        try:
            output, _ = self._process.communicate(msgspec.msgpack.encode(job), timeout_s)
            reason, evidence, changes, packed = msgspec.msgpack.decode(output, type=_Sent)
        except subprocess.TimeoutExpired:
            self.kill()
            limit = f"The fit took more than {timeout_s:g} s, and was stopped. See recalibration.timeout_s."
            raise StreamdetError(limit, "worker") from None
        except msgspec.DecodeError:
            death = (
                f"The worker died with status {self._process.returncode}: it crashed or ran out of memory."
            )
            raise StreamdetError(death, "worker") from None
        version = packing.unpack(packed[0], packed[1].__getitem__, anchors=False) if packed else None
        if version and version.unusable and self._must_serve:  # The worker may have loaded a newer plugin.
            raise PluginError(version.unusable)
        return Result(Proposal(version, reason, evidence), changes, packed)


@contextmanager
def in_folder(folder: Folder, write: bool) -> Iterator[Detector]:
    """A detector for one command, which scores nothing. To `write`, hold the folder's write lock."""
    with open_store(folder, write) as store, closing(Detector(store, Worker)) as detector:
        yield detector
        if write:
            detector.recalibrator.prune_if_due()


def _attempt(folder: str, job: Job) -> _Sent:
    try:
        with open_store(Folder(folder), write=False, anchors=True) as store:
            result = run(Detector(store), job, forked_map=forked_map)
        packed = packing.pack(result.proposal.version) if result.proposal.version else None
        return result.proposal.reason, result.proposal.evidence, result.changes, packed
    except StreamdetError as error:
        return str(error), {"error": error.code}, None, None
    except MemoryError:
        return "The worker ran out of memory. Try a smaller buffer.", {"error": "worker"}, None, None


if __name__ == "__main__":
    [directory] = processes.follow_parent()
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a plugin prints must not land in the result.
    with suppress(BrokenPipeError), reply:  # A killed parent's pipes close just before its signal comes.
        if request := sys.stdin.buffer.read():
            reply.write(
                msgspec.msgpack.encode(_attempt(directory, msgspec.msgpack.decode(request, type=Job)))
            )
    os._exit(0)  # A plugin's threads must not keep it alive.
