"""A source's judged samples, wherever they are kept: in the history's ring, or thinned in the archive."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamdet.densities.contract import Mask
from streamdet.labels.matching import one_pass
from streamdet.model.events import Alarm
from streamdet.stream.archive import Kept, records, stands_for
from streamdet.stream.history import History, Positions


class Archive(Protocol):
    def between(self, source: str, start: float, end: float) -> Kept: ...

    def around(self, alarm: int) -> Kept: ...

    def oldest(self, source: str | None) -> float | None: ...


@dataclass(frozen=True)
class Interval:
    kept: Kept
    sent: int  # About how many samples they stand for.
    repeated: int  # Others that had the same times.


@dataclass(frozen=True)
class Past:
    history: History
    archive: Archive

    def interval(self, source: str, start: float, end: float) -> Interval:
        """The samples with start <= t <= end."""
        times = self.history.values("t", feed := self.history.feed(source))
        new = records(self.history, feed[(times >= start) & (times <= end)])
        in_ring = len(new) and new["position"][0] > feed[0]
        near = new[:0] if in_ring else self.archive.between(source, start, end)
        before = new["position"][0] if len(new) else self.history.tail
        inside = np.flatnonzero((near["t"] >= start) & (near["t"] <= end) & (near["position"] < before))
        kept = np.concatenate([near[inside], new]) if len(inside) else new
        meant = one_pass(kept["t"])
        old, sent = inside[meant[: len(inside)]], int(np.count_nonzero(meant[len(inside) :]))
        if len(old):
            until = min(end, new["t"][0]) if sent else end
            sent += stands_for(near, slice(int(old[0]), int(old[-1]) + 1), start, until)
        return Interval(kept if meant.all() else kept[meant], sent, int(np.count_nonzero(~meant)))

    def around(self, raised: Alarm, count: int) -> Kept:
        """Up to `count` samples on each side of a raise."""
        position = raised["cursor"] - 1
        if position < self.history.tail:
            kept = self.archive.around(raised["id"])
            at = int(kept["position"].searchsorted(position))
            return kept[max(at - count, 0) : at + count + 1]
        at = int((feed := self.history.feed(raised["source"])).searchsorted(position))
        return records(self.history, feed[max(at - count, 0) : at + count + 1])

    def detections(self, raised: Alarm, cleared: Alarm | None) -> Kept:
        """The detections of an alarm, so far."""
        history, first = self.history, raised["cursor"] - 1
        start, stop = max(first, history.tail), cleared["cursor"] if cleared else history.head
        own = history.column("code", start, stop) == history.sources().get(raised["source"], -1)
        kept = records(history, start + np.flatnonzero(own & history.column("detected", start, stop)))
        if first < start:
            thinned = self.archive.between(raised["source"], raised["t"], cleared["t"] if cleared else np.inf)
            both: Kept = np.concatenate([self.archive.around(raised["id"]), thinned])
            _, once = np.unique(both["position"], return_index=True)
            old: Kept = both[once]
            positions: Positions = old["position"]
            wanted: Mask = (positions >= first) & (positions < min(start, stop))
            wanted &= old["detected"]
            kept = np.concatenate([old[wanted], kept])
        return kept
