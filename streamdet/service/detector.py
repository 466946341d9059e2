"""The detector. The server, the backtest, the commands and `streamdet.open` all drive this one object.

A host with one thread calls `score` and `keep_time`. A server runs `pipeline` in a thread of its own, and all
else in another.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.classes import TARGET
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.folder.store import Store
from streamdet.labels.book import LabelBook
from streamdet.labels.past import Past
from streamdet.model.events import Alarm, Details, EventKind
from streamdet.model.replies import Action, ActionKind, Explanation, Outcome, Receipt, Recent, Status
from streamdet.model.rows import Rows
from streamdet.model.version import Version
from streamdet.policy import POLICY, Policy
from streamdet.service import status
from streamdet.service.alarm_writer import AlarmWriter
from streamdet.service.archiver import Archiver
from streamdet.service.browsing import Browsing
from streamdet.service.connectors import Connectors
from streamdet.service.desk import Desk
from streamdet.service.host import Clock, Host
from streamdet.service.job import InThisThread, Job, Runner
from streamdet.service.lifter import Lifter
from streamdet.service.lookout import Lookout
from streamdet.service.outages import Outages
from streamdet.service.outbox import Outbox
from streamdet.service.recalibrator import Recalibrator
from streamdet.stream.episodes import Episodes
from streamdet.stream.history import Codes, Levels, Samples
from streamdet.stream.naming import Span, kinds_of
from streamdet.stream.pipeline import TICK_S, Pipeline
from streamdet.stream.recall import Recall
from streamdet.stream.scorer import VersionScorer
from streamdet.text import instant, stand_in_words

_BATCH = 65_536
_KEPT_BYTES = 1 << 23


class Detector:
    def __init__(
        self,
        store: Store,
        runner: Runner = InThisThread,
        clock: Clock = time,
        host: Host | None = None,
        policy: Policy = POLICY,
    ) -> None:
        """`runner` says where fits run: in this thread, or in a worker process."""
        self.store, self.clock, self.host, self.policy = store, clock, host or Host(), policy
        self.pipeline: Pipeline | None = None
        self.recalibrator = Recalibrator(self, runner)
        self._status = status.StatusReader(self)
        self._lookout = Lookout(self, self._status)
        self.lifter, self.outages, self.archiver = Lifter(self), Outages(self), Archiver(store, self.host)
        self.desk, self.outbox, self.connectors = Desk(self), Outbox(self), Connectors(self)
        self.browsing = Browsing(self)

    @property
    def version(self) -> Version:
        return self.store.version

    @property
    def labels(self) -> LabelBook:
        store, now = self.store, self.clock.time()
        return LabelBook(
            store.labels,
            store.history,
            Past(store.history, store.archive),
            store.version,
            self.policy,
            store.settings.timezone,
            store.settings.data.normal,
            now,
        )

    def episodes(self) -> Episodes:
        """The open alarms and the last cursor, with any that the store could not take."""
        return self.alarm_writer.episodes if self.pipeline else self.store.alarms.episodes()

    def start(self) -> Pipeline:
        """Get ready to score, and store the alarms that a kill left only in the history."""
        # Freeing one large block teaches glibc to keep memory, rather than fault every batch's in afresh.
        np.empty(_KEPT_BYTES, np.uint8)
        store, self.alarm_writer = self.store, AlarmWriter(self.store, self.clock, self.host)
        silence_s, now = store.settings.server.silence_s, self.clock.monotonic()
        self.pipeline = Pipeline(
            VersionScorer(self.version),
            store.record_history(),
            silence_s,
            now,
            self.clock.time(),
            self.alarm_writer.put,
            self.host.on_event,
        )
        self._fed_at = now
        if lost := store.history.lost:
            self.tell(
                "storage",
                f"The history has lost {lost:,} samples, as after a power cut. They cannot be labelled by "
                "interval or explained. The others, and all stored labels and alarms, are kept.",
            )
        self.pipeline.replay(store.alarms.settled, self.alarm_writer.episodes.open)
        self.alarm_writer.write()
        self.chore(self.desk.keep_time)  # A shelf that ran out meanwhile must hold back no new alarm.
        return self.pipeline

    def close(self) -> None:
        self.recalibrator.stop()
        if self.pipeline:
            self.pipeline.tick(self.clock.monotonic(), self.clock.time(), self._fed_at)
            self.pipeline.checkpoint()
            self.alarm_writer.write()
            self.chore(self.outbox.write)

    def score(self, X: NDArray[Any], t: Floats, codes: Codes) -> Iterator[Samples]:
        """Decide on samples a batch at a time, and store their alarms. `pipeline.code_of` gives a source's code."""
        assert self.pipeline
        step = min(_BATCH, self.pipeline.history.capacity // 2)  # A restart must find what is not stored yet.
        for start in range(0, len(X), step):
            self.chore(self.archiver.keep_up, partial(self.lifter.look, False))
            rows = slice(start, start + step)
            samples = self.pipeline.decide(X[rows].copy(), t[rows].copy(), codes[rows])
            self.pipeline.follow(samples)
            self._fed_at = self.clock.monotonic()
            self.alarm_writer.write()
            yield samples

    def preview(
        self, X: Floats, codes: NDArray[np.intp], sources: Sequence[str], t: Floats | None = None
    ) -> tuple[Floats, Levels]:
        """The scores and levels that samples would get, from a cold start. A density's failure is raised."""
        scorer, t = self._previewer, np.full(len(X), np.nan) if t is None else t
        scores, levels, _ = scorer(X, t, codes, scorer.slots(sources), Recall())
        if scorer.failure:
            raise scorer.failure
        return scores, levels

    @cached_property
    def _previewer(self) -> VersionScorer:
        return VersionScorer(self.version)

    def serve(self, version: Version) -> None:
        """Swap in a version that has been stored."""
        before, self.store.version = self.store.version, version
        vars(self).pop("_previewer", None)
        if self.pipeline:
            self.host.between_batches(partial(self.pipeline.swap, VersionScorer(version)))
        for source in sorted({*before.stand_ins, *version.stand_ins}):
            now, then = (own.deployment(source).calibration.ignored for own in (version, before))
            if now != then and (without := version.without(source)) != before.without(source):
                pd, was = version.deployment(source).alarm.pd, version.regular(source).alarm.pd
                self.tell(
                    "stand_in",
                    stand_in_words(source, without, pd, was),
                    source=source,
                    features=without,
                    pd=pd,
                )

    def advance(self) -> None:
        """Store the alarms and samples that are waiting, and take up a fit that has ended."""
        self.alarm_writer.write()
        if self.archiver.awaited:
            self.chore(self.archiver.keep_up)
        self.recalibrator.advance()

    def keep_time(self) -> None:
        """Do what the clock or the labels have made due."""
        chores = self.archiver.keep_up, self.outages.keep_time, self.recalibrator.keep_time, self.lifter.look
        self.chore(*chores, self._lookout.keep_time, self.outbox.write, self.desk.keep_time)

    def chore(self, *chores: Callable[[], object]) -> None:
        """What the store cannot take is told of, and stops nothing."""
        for chore in chores:
            try:
                chore()
            except StreamdetError as error:
                self.tell("storage", str(error))

    def tick(self, always: bool = False) -> None:
        """For a host with one thread: the health checks, then `keep_time`."""
        assert self.pipeline
        if (now := self.clock.monotonic()) >= self.pipeline.ticked_at + TICK_S or always:
            self.pipeline.tick(now, self.clock.time(), self._fed_at)
            self.keep_time()

    def tell(self, kind: EventKind, message: str, **details: Unpack[Details]) -> None:
        self.host.on_event({"kind": kind, "t": self.clock.time(), "message": message, **details})

    def label(self, rows: Rows, id: str | None = None, selected: bool = False, by: str = "") -> Receipt:
        with self.store.transaction():
            receipt = self.labels.add_rows(rows, id, selected)
            self._record("label", by, receipt, f"Label {receipt.id} covers {receipt.matched:,} samples.")
        return self._noted(receipt)

    def label_interval(
        self, source: str, start: float, end: float, target: bool | str, id: str | None = None, by: str = ""
    ) -> Receipt:
        with self.store.transaction():
            receipt = self.labels.add_interval(source, start, end, target, id)
            span = " to ".join(instant(t, self.store.settings.timezone) for t in (start, end))
            self._record("label", by, receipt, f'Label {receipt.id} says that {span} was "{_named(target)}".')
        return self._noted(receipt)

    def verdict(self, alarm: int, target: bool | str, by: str = "") -> Receipt:
        raised, cleared = self.store.alarms.episode(alarm)
        with self.store.transaction():
            receipt = self.labels.add_verdict(raised, cleared, target)
            said = f"Alarm {alarm} is judged {'real' if receipt.targets else 'false'}"
            said += f', of the kind "{target}".' if receipt.targets and isinstance(target, str) else "."
            self.desk.record("verdict", by, alarm, raised["source"], said)
        return self._lifting(replace(receipt, message=said))

    def shelve(self, source: str, duration_s: float, by: str) -> Action:
        if duration_s:
            self._known(source)
        return self.desk.shelve(source, duration_s, by)

    def withdraw(self, id: str, by: str = "") -> Receipt:
        with self.store.transaction():
            about = self.store.labels.subject_of(id)
            receipt = self.labels.withdraw(id)
            self.desk.record("withdraw", by, *about, f"Label {id} is withdrawn.")
        return self._lifting(receipt)

    def restore(self, id: str, by: str = "") -> Receipt:
        with self.store.transaction():
            receipt = self.labels.restore(id)
            self._record("restore", by, receipt, f"Label {id} is restored.")
        return receipt

    def _record(self, what: ActionKind, by: str, receipt: Receipt, detail: str) -> None:
        if by and not receipt.resent:
            self.desk.record(what, by, *self.store.labels.subject_of(receipt.id), detail)

    def _lifting(self, receipt: Receipt) -> Receipt:
        """The label stands even if the lift cannot be stored, which is then tried again."""
        said: list[str] = []
        self.chore(lambda: said.append(self.lifter.look()))
        return replace(receipt, message=" ".join(filter(None, [receipt.message, *said])))

    def buffer(self, source: str | None = None, set_aside: bool = False) -> tuple[Rows, Mask]:
        """The buffer's rows, and which of them are fair."""
        with self.store.transaction():
            return self.labels.rows(self._known(source), set_aside)

    def recalibrate(self, source: str | None = None, force: bool = False, by: str = "") -> Future[Outcome]:
        return self.recalibrator.submit(Job(self._scope(source), force), by)

    def install(
        self, calibration: bytes, base: int, source: str | None, force: bool, by: str = ""
    ) -> Future[Outcome]:
        return self.recalibrator.submit(
            Job(self._scope(source), force, calibration=calibration, base=base), by
        )

    def rollback(self, to: int | None = None, source: str | None = None, by: str = "") -> Outcome:
        return self.recalibrator.rollback(to, self._scope(source), by)

    def status(self, source: str | None = None, sources: int = 20, log: int = 10) -> Status:
        return self._status.read(self._known(source), sources, log)

    def alarms(self, after: int | None = None, most: int = 1000) -> list[Alarm]:
        """The stored raises and clears after a cursor; without one, the newest."""
        log = self.store.alarms
        return log.newest(most) if after is None else log.after(after, most)

    def as_named_now(self, raises: list[Alarm]) -> list[Alarm]:
        """The raises of open alarms, each with the kind that all its samples so far point to."""
        history = self.store.history
        kinds = kinds_of(
            [Span(own["source"], own["id"] - 1, history.head) for own in raises], self.version, history
        )
        return [
            {**own, "kind": own.get("kind", kind) if kind == TARGET else kind}
            for own, kind in zip(raises, kinds, strict=True)
        ]

    def explain(self, alarm: int, around: int) -> Explanation:
        raised, cleared = self.store.alarms.episode(alarm)
        kept, position = self.labels.past.around(raised, around), raised["cursor"] - 1
        columns = [kept[name].tolist() for name in ("position", "t", "score", "detected")]
        columns.append([[v if math.isfinite(v) else None for v in x] for x in kept["X"].tolist()])
        return {
            "alarm": raised,
            "kind": (cleared or self.as_named_now([raised])[0]).get("kind", TARGET),
            "cleared": cleared,
            "features": list(self.version.features),
            "samples": [
                {"raised": place == position, "t": t, "score": score, "detected": detected, "x": x}
                for place, t, score, detected, x in zip(*columns, strict=True)
            ],
            "actions": self.store.desk.actions([alarm]),
        }

    def recent(self, source: str | None, most: int) -> Recent:
        """The newest decisions, of one source or of all, each with the alarm threshold that its source has now."""
        history = self.store.history
        positions = history.newest(self._known(source), most)
        t, score, detected, codes = (
            history.values(n, positions).tolist() for n in ("t", "score", "detected", "code")
        )
        names = {code: name for name, code in history.sources().items()}
        sources = [names.get(code, "") for code in codes]
        thresholds = [self.version.deployment(name).alarm.threshold for name in sources]
        return {"t": t, "score": score, "detected": detected, "source": sources, "threshold": thresholds}

    def add_key(self, name: str, public: str, roles: Collection[str]) -> None:
        self.store.keys.add(name, public, roles)
        self.host.on_keys()

    def revoke_key(self, name: str) -> None:
        self.store.keys.revoke(name)
        self.host.on_keys()

    def _noted(self, receipt: Receipt) -> Receipt:
        if receipt.set_aside and not receipt.resent:
            self.tell("labels_set_aside", receipt.message, id=receipt.id)
        return receipt

    def _scope(self, source: str | None) -> str | None:
        if source is not None and not self.version.per_source:
            raise StreamdetError(
                "All sources share one calibration. Leave the source out, or set calibration.per_source."
            )
        return self._known(source)

    def _known(self, source: str | None) -> str | None:
        if source is not None and source not in (
            names := {*self.store.labels.sources(), *self.store.history.sources()}
        ):
            some = ", ".join(f'"{name}"' for name in sorted(names)[:10])
            raise StreamdetError(
                f'There is no source "{source}". There are {len(names)}: {some}.', "no_match"
            )
        return source


def _named(target: bool | str) -> str:
    return target if isinstance(target, str) else "target" if target else "non-target"
