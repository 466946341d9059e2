"""After a step that moved both classes alike, the older rows are moved to where the feed is now.

Left where they were, they hold the threshold at a baseline that has gone, or drown the classes' difference
in the step's. The evidence asked for is strict, because a feed that wanders needs its old rows as they are:
the non-targets must have gone where they never were, stayed there, and taken the targets with them. Faults
labelled as normal fail the last test.
"""

from dataclasses import replace

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.detector.history import Flags
from streamdet.detector.rows import Rows

_BLOCK = 100  # Non-targets in each mean.
_BLOCKS_BEFORE = 4
_CLEARANCE = 2.0  # Between the old means and the new, in usual changes from one mean to the next.
_FEWEST_TARGETS = 20  # On each side of the step.
_MISMATCH = 0.25  # Between the two classes' moves, as a share of the non-targets'.


def find_steps(rows: Rows, scores: Floats) -> list[int]:
    """The first row after each such step, in order."""
    if rows.source.min() != rows.source.max():
        return []  # A change of source would pass for a step.
    steps, spans = [], [(0, len(rows))]
    while spans:
        start, stop = spans.pop()
        if row := _clearest(scores[start:stop], rows.y[start:stop]):
            steps.append(start + row)
            spans += [(start, start + row), (start + row, stop)]
    return sorted(steps)


def brought_forward(rows: Rows, steps: list[int]) -> Rows:
    """`rows`, with the stretches between `steps` moved so that their non-targets have the last one's mean."""
    X, origin = rows.X.copy(), rows.X[-1]  # Measured from a row, a constant feature moves by exactly nothing.
    stretches = np.split(X, steps)
    means = [
        (own[~y] - origin).mean(axis=0) for own, y in zip(stretches, np.split(rows.y, steps), strict=True)
    ]
    for stretch, mean in zip(stretches, means, strict=True):
        stretch += means[-1] - mean
    return replace(rows, X=X)


def _clearest(scores: Floats, y: Flags) -> int | None:
    quiet = np.flatnonzero(~y)
    first = _departure(scores[quiet])
    if first is None:
        return None
    row = int(quiet[first])
    before, after = scores[:row][y[:row]], scores[row:][y[row:]]
    if min(len(before), len(after)) < _FEWEST_TARGETS:
        return None
    move = scores[quiet[first:]].mean() - scores[quiet[:first]].mean()
    return row if abs(after.mean() - before.mean() - move) < _MISMATCH * abs(move) else None


def _departure(scores: Floats) -> int | None:
    """The place from which the blocks' means lie clearest of all the earlier ones, on one side."""
    scores, skipped = scores[len(scores) % _BLOCK :], len(scores) % _BLOCK
    if len(scores) < (_BLOCKS_BEFORE + 2) * _BLOCK:
        return None
    means = scores.reshape(-1, _BLOCK).mean(axis=1)
    usual = np.sort(np.abs(means[1:] - means[:-1]))[len(means) // 2 - 1]
    for sign in (1, -1):
        # The step falls inside some block, so the one between the two sides is passed over.
        gaps = np.minimum.accumulate(sign * means[::-1])[-3::-1] - np.maximum.accumulate(sign * means)[:-2]
        block = _BLOCKS_BEFORE - 1 + int(gaps[_BLOCKS_BEFORE - 1 :].argmax())
        if gaps[block] > _CLEARANCE * usual:
            around = scores[block * _BLOCK : (block + 3) * _BLOCK] - (means[block] + means[block + 2]) / 2
            return skipped + block * _BLOCK + int((sign * around[:-1]).cumsum().argmin()) + 1
    return None
