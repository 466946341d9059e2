"""Spots rows that were labelled because they alarmed, but sent as if they were a fair sample.

Such non-targets are the top of the score distribution, and a threshold set from them climbs until the detector
is deaf. They are told from a real flood by the feed around them: in a flood the unlabelled samples alarm too.
Such targets flatter P_D.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from streamdet.calibration import Calibration
from streamdet.labels.stored import Index, LabelState, LabelStore, RowGroup, index_of
from streamdet.model.policy import Policy
from streamdet.model.version import Version
from streamdet.stream.history import History, Levels, Positions

ADVICE = (
    "What helps is a whole stretch of time labelled, whether or not it alarmed: "
    "streamdet label DIR --from START --to END --as non-target"
)


@dataclass(frozen=True)
class Screen:
    store: LabelStore
    history: History
    version: Version
    policy: Policy

    def check_rows(self, groups: list[RowGroup]) -> None:
        """Set aside the new groups that look selected, with the short ones that they are judged together with."""
        if self._is_whole_stretch(index_of(groups)):
            return
        for source, feed, own in self._by_source(groups):
            calibration, picked = self.version.deployment(source).calibration, False
            for group in sorted(own, key=lambda group: group.target):
                batch = self._batch_with(group)
                if not group.target:
                    picked = self._picked_nontargets(batch, feed, calibration)
                elif picked and index_of([group])["level"].min() > 0:
                    batch = [group]  # They were picked in the same way as the non-targets.
                else:
                    picked = self._picked_targets(index_of(batch), feed, calibration)
                self.store.set_state(
                    [g.number for g in batch], LabelState.SUSPECT if picked else LabelState.FAIR
                )

    def accompanied(self, groups: list[RowGroup]) -> list[int]:
        """The suspect groups near these new ones that now have most of the quiet samples around them labelled.

        What alarmed and what did not may come in two labels, which together are fair.
        """
        doubted, cleared = self.store.sources_in(LabelState.SUSPECT), []
        for source, feed, own in self._by_source([group for group in groups if group.source in doubted]):
            suspects = self.store.reaching(source, self._around(own, feed), [LabelState.SUSPECT])
            stretch = self._around(suspects, feed)
            labelled = index_of(self.store.reaching(source, stretch, [LabelState.FAIR, LabelState.SUSPECT]))
            quiet = stretch[~self.history.values("detected", stretch)]
            known = quiet[np.isin(quiet, labelled["position"])]
            for group in suspects:
                if len(near := self._around([group], feed)):
                    of_quiet, of_known = (
                        np.ptp(p.searchsorted([near[0], near[-1] + 1])) for p in (quiet, known)
                    )
                    cleared += [group.number] * bool(of_known >= self.policy.accompanied_share * of_quiet)
        return cleared

    def _around(self, groups: list[RowGroup], feed: Positions) -> Positions:
        """The stretch of `feed` that they lie in, with a margin."""
        placed, margin = _ordinals(index_of(groups), feed), self.policy.batch_rows // 2
        return feed[max(placed.min() - margin, 0) : placed.max() + margin + 1] if len(placed) else feed[:0]

    def _by_source(self, groups: list[RowGroup]) -> list[tuple[str, Positions, list[RowGroup]]]:
        """Each source with its feed, which is everyone's if it has sent nothing under that name."""
        own = defaultdict(list)
        for group in groups:
            own[group.source].append(group)
        if not own or not len(whole := self.history.feed()):
            return []
        feeds = self.history.feeds(own)
        return [(source, feeds.get(source, whole), own[source]) for source in own]

    def _is_whole_stretch(self, rows: Index) -> bool:
        """Whether they are all that was served for a while, quiet samples included, as an interval's rows are."""
        positions = np.sort(rows["position"])
        unbroken = bool(rows["version"].all() and (np.diff(positions) == 1).all())
        return unbroken and len(rows) >= self.policy.batch_rows and rows["level"].min() == 0

    def _batch_with(self, group: RowGroup) -> list[RowGroup]:
        if group.size >= self.policy.batch_rows:
            return [group]
        number, batch = self.store.newest_batch(group.source, group.target)
        if not 0 < sum(member.size for member in batch) < self.policy.batch_rows:
            number, batch = group.number, []
        self.store.set_batch([group.number], number)
        return [*batch, group]

    def _picked_nontargets(self, batch: list[RowGroup], feed: Positions, calibration: Calibration) -> bool:
        rows = index_of(batch)
        if 2 * len(placed := _ordinals(rows, feed)) <= len(rows):
            return len(rows) >= self.policy.fewest_unplaced_rows and self._cut_off(batch, calibration)
        levels = rows["level"][rows["position"] >= feed[0]]
        fed = self.history.values("level", feed[_stretches(placed, len(feed), self.policy.batch_rows)])
        return any(self._far_more_often(levels, fed, level) for level in range(int(levels.max())))

    def _picked_targets(self, rows: Index, feed: Positions, calibration: Calibration) -> bool:
        """Whether they were served, and every one passed a level that should have missed some."""
        passed = int(rows["level"].min())
        if passed < 1 or 2 * len(_ordinals(rows, feed)) <= len(rows):
            return False
        interval = calibration.levels[min(passed, len(calibration.levels)) - 1].pd_interval
        return interval is not None and interval[1] ** len(rows) < self.policy.chance

    def _cut_off(self, batch: list[RowGroup], calibration: Calibration) -> bool:
        """For rows that cannot be found in the feed: whether their scores start right at a threshold.

        A tail that was cut off there is densest just above it, so its lowest tenth is close to the threshold
        compared with its median. A class that has shifted wholly above a threshold thins out towards it.
        """
        least, tenth, median = np.nanquantile(calibration.score(self.store.samples(batch)), [0.02, 0.1, 0.5])
        passed = calibration.thresholds[calibration.thresholds < least]
        return bool(len(passed) and tenth - passed[-1] < self.policy.cut_off_ratio * (median - passed[-1]))

    def _far_more_often(self, labelled: Levels, fed: Levels, level: int) -> bool:
        """By the odds ratio of being above `level`, and beyond sampling error by a G-test."""
        table = np.array(
            [[np.sum(levels > level), np.sum(levels <= level)] for levels in (labelled, fed)], float
        )
        if table[0, 0] * table[1, 1] <= self.policy.most_odds_ratio * table[0, 1] * table[1, 0]:
            return False
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        return float(np.sum(table * np.log(np.maximum(table, 1) / expected))) > -math.log(self.policy.chance)


def _ordinals(rows: Index, feed: Positions) -> Positions:
    """Where in `feed` those of `rows` are that lie within it."""
    positions: Positions = rows["position"]
    return np.asarray(feed.searchsorted(positions[positions >= feed[0]]))


def _stretches(ordinals: Positions, n: int, shortest: int) -> Positions:
    """The stretches of a feed of `n` samples that the labelled ones lie in."""
    ordinals, stretches = np.sort(ordinals), []
    for cluster in np.split(ordinals, np.flatnonzero(np.diff(ordinals) > shortest) + 1):
        first, stop = int(cluster[0]), int(cluster[-1]) + 1
        size = max(stop - first, len(cluster), shortest)
        start = max(min((first + stop - size) // 2, n - size), 0)
        stretches.append(np.arange(start, min(start + size, n)))
    return np.unique(np.concatenate(stretches))
