"""One recalibration, from the stored labels to a proposal. It only reads, so any process can run it."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import msgspec
import numpy as np

from streamdet.calibration import Calibration, codec
from streamdet.calibration.choosing import MEMORIES
from streamdet.calibration.cluster import open_executor
from streamdet.calibration.memory import reach
from streamdet.calibration.runs import Series
from streamdet.calibration.walk import Choice
from streamdet.errors import StreamdetError
from streamdet.labels.buffer import Buffer
from streamdet.labels.screening import ADVICE
from streamdet.learning.fitting import Fitter, Mapper
from streamdet.learning.recalibration import Proposal, Recalibration
from streamdet.learning.repairs import Known
from streamdet.learning.schedule import has_news, newly_set_aside
from streamdet.learning.stand_ins import StandingIn
from streamdet.model.events import Refusal
from streamdet.model.packing import Packed
from streamdet.model.rows import Rows
from streamdet.model.settings import Method
from streamdet.model.version import Scope, Version
from streamdet.stream.lead_in import series_at

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_STEADY = 0.9  # The share of a feature's readings that have one value, for it to stand in for a missing one.


class Job(msgspec.Struct, frozen=True):
    source: str | None = None
    force: bool = False
    periodic: bool = False
    calibration: bytes | None = None  # One to install, in place of a fit...
    base: int | None = None  # ...and the version that it was made under.
    outages: dict[str, dict[int, float | None]] = {}  # To find stand-ins for, in place of a fit.
    method: Method = Method()  # These two are filled in when its turn comes.
    scheduler: str = ""


@dataclass(frozen=True)
class Result:
    proposal: Proposal
    changes: int | None = None  # The store's count of label changes when it was read.
    packed: Packed | None = None  # The new version's stored form, if that is at hand.

    @classmethod
    def failure(cls, error: StreamdetError) -> Result:
        return cls(Proposal(None, str(error), {"error": error.code}))


class Running(Protocol):
    result: Result | None

    def join(self) -> None: ...

    def kill(self) -> None: ...


type Runner = Callable[["Detector", Job], Running]


class InThisThread:
    """A runner that has finished by the time it returns. The detector's version must have its anchors."""

    def __init__(self, detector: Detector, job: Job, executor: Executor | None = None) -> None:
        self.result: Result | None = run(detector, job, executor)

    def join(self) -> None: ...

    def kill(self) -> None: ...


def _reach(serving: Version, method: Method, offered: Calibration | None) -> int:
    """The most lead-in that any calibration in a job can need."""
    deployments = [own for each in serving.deployments.values() for own in (each, each.anchor) if own]
    memories = [own.calibration.memory for own in deployments] + [offered.memory if offered else 0]
    return reach(max(*memories, method.calibration.memory, MEMORIES[-1] * bool(method.calibration.auto)))


def _filled(serving: Version, scope: Scope, rows: Rows) -> Rows:
    """Rows must not be lost to a fit for lacking a feature that is unused because it hardly varies."""
    for feature in np.flatnonzero(serving.regular(scope).calibration.spare).tolist():
        readings = rows.X[np.isfinite(rows.X[:, feature]), feature]
        if 0 < len(readings) < len(rows) and np.mean(readings == (usual := np.median(readings))) > _STEADY:
            rows = rows.filled(feature, float(usual))
    return rows


def _stand_in(serving: Version, rows: Mapping[Scope, Rows], fitter: Fitter, job: Job) -> Result:
    made = serving.regular(None).calibration
    if job.method.calibration.auto:
        fitter = fitter.settled_on(Choice(made.density, made.memory, made.unfamiliar))
    fitter = replace(fitter, method=fitter.method.with_levels(serving.pfa))
    stand_ins, reasons = StandingIn(serving, rows, fitter).cover(job.outages)
    version = None if stand_ins == serving.stand_ins else serving.with_stand_ins(stand_ins)
    refusals = [Refusal(source=source, check="stand_in", message=why) for source, why in reasons.items()]
    return Result(Proposal(version, "", {"refusals": refusals}))


@contextmanager
def _rolling(fitter: Fitter, scheduler: str, executor: Executor | None) -> Iterator[Fitter]:
    """For a buffer's rows, on the cluster if there is one."""
    with open_executor(scheduler) if scheduler else nullcontext(executor) as chosen:
        yield replace(fitter, rolling=True, executor=chosen)


def run(
    detector: Detector, job: Job, executor: Executor | None = None, forked_map: Mapper | None = None
) -> Result:
    store, serving = detector.store, detector.version
    offered = None if job.calibration is None else codec.loads(job.calibration)
    lead = _reach(serving, job.method, offered)
    with store.transaction():
        changes, buffers = store.labels.changes, detector.labels.buffers(job.method)
        if job.method.calibration.per_source:  # A source may have lost every label that it had.
            buffers |= {
                s: Buffer([], job.method, 0) for s in serving.deployments.keys() - buffers.keys() - {None}
            }
        rows = {scope: buffer.rows(store.labels, lead_in=lead > 0) for scope, buffer in buffers.items()}
        _, fitted_changes = store.versions.last_fit()
    missing = store.settings.data.missing
    known = {
        scope: Known(missing=missing)
        if job.force
        else Known(own.limits.stuck_after, own.calibration.codes, missing, own.limits.flicker)
        for scope, own in serving.deployments.items()
    }
    rows = {scope: _filled(serving, scope, own) for scope, own in rows.items()}
    fitter = Fitter(
        serving.features,
        job.method,
        policy=detector.policy,
        known=known,
        normal=store.settings.data.normal,
        forked_map=forked_map,
    )
    if job.outages:
        with _rolling(fitter, job.scheduler, executor) as fitter:
            return _stand_in(serving, rows, fitter, job)
    if offered:
        installing = Recalibration(serving, rows, fitter, job.force, changes)
        return Result(installing.install(offered, job.source), changes)

    def unlabelled(scope: Scope) -> Series:
        most = detector.policy.most_feed_samples
        labelled = [
            buffer.index["position"][buffer.fair] for own, buffer in buffers.items() if scope in (None, own)
        ]
        newest = store.history.feed(scope)[-2 * most :]
        return series_at(store.history, newest[~np.isin(newest, np.concatenate(labelled))][-most:], lead)

    edited = job.method != serving.method or bool(serving.unusable)  # Then every source must follow.
    named = {kind for own in rows.values() if own.classes for kind in own.classes.members()}
    known_kinds = serving.deployments[None].calibration.classes
    new_kinds = named - set(known_kinds.kinds if known_kinds else ())
    asked = {scope: buffer for scope, buffer in buffers.items() if job.source in (None, scope)}
    fresh = {scope for scope, buffer in asked.items() if has_news(serving, scope, buffer, fitted_changes)}
    # Verdicts have their own use, but may be why there is no news.
    selected_too = not (job.periodic or fresh)
    aside = sum(newly_set_aside(serving, scope, buffer, selected_too) for scope, buffer in asked.items())
    note = f"{aside} new labelled samples are set aside, because they were picked by their scores. {ADVICE}"
    note = note if aside else ""
    if not (fresh or edited or job.force) and (aside or job.periodic):
        return Result(Proposal(None, note), changes)
    with _rolling(fitter, job.scheduler, executor) as fitter:
        refitting = Recalibration(serving, rows, fitter, job.force, changes, unlabelled)
        proposal = refitting.refit(
            {*buffers, None} if edited or new_kinds else {*(fresh if job.periodic else asked), job.source}
        )
    return Result(replace(proposal, reason=f"{proposal.reason} {note}".strip()), changes)
