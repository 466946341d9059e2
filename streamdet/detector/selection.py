"""Spots non-targets that were labelled because they alarmed, but sent as if they were a fair sample.

Such rows are the top of the score distribution, and a threshold set from them climbs until the detector is
deaf. They are told from a real flood by the feed round them: in a flood the unlabelled samples alarm too.
"""

import math

import numpy as np

from streamdet.detector.buffer import Index
from streamdet.detector.history import History, Levels, Positions

POOL_ROWS = 200  # Shorter labels are judged together, and against at least this much of the feed.
_ODDS_RATIO = 3.0
_LOG_LIKELIHOOD_RATIO = math.log(1000)

ADVICE = (
    "What helps is a whole stretch of time labelled, whether or not it alarmed: "
    "streamdet label DIR --from START --to END --as non-target"
)


def looks_selected(nontargets: Index, history: History, source: str) -> bool:
    feed = history.positions_of(history.sources().get(source))
    if not len(feed):
        return False
    levels, positions = nontargets["level"], nontargets["position"]
    placed = positions >= feed[0]
    if 2 * placed.sum() > len(placed):
        levels, feed = levels[placed], feed[_spans(feed.searchsorted(positions[placed]), len(feed))]
    elif history.tail == 0 or np.mean(levels > 0) < 0.95:
        return False  # Never served, or gone from the history and not plainly selected.
    fed = history.values("level", feed)
    return any(_far_more_often(levels, fed, level) for level in range(int(levels.max())))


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
    return float(np.sum(table * np.log(np.maximum(table, 1) / expected))) > _LOG_LIKELIHOOD_RATIO
