"""The running detector: every sample is scored and recorded, then followed for alarms and sensor health."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.detector.alarms import Alarms
from streamdet.detector.episodes import Changes
from streamdet.detector.health import MEANING, Health
from streamdet.detector.history import MAX_SOURCES, Codes, History, Samples
from streamdet.detector.judge import Judge
from streamdet.detector.streams import Streams
from streamdet.errors import StreamdetError

Event = dict[str, Any]

_EXAMINE_BYTES = 1 << 21  # Health checks share their fixed cost over this much, or over one tick.
_EXAMINE_BATCHES = 1024
_SILENT_PERIODS = 5
_RECLAIM_EVERY_S = 10.0
_ORDINARY = 1e30  # A density may fairly overflow on values beyond this, which are reported as `outside`.
_REPLAY_ROWS = 16_384


class Detector:
    def __init__(self, judge: Judge, history: History, silence_s: float, now: float) -> None:
        """Times here are on a clock that never steps; only samples and events carry the time of day."""
        self.history, self.events = history, list[Event]()
        self.codes = history.sources()
        self.names = {code: name for name, code in self.codes.items()}
        self.streams = Streams(history, self._code_of)
        self.health = Health(len(judge.version.features))
        self.silent: set[int] = set()
        self._alarms = Alarms()
        self._free = sorted(set(range(MAX_SOURCES)) - set(self.names), reverse=True)
        self._unexamined: list[Samples] = []
        self._unexamined_bytes = 0
        self._silence_s, self.ticked_at, self._reclaimed = silence_s, now, now
        self._heard = np.full(MAX_SOURCES, np.inf)
        self._heard[list(self.names)] = now
        self.swap(judge)

    def swap(self, judge: Judge) -> None:
        if self._unexamined:
            self._examine()
        judge.assign(self.codes)
        self.judge, self.version = judge, judge.version

    def decide(self, X: NDArray[Any], t: Floats, codes: Codes, receipts: Sequence[int] = ()) -> Samples:
        """Score and record. Then, once the senders have their answers, call `follow`."""
        samples = self.judge(X, t, codes)
        self.history.append(samples, self.version.number, receipts)
        return samples

    def follow(self, samples: Samples) -> Changes | None:
        self._unexamined.append(samples)
        self._unexamined_bytes += samples.X.nbytes
        if self._unexamined_bytes >= _EXAMINE_BYTES or len(self._unexamined) >= _EXAMINE_BATCHES:
            self._examine()
        found = self._alarms.advance(
            samples.code, samples.level, samples.detected, self.version.method.alarms
        )
        if not found:
            return None
        return self._changes(found, samples, self.history.head, [self.version.number] * len(found))

    def checkpoint(self) -> Changes:
        """No changes, but word that there are none before the history's head."""
        return self._changes([], self.history.take(np.empty(0, np.int64))[1], self.history.head, [])

    def replay(self, settled: int, open_sources: Collection[str]) -> list[Changes]:
        """Rebuild the alarms' state, and return the changes from position `settled` on, which were not stored."""
        history, rule, lost = self.history, self.version.method.alarms, []
        settled = max(settled, history.tail)
        for start, stop in ((history.tail, settled), (settled, history.head)):
            if start == settled:
                self._alarms.set_open({self._code_of(source) for source in open_sources})
            for first in range(start, stop, _REPLAY_ROWS):
                through = min(first + _REPLAY_ROWS, stop)
                _, samples, versions = history.take(np.arange(first, through))
                found = self._alarms.advance(samples.code, samples.level, samples.detected, rule)
                if found and first >= settled:
                    lost.append(
                        self._changes(found, samples, through, [int(versions[row]) for row, _ in found])
                    )
        return lost

    def tick(self, now: float, wall: float) -> None:
        """Do what is due however quiet the feeds are."""
        self.ticked_at = now
        if self._unexamined:
            self._examine()
        if error := self.judge.failure:
            self.judge.failure = None
            self.events.append(
                {"kind": "density_failed", "t": wall, "message": f"Samples are unjudged. {error}"}
            )
        overdue = set(np.flatnonzero(now - self._heard > self._silence_s).tolist())
        for code in self.silent - overdue:
            self._tell("resumed", code, wall, "is sending again.")
        self.silent &= overdue
        for code in overdue - self.silent:
            quiet_s = now - self._heard[code]
            if quiet_s > _SILENT_PERIODS * (self.version.setup(self.names[code]).period_s or 0):
                self.silent.add(code)
                self._tell("silent", code, wall, f"has sent nothing for {quiet_s:.0f} s.")
        if not self._free and now - self._reclaimed > _RECLAIM_EVERY_S:
            self._reclaim()

    def _changes(
        self, found: list[tuple[int, bool]], samples: Samples, through: int, by: list[int]
    ) -> Changes:
        """`samples` are those just before position `through`."""
        rows = np.array([row for row, _ in found], np.int64)
        changed = Samples._make(column[rows] for column in samples)
        positions, raised = (rows + (through - len(samples.t))).tolist(), [raised for _, raised in found]
        sources = [self.names[code] for code in changed.code.tolist()]
        return Changes(through, self.version, positions, raised, sources, changed, by)

    def _examine(self) -> None:
        batches, self._unexamined, self._unexamined_bytes = self._unexamined, [], 0
        X, t, codes, levels = (
            np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("X", "t", "code", "level")
        )
        self._heard[codes[np.append(codes[1:] != codes[:-1], True)]] = self.ticked_at
        if (
            levels.min() < 0
            and not self.judge.failure
            and (np.abs(X[levels < 0]) < _ORDINARY).all(axis=1).any()
        ):
            density = self.version.setups[None].calibration.density
            self.judge.failure = StreamdetError(
                f'The density "{density}" gave no finite score for finite values.'
            )
        for onset in self.health.examine(X, t, codes, self.judge.normals, self.judge.slots):
            features = [self.version.features[feature] for feature in onset.features]
            named = ", ".join(f'"{name}"' for name in features[:5]) + (
                " and more" if len(features) > 5 else ""
            )
            which = f"each of {named}" if len(features) > 1 else named
            self._tell(onset.kind, onset.code, onset.t, f"has trouble: {which} {MEANING[onset.kind]}.")
            self.events[-1] |= {"feature": features[0], "features": features}

    def _tell(self, kind: str, code: int, t: float, what: str) -> None:
        source = self.names[code]
        who = f'Source "{source}"' if source else "The feed"
        self.events.append({"kind": kind, "t": t, "source": source, "message": f"{who} {what}"})

    def _code_of(self, source: str) -> int:
        if source not in self.codes:
            if not self._free:
                raise StreamdetError(
                    f"The server already follows {MAX_SOURCES} sources, which is its limit. A place comes free "
                    "when a source's samples have left the history. Split larger fleets over several servers.",
                    "too_many_sources",
                )
            code = self.codes[source] = self._free.pop()
            self.names[code] = source
            self.history.name_source(code, source)
            self.judge.assign({source: code})
        return self.codes[source]

    def _reclaim(self) -> None:
        self._reclaimed = self.ticked_at
        present = set(np.unique(self.history.column("code", self.history.tail, self.history.head)).tolist())
        for code in [code for code in self.names if code not in present and not self._alarms.is_open(code)]:
            del self.codes[self.names.pop(code)]
            self.history.forget_source(code)
            self.health.forget(code)
            self._alarms.forget(code)
            self.silent.discard(code)
            self._heard[code] = np.inf
            self._free.append(code)
        self.streams.forget()
