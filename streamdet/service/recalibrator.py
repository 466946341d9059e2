"""Every change of version goes through here, one at a time, and is stored before it is served."""

from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec import structs

from streamdet.errors import StreamdetError
from streamdet.learning.recalibration import Proposal, replaced, rolled_back
from streamdet.learning.schedule import RETRY_S, Schedule
from streamdet.model.events import Attempt, AttemptEvent, Cause
from streamdet.model.replies import Outcome
from streamdet.model.settings import Method
from streamdet.model.version import Version
from streamdet.service.job import Job, Result, Runner, Running
from streamdet.service.outlines import sharp_losses

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_MOST_WAITING = 16


class _Order(NamedTuple):
    job: Job
    outcome: Future[Outcome]
    by: str


class Recalibrator:
    def __init__(self, detector: Detector, runner: Runner) -> None:
        self._detector, self._runner = detector, runner
        self._store, self._clock = detector.store, detector.clock
        self._waiting: deque[_Order] = deque()
        self._running: tuple[_Order, Running, int] | None = None
        (fitted_at, changes), now = self._store.versions.last_fit(), self._clock.monotonic()
        age_s, rest_s = max(self._clock.time() - fitted_at, 0), self._store.settings.recalibration.rest_s
        self._schedule, self._pruned_changes = Schedule(now - age_s, changes, now - age_s + rest_s), changes
        # A job that is due at some time, labels or no: after an edit, or when its result could not be stored.
        edited = self.method() != self._store.version.method
        self._owed: tuple[float, Job] | None = (now, Job(periodic=True)) if edited else None
        self.unstored: list[Attempt] = []  # The newest attempt, if the store could not take it.

    def method(self) -> Method:
        """That of the settings, unless a rollback has undone just those."""
        store = self._store
        return (
            store.version.method
            if store.settings.method == store.versions.undone()
            else store.settings.method
        )

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def adjust(self, version: Version) -> None:
        """Serve one that differs only by its lifts, or by having fewer stand-ins. No job may be running."""
        with self._store.transaction():
            self._store.versions.add_adjusted(version)
            self._store.versions.prune(self._store.settings.storage.versions)
        self._detector.serve(version)

    def submit(self, job: Job, by: str = "") -> Future[Outcome]:
        if len(self._waiting) >= _MOST_WAITING:
            raise StreamdetError(f"{_MOST_WAITING} recalibrations are waiting already. Try later.", "busy")
        self._waiting.append(order := _Order(job, Future(), by))
        self.advance()
        return order.outcome

    def keep_time(self) -> None:
        """Start a periodic run if one is due, and prune between runs."""
        if self.busy:
            return
        settings, changes = self._store.settings.recalibration, self._store.labels.changes
        now = self._clock.monotonic()
        if self._owed and now >= self._owed[0]:
            (_, job), self._owed = self._owed, None
            self.submit(job)
        elif self._schedule.is_due(settings, changes, now):
            self.submit(Job(periodic=True))
        else:
            self.prune_if_due()

    def prune_if_due(self) -> None:
        if self._store.labels.changes - self._pruned_changes > self._store.version.method.buffer.rows // 2:
            self._prune()

    def advance(self) -> None:
        while (self._running and self._running[1].result) or (self._waiting and not self._running):
            if self._running and (result := self._running[1].result):
                (order, _, base), self._running = self._running, None
                if base == self._store.version.number:
                    self._finish(order, result)
                else:
                    self._waiting.appendleft(order)  # A rollback came between, so it fitted the wrong buffer.
            else:
                self._start(self._waiting.popleft())

    def wait(self) -> None:
        while self._running:
            self._running[1].join()
            self.advance()

    def stop(self) -> None:
        if self._running:
            self._running[1].kill()
            self._waiting.append(self._running[0])
            self._running = None
        while self._waiting:
            error = StreamdetError("The server stopped before the recalibration ended.", "stopped")
            self._waiting.pop().outcome.set_exception(error)

    def rollback(self, to: int | None, source: str | None, by: str = "") -> Outcome:
        store = self._store
        serving = store.versions.get(anchors=True)
        if to is None:  # If that was only a lift, it may have been pruned.
            to = replaced(serving, source)
            to = max((number for number in store.versions.numbers() if number <= to), default=to)
        target = store.versions.get(to)
        whose = "" if source is None else f' for source "{source}"'
        reason = (
            f"Restored version {target.number}{whose}, with its buffer. Later labels are set aside: "
            "`streamdet label DIR --list --set-aside` shows them."
        )
        version, asked = rolled_back(serving, target, source).usable(), store.reread_settings().method
        if undone := version.method != asked and asked in (serving.method, store.versions.undone()):
            reason += (
                " The settings that it undoes stay unused until they are edited, or applied with --force."
            )
        with store.transaction():
            self._detector.labels.roll_back(target, source)
            store.versions.set_undone(asked if undone else None)
            result = Result(Proposal(version, reason))
            attempt = self._commit("rollback", result, store.labels.changes, by)
        self._schedule = replace(self._schedule, fitted_changes=store.labels.changes)
        self._pruned_changes = store.labels.changes  # The next step may be to go back further.
        return self._announce(attempt, version, source)

    def _start(self, order: _Order) -> None:
        job, serving = order.job, self._store.version
        try:
            settings = self._store.reread_settings()  # Edits take effect here.
            if job.base is not None and not serving.fitted <= job.base <= serving.number:
                raise StreamdetError(
                    f"The calibration was based on version {job.base}, and version {serving.number} "
                    "serves now. Fetch the buffer and calibrate again.",
                    "stale",
                )
            method = settings.method if job.force else self.method()
            method = method if job.calibration is None and not job.outages else serving.method
            job = structs.replace(job, method=method, scheduler=settings.recalibration.scheduler)
            self._running = order, self._runner(self._detector, job), serving.number
        except StreamdetError as error:
            self._finish(order, Result.failure(error))

    def _stand_in(self, order: _Order, result: Result) -> None:
        """It is no recalibration, so neither the log nor the schedule hears of it."""
        proposal, store = result.proposal, self._store
        reasons = {own["source"] or "": own["message"] for own in proposal.evidence.get("refusals", [])}
        try:
            if "error" in proposal.evidence:
                raise StreamdetError(proposal.reason)
            if proposal.version:
                with store.transaction():
                    store.versions.add(proposal.version, result.packed, by_hand=False)
                    store.versions.prune(store.settings.storage.versions)
                self._detector.serve(proposal.version)
        except StreamdetError as error:
            reasons = dict.fromkeys(order.job.outages, str(error))
        self._detector.outages.reasons = reasons
        order.outcome.cancel()

    def _finish(self, order: _Order, result: Result) -> None:
        if order.job.outages:
            return self._stand_in(order, result)
        job, proposal, now = order.job, result.proposal, self._clock.monotonic()
        code, rest_s = proposal.evidence.get("error"), self._store.settings.recalibration.rest_s
        whole = job.source is None and (job.calibration is None or proposal.version)
        changes = result.changes if whole and result.changes is not None else self._schedule.fitted_changes
        try:
            if proposal.reason:
                attempt = self._commit(_cause(job), result, changes, order.by)
                outcome = self._announce(attempt, proposal.version, job.source)
                if code:
                    order.outcome.set_exception(StreamdetError(proposal.reason, code))
                else:
                    order.outcome.set_result(outcome)
            if job.calibration is None or proposal.version:  # An install that came to nothing delays nothing.
                self._schedule = Schedule(now, changes, now + (RETRY_S if code else rest_s))
        except StreamdetError as error:
            self.unstored = [self._attempt(_cause(job), Result.failure(error).proposal, order.by)]
            self._owed = now + max(rest_s, 1.0), job
            self._schedule = replace(self._schedule, rested_at=self._owed[0])
            self._announce(self.unstored[0], None, job.source)
            order.outcome.set_exception(error.detached())
        try:
            self._prune()
        except StreamdetError as error:
            self._detector.tell("storage", str(error))

    def _commit(self, cause: Cause, result: Result, changes: int, by: str) -> Attempt:
        versions, attempt = self._store.versions, self._attempt(cause, result.proposal, by)
        with self._store.transaction():
            if version := result.proposal.version:
                if losses := sharp_losses(self._store.version, version):
                    attempt["losses"] = losses
                versions.add(version, result.packed, by_hand=cause in ("forced", "rollback"))
                if cause != "rollback" and version.method != self._store.version.method:
                    versions.set_undone(None)
            for entry in (*self.unstored, attempt):
                versions.record(entry, changes)
        if self.unstored:  # What a person has done since takes the place of the job that failed.
            self._owed, self.unstored = None, []
        return attempt

    def _attempt(self, cause: Cause, proposal: Proposal, by: str) -> Attempt:
        return {
            "t": self._clock.time(),
            "cause": cause,
            "adopted": proposal.version is not None,
            "version": (proposal.version or self._store.version).number,
            "reason": proposal.reason,
            **(proposal.evidence | {"by": by} if by else proposal.evidence),
        }

    def _announce(self, attempt: Attempt, version: Version | None, source: str | None) -> Outcome:
        if version:
            self._detector.serve(version)
        message = f"{f'Version {version.number} serves.' if version else 'Not adopted.'} {attempt['reason']}"
        self._detector.host.on_event(
            cast(AttemptEvent, {"kind": "recalibration", "message": message, **attempt})
        )
        calibration = self._store.version.calibration(source).summary()
        return {"adopted": attempt["adopted"], "reason": attempt["reason"], "calibration": calibration}

    def _prune(self) -> None:
        self._pruned_changes = self._store.labels.changes
        with self._store.transaction():
            self._detector.labels.prune(self._store.versions.prune(self._store.settings.storage.versions))


def _cause(job: Job) -> Cause:
    if job.force:
        return "forced"
    if job.calibration is not None:
        return "install"
    return "periodic" if job.periodic else "recalibrate"
