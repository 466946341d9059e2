"""The rule that turns detections into alarms.

An alarm is raised when `confirm` of a source's last `window` samples are detections, and cleared by `clear`
quiet samples in a row, which also empty the window. Unjudged samples and silence count as neither.
"""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from streamdet.densities.contract import Mask
from streamdet.model.settings import AlarmSettings
from streamdet.stream.history import BLANK, Codes, Levels
from streamdet.stream.pieces import run_edges


class Track:
    """One source's state. Its cost follows the detections, not the samples."""

    __slots__ = ("hits", "open", "seen")

    def __init__(self, open: bool = False) -> None:
        self.open = open
        self.seen = 0
        self.hits = deque([-1] if open else [])  # Which of the `seen` samples were the last detections.

    def advance(self, detections: Iterable[int], n: int, rule: AlarmSettings) -> list[tuple[int, bool]]:
        """Take `n` samples with detections at those indexes; return (index, raised) for each change."""
        changes = []
        hits, seen, is_open, confirm, clear = self.hits, self.seen, self.open, rule.confirm, rule.clear
        last = hits[-1] - seen if is_open else 0
        for index in (*detections, n):
            if is_open:
                if index - last <= clear or index == 0:
                    last = index if index < n else last
                    continue
                changes.append((max(last + clear, 0), False))
                is_open = False
                hits.clear()
            if index < n:
                hits.append(seen + index)
                while len(hits) > confirm:
                    hits.popleft()
                if len(hits) == confirm and hits[-1] - hits[0] < rule.window:
                    changes.append((index, True))
                    is_open, last = True, index
        if is_open:
            hits[-1] = seen + last
        self.seen, self.open = seen + n, is_open
        return changes

    def idle(self, rule: AlarmSettings) -> bool:
        """Whether a new track would behave the same."""
        return not self.open and (not self.hits or self.seen - self.hits[-1] >= rule.window)


class Alarms:
    """The tracks of all sources that are not idle."""

    def __init__(self) -> None:
        self._tracks: dict[int, Track] = {}
        self._tracked = np.zeros(BLANK + 1, bool)

    def is_open(self, code: int) -> bool:
        return code in self._tracks and self._tracks[code].open

    def forget(self, code: int) -> None:
        self._tracks.pop(code, None)
        self._tracked[code] = False

    def set_open(self, codes: set[int]) -> None:
        """Make these the sources with an open alarm, keeping what is known of the others."""
        for code in codes | set(self._tracks):
            if code not in self._tracks or self._tracks[code].open != (code in codes):
                self._tracks[code] = Track(open=code in codes)
                self._tracked[code] = True

    def advance(
        self, codes: Codes, levels: Levels, detected: Mask, rule: AlarmSettings
    ) -> list[tuple[int, bool]]:
        """Return (row, raised) for each change, in row order."""
        if np.count_nonzero(detected):
            self._tracked[codes[detected]] = True
        elif not self._tracks:
            return []
        rows = (self._tracked.take(codes) & (levels >= 0)).nonzero()[0]
        if not len(rows):
            return []
        # From here on, each source's rows are together, and a *place* is an index into them all.
        rows = rows.take(codes.take(rows).argsort(kind="stable"))
        edges, hits = run_edges(codes.take(rows)), detected.take(rows).nonzero()[0]
        sources, hits_before = codes[rows[edges[:-1]]].tolist(), hits.searchsorted(edges)
        indexes = (hits - edges[:-1].repeat(np.diff(hits_before))).tolist()  # Among its own source's rows.
        places, raises = [], []
        for code, (start, stop), (first, last) in zip(
            sources, pairwise(edges.tolist()), pairwise(hits_before.tolist()), strict=True
        ):
            track = self._tracks.get(code) or self._tracks.setdefault(code, Track())
            for index, raised in track.advance(indexes[first:last], stop - start, rule):
                places.append(start + index)
                raises.append(raised)
            if track.idle(rule):
                self.forget(code)
        return sorted(zip(rows[places].tolist(), raises, strict=True)) if places else []
