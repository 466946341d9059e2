"""Every change of version goes through here, one at a time, and is stored before it is served."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace as changed

from streamdet.detector import packing
from streamdet.detector.rollback import replaced, rolled_back
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder.versions import log_entry
from streamdet.server.state import Reply, State
from streamdet.server.worker import Job, Result, Worker
from streamdet.wire import control as ops

Answer = Callable[[Reply | StreamdetError], None]

_MOST_WAITING = 16
_RETRY_S = 300.0  # After a failure, whose cause may pass.


class _Order(NamedTuple):
    request: ops.Recalibrate | ops.Install
    answer: Answer | None  # None for a periodic run.


class Recalibrator:
    def __init__(self, state: State, on_ready: Callable[[], None] = lambda: None) -> None:
        """`on_ready` is called, from another thread, when `advance` has work to do."""
        self._state, self._on_ready = state, on_ready
        self._waiting: deque[_Order] = deque()
        self._running: tuple[_Order, Worker, int] | None = None
        self._fitted_changes = self._pruned_changes = state.database.fact("fitted_changes")
        self._rested_at = time.monotonic() + state.settings.recalibration.rest_s
        self._fitted_at = time.monotonic() - max(time.time() - state.database.fact("fitted_at"), 0)
        self._edited = state.settings.method != state.version.method

    def submit(self, request: ops.Recalibrate | ops.Install, answer: Answer) -> None:
        self._state.scope(request.source)
        if len(self._waiting) >= _MOST_WAITING:
            raise StreamdetError(f"{_MOST_WAITING} recalibrations are waiting already. Try later.", "busy")
        self._waiting.append(_Order(request, answer))
        self.advance()

    def keep_time(self) -> None:
        """Start a periodic run if one is due, and prune between runs."""
        if self._running or self._waiting:
            return
        state, now = self._state, time.monotonic()
        every, changes = state.settings.recalibration, state.labels.changes
        new = changes - self._fitted_changes
        due = 0 < every.every_labels <= new or (
            new > 0 and 0 < 60 * every.every_minutes <= now - self._fitted_at
        )
        if self._edited or (due and now >= self._rested_at):
            self._edited = False
            self._waiting.append(_Order(ops.Recalibrate(), None))
            self.advance()
        else:
            self.prune_if_due()

    def prune_if_due(self) -> None:
        if self._state.labels.changes - self._pruned_changes > self._state.version.method.buffer.rows // 2:
            self._prune()

    def advance(self) -> None:
        if self._running and (result := self._running[1].result):
            (order, _, base), self._running = self._running, None
            if base == self._state.version.number:
                self._finish(order, result)
            else:
                self._waiting.appendleft(order)  # A rollback came between, so it fitted the wrong buffer.
        while self._waiting and not self._running:
            order = self._waiting.popleft()
            try:
                self._running = order, self._start(order), self._state.version.number
            except StreamdetError as error:
                self._finish(order, Result(str(error), error=error.code))
            except OSError as error:
                self._finish(order, Result(f"The worker could not start: {error}.", error="worker"))

    def wait(self) -> None:
        while self._running:
            self._running[1].join()
            self.advance()

    def stop(self) -> None:
        orders, self._waiting = list(self._waiting), deque()
        if self._running:
            self._running[1].kill()
            orders.append(self._running[0])
            self._running = None
        for order in orders:
            if order.answer:
                order.answer(StreamdetError("The server stopped before the recalibration ended.", "stopped"))

    def rollback(self, request: ops.Rollback) -> Reply:
        state, source = self._state, self._state.scope(request.source)
        serving = state.versions.get(anchors=True)
        target = state.versions.get(replaced(serving, source) if request.to is None else request.to)
        version = rolled_back(serving, target, source)
        whose = "" if source is None else f' for source "{source}"'
        reason = (
            f"Restored version {target.number}{whose}, with its buffer. Later labels are set aside: "
            "`streamdet label DIR --list --set-aside` shows them."
        )
        with state.database.transaction():
            state.labels.roll_back(target, source)
            entry = self._commit("rollback", version, packing.pack(version), reason, state.labels.changes, {})
        self._fitted_changes = state.labels.changes
        return self._announce(entry, version, source)

    def _prune(self) -> None:
        state = self._state
        self._pruned_changes = state.labels.changes
        with state.database.transaction():
            kept = state.versions.prune(state.settings.storage.versions)
            state.labels.prune(state.version.method, time.time(), state.version, kept)

    def _start(self, order: _Order) -> Worker:
        state, request = self._state, order.request
        state.settings = settings = state.folder.settings()  # Edits take effect here.
        job = Job(str(state.folder.path), request.source, request.force, settings.method)
        if isinstance(request, ops.Install):
            if request.base != state.version.number:
                raise StreamdetError(
                    f"The calibration was based on version {request.base}, and version {state.version.number} "
                    "serves now. Fetch the buffer and calibrate again.",
                    "stale",
                )
            job = changed(job, method=state.version.method, calibration=request.calibration)
        else:
            job = changed(job, scheduler=settings.recalibration.scheduler, periodic=order.answer is None)
        return Worker(job, settings.recalibration.timeout_s, self._on_ready)

    def _finish(self, order: _Order, result: Result) -> None:
        state, request = self._state, order.request
        cause = (
            "install" if isinstance(request, ops.Install) else "recalibrate" if order.answer else "periodic"
        )
        cause = "forced" if request.force else cause
        self._fitted_at = time.monotonic()
        self._rested_at = self._fitted_at + (
            _RETRY_S if result.error else state.settings.recalibration.rest_s
        )
        if result.changes is not None and request.source is None:
            self._fitted_changes = result.changes
        reply: Reply | StreamdetError = {}
        try:
            if result.reason:
                version = result.packed and packing.unpack(
                    result.packed[0], result.packed[1].__getitem__, False
                )
                with state.database.transaction():
                    entry = self._commit(
                        cause, version, result.packed, result.reason, self._fitted_changes, result.evidence
                    )
                reply = self._announce(entry, version, request.source)
            if result.error:
                reply = StreamdetError(result.reason, result.error)
        except StreamdetError as error:
            reply = error
            state.on_event({"kind": "recalibration", "t": time.time(), "message": f"Not adopted. {error}"})
        if order.answer:
            order.answer(reply)
        try:
            self._prune()
        except StreamdetError as error:
            state.on_event({"kind": "storage", "t": time.time(), "message": str(error)})

    def _commit(
        self,
        cause: str,
        version: Version | None,
        packed: tuple[bytes, dict[bytes, bytes]] | None,
        reason: str,
        changes: int,
        evidence: dict[str, Any],
    ) -> Reply:
        state, now = self._state, time.time()
        if version and packed:
            state.versions.add(version, packed, by_hand=cause in ("forced", "rollback"))
        entry = log_entry(
            now, cause, version is not None, (version or state.version).number, reason, **evidence
        )
        state.versions.record(entry)
        state.database.set_fact("fitted_changes", changes)
        state.database.set_fact("fitted_at", now)
        return entry

    def _announce(self, entry: Reply, version: Version | None, source: str | None) -> Reply:
        state = self._state
        if version:
            state.version = version
            state.on_version(version)
        outcome = f"Version {version.number} serves." if version else "Not adopted."
        state.on_event({"kind": "recalibration", "message": f"{outcome} {entry['reason']}", **entry})
        calibration = state.version.calibration(source).summary()
        return {"adopted": entry["adopted"], "reason": entry["reason"], "calibration": calibration}
