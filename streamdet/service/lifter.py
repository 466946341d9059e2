"""Gathers the verdicts and the scores that a lift rests on, and serves each change as a version of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamdet.labels.stored import Verdict, index_of
from streamdet.learning.lift import Lifting, Stretch
from streamdet.model.events import Details
from streamdet.model.lift import Lift
from streamdet.model.rows import indexes_by
from streamdet.model.version import Scope, Version
from streamdet.stream.history import Positions
from streamdet.text import lift_words

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_MOST_IN_A_WINDOW = 100_000
_LOOKS_A_WINDOW = 10


class Lifter:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store, self._policy = detector, detector.store, detector.policy
        self._changes = -1  # The store's count of label changes at the last look...
        self._heads: dict[Scope, int] = {}  # ...and the history's head then, for each lift.
        self._head = 0

    def look(self, labels_too: bool = True) -> str:
        """Return what changed, in words. A fit that is running goes first, since its result may replace the lift."""
        store, version = self._store, self._store.version
        step = self._policy.lift_window // _LOOKS_A_WINDOW
        moved = version.lifts and store.history.head >= self._head + step
        changes = store.labels.changes if labels_too else self._changes
        if not (moved or changes != self._changes) or self._detector.recalibrator.busy or version.unusable:
            return ""
        news = {version.lift_scope(source) for source in store.labels.judged_sources(self._changes)}
        if changes != self._changes:
            news |= version.lifts.keys()  # A withdrawn verdict may have been deleted already.
        lifts = dict(version.lifts)
        if (news or lifts) and not version.method.alarms.prior:
            for scope, feed in self._feeds(version, news | lifts.keys()):
                if lift := self._next(scope, feed, lifts.pop(scope, None), scope in news):
                    lifts[scope] = lift
        said = self._serve(lifts) if _amounts(lifts) != _amounts(version.lifts) else ""
        self._changes, self._head = changes, store.history.head
        return said

    def _feeds(self, version: Version, scopes: set[Scope]) -> list[tuple[Scope, Positions]]:
        """The samples that each scope's present model has scored."""
        history, ordered = self._store.history, list(scopes)
        number, which = {scope: i for i, scope in enumerate(ordered)}, np.full(len(history.arrays["tag"]), -1)
        since = np.zeros_like(which)
        for name, code in history.sources().items():
            which[code] = number.get(version.lift_scope(name), -1)
            since[code] = version.serving_since(name)
        feed = history.feed()
        codes = history.values("code", feed)
        current = history.values("version", feed) >= since[codes]
        feed, scopes_of = feed[current], which[codes]
        found = {i: feed[own] for i, own in indexes_by(scopes_of[current])}
        return [(scope, found.get(i, feed[:0])) for i, scope in enumerate(ordered)]

    def _next(self, scope: Scope, feed: Positions, lift: Lift | None, judged: bool) -> Lift | None:
        store, policy, version = self._store, self._policy, self._store.version
        deployment = version.unlifted[scope]
        lifting = Lifting(deployment, version.method.alarms, policy)
        per_source = max(policy.lift_window, round(policy.lift_false_alarms / deployment.alarm.pfa))
        window = min(per_source * self._sources_in(feed, scope), _MOST_IN_A_WINDOW)
        if judged and lift:
            asked = {id for step in lift.steps for id in step.alarms}
            lift = lifting.without_withdrawn(lift, store.labels.judged_false(asked))
        if judged and len(feed) and (last := store.labels.last_judged(scope, int(feed[-1]))) >= feed[0]:
            stretch = feed[: feed.searchsorted(last, "right")][-window:]
            verdicts = store.labels.verdicts(scope, stretch)
            if heads := [own.group.head for own in verdicts if not own.group.target]:
                lift = lifting.raised(lift, self._stretch(stretch, verdicts), max(heads))

        def since(position: int) -> int:
            return len(feed) - int(feed.searchsorted(position))

        newest = feed[-window:]
        due = judged or since(self._heads.get(scope, 0)) >= len(newest) // _LOOKS_A_WINDOW
        if not (lift and len(feed) and due):
            return lift
        self._heads[scope] = store.history.head
        old = since(lift.since) >= window or lift.since < store.history.tail
        now = self._stretch(newest, store.labels.verdicts(scope, newest))
        return lifting.fallen(lift, now) if old else lifting.bounded(lift, now)

    def _sources_in(self, feed: Positions, scope: Scope) -> int:
        codes = self._store.history.values("code", feed[-_MOST_IN_A_WINDOW:])
        return 1 if scope is not None else max(int(np.count_nonzero(np.bincount(codes))), 1)

    def _stretch(self, positions: Positions, verdicts: list[Verdict]) -> Stretch:
        score, detected, source = (
            self._store.history.values(name, positions) for name in ("score", "detected", "code")
        )
        false, true = np.zeros(len(positions), np.int64), np.zeros(len(positions), bool)
        judged = index_of(own.group for own in verdicts)["position"]
        places = np.minimum(positions.searchsorted(judged), len(positions) - 1)
        sizes = [own.group.size for own in verdicts]
        inside = positions[places] == judged
        targets = np.array([own.group.target for own in verdicts], bool).repeat(sizes)[inside]
        alarms = np.array([own.alarm for own in verdicts], np.int64).repeat(sizes)[inside]
        false[places[inside]] = np.where(targets, 0, alarms)
        true[places[inside]] = targets
        return Stretch(score, detected, source, false, true)

    def _serve(self, lifts: dict[Scope, Lift]) -> str:
        before = self._store.version
        self._detector.recalibrator.adjust(replace(before, number=before.number + 1, lifts=lifts))
        version, sentences = self._store.version, []
        now, was = _amounts(lifts), _amounts(before.lifts)
        for scope in {*now, *was}:
            if now.get(scope) != was.get(scope):
                sentences.append(
                    f"Version {version.number} serves. {lift_words(version.lift_summary(scope), scope)}"
                )
                details: Details = {} if scope is None else {"source": scope}
                self._detector.tell("lift", sentences[-1], **details)
        return sentences[0]


def _amounts(lifts: Mapping[Scope, Lift]) -> dict[Scope, float]:
    return {scope: lift.amount for scope, lift in lifts.items()}
