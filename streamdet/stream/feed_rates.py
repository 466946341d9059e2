"""What the newest decisions say of a source, with no labels: whether its feed is where the calibration expects it.

Real faults raise the share of detections too, but they hardly move the scores below the threshold. So besides
that share, those scores are held against where they would be if drift had spoilt the P_FA, or the P_D.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.model.rows import indexes_by
from streamdet.model.version import AlarmThreshold, Deployment, Version
from streamdet.policy import Policy
from streamdet.stream.history import History, Positions

RECENT_ROWS = 10_000
_MOST_SEARCHED = 1 << 21
_QUANTILES = np.array([0.25, 0.85])
FeedState: TypeAlias = Literal["flooding", "quiet"]


class Expectation(NamedTuple):
    alarm: AlarmThreshold
    rate: float  # Of detections, with as many targets as the calibration had.
    lowest: Floats  # Limits on the `_QUANTILES` of the scores that are not detections.
    highest: Floats

    @classmethod
    def of(cls, deployment: Deployment, policy: Policy) -> Self:
        calibration, alarm = deployment.calibration, deployment.alarm
        counted = np.isfinite(calibration.held_out)
        scores, y = calibration.held_out[counted], calibration.labels[counted]
        rise = alarm.threshold - np.quantile(scores[~y], max(1 - policy.moved_pfa_ratio * alarm.pfa, 0.25))
        lowest, highest = np.full(2, -math.inf), _quantiles(scores + max(rise, 0), alarm.threshold)
        if alarm.pd and np.count_nonzero(y) >= policy.fewest_targets:
            fall = np.quantile(scores[y], 1 - policy.least_claim_share * alarm.pd) - alarm.threshold
            lowest = _quantiles(scores[~y] - max(fall, 0), alarm.threshold)
        return cls(alarm, float(np.where(y, alarm.pd or alarm.pfa, alarm.pfa).mean()), lowest, highest)

    def judge(self, scores: Floats, policy: Policy) -> FeedState | None:
        """One long fault can fill the newest few samples, so those are judged only by what did not alarm."""
        threshold, pfa, by_chance = self.alarm.threshold, self.alarm.pfa, -math.log(policy.chance)
        for recent, usual in ((scores, self.rate), (scores[-2 * policy.fewest_judged_samples :], 1.0)):
            hits, below = np.count_nonzero(recent > threshold), _quantiles(recent, threshold)
            if (
                hits
                > policy.flood_ratio * len(recent) * (pfa if below[-1] > self.highest[-1] else usual)
                + by_chance
            ):
                return "flooding"
            if (
                hits < policy.quiet_pfa_ratio * len(recent) * pfa - math.sqrt(by_chance)
                or (below < self.lowest).any()
            ):
                return "quiet"
        return None


def _quantiles(scores: Floats, threshold: float) -> Floats:
    ranks = (_QUANTILES * np.count_nonzero(scores <= threshold)).astype(int)
    return np.asarray(np.partition(scores, ranks)[ranks])


def current_feeds(history: History, version: Version, source: str | None = None) -> dict[str, Positions]:
    """Each source's newest judged samples, of those that were decided by the calibration that serves it now."""
    names = {code: name for name, code in history.sources().items()}
    stop = history.head
    start = max(history.tail, stop - (_MOST_SEARCHED if len(names) > 1 else RECENT_ROWS))
    judged = start + np.flatnonzero(history.column("level", start, stop) >= 0)
    feeds = {}
    for code, members in indexes_by(history.values("code", judged)):
        if code in names and source in (None, name := names[code]):
            since = version.made(name)
            feeds[name] = judged[members[history.values("version", judged[members]).searchsorted(since) :]]
    return feeds


def newest_shares(sources: Collection[NDArray[Any]], most: int = RECENT_ROWS) -> Sequence[NDArray[Any]]:
    """The same share of each source's newest entries, so that the order in which sources came does not matter."""
    share = min(most / max(sum(map(len, sources)), 1), 1.0)
    return [own[len(own) - round(share * len(own)) :] for own in sources]
