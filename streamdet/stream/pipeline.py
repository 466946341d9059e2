"""Every sample is scored and recorded, then followed for alarms and sensor health. One thread runs all of it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.events import Event, EventKind
from streamdet.model.limits import MAX_SOURCES
from streamdet.stream.alarms import Alarms
from streamdet.stream.episodes import Changes
from streamdet.stream.health import MEANING, Health
from streamdet.stream.history import Codes, History, Samples
from streamdet.stream.resends import Resends
from streamdet.stream.scorer import VersionScorer

TICK_S = 0.1
_EXAMINE_BYTES = 1 << 21  # Health checks share their fixed cost over this much, or over one tick.
_EXAMINE_BATCHES = 1024
_SILENT_PERIODS = 5
_RECLAIM_EVERY_S = 10.0
_ORDINARY = 1e30  # A density may fairly overflow on values beyond this, which are reported as `outside`.
_REPLAY_ROWS = 16_384


class Pipeline:
    def __init__(
        self,
        scorer: VersionScorer,
        history: History,
        silence_s: float,
        now: float,
        on_changes: Callable[[Changes], None],
        on_event: Callable[[Event], None],
    ) -> None:
        """Times here are on a clock that never steps; only samples and events carry the time of day."""
        self.history, self._on_changes, self._on_event = history, on_changes, on_event
        self._codes = history.sources()
        self._names = {code: name for name, code in self._codes.items()}
        self.resends = Resends(history, self.code_of)
        self.health = Health(len(scorer.version.features))
        self.silent: set[int] = set()
        self._alarms = Alarms()
        self._slots = np.zeros(MAX_SOURCES, np.intp)
        self._free = [code for code in range(MAX_SOURCES - 1, -1, -1) if code not in self._names]
        self._unexamined: list[Samples] = []
        self._unexamined_bytes = 0
        self._silence_s, self.ticked_at, self._reclaimed = silence_s, now, now
        self._heard = np.full(MAX_SOURCES, np.inf)
        self._heard[list(self._names)] = now
        self._use(scorer)

    def swap(self, scorer: VersionScorer) -> None:
        self.checkpoint()  # The alarm rule may change with the version, and a replay must not cross that.
        self._examine()
        self._use(scorer)

    def decide(
        self, X: NDArray[Any], t: Floats, codes: Codes, receipts: Sequence[int] | None = ()
    ) -> Samples:
        """Score and record; once the senders have their answers, call `follow`. Resends have no `receipts`."""
        score, level, detected = self._scorer(X, codes, self._slots)
        samples = Samples(X, t, score, codes, level, detected)
        if receipts is not None:
            self.history.append(samples, self.version.number, receipts)
        return samples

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
        """Rebuild the alarms' state, and report the changes from position `settled` on, which were not stored."""
        history = self.history
        settled = max(settled, history.tail)
        for start, stop in ((history.tail, settled), (settled, history.head)):
            if start == settled:
                self._alarms.set_open({self.code_of(source) for source in open_sources})
            for first in range(start, stop, _REPLAY_ROWS):
                through = min(first + _REPLAY_ROWS, stop)
                _, samples, versions = history.take(np.arange(first, through))
                if (found := self._advance(samples)) and first >= settled:
                    self._report(found, samples, through, [int(versions[row]) for row, _ in found])
        self.checkpoint()

    def tick(self, now: float, wall: float) -> None:
        """Do what is due however quiet the feeds are."""
        self.ticked_at = now
        self._examine()
        if error := self._scorer.failure:
            self._scorer.failure = None
            self._on_event({"kind": "density_failed", "t": wall, "message": f"Samples are unjudged. {error}"})
        overdue = set(np.flatnonzero(now - self._heard > self._silence_s).tolist())
        for code in self.silent - overdue:
            self._tell("resumed", code, wall, "is sending again.")
        self.silent &= overdue
        for code in overdue - self.silent:
            quiet_s = now - self._heard[code]
            if quiet_s > _SILENT_PERIODS * (self.version.deployment(self._names[code]).period_s or 0):
                self.silent.add(code)
                self._tell("silent", code, wall, f"has sent nothing for {quiet_s:.0f} s.")
        if not self._free and now - self._reclaimed > _RECLAIM_EVERY_S:
            self._reclaim()

    def code_of(self, source: str) -> int:
        if source not in self._codes:
            if not self._free:
                raise StreamdetError(
                    f"The server already follows {MAX_SOURCES} sources, which is its limit. A place comes free "
                    "when a source's samples have left the history. Split larger fleets over several servers.",
                    "too_many_sources",
                )
            code = self._codes[source] = self._free.pop()
            self._names[code] = source
            self.history.name_source(code, source)
            [self._slots[code]] = self._scorer.slots([source])
        return self._codes[source]

    def _use(self, scorer: VersionScorer) -> None:
        self._slots[list(self._names)] = scorer.slots(self._names.values())
        self._scorer, self.version = scorer, scorer.version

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
        X, t, codes, levels = (
            np.concatenate([getattr(b, name) for b in batches]) for name in ("X", "t", "code", "level")
        )
        self._heard[codes[np.append(codes[1:] != codes[:-1], True)]] = self.ticked_at
        scorer = self._scorer
        if (
            levels.min() < 0
            and not (scorer.failure or len(scorer.codes))
            and (np.abs(X[levels < 0]) < _ORDINARY).all(axis=1).any()
        ):
            density = self.version.deployments[None].calibration.density
            scorer.failure = StreamdetError(
                f'The density "{density}" gave no finite score for finite values.'
            )
        for onset in self.health.examine(X, t, codes, scorer.limits, self._slots):
            features = [self.version.features[feature] for feature in onset.features]
            named = ", ".join(f'"{name}"' for name in features[:5]) + " and more" * (len(features) > 5)
            what = f"has trouble: {'each of ' * (len(features) > 1)}{named} {MEANING[onset.kind]}."
            self._tell(onset.kind, onset.code, onset.t, what, features)

    def _tell(
        self, kind: EventKind, code: int, t: float, what: str, features: list[str] | None = None
    ) -> None:
        source = self._names[code]
        who = f'Source "{source}"' if source else "The feed"
        event = Event(kind=kind, t=t, source=source, message=f"{who} {what}")
        self._on_event({**event, "feature": features[0], "features": features} if features else event)

    def _reclaim(self) -> None:
        self._reclaimed = self.ticked_at
        present = set(np.unique(self.history.column("code", self.history.tail, self.history.head)).tolist())
        for code in [code for code in self._names if code not in present and not self._alarms.is_open(code)]:
            del self._codes[self._names.pop(code)]
            self.history.forget_source(code)
            self.health.forget(code)
            self._alarms.forget(code)
            self.silent.discard(code)
            self._heard[code] = np.inf
            self._free.append(code)
        self.resends.forget()
