"""What the labels and the feed say of how the detector is really doing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Rate
from streamdet.densities.contract import Mask
from streamdet.labels.buffer import Buffer
from streamdet.model.replies import LiveLevel
from streamdet.model.rows import indexes_by
from streamdet.stream.history import Levels

RECENT_ROWS = 10_000  # Of each class, and of the feed.


@dataclass(frozen=True)
class Labelled:
    """One source's rows in the buffer: their counts, and the newest that were served and fairly labelled."""

    counts: NDArray[np.int64]  # Shape (2, 2): set aside or fair, by non-target or target.
    position: NDArray[np.int64]
    y: Mask
    level: Levels

    @classmethod
    def by_source(cls, buffers: Iterable[Buffer], levels_since: int) -> dict[str, Self]:
        found = {}
        for buffer in buffers:
            served = buffer.fair & (buffer.index["version"] >= levels_since)
            queues = 2 * buffer.fair.view(np.int8) + buffer.y
            for code, members in indexes_by(buffer.source):
                rows = members[served[members]]
                counts = np.bincount(queues[members], minlength=4).reshape(2, 2)
                position, level = buffer.index["position"][rows], buffer.index["level"][rows]
                found[buffer.source_names[code]] = cls(counts, position, buffer.y[rows], level)
        return found

    def false_alarms(self, level: int) -> tuple[int, int]:
        """How many of the newest non-targets were above that level, of how many."""
        levels = self.level[~self.y][-RECENT_ROWS:]
        return int(np.count_nonzero(levels > level)), len(levels)


def achieved(sources: list[Labelled], calibration: Calibration, feed: Levels) -> list[LiveLevel]:
    """For each level, the rates on labelled samples, and that of the whole `feed` beside what is expected."""
    position, y, level = (
        np.concatenate([np.empty(0, kind), *(getattr(source, name) for source in sources)])
        for name, kind in (("position", np.int64), ("y", bool), ("level", np.int8))
    )
    code = np.arange(len(sources)).repeat([len(source.y) for source in sources])
    order = position.argsort(kind="stable")
    classes = order[~y[order]][-RECENT_ROWS:], order[y[order]][-RECENT_ROWS:]
    # The best guess at the feed's share of targets is that of its labelled samples, or else the calibration's.
    share = float(y[order[-RECENT_ROWS:]].mean()) if len(y) else float(calibration.labels.mean())
    feed = feed[feed >= 0]
    figures: list[LiveLevel] = []
    for step, asked in enumerate(calibration.levels):
        pfa, pd = (Rate.of(level[rows] > step, level[rows], code[rows]) for rows in classes)
        figures.append(
            {
                "pfa": asked.pfa,
                "achieved_pfa": pfa.value,
                "achieved_pfa_interval": list(pfa.interval) if pfa.total else None,
                "nontargets": pfa.total,
                "achieved_pd": pd.value,
                "achieved_pd_interval": list(pd.interval) if pd.total else None,
                "targets": pd.total,
                "feed_rate": float(np.mean(feed > step)) if len(feed) else None,
                "expected_rate": (1 - share) * asked.pfa + share * (asked.pd or asked.pfa),
            }
        )
    return figures
