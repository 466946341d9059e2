"""What the console knows of the detector. Monitors, open alarms and all other views each have their own share."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from streamdet.folder.layout import Folder
from streamdet.model.browsing import AlarmFilter, FoundAlarms, SignIn
from streamdet.model.limits import MAX_SOURCES
from streamdet.model.replies import SourceStatus, Status
from streamdet.web.attention import Attention
from streamdet.web.finding import Finder, finder_of, in_order
from streamdet.web.sharing import Line, Shared
from streamdet.wire import control as ops

_LAG_S = 5.0
_UNJUDGED = 100  # With this many unjudged samples in a row for each source, the detector is blind.
_OPEN_LISTED = 25


def trouble_of(status: Status, newest_scores: Callable[[int], list[float]]) -> str | None:
    """Why the detector is not scoring."""
    lag_s = status["loop_lag_s"]
    if lag_s is None:
        return "The scoring loop is not running."
    if lag_s > _LAG_S:
        return f"The scoring loop has been stalled for {lag_s:.0f} s."
    if rejecting := status["rejecting"]:
        return rejecting
    for most in (1, min(_UNJUDGED * max(status["source_count"], 1), 10_000)):
        scores = newest_scores(most)
        if not scores or not all(map(math.isnan, scores)):
            return None
    return f"None of the newest {len(scores):,} samples could be judged: values are missing, or the density fails."


@dataclass
class Fleet:
    """One reading of all sources, with what is worked out from it once for all viewers."""

    status: Status
    trouble: str | None

    @cached_property
    def sources(self) -> list[SourceStatus]:
        """The unnamed source is left out if it has only the rows that were calibrated on."""
        listed = self.status["sources"]
        return [own for own in listed if own["source"] or own["newest"] or own["health"] or own["open_alarm"]]

    @cached_property
    def by_name(self) -> list[SourceStatus]:
        return sorted(self.sources, key=lambda own: in_order(own["source"]))

    @cached_property
    def attention(self) -> Attention:
        return Attention.of(self.status)

    @cached_property
    def finder(self) -> Finder:
        return finder_of(frozenset(own["source"] for own in self.sources))


class Readings:
    def __init__(self, folder: Folder) -> None:
        self.folder, self._line = folder, Line(folder)
        self._fleet = Shared(self._line.lock, share=0.02, oldest_s=10)
        self._urgent = Shared(self._line.lock, share=0.005, oldest_s=3)
        self._others = Shared(self._line.lock, share=0.01, oldest_s=30)

    def fleet(self) -> tuple[Fleet, float]:
        """Each reading comes with its age in seconds."""
        return self._fleet.get(None, self._read_fleet)

    def open_alarms(self) -> tuple[FoundAlarms, float]:
        return self._ask(self._urgent, ops.FindAlarms(AlarmFilter(open=True), _OPEN_LISTED))

    def sign_ins(self) -> list[SignIn]:
        listed = self._ask(self._urgent, ops.ListSignIns())[0]["sign_ins"]
        return [own for own in listed if own["expires"] > time.time()]

    def ask[Reply](self, request: ops.Request[Reply]) -> tuple[Reply, float]:
        return self._ask(self._others, request)

    def forget(self) -> None:
        for shared in (self._fleet, self._urgent, self._others):
            shared.forget()

    def _ask[Reply](self, shared: Shared, request: ops.Request[Reply]) -> tuple[Reply, float]:
        return shared.get(ops.encode(request), lambda: self._line.call(request))

    def _read_fleet(self) -> Fleet:
        status = self._line.call(ops.Status(None, 2 * MAX_SOURCES))
        return Fleet(
            status, trouble_of(status, lambda most: self._line.call(ops.Recent(None, most))["score"])
        )
