"""After a step that moved both classes alike, the older rows are moved to where the feed is now.

Left where they were, they hold the threshold at a baseline that has gone, or drown the classes' difference
in the step's. The evidence asked for is strict, because a feed that wanders needs its old rows as they are:
the non-targets must have gone where they never were, stayed there, and taken the targets with them. Faults
labelled as normal fail the last test.
"""

import numpy as np

from streamdet.densities.contract import Floats, Mask
from streamdet.model.rows import Rows
from streamdet.policy import Policy


def find_steps(rows: Rows, scores: Floats, policy: Policy) -> list[int]:
    """The first row after each such step, in order."""
    if rows.source.min() != rows.source.max():
        return []  # A change of source would pass for a step.
    steps: list[int] = []
    spans = [(int(rows.y.argmin()), len(rows))]  # Targets older than every non-target show nothing.
    while spans:
        start, stop = spans.pop()
        if row := _clearest(scores[start:stop], rows.y[start:stop], policy):
            steps.append(start + row)
            spans += [(start, start + row), (start + row, stop)]
    return sorted(steps)


def shifts_forward(rows: Rows, steps: list[int]) -> Floats:
    """What moves each row, so that the stretches between `steps` all have the last one's mean of non-targets."""
    origin = rows.X[-1]  # Measured from a row, a constant feature moves by exactly nothing.
    stretches = np.split(rows.X, steps)
    means = [
        (own[~y] - origin).mean(axis=0) for own, y in zip(stretches, np.split(rows.y, steps), strict=True)
    ]
    return np.asarray((means[-1] - np.array(means)).repeat(list(map(len, stretches)), axis=0))


def _clearest(scores: Floats, y: Mask, policy: Policy) -> int | None:
    quiet = np.flatnonzero(~y)
    first = _departure(scores[quiet], policy)
    if first is None:
        return None
    row = int(quiet[first])
    before, after = scores[:row][y[:row]], scores[row:][y[row:]]
    if min(len(before), len(after)) < policy.fewest_targets:
        return None
    move = scores[quiet[first:]].mean() - scores[quiet[:first]].mean()
    return row if abs(after.mean() - before.mean() - move) < policy.step_mismatch * abs(move) else None


def _departure(scores: Floats, policy: Policy) -> int | None:
    """The place from which the blocks' means lie clearest of all the earlier ones, on one side."""
    size, before = policy.step_block_rows, policy.step_blocks_before
    scores, skipped = scores[len(scores) % size :], len(scores) % size
    if len(scores) < (before + 2) * size:
        return None
    means = scores.reshape(-1, size).mean(axis=1)
    usual = np.sort(np.abs(means[1:] - means[:-1]))[len(means) // 2 - 1]
    for sign in (1, -1):
        # The step falls inside some block, so the one between the two sides is passed over.
        gaps = np.minimum.accumulate(sign * means[::-1])[-3::-1] - np.maximum.accumulate(sign * means)[:-2]
        block = before - 1 + int(gaps[before - 1 :].argmax())
        if gaps[block] > policy.step_clearance * usual:
            around = scores[block * size : (block + 3) * size] - (means[block] + means[block + 2]) / 2
            return skipped + block * size + int((sign * around[:-1]).cumsum().argmin()) + 1
    return None
