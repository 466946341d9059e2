"""Joins readings that come apart into samples, at whole multiples of a period.

Readings without times are joined by the clock. Those with times are joined by those times, however they are bunched
on the way: a sample is made once every feature has reached its time, or `wait_s` after any feature has passed it.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from streamdet.bridges.payloads import Reading
from streamdet.stream.hold import Hold
from streamdet.text import duration

_ROUNDING_S = 1e-6
_BUNCHED_S = 3600.0  # For how much longer values are kept for readings that may be on their way.


@dataclass(slots=True)
class _Source:
    hold: Hold
    newest_of: list[float]  # Each feature's newest time.
    newest: float = -math.inf
    heard_at: float = 0.0  # When the newest came. This and the times in `passed` are on our own clock.
    timed: bool = False
    step: int | None = None  # The next sample's time, in periods.
    held: float = -math.inf  # The newest time in `hold`.
    waiting: list[tuple[float, int, Reading]] = field(default_factory=list)  # A heap.
    passed: deque[tuple[float, int]] = field(default_factory=deque)  # When each step was first reached.
    doubted: set[tuple[int, ...]] = field(default_factory=set)


class Joiner:
    """`wall` is the time of day, and `now` is on a clock that never steps."""

    def __init__(
        self, features: int, period_s: float, hold_s: float, wait_s: float, reject: Callable[[str], None]
    ) -> None:
        self._columns = tuple(range(features))
        self._period_s, self._hold_s, self._wait_s = period_s, hold_s, wait_s
        self._reject, self._order = reject, count()
        self._sources: dict[str, _Source] = {}

    def add(self, reading: Reading, wall: float, now: float) -> list[Reading]:
        """Return the samples that it completes."""
        name, t, samples = reading.source, round(wall if reading.t is None else reading.t, 6), []
        own = self._sources.get(name)
        if own and self._is_wild(own, reading, t - max(wall, own.newest + now - own.heard_at)):
            return []
        if own and own.step is not None and self._step_of(t) < own.step:
            before = max(own.newest_of[column] for column in reading.columns)
            if t > before:
                self._reject(
                    f'A reading of "{name}" came after the sample for its time was made. '
                    "Check that its tags share one clock, or raise `wait_s`."
                )
            # Its clock was set back, or the broker is sending again what it had saved.
            if t < before or before < t < own.newest - self._hold_s:
                samples, own = self._finish(name), None
        if own is None:
            d = len(self._columns)
            own = self._sources[name] = _Source(Hold(d, self._hold_s), [-math.inf] * d)
        heapq.heappush(own.waiting, (t, next(self._order), reading))
        own.timed |= reading.t is not None
        for column in reading.columns:
            own.newest_of[column] = max(own.newest_of[column], t)
        if t > own.newest:
            if own.timed and (not own.passed or self._step_of(t) > own.passed[-1][1]):
                own.passed.append((now, self._step_of(t)))
            own.newest, own.heard_at = t, now
        if own.timed and (reached := min(own.newest_of)) > -math.inf:
            samples += self._before(self._step_of(reached + 2 * _ROUNDING_S), name, own)
        return samples

    def due(self, wall: float, now: float) -> list[Reading]:
        """A source with no value left to hold is dropped, and is silent until its next reading."""
        samples = []
        for name, own in list(self._sources.items()):
            last, quiet_s = self._step_of(own.newest), now - own.heard_at - self._wait_s
            if not own.timed:
                samples += self._before(self._step_of(wall), name, own)
            elif quiet_s >= max(last * self._period_s - own.newest, 0):
                samples += self._before(last + 1, name, own)
            while own.passed and now - own.passed[0][0] >= self._wait_s:
                samples += self._before(own.passed.popleft()[1], name, own)
            if quiet_s > self._hold_s + self._period_s + _BUNCHED_S * own.timed:
                samples += self._finish(name)
        return samples

    def finish(self) -> list[Reading]:
        """The samples of all readings that wait."""
        return [sample for name in list(self._sources) for sample in self._finish(name)]

    def _finish(self, name: str) -> list[Reading]:
        own = self._sources.pop(name)
        return self._before(self._step_of(own.newest) + 1, name, own)

    def _is_wild(self, own: _Source, reading: Reading, ahead_s: float) -> bool:
        """One time far in the future is a glitch. A second for the same tag shows that the clock was set."""
        if ahead_s <= self._hold_s + self._period_s or reading.columns in own.doubted:
            own.doubted.discard(reading.columns)
            return False
        own.doubted.add(reading.columns)
        self._reject(
            f'A reading of "{reading.source}" is {duration(ahead_s)} in the future. Check its clock.'
        )
        return True

    def _before(self, stop: int, name: str, own: _Source) -> list[Reading]:
        samples, waiting = [], own.waiting
        step = self._step_of(waiting[0][0]) if own.step is None else own.step
        while step < stop:
            while waiting and self._step_of(waiting[0][0]) <= step:
                t, _, reading = heapq.heappop(waiting)
                own.hold.take(reading.columns, reading.values, t)
                own.held = max(own.held, t)
            if (at := round(step * self._period_s, 6)) - own.held <= self._hold_s + _ROUNDING_S:
                [x] = own.hold.fill(np.full((1, len(self._columns)), np.nan), np.array([at])).tolist()
                samples.append(Reading(name, at, self._columns, x))
                own.step = step = step + 1
            else:
                own.step = step = min(stop, self._step_of(waiting[0][0])) if waiting else stop
        return samples

    def _step_of(self, t: float) -> int:
        """The first at or after `t`."""
        return math.ceil((t - _ROUNDING_S / 2) / self._period_s)
