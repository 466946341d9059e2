"""Joins readings that come apart into samples, at whole multiples of a period.

Each source has its own clock: the time of its newest reading, plus the time since that came. A sample is made once
that clock has passed it. So a backlog of readings with their own times gives the samples that it would have given live.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamdet.bridges.payloads import Reading
from streamdet.stream.hold import Hold


@dataclass(slots=True)
class _Source:
    hold: Hold
    step: int  # The next sample's time, in periods.
    newest: float
    due_from: float  # When its clock was at `newest`, on ours.


class Joiner:
    def __init__(self, features: int, period_s: float, hold_s: float) -> None:
        self._columns, self._period_s, self._hold_s = tuple(range(features)), period_s, hold_s
        self._sources: dict[str, _Source] = {}

    def add(self, reading: Reading, wall: float, now: float) -> list[Reading]:
        """The samples that it shows to be complete. `now` is on a clock that never steps."""
        t = round(wall if reading.t is None else reading.t, 6)
        if not (own := self._sources.get(reading.source)):
            hold = Hold(len(self._columns), self._hold_s)
            own = self._sources[reading.source] = _Source(hold, self._step_of(t), -math.inf, now)
        samples = []
        if t > own.newest:
            samples = self._before(t, reading.source, own)
            # Other readings with this very time may still be on their way.
            own.newest, own.due_from = t, now if reading.t is None else now + self._period_s / 2
        own.hold.take(reading.columns, reading.values, t)
        return samples

    def due(self, now: float) -> list[Reading]:
        """A source with no value left to hold is dropped, and is silent until its next reading."""
        samples = []
        for name, own in list(self._sources.items()):
            samples += self._before(own.newest + now - own.due_from, name, own)
            if now - own.due_from > self._hold_s + self._period_s:
                del self._sources[name]
        return samples

    def pause(self, seconds: float) -> None:
        """For a time in which no reading could come."""
        for own in self._sources.values():
            own.due_from += seconds

    def _before(self, t: float, name: str, own: _Source) -> list[Reading]:
        first, own.step = own.step, max(own.step, self._step_of(t))
        if first == own.step:
            return []
        last = min(own.step, self._step_of(own.newest + self._hold_s + 1e-5))
        times = [round(step * self._period_s, 6) for step in range(first, last)]
        X = own.hold.fill(np.full((len(times), len(self._columns)), np.nan), np.array(times))
        return [Reading(name, at, self._columns, x) for at, x in zip(times, X.tolist(), strict=True)]

    def _step_of(self, t: float) -> int:
        """The first at or after `t`."""
        return math.ceil((t - 1e-6) / self._period_s)
