"""Spots rows that were labelled by whether they alarmed, but sent as if they were a fair sample.

Non-targets that alarmed are the top of the score distribution, and a threshold set from them climbs until the detector
is deaf. They are told from a real flood by the feed around them: in a flood the unlabelled samples alarm too.
Such targets flatter P_D.

The opposite is as bad: non-targets that were labelled because they did not alarm make each fit set a lower threshold.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamdet.calibration import Calibration, Rate
from streamdet.calibration.classes import TARGET
from streamdet.densities.contract import Floats, Mask
from streamdet.labels.stored import Index, LabelState, LabelStore, RowGroup, index_of
from streamdet.model.deployment import Deployment
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.policy import Policy
from streamdet.stream.history import History, Levels, Positions

ADVICE = (
    "It helps to label a whole stretch of time, whether or not it alarmed: "
    "streamdet label DIR [--source NAME] --from START --to END --as non-target"
)
_UNSELECTED = LabelState.FAIR, LabelState.SUSPECT


@dataclass(frozen=True)
class Screen:
    store: LabelStore
    history: History
    version: Version
    policy: Policy

    def check_rows(self, groups: list[RowGroup]) -> None:
        """Set aside the new groups that look selected, with the short ones that they are judged together with."""
        if self._is_whole_stretch(groups):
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
                    picked = self._picked_targets(batch, feed, calibration) or self._only_misses(batch, feed)
                self.store.set_state(
                    [g.number for g in batch], LabelState.SUSPECT if picked else LabelState.FAIR
                )

    def check_for_omitted_alarms(self, groups: list[RowGroup]) -> None:
        """Set aside the newest labels if, with these new ones, they pass over just what alarmed."""
        policy, step = self.policy, self.version.alarm_step
        quiet = [group for group in groups if not group.target and index_of([group])["level"].max() <= step]
        for source, feed, own in self._by_source(quiet):
            if len(feed) < policy.batch_rows:
                continue
            deployment, near = self.version.deployment(source), self._around(own, feed)
            first, last = feed.searchsorted(near[[0, -1]]) if len(near) else (0, -1)
            window = feed[max(first - round(policy.quiet_window_alarms / deployment.alarm.pfa), 0) : last + 1]
            run = self._quiet_run(source, window, deployment.alarm.pfa)
            positions = index_of(group for group in run if not group.target)["position"]
            if len(positions := positions[positions >= self.history.tail]) < policy.batch_rows:
                continue
            stretch = window[(window > positions.min()) & (window < positions.max())]
            omitted = self._unexplained(source, stretch)
            omitted = omitted[~_covers(self.store.reaching(source, stretch, _UNSELECTED), False, omitted)]
            scores = self.history.values("score", positions)
            if len(omitted) >= policy.fewest_omitted_detections and self._end_abruptly(scores, deployment):
                self._set_aside(run)

    def check_across_threshold(self, groups: list[RowGroup]) -> None:
        """Set aside a class whose share of the samples leaps at the threshold, as when labels copy the alarms.

        Just below and just above it, samples are much alike. It takes many to show that, so this is done
        only when the new groups complete another stride of the history.
        """
        policy, placed = self.policy, index_of(groups)["position"]
        placed = placed[placed >= self.history.tail]
        if not len(placed) or (placed.min() - 1) // policy.leap_stride == placed.max() // policy.leap_stride:
            return
        for source, feed, _ in self._by_source(groups):
            pfa = self.version.deployment(source).alarm.pfa
            window = feed[feed <= placed.max()][-round(policy.leap_window_alarms / pfa) :]
            if len(window) * pfa < -math.log(policy.chance):
                continue
            bands, fair = self._bands(window, pfa), self.store.reaching(source, window, [LabelState.FAIR])
            # Non-targets are picked if they stop at the threshold going up, and targets if they do going down.
            for target, onwards in ((False, bands[:3]), (True, bands[:0:-1])):
                if self._stop_short(*(_covers(fair, target, band) for band in onwards)):
                    self._set_aside([g for g in fair if g.target == target and not _crosses(g, *onwards[1:])])

    def _bands(self, window: Positions, pfa: float) -> list[Positions]:
        """The samples in four equal bands of score, two each side of the threshold of the version that decided each.

        That threshold is found between its decisions, so a version counts only if it made enough of them.
        """
        scores, detected = self.history.values("score", window), self.history.values("detected", window)
        margin, n = np.full(len(window), np.nan), 0
        for _, own in indexes_by(self.history.values("version", window)):
            if len(own) * pfa >= self.policy.leap_version_alarms and not detected[own].all():
                margin[own], n = scores[own] - scores[own][~detected[own]].max(), n + len(own)
        nearest = np.sort(margin[margin <= 0])[-math.ceil(2 * pfa * n) :]
        if 2 * len(np.unique(nearest)) <= len(nearest) or not len(nearest):
            return [window[:0]] * 4  # Between tied scores, the classes may really part.
        band = np.ceil(margin / -nearest[0])
        return [window[band == which] for which in (-1, 0, 1, 2)]

    def _stop_short(self, far: Mask, near: Mask, beyond: Mask) -> bool:
        """Whether far fewer of a class lie `beyond` than its trend foretells. Each mask is of one band's samples."""
        ratio = self.policy.most_odds_ratio
        before, last, after = (int(np.count_nonzero(band)) for band in (far, near, beyond))
        expected = last * min(last / max(before, 1), 1.0)
        if not len(beyond) or ratio * after >= expected + 2 * math.log(self.policy.chance):
            return False
        return bool(near.mean() > ratio * beyond.mean()) and self._far_more_often(near, beyond, 0)

    def _set_aside(self, groups: list[RowGroup]) -> None:
        self.store.set_state(self.store.unrestored(group.number for group in groups), LabelState.SUSPECT)

    def _quiet_run(self, source: str, window: Positions, pfa: float) -> list[RowGroup]:
        """The groups with no detection that follow the last labelled false alarm."""
        detections = window[self.history.values("detected", window)]
        if len(detections) < self.policy.fewest_omitted_detections:
            return []
        labelled, run = self.store.reaching(source, window, _UNSELECTED), []
        since = detections[_covers(labelled, False, detections)].max(initial=-1)
        omitted = self._unexplained(source, window)
        for group in labelled:
            positions = index_of([group])["position"]
            if (newest := positions.max()) <= since:
                continue
            first, last = omitted.searchsorted([positions.min(), newest])
            # Stopping at every false alarm would not have left so long a stretch.
            unbroken = first == last and group.size * pfa > -math.log(self.policy.chance)
            if not unbroken and not np.isin(positions, detections).any():
                run.append(group)
        return run

    def accompanied(self, groups: list[RowGroup]) -> list[int]:
        """The suspect groups near these new ones that now have most of the samples around them labelled.

        What alarmed and what did not may come in two labels, which together are fair.
        """
        doubted, cleared = self.store.sources_in(LabelState.SUSPECT), []
        for source, feed, own in self._by_source([group for group in groups if group.source in doubted]):
            suspects = self.store.reaching(source, self._around(own, feed), [LabelState.SUSPECT])
            stretch = self._around(suspects, feed)
            labelled = index_of(self.store.reaching(source, stretch, _UNSELECTED))["position"]
            quiet = stretch[~self.history.values("detected", stretch)]
            loud = self._unexplained(source, stretch)
            known_quiet, known_loud = quiet[np.isin(quiet, labelled)], loud[np.isin(loud, labelled)]
            for group in suspects:
                near = self._around([group], feed)
                all_alarmed = index_of([group])["level"].min() > 0
                if (
                    len(near)
                    and self._mostly(known_quiet, quiet, near)
                    and (all_alarmed or self._mostly(known_loud, loud, near))
                ):
                    cleared.append(group.number)
        return cleared

    def _mostly(self, known: Positions, among: Positions, stretch: Positions) -> bool:
        """Whether, within a stretch, most of some samples are `known`."""
        some, of = (
            own.searchsorted(stretch[-1], "right") - own.searchsorted(stretch[0]) for own in (known, among)
        )
        return bool(some >= self.policy.accompanied_share * of)

    def _unexplained(self, source: str, stretch: Positions) -> Positions:
        """The detections in a stretch that nobody has called targets."""
        detections: Positions = stretch[self.history.values("detected", stretch)]
        said = self.store.reaching(source, stretch, [*_UNSELECTED, LabelState.SELECTED])
        return detections.compress(~_covers(said, True, detections))

    def _end_abruptly(self, scores: Floats, deployment: Deployment) -> bool:
        """Whether scores with no detection among them should have had many, to judge by how they thin out.

        Those of a feed that is merely quiet thin out well below the threshold.
        """
        thresholds, (fifth, twentieth) = deployment.calibration.thresholds, np.quantile(scores, [0.8, 0.95])
        cut = thresholds[thresholds > np.quantile(scores, 0.99)].min(initial=deployment.alarm.threshold)
        with np.errstate(all="ignore"):  # An exponential tail overstates a Gaussian one about twofold.
            expected = len(scores) / 20 * 4 ** (-(cut - twentieth) / (twentieth - fifth)) / 2
        return bool(twentieth > fifth and expected > -math.log(self.policy.chance))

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

    def _is_whole_stretch(self, groups: list[RowGroup]) -> bool:
        """Whether they are all that was served for a while, with quiet samples or straight after a fair label."""
        rows = index_of(groups)
        positions = np.sort(rows["position"])
        if len(rows) < self.policy.batch_rows or not rows["version"].all() or (np.diff(positions) != 1).any():
            return False
        before, sources = positions[:1] - 1, {group.source for group in groups}
        return rows["level"].min() == 0 or any(
            before[0] in index_of(self.store.reaching(source, before, [LabelState.FAIR]))["position"]
            for source in sources
        )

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

    def _picked_targets(self, batch: list[RowGroup], feed: Positions, calibration: Calibration) -> bool:
        """Whether they were served, and every one passed a level that should have missed some."""
        passed = int((rows := index_of(batch))["level"].min())
        if passed < 1 or 2 * len(_ordinals(rows, feed)) <= len(rows):
            return False
        level = calibration.levels[min(passed, len(calibration.levels)) - 1]
        by_kind: Mapping[str, Rate | None] = calibration.detections_by_kind(level.threshold)
        by_kind = by_kind or {TARGET: level.detections}
        rates = [(by_kind.get(group.kind or TARGET), group.size) for group in batch]
        return math.prod(rate.interval[1] ** size for rate, size in rates if rate) < self.policy.chance

    def _only_misses(self, batch: list[RowGroup], feed: Positions) -> bool:
        """Whether these targets hold no detection, and mostly stop just where an unlabelled one comes."""
        placed = np.unique(_ordinals(index_of(batch), feed))
        if not len(placed) or self.history.values("detected", feed[placed]).any():
            return False
        following = feed[np.setdiff1d(placed[placed + 1 < len(feed)] + 1, placed)]
        omitted = len(self._unexplained(batch[0].source, following)) if len(following) else 0
        return omitted >= max(self.policy.fewest_omitted_detections, len(following) / 2)

    def _cut_off(self, batch: list[RowGroup], calibration: Calibration) -> bool:
        """For rows that cannot be found in the feed: whether their scores start right at a threshold.

        A tail that was cut off there is densest just above it, so its lowest tenth is close to the threshold
        compared with its median. A class that has shifted wholly above a threshold thins out towards it.
        """
        least, tenth, median = np.nanquantile(calibration.score(self.store.samples(batch)), [0.02, 0.1, 0.5])
        passed = calibration.thresholds[calibration.thresholds < least]
        return bool(len(passed) and tenth - passed[-1] < self.policy.cut_off_ratio * (median - passed[-1]))

    def _far_more_often(self, labelled: Levels | Mask, fed: Levels | Mask, level: int) -> bool:
        """By the odds ratio of being above `level`, and beyond sampling error by a G-test."""
        table = np.array(
            [[np.sum(levels > level), np.sum(levels <= level)] for levels in (labelled, fed)], float
        )
        if table[0, 0] * table[1, 1] <= self.policy.most_odds_ratio * table[0, 1] * table[1, 0]:
            return False
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        return float(np.sum(table * np.log(np.maximum(table, 1) / expected))) > -math.log(self.policy.chance)


def _covers(groups: list[RowGroup], target: bool, positions: Positions) -> Mask:
    return np.isin(positions, index_of(group for group in groups if group.target == target)["position"])


def _crosses(group: RowGroup, near: Positions, beyond: Positions) -> bool:
    """Whether it has enough rows on the far side of a threshold to be fair, whatever its neighbours are."""
    before, after = (np.count_nonzero(_covers([group], group.target, band)) for band in (near, beyond))
    return bool(after >= 2 and 6 * after >= before)


def _ordinals(rows: Index, feed: Positions) -> Positions:
    """Where in `feed` those of `rows` are that lie within it."""
    positions: Positions = rows["position"]
    within: Positions = positions[positions >= feed[0]]
    return feed.searchsorted(within)


def _stretches(ordinals: Positions, n: int, shortest: int) -> Positions:
    """The stretches of a feed of `n` samples that the labelled ones lie in."""
    ordinals, stretches = np.sort(ordinals), []
    for cluster in np.split(ordinals, np.flatnonzero(np.diff(ordinals) > shortest) + 1):
        first, stop = int(cluster[0]), int(cluster[-1]) + 1
        size = max(stop - first, len(cluster), shortest)
        start = max(min((first + stop - size) // 2, n - size), 0)
        stretches.append(np.arange(start, min(start + size, n)))
    return np.unique(np.concatenate(stretches))
