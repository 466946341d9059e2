"""The operator of a backtest who gives only verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamdet.model.events import Alarm
from streamdet.model.rows import Rows
from streamdet.service.detector import Detector


@dataclass
class _Episode:
    raised: Alarm
    wrong: bool
    cleared: Alarm | None = None
    seen: int = 0  # The position up to which its detections are counted.
    lead: int = 0  # How many more of those were targets than non-targets.


class Reviewer:
    """Judges an alarm by what most of its detections were, and again as long as it goes on."""

    def __init__(self, rows: Rows, reviewed: float, wrong: float) -> None:
        """`rows` are the samples by position. `reviewed` and `wrong` are shares of the alarms, drawn at random."""
        self._rows, self._reviewed, self._wrong = rows, reviewed, wrong
        self._rng, self._waiting = np.random.default_rng(0), dict[int, _Episode]()
        self.verdicts = 0

    def see(self, alarms: Sequence[Alarm]) -> None:
        for alarm in alarms:
            if alarm["state"] == "raised" and self._rng.random() < self._reviewed:
                wrong = self._rng.random() < self._wrong
                self._waiting[alarm["id"]] = _Episode(alarm, wrong, seen=alarm["id"] - 1)
            elif alarm["state"] == "cleared" and alarm["id"] in self._waiting:
                self._waiting[alarm["id"]].cleared = alarm

    def judge(self, detector: Detector, due: int) -> None:
        """The truth is known of the samples before the position `due`."""
        rows, history, book = self._rows, detector.store.history, detector.labels
        for id, episode in list(self._waiting.items()):
            if id > due:
                break
            stop = min(due, episode.cleared["cursor"] if episode.cleared else due)
            own = np.arange(max(episode.seen, history.tail), stop)
            own = own[history.values("detected", own) & (rows.source[own] == rows.source[id - 1])]
            self.verdicts += episode.seen < id
            episode.seen, episode.lead = stop, episode.lead + int(2 * rows.y[own].sum()) - len(own)
            if len(own):
                book.add_verdict(episode.raised, episode.cleared, (episode.lead > 0) != episode.wrong)
            if episode.cleared and episode.cleared["cursor"] <= due:
                del self._waiting[id]
