"""What the labels say of how the detector is really doing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Rate
from streamdet.labels.buffer import Buffer
from streamdet.labels.stored import INDEX, Index
from streamdet.model.figures import verdict
from streamdet.model.replies import LiveLevel
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.policy import Policy
from streamdet.stream.feed_rates import RECENT_ROWS, newest_shares
from streamdet.stream.history import Levels


@dataclass(frozen=True)
class Labelled:
    """One source's rows in the buffer: their counts, and those that were served and fairly labelled."""

    counts: NDArray[np.int64]  # Shape (2, 2): set aside or fair, by non-target or target.
    nontargets: Index
    targets: Index
    received: float | None  # When the newest of their labels came.
    kinds: list[str] | None  # Of the newest targets, if they have names.

    @classmethod
    def by_source(cls, buffers: Iterable[Buffer], version: Version, policy: Policy) -> dict[str, Self]:
        found, step = {}, version.alarm_step
        for buffer in buffers:
            served = buffer.fair & (buffer.index["version"] >= version.levels_since)
            queues = 2 * buffer.fair.view(np.int8) + buffer.y
            for code, members in indexes_by(buffer.source):
                rows = members[served[members]]
                index, y = buffer.index.take(rows), buffer.y[rows]
                current = index["version"] >= _since_last_cure(index[~y], step, version.pfa[step], policy)
                counts = np.bincount(queues[members], minlength=4).reshape(2, 2)
                received = buffer.received(rows) if len(rows) else None
                newest = buffer.classes and buffer.classes[rows[y & current][-policy.newest_targets :]]
                kinds = newest.names().tolist() if newest else None
                found[buffer.source_names[code]] = cls(
                    counts, index[~y & current], index[y & current], received, kinds
                )
        return found

    def rate(self, step: int, target: bool, most: int = RECENT_ROWS) -> Rate:
        """How many of the newest of a class were above that level, taken as independent."""
        levels = (self.targets if target else self.nontargets)["level"][-most:]
        return Rate(int(np.count_nonzero(levels > step)), len(levels), len(levels))


def _since_last_cure(nontargets: Index, step: int, pfa: float, policy: Policy) -> int:
    """The first version after a flood, if enough has been labelled since to show that it is over; or else 0."""
    if not len(nontargets):
        return 0
    versions, which = np.unique(nontargets["version"][-RECENT_ROWS:], return_inverse=True)
    expected, hits = pfa * np.bincount(which), np.bincount(which, nontargets["level"][-RECENT_ROWS:] > step)
    for flood in np.flatnonzero(hits > policy.flood_ratio * expected - np.log(policy.chance))[-1:].tolist():
        after = slice(flood + 1, None)
        if (
            hits[after].sum() <= policy.flood_ratio * expected[after].sum()
            and expected[after].sum() >= policy.cure_alarms
        ):
            return int(versions[flood + 1])
    return 0


def achieved(
    sources: Sequence[Labelled], calibration: Calibration, feed: Levels, now: float
) -> list[LiveLevel]:
    """For each level, the rates on labelled samples, and that of the whole `feed` beside what is expected."""
    classes = []
    for indexes in ([own.nontargets for own in sources], [own.targets for own in sources]):
        shares = newest_shares(indexes)
        codes = np.arange(len(shares)).repeat(list(map(len, shares)))
        classes.append((np.frombuffer(b"".join([share.tobytes() for share in shares]), INDEX), codes))
    versions = np.concatenate([index["version"] for index, _ in classes])
    received = max((own.received for own in sources if own.received is not None), default=None)
    # The best guess at the feed's share of targets is that of its labelled samples, or else the calibration's.
    nontargets = sum(len(own.nontargets) for own in sources)
    targets = sum(len(own.targets) for own in sources)
    share = targets / (nontargets + targets) if nontargets + targets else float(calibration.labels.mean())
    figures: list[LiveLevel] = []
    for step, asked in enumerate(calibration.levels):
        pfa, pd = (Rate.of(index["level"] > step, index["level"], codes) for index, codes in classes)
        figures.append(
            {
                "pfa": asked.pfa,
                "extrapolated": asked.extrapolated,
                "achieved_pfa": pfa.value,
                "achieved_pfa_interval": list(pfa.interval) if pfa.total else None,
                "nontargets": pfa.total,
                "achieved_pd": pd.value,
                "achieved_pd_interval": list(pd.interval) if pd.total else None,
                "targets": pd.total,
                "versions": [int(versions.min()), int(versions.max())] if len(versions) else None,
                "age_s": None if received is None else max(now - received, 0.0),
                "verdict": verdict(asked.pfa, pfa.interval) if pfa.total else None,
                "feed_rate": float(np.mean(feed > step)) if len(feed) else None,
                "expected_rate": (1 - share) * asked.pfa + share * (asked.pd or asked.pfa),
            }
        )
    return figures
