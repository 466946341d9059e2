"""Everything that can be done to labels. A receipt follows the commit, and a resend changes nothing."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamdet.calibration.classes import TARGET, Classes, check_kinds
from streamdet.calibration.scoring import usable_rows
from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.labels import matching
from streamdet.labels.buffer import Buffer, buffers
from streamdet.labels.kinds import kind_of
from streamdet.labels.lead_in import with_served_lead_in
from streamdet.labels.past import Past
from streamdet.labels.screening import ADVICE, Screen
from streamdet.labels.stored import (
    INDEX,
    VERDICT_PREFIX,
    Index,
    Label,
    LabelIdentity,
    LabelState,
    LabelStore,
    RowGroup,
    digest_of,
    index_of,
)
from streamdet.model.events import Alarm
from streamdet.model.limits import check_limits
from streamdet.model.replies import Receipt
from streamdet.model.rows import Rows
from streamdet.model.settings import Method
from streamdet.model.version import Scope, Version
from streamdet.policy import Policy
from streamdet.stream.archive import Kept
from streamdet.stream.history import History
from streamdet.text import instant, quoted

_IN_BUFFER = LabelState.FAIR, LabelState.SELECTED, LabelState.SUSPECT
_WHY_ASIDE = {
    LabelState.SELECTED: "are selected, so no fit uses them.",
    LabelState.SUSPECT: "are set aside: they seem to have been picked for alarming, or for not alarming, "
    f"and such rows would give false thresholds and a false P_D. {ADVICE}",
    LabelState.ROLLED_BACK: "were set aside by a rollback. `streamdet label DIR --restore ID` brings them back.",
}


@dataclass(frozen=True)
class LabelBook:
    """A detector's labels, seen at the time `now` under the version that serves."""

    store: LabelStore
    history: History
    past: Past
    version: Version
    policy: Policy
    timezone: str
    normal: str | None  # The name of the non-targets, if the targets have kinds.
    now: float

    def buffers(self, method: Method | None = None) -> dict[Scope, Buffer]:
        return buffers(self.store.groups(_IN_BUFFER), method or self.version.method, self.now)

    def rows(self, source: str | None, set_aside: bool) -> tuple[Rows, Mask]:
        """The fair rows of all buffers, or with those `set_aside`; and which are fair."""
        chosen = [own for scope, own in self.buffers().items() if source in (None, scope) or scope is None]
        rows = Rows.joined(
            [own.rows(self.store, not set_aside) for own in chosen], len(self.version.features)
        )
        fair = np.concatenate([rows.y[:0], *(own.fair[own.fair | set_aside] for own in chosen)])
        if source is None:
            return rows, fair
        own = np.array([name == source for name in rows.source_names], bool)[rows.source]
        return rows[own], fair[own]

    def add_rows(self, rows: Rows, id: str | None, selected: bool) -> Receipt:
        if rows.classes:
            classes = Classes.named(["", *map(self._kind, rows.classes.kinds)], rows.classes.codes)
            rows = replace(rows, y=classes.codes > 0, classes=None if self.normal is None else classes)
        identity = LabelIdentity.of_rows(id, rows, selected)
        if not (whole := usable_rows(rows.X)).all():
            for source, own in rows.indexes_by_source():
                whole[own] = usable_rows(self.version.deployment(source).calibration.filled(rows.X[own]))
        usable = rows[np.flatnonzero(whole)]
        if not len(usable):
            raise StreamdetError(
                "Every row has a missing or non-finite value, so none can be labelled.", "no_match"
            )
        if new := set(rows.source_names) - self.store.sources(rows.source_names):
            check_limits((), new | self.store.sources())
        if (found := self.store.find(identity.id)) and found[0].digest == identity.digest:
            return _receipt(identity.id, found[1], resent=True)
        fitting = matching.that_fit(usable, self.version.method)
        notes = []
        if len(usable) < len(rows):
            notes.append(f"Left out {len(rows) - len(usable)} rows with a missing or non-finite value.")
        if len(fitting) < len(usable):
            notes.append(f"The oldest {len(usable) - len(fitting)} more do not fit in the buffer.")
        label = matching.from_rows(fitting, self.history, self.version)
        return replace(self._add(identity, label, " ".join(notes)), matched=len(usable), sent=len(usable))

    def add_interval(
        self, source: str, start: float, end: float, said: bool | str, id: str | None
    ) -> Receipt:
        """Every judged sample of `source` with start <= t <= end."""
        span = f"{instant(start, self.timezone)} to {instant(end, self.timezone)} ({self.timezone})"
        if end < start:
            raise StreamdetError(f"The interval {span} ends before it starts.")
        kind = self._kind(said)
        identity = LabelIdentity.of(
            id, "interval", digest_of(repr((source, start, end)).encode()), _stated(kind)
        )
        found = self.past.interval(source, start, end)
        note = ""
        if found.repeated:
            note += (
                f" The clock was set back. Left out {found.repeated} other samples that had the same times."
            )
        if thinned := found.sent > len(found.kept):
            note += f" It is long ago, so the history has kept {len(found.kept):,} of its about {found.sent:,} samples."
        receipt = self._add_served(
            identity, found.kept, source, kind, span, None if thinned else (start, end), note
        )
        return replace(receipt, sent=max(found.sent, receipt.matched))

    def add_verdict(self, raised: Alarm, cleared: Alarm | None, said: bool | str) -> Receipt:
        """The detections of an alarm, so far."""
        kind = self._kind(said)
        identity = LabelIdentity.of(
            f"{VERDICT_PREFIX}{raised['id']}", "verdict", b"", _stated(kind), selected=True
        )
        detections = self.past.detections(raised, cleared)
        return self._add_served(identity, detections, raised["source"], kind, f"alarm {raised['id']}")

    def withdraw(self, id: str) -> Receipt:
        receipt = _receipt(id, self._existing(id)[1])
        with self.store.transaction():
            self._withdraw(id)
        return replace(receipt, set_aside=0, message=f"Withdrew the labels of {receipt.matched} samples.")

    def restore(self, id: str) -> Receipt:
        identity, groups = self._existing(id)
        with self.store.transaction():
            self._withdraw(id)  # A rollback may have brought back what this one replaced.
            self._vouch_for(numbers := [group.number for group in groups], identity.state)
            self.store.set_restored(numbers)
        return _receipt(id, self._existing(id)[1])

    def roll_back(self, version: Version, source: str | None) -> None:
        """Make the buffer, or one source's, what it was in `version`."""
        then = {scope: set(deployment.groups.tolist()) for scope, deployment in version.deployments.items()}
        back, later = [], []
        for group in self.store.groups(list(LabelState), archived_too=True):
            if source not in (None, group.source):
                continue
            if group.number in then.get(group.source, then[None]):
                back.append(group.number)
            elif (
                group.changed > version.regular(group.source).changes and group.state != LabelState.WITHDRAWN
            ):
                later.append(group.number)
        self._vouch_for(back, LabelState.FAIR)
        self.store.set_state(later, LabelState.ROLLED_BACK)

    def prune(self, of_kept_versions: Collection[int]) -> None:
        """Delete the groups that nothing needs, and archive those that only an older version does."""
        idle = self.store.numbers().difference(
            *(d.groups.tolist() for d in self.version.deployments.values())
        )
        for states in (_IN_BUFFER, [LabelState.ROLLED_BACK]) if idle else ():
            for buffer in buffers(self.store.groups(states), self.version.method, self.now).values():
                idle.difference_update(group.number for group in (*buffer.groups(), *buffer.reserve()))
        if idle:
            self.store.delete(idle.difference(of_kept_versions))
            self.store.set_archived(idle, True)

    def _kind(self, said: bool | str) -> str:
        """The kind of target that a label means, or "" for a non-target."""
        return kind_of(said, self.normal, self._kinds) if isinstance(said, str) else TARGET * said

    @cached_property
    def _kinds(self) -> list[str]:
        return [] if self.normal is None else self.store.kinds()

    def _add(self, identity: LabelIdentity, label: Label, note: str) -> Receipt:
        named = label.rows.classes.members() if label.rows.classes else {}
        if new := [kind for kind in named if kind not in (TARGET, *self._kinds)]:
            check_kinds({TARGET, *self._kinds, *new})
            note = f"{note} New kinds of target: {quoted(new)}.".lstrip()
        screen = Screen(self.store, self.history, self.version, self.policy)
        with self.store.transaction():
            self._withdraw(identity.id)
            label = with_served_lead_in(label, self.history, self.store, self.version.reach)
            groups = self.store.add(identity, label, self.now, max(self.history.head, self.store.reached))
            if not identity.selected:
                if identity.kind == "rows":  # Within an interval, nothing can be picked out.
                    screen.check_rows(groups)
                self._vouch_for(screen.accompanied(groups), LabelState.FAIR)
                screen.check_for_omitted_alarms(groups)
                screen.check_across_threshold(groups)
        return _receipt(identity.id, self._existing(identity.id)[1], note)

    def _add_served(
        self,
        identity: LabelIdentity,
        kept: Kept,
        source: str,
        kind: str,
        what: str,
        asked: tuple[float, float] | None = None,
        note: str = "",
    ) -> Receipt:
        """Samples matched before stay labelled when it is sent again, even if they have since left the history."""
        label = matching.from_records(kept, source, y := bool(kind))
        if (found := self.store.find(identity.id)) and found[0].subject == identity.subject:
            earlier, groups = found
            fresh = label.index["position"] > index_of(groups)["position"].max()
            if earlier.digest == identity.digest and (
                not fresh.any() or groups[0].state == LabelState.ROLLED_BACK
            ):
                return _receipt(
                    identity.id, groups, self._matched(index_of(groups), what, asked), resent=True
                )
            X = np.concatenate([self.store.samples(groups), label.rows.X[fresh]])
            index = np.concatenate([index_of(groups), label.index[fresh]], dtype=INDEX)
            index["order"] = np.arange(len(index))
            label = Label(Rows.of(X, np.full(len(X), y), index["t"], np.zeros(len(X)), (source,)), index)
        if not len(label.rows):
            raise self._no_match(source, what)
        if kind not in ("", TARGET):
            classes = Classes(label.rows.y.astype(np.int16), (kind,))
            label = replace(label, rows=replace(label.rows, classes=classes))
        return self._add(identity, label, self._matched(label.index, what, asked) + note)

    def _matched(self, index: Index, what: str, asked: tuple[float, float] | None) -> str:
        """A sentence on what was matched. It warns if the samples cover under 90% of the time `asked` for."""
        times = np.unique(index["t"])
        spacing = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
        if asked and times[-1] - times[0] + 2 * spacing < 0.9 * (asked[1] - asked[0]):
            first, last = (instant(t, self.timezone) for t in times[[0, -1]])
            return f"Of {what}, the history has samples only from {first} to {last}."
        return f"That is {what}."

    def _withdraw(self, id: str) -> None:
        if numbers := self.store.numbers(id):
            self.store.set_state(numbers, LabelState.WITHDRAWN)
            self.store.set_archived(self.store.numbers(), False)  # What it pushed out comes back.

    def _vouch_for(self, numbers: list[int], state: LabelState) -> None:
        """Give those groups that state. They leave their batches, so they are not judged again with later rows."""
        if numbers:
            self.store.set_state(numbers, state)
            self.store.set_batch(numbers, None)
            self.store.set_archived(numbers, False)

    def _existing(self, id: str) -> tuple[LabelIdentity, list[RowGroup]]:
        if found := self.store.find(id):
            return found
        raise StreamdetError(
            f'There is no label "{id}": it was withdrawn, has left the buffer, or never came. '
            "`streamdet label DIR --list` shows those there are.",
            "no_match",
        )

    def _no_match(self, source: str, what: str) -> StreamdetError:
        if len(times := self.history.values("t", self.history.feed(source))):
            oldest = min(times.min(), self.past.archive.oldest(source) or np.inf)
            first, last = instant(oldest, self.timezone), instant(times.max(), self.timezone)
            holds = f'holds samples of source "{source}" from {first} to {last}'
        else:
            known = ", ".join(f'"{name}"' for name in list(self.history.sources())[:10])
            holds = f'holds no samples of source "{source}"' + (f" (it knows {known})" if known else "")
        return StreamdetError(
            f"No sample matches {what}. The history {holds}. Check the times, their zone and the source, "
            "or send the rows themselves with their labels.",
            "no_match",
        )


def _stated(kind: str) -> bytes:
    return bytes([bool(kind)]) if kind in ("", TARGET) else kind.encode()


def _receipt(id: str, groups: Iterable[RowGroup], note: str = "", resent: bool = False) -> Receipt:
    classes, states = Counter[bool](), Counter[str]()
    for group in groups:
        classes[group.target] += group.size
        states[group.state] += group.size
    nontargets, targets, stored = classes[False], classes[True], "Already stored" if resent else "Stored"
    sentences = [f"{stored}: {nontargets} non-targets and {targets} targets.", note]
    sentences += [f"{states[state]} of them {why}" for state, why in _WHY_ASIDE.items() if states[state]]
    matched, message = classes.total(), " ".join(filter(None, sentences))
    return Receipt(
        id, matched, nontargets, targets, matched - states[LabelState.FAIR], resent, message, sent=matched
    )
