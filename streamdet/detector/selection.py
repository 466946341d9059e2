"""Spots rows that were labelled because they alarmed, but sent as if they were a fair sample.

Such non-targets are the top of the score distribution, and a threshold set from them climbs until the detector
is deaf. They are told from a real flood by the feed round them: in a flood the unlabelled samples alarm too.
Such targets flatter P_D.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from streamdet.calibration import Calibration
from streamdet.densities.contract import Floats
from streamdet.detector.buffer import Index
from streamdet.detector.history import History, Levels, Positions

POOL_ROWS = 200  # Shorter labels are judged together, and against at least this much of the feed.
_ODDS_RATIO = 3.0
_CHANCE = 0.001
_FEWEST_UNPLACED = 10
_CUT_OFF = 1 / 3  # Between a cut-off tail's ratio of 0.2 and a whole shifted class's of 0.5; see `_cut_off`.
_ACCOMPANIED = 0.6

ADVICE = (
    "What helps is a whole stretch of time labelled, whether or not it alarmed: "
    "streamdet label DIR --from START --to END --as non-target"
)


class Feed:
    """One source's judged samples in the history, or all of them if it has none under that name."""

    def __init__(self, history: History, source: str, calibration: Calibration) -> None:
        self._history, self._calibration = history, calibration
        self._positions = history.positions_of(history.sources().get(source))

    def __bool__(self) -> bool:
        return len(self._positions) > 0

    def selects_nontargets(self, rows: Index, samples: Callable[[], Floats]) -> bool:
        placed = rows["position"] >= self._positions[0]
        if 2 * placed.sum() <= len(rows):
            return len(rows) >= _FEWEST_UNPLACED and self._cut_off(self._calibration.score(samples()))
        levels = rows["level"][placed]
        stretches = _spans(self._positions.searchsorted(rows["position"][placed]), len(self._positions))
        fed = self._history.values("level", self._positions[stretches])
        return any(_far_more_often(levels, fed, level) for level in range(int(levels.max())))

    def selects_targets(self, rows: Index) -> bool:
        """Whether they were served, and every one passed a level that should have missed some."""
        passed = int(rows["level"].min())
        if passed < 1 or 2 * np.count_nonzero(rows["position"] >= self._positions[0]) <= len(rows):
            return False
        interval = self._calibration.levels[min(passed, len(self._calibration.levels)) - 1].pd_interval
        return interval is not None and interval[1] ** len(rows) < _CHANCE

    def around(self, rows: Index) -> tuple[int, int] | None:
        """The first and last position of the stretch that `rows` lie in, with a margin."""
        placed = rows["position"][rows["position"] >= self._positions[0]]
        if not len(placed):
            return None
        start, end = self._positions.searchsorted([placed.min(), placed.max()]).tolist()
        first, last = self._positions.take(
            [start - POOL_ROWS // 2, end + POOL_ROWS // 2], mode="clip"
        ).tolist()
        return first, last

    def accompanied(self, stretches: Sequence[tuple[int, int]], labelled: Positions) -> list[bool]:
        """For each stretch, whether most of its quiet samples are labelled too. Then nothing was picked out."""
        first, last = np.array(stretches).T
        near = self._positions[(self._positions >= first.min()) & (self._positions <= last.max())]
        quiet = near[~self._history.values("detected", near)]
        known = quiet[np.isin(quiet, labelled)]
        of_quiet, of_known = (p.searchsorted(last, "right") - p.searchsorted(first) for p in (quiet, known))
        return list(of_known >= _ACCOMPANIED * of_quiet)

    def _cut_off(self, scores: Floats) -> bool:
        """For rows that cannot be found in the feed: whether their scores start right at a threshold.

        A tail that was cut off there is densest just above it, so its lowest tenth is close to the threshold
        compared with its median. A class that has shifted wholly above a threshold thins out towards it.
        """
        least, tenth, median = np.nanquantile(scores, [0.02, 0.1, 0.5])
        passed = [threshold for threshold in self._calibration.thresholds if threshold < least]
        return bool(passed) and bool(tenth - passed[-1] < _CUT_OFF * (median - passed[-1]))


def _spans(ordinals: Positions, n: int) -> Positions:
    """The stretches of a feed of `n` samples that the labelled ones lie in."""
    covered = np.zeros(n, bool)
    ordinals = np.sort(ordinals)
    for cluster in np.split(ordinals, np.flatnonzero(np.diff(ordinals) > POOL_ROWS) + 1):
        first, stop = int(cluster[0]), int(cluster[-1]) + 1
        size = max(stop - first, len(cluster), POOL_ROWS)
        start = max(min((first + stop - size) // 2, n - size), 0)
        covered[start : start + size] = True
    return np.flatnonzero(covered)


def _far_more_often(labelled: Levels, fed: Levels, level: int) -> bool:
    """By the odds ratio of being above `level`, and beyond sampling error by a G-test."""
    table = np.array([[np.sum(levels > level), np.sum(levels <= level)] for levels in (labelled, fed)], float)
    if table[0, 0] * table[1, 1] <= _ODDS_RATIO * table[0, 1] * table[1, 0]:
        return False
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(np.sum(table * np.log(np.maximum(table, 1) / expected))) > -math.log(_CHANCE)
