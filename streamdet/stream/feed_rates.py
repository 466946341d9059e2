"""What the newest decisions say of a source, with no labels: whether its feed is where the calibration expects it.

Real faults raise the share of detections too, but they hardly move the scores below the threshold. So besides
that share, those scores are held against where they would be if drift had spoilt the P_FA, or the P_D.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.rates import effective_size
from streamdet.densities.contract import Floats
from streamdet.model.deployment import AlarmThreshold, Deployment
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.policy import Policy
from streamdet.stream.history import History, Positions

RECENT_ROWS = 10_000
_MOST_SEARCHED = 1 << 21
_QUANTILES = np.array([0.05, 0.25, 0.5, 0.85])
# The quantiles that show where the scores are. The other two show their spread, which no target touches.
_LEVEL = [1, 3]
type FeedState = Literal["flooding", "quiet"]


class Feed(NamedTuple):
    """A source's newest judged samples, as decided before and by the calibration that serves it now."""

    earlier: Positions
    current: Positions


class Expectation(NamedTuple):
    alarm: AlarmThreshold
    rate: float
    lowest: Floats  # Limits on where the scores that are not detections lie.
    highest: Floats
    spread: float  # Of the newest non-targets' lower half.
    alike: float  # How many neighbouring samples are worth one independent one.

    @classmethod
    def of(cls, deployment: Deployment, policy: Policy) -> Self:
        calibration, alarm = deployment.calibration, deployment.alarm
        counted = np.isfinite(calibration.held_out)
        scores, y = calibration.counted_scores()[counted], calibration.labels[counted]
        rise = alarm.threshold - np.quantile(scores[~y], max(1 - policy.moved_pfa_ratio * alarm.pfa, 0.25))
        lowest, highest = np.full(2, -math.inf), _quantiles(scores + max(rise, 0), alarm.threshold)[_LEVEL]
        if alarm.pd and np.count_nonzero(y) >= policy.fewest_targets:
            fall = np.quantile(scores[y], 1 - policy.least_claim_share * alarm.pd) - alarm.threshold
            lowest = _quantiles(scores[~y] - max(fall, 0), alarm.threshold)[_LEVEL]
        newest = scores[~y][-4 * policy.fewest_judged_samples :]
        low, _, median, _ = _quantiles(newest, alarm.threshold)
        alike = len(newest) / effective_size(newest > median)
        enough = len(newest) / alike >= policy.fewest_for_spread
        return cls(
            alarm, expected_rate(deployment), lowest, highest, median - low if enough else math.nan, alike
        )

    def judge(self, scores: Floats, policy: Policy) -> FeedState | None:
        """One long fault can fill the newest few samples, so those are judged only by what did not alarm."""
        threshold, pfa, by_chance = self.alarm.threshold, self.alarm.pfa, -math.log(policy.chance)
        for recent, usual in ((scores, self.rate), (scores[-2 * policy.fewest_judged_samples :], 1.0)):
            hits, quantiles = int(np.count_nonzero(recent > threshold)), _quantiles(recent, threshold)
            spread, worth = quantiles[2] - quantiles[0], len(recent) / self.alike
            moved_up = quantiles[-1] > self.highest[-1] or spread > policy.moved_spread_ratio * self.spread
            if floods(hits, len(recent) * (pfa if moved_up else usual), policy):
                return "flooding"
            wander = 2 * spread * (worth**-0.5 - len(recent) ** -0.5)  # By chance, if neighbours are alike.
            if (
                hits / self.alike < policy.quiet_pfa_ratio * worth * pfa - math.sqrt(by_chance)
                or (quantiles[_LEVEL] < self.lowest - wander).any()
                or policy.moved_spread_ratio * spread < self.spread
            ):
                return "quiet"
        return None


def expected_rate(deployment: Deployment) -> float:
    """Of detections, with as many targets as the calibration had."""
    alarm, share = deployment.alarm, float(deployment.calibration.labels.mean())
    return (1 - share) * alarm.pfa + share * (alarm.pd or alarm.pfa)


def floods(hits: int, expected: float, policy: Policy) -> bool:
    return hits > policy.flood_ratio * expected - math.log(policy.chance)


def _quantiles(scores: Floats, threshold: float) -> Floats:
    ranks = (_QUANTILES * np.count_nonzero(scores <= threshold)).astype(int)
    return np.asarray(np.partition(scores, ranks)[ranks])


def newest_feeds(history: History, version: Version, source: str | None = None) -> dict[str, Feed]:
    names = {code: name for name, code in history.sources().items()}
    stop = history.head
    start = max(history.tail, stop - (_MOST_SEARCHED if len(names) > 1 else RECENT_ROWS))
    judged = start + np.flatnonzero(history.column("level", start, stop) >= 0)
    codes, feeds = history.values("code", judged), {}
    if source is not None:
        wanted = np.isin(codes, [code for code, name in names.items() if name == source])
        judged, codes = judged[wanted], codes[wanted]
    versions = history.values("version", judged)
    for code, members in indexes_by(codes):
        if code in names:
            own, made = judged[members], version.made(name := names[code])
            first = 0 if versions[members[0]] >= made else int(np.count_nonzero(versions[members] < made))
            feeds[name] = Feed(own[:first], own[first:])
    return feeds


def newest_shares(sources: Collection[NDArray[Any]], most: int = RECENT_ROWS) -> Sequence[NDArray[Any]]:
    """The same share of each source's newest entries, so that the order in which sources came does not matter."""
    share = min(most / max(sum(map(len, sources)), 1), 1.0)
    return [own[len(own) - round(share * len(own)) :] for own in sources]
