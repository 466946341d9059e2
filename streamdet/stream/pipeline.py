"""Every sample is scored and recorded, then followed for alarms and sensor health. One thread runs all of it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import newest_of_each
from streamdet.calibration.spare import BLANK
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.events import Event, EventKind
from streamdet.model.limits import MAX_SOURCES
from streamdet.stream.alarms import Alarms
from streamdet.stream.episodes import Changes
from streamdet.stream.health import MEANING, Onset
from streamdet.stream.history import Codes, History, Levels, Positions, Samples, joined
from streamdet.stream.lead_in import around
from streamdet.stream.recall import Recall
from streamdet.stream.resends import Numbered, Resends
from streamdet.stream.scorer import VersionScorer
from streamdet.stream.sensors import Sensors
from streamdet.text import source_words

TICK_S = 0.1
_EXAMINE_BYTES = 1 << 19  # Health checks share their fixed cost over this much, or over one tick.
_EXAMINE_BATCHES = 1024
_SILENT_PERIODS = 5
_DROPPED_AT_ONCE = 256  # Sources, when a new one needs a place.
_ORDINARY = 1e30  # A density may fairly overflow on values beyond this, which are reported as `outside`.
_REPLAY_ROWS = 16_384


class Pipeline:
    def __init__(
        self,
        scorer: VersionScorer,
        history: History,
        silence_s: float,
        now: float,
        wall: float,
        on_changes: Callable[[Changes], None],
        on_event: Callable[[Event], None],
    ) -> None:
        """Times here are on a clock that never steps; only samples and events carry `wall`, the time of day."""
        self.history, self._on_changes, self._on_event = history, on_changes, on_event
        self._codes = history.sources()
        self._names = {code: name for name, code in self._codes.items()}
        self.resends = Resends(history, self.code_of)
        self.sensors = Sensors(history, len(scorer.version.features))
        self._alarms = Alarms()
        self._slots = np.zeros(MAX_SOURCES, np.intp)
        self._free = [code for code in range(MAX_SOURCES - 1, -1, -1) if code not in self._names]
        self._unexamined: list[Samples] = []
        self._unexamined_bytes = 0
        self._silence_s, self.ticked_at, self._wall = silence_s, now, wall
        self._full = False  # Whether no source could be dropped, since the last tick.
        # The history's count of samples when each code was given out.
        self._named_at = np.full(MAX_SOURCES, -1)
        self._use(scorer)

    def swap(self, scorer: VersionScorer) -> None:
        self.checkpoint()  # The alarm rule may change with the version, and a replay must not cross that.
        self._examine()
        self._use(scorer)

    def decide(self, X: NDArray[Any], t: Floats, codes: Codes, receipts: Sequence[int] = ()) -> Samples:
        """Score and record. Once the senders have their answers, call `follow`."""
        score, level, detected = self._scorer(X, t, codes, self._slots, self._recall)
        samples = Samples(X, t, score, codes, level, detected)
        self.history.append(samples, self.version.number, receipts)
        return samples

    def decide_again(
        self, X: NDArray[Any], t: Floats, codes: Codes, messages: Sequence[Numbered], rows: Sequence[int]
    ) -> Samples:
        """For `messages` that were resent. Nothing is recorded, and memory is as it was when they first came."""
        history, scorer = self.history, self._scorer
        score, level, detected = scorer(X, t, codes, self._slots, Recall())
        if self.version.reach:
            firsts = np.array([self.resends.position_of(message) for message in messages])
            positions = (firsts - np.cumsum([0, *rows[:-1]])).repeat(rows) + np.arange(len(X))
            held = np.flatnonzero((firsts >= history.tail).repeat(rows) & (positions < history.head))
            whole, at = around(history, positions[held], self.version.reach)
            if len(held):
                again = self._rescore(whole, Recall())
                score[held], level[held], detected[held] = again[0][at], again[1][at], again[2][at]
        return Samples(X, t, score, codes, level, detected)

    def follow(self, samples: Samples) -> None:
        self._unexamined.append(samples)
        self._unexamined_bytes += samples.X.nbytes
        if self._unexamined_bytes >= _EXAMINE_BYTES or len(self._unexamined) >= _EXAMINE_BATCHES:
            self._examine()
        if found := self._advance(samples):
            self._report(found, samples, self.history.head, [self.version.number] * len(found))

    def checkpoint(self) -> None:
        """Report that there are no further raises or clears before the history's head."""
        self._report([], self.history.take(np.empty(0, np.int64))[1], self.history.head, [])

    def replay(self, settled: int, open_sources: Collection[str]) -> None:
        """Go on from the history, and report the changes from position `settled` on, which were not stored."""
        history, rule = self.history, self.version.method.alarms
        named, limits = list(self._names), self._scorer.limits
        self._announce(self.sensors.recall(named, limits, self._slots, self.ticked_at, self._silence_s))
        settled = max(settled, history.tail)
        for first in range(history.tail, settled, _REPLAY_ROWS):
            through = min(first + _REPLAY_ROWS, settled)
            codes, levels, detected = (
                history.column(n, first, through) for n in ("code", "level", "detected")
            )
            self._alarms.advance(codes, levels, detected, rule)
        # A kill may have come between dropping a source and storing the end of its alarm.
        dropped = [source for source in open_sources if source not in self._codes][len(self._free) :]
        self._alarms.set_open({self.code_of(source) for source in sorted({*open_sources} - {*dropped})})
        for first in range(settled, history.head, _REPLAY_ROWS):
            through = min(first + _REPLAY_ROWS, history.head)
            _, samples, versions = history.take(np.arange(first, through))
            if found := self._advance(samples):
                self._report(found, samples, through, [int(versions[row]) for row, _ in found])
        self._expire(dropped)
        self.checkpoint()

    def tick(self, now: float, wall: float, fed_at: float | None = None) -> None:
        """Do what is due however quiet the feeds are. A host that ticks seldom says when the last batch came."""
        self.ticked_at = now if fed_at is None else fed_at
        self._examine()
        self.ticked_at, self._wall, self._full = now, wall, False
        if error := self._scorer.failure:
            self._scorer.failure = None
            self._on_event({"kind": "density_failed", "t": wall, "message": f"Samples are unjudged. {error}"})
        silent, quiet_s = self.sensors.silent, now - self.sensors.heard
        overdue = set(np.flatnonzero(quiet_s > self._silence_s).tolist())
        for code in silent - overdue:
            self._tell("resumed", code, wall, "is sending again.")
        silent &= overdue
        for code in overdue - silent:
            if quiet_s[code] > _SILENT_PERIODS * (self.version.deployment(self._names[code]).period_s or 0):
                silent.add(code)
                self._tell("silent", code, wall, f"has sent nothing for {quiet_s[code]:.0f} s.")
        self.sensors.note(now)

    def code_of(self, source: str, in_use: Sequence[int] = ()) -> int:
        """Codes that are `in_use`, by samples that are not in the history yet, keep their meaning."""
        if source not in self._codes:
            if not self._free and not self._full:
                self._make_room(in_use)
            if not self._free:
                raise StreamdetError(
                    f"The server already follows {MAX_SOURCES} sources, which is its limit. A place comes free "
                    "when a source is silent, or its samples have left the history. "
                    "Split larger fleets over several servers.",
                    "too_many_sources",
                )
            code = self._codes[source] = self._free.pop()
            self._names[code], self._named_at[code] = source, self.history.received
            self.history.name_source(code, source)
            [self._slots[code]] = self._scorer.slots([source])
        return self._codes[source]

    def _use(self, scorer: VersionScorer) -> None:
        self._slots[list(self._names)] = scorer.slots(self._names.values())
        self._scorer, self.version, self._recall = scorer, scorer.version, Recall()
        if self.version.reach and len(feed := self.history.feed()):
            self._rescore(
                feed[newest_of_each(self.history.values("code", feed), self.version.reach)], self._recall
            )

    def _rescore(self, positions: Positions, recall: Recall) -> tuple[Floats, Levels, Mask]:
        X, t, codes = (self.history.values(name, positions) for name in ("X", "t", "code"))
        return self._scorer(X, t, codes, self._slots, recall)

    def _advance(self, samples: Samples) -> list[tuple[int, bool]]:
        return self._alarms.advance(samples.code, samples.level, samples.detected, self.version.method.alarms)

    def _report(self, found: list[tuple[int, bool]], samples: Samples, through: int, by: list[int]) -> None:
        """`samples` are those just before position `through`."""
        rows = np.array([row for row, _ in found], np.int64)
        changed = Samples._make(column[rows] for column in samples)
        positions, raised = (rows + (through - len(samples.t))).tolist(), [raised for _, raised in found]
        sources = [self._names[code] for code in changed.code.tolist()]
        self._on_changes(Changes(through, self.version, positions, raised, sources, changed, by))

    def _examine(self) -> None:
        batches, self._unexamined, self._unexamined_bytes = self._unexamined, [], 0
        if not batches:
            return
        X, t, _, codes, levels, _ = joined(batches)
        scorer, retired = self._scorer, list(self.version.regular(None).calibration.ignored)
        unjudged = np.flatnonzero(levels < 0)
        if retired or len(unjudged):
            X = X.copy()
            X[:, retired] = BLANK  # They have no troubles.
            X[unjudged] = scorer.without_codes(X[unjudged], self._slots.take(codes[unjudged]))
        if not scorer.failure and (np.abs(X[unjudged]) < _ORDINARY).all(axis=1).any():
            density = self.version.deployments[None].calibration.density
            scorer.failure = StreamdetError(
                f'The density "{density}" gave no finite score for finite values.'
            )
        self._announce(self.sensors.examine(X, t, codes, scorer.limits, self._slots, self.ticked_at))

    def _announce(self, onsets: list[Onset]) -> None:
        for onset in onsets:
            features = [self.version.features[feature] for feature in onset.features]
            named = ", ".join(f'"{name}"' for name in features[:5]) + " and more" * (len(features) > 5)
            what = f"has trouble: {'each of ' * (len(features) > 1)}{named} {MEANING[onset.kind]}."
            self._tell(onset.kind, onset.code, onset.t, what, features)

    def _tell(
        self, kind: EventKind, code: int, t: float, what: str, features: list[str] | None = None
    ) -> None:
        source = self._names[code]
        event = Event(kind=kind, t=t, source=source, message=f"{source_words(source)} {what}")
        self._on_event({**event, "feature": features[0], "features": features} if features else event)

    def _make_room(self, in_use: Sequence[int]) -> None:
        """Drop the sources whose loss costs least, and of those the ones that have been quiet for longest."""
        self._examine()
        quiet_s = self.ticked_at - self.sensors.heard
        absent, silent = ~self.history.present(), np.isin(np.arange(MAX_SOURCES), list(self.sensors.silent))
        gone = (absent | (silent & (quiet_s > self._silence_s))) & (self._named_at < self.history.received)
        gone[list(in_use)] = False
        candidates = np.flatnonzero(gone)
        if not len(candidates):
            self._full = True
            return
        cost = (
            2 * np.array([self._alarms.is_open(code) for code in candidates.tolist()]) + ~absent[candidates]
        )
        cheapest = candidates[cost == cost.min()]
        self._drop(cheapest[(-quiet_s[cheapest]).argsort(kind="stable")[:_DROPPED_AT_ONCE]].tolist())

    def _drop(self, codes: list[int]) -> None:
        alarming = [self._names[code] for code in codes if self._alarms.is_open(code)]
        message = (
            f"All {MAX_SOURCES} places for sources were taken, so {len(codes)} that had stopped sending were "
            f'dropped with their samples, such as "{self._names[codes[0]]}". {len(alarming)} open alarms expired.'
        )
        self._on_event({"kind": "sources_dropped", "t": self._wall, "message": message})
        self.history.forget_sources(codes)
        self.sensors.forget(codes)
        self.resends.forget(set(codes))
        self._recall.forget(codes)
        for code in codes:
            del self._codes[self._names.pop(code)]
            self._alarms.forget(code)
        self._free += codes
        self._expire(alarming)

    def _expire(self, sources: list[str]) -> None:
        """End their alarms. Each clear takes a position, to have a cursor of its own."""
        if n := len(sources):
            blanks, head = self.history.append_blanks(n)._replace(t=np.full(n, self._wall)), self.history.head
            positions, by = list(range(head - n, head)), [self.version.number] * n
            self._on_changes(Changes(head, self.version, positions, [False] * n, sources, blanks, by))
