"""Raises thresholds to meet a surge of false alarms among the newest rows, too few yet to move a quantile.

The newest quarter of the non-targets is looked at, then the newest eighth, and so on. A stretch is a *surge*
if it has more false alarms than independent rows would by chance, and more than any earlier stretch of its
length. The second test needs no model of how alike neighbours are, and keeps a steady feed's thresholds put.
"""

from dataclasses import replace

import numpy as np

from streamdet.calibration import Calibration, Level, Scorer, find_levels
from streamdet.calibration.levels import count_false_alarms
from streamdet.densities.contract import Floats
from streamdet.model.deployment import targets_behind_pd
from streamdet.model.rows import Rows
from streamdet.policy import Policy


def meeting_surges(
    calibration: Calibration, rows: Rows, scores: Floats, lent_targets: Floats | None, policy: Policy
) -> tuple[Calibration, str] | None:
    """The raised calibration and a note, if there is a surge.

    `scores` are the served model's: a fold that lacks the newest rows overstates their drift.
    """
    quiet = np.flatnonzero(~rows.y & np.isfinite(calibration.held_out))
    served = scores[quiet]
    surges = {size for level in calibration.levels for size in _surges(served, level, policy)}
    if not surges:
        return None

    scorer, held_out = Scorer(calibration.model, calibration.density), calibration.held_out
    targets = targets_behind_pd(calibration, lent_targets)
    lent = targets is lent_targets
    levels: list[Level] = []
    floor, unmet = -np.inf, []
    for level in calibration.levels:
        floor, wanted = max(floor, level.threshold), level.threshold
        for size in surges:
            stretch = quiet[-size:]
            needed = _threshold(scorer, rows.X[stretch], scores[stretch], level.pfa)
            wanted = max(wanted, needed)
            if level.pd is None:
                affordable = needed - level.threshold <= level.threshold - np.median(served)
            else:  # When both classes drift, missing the old targets is no loss.
                newest = targets[-max(int(rows.y[stretch[0] :].sum()), policy.fewest_targets) :]
                kept = max(np.mean(targets > needed), np.mean(newest > needed) * (not lent))
                affordable = kept >= policy.surge_pd_share * level.pd
            floor = max(floor, needed) if affordable else floor
        unmet += [f"{level.pfa:g}"] if wanted > floor else []
        levels.append(_moved(level, floor, count_false_alarms(floor, held_out[quiet], served), targets))

    note = f"False alarms surge in the newest {min(surges)} non-targets"
    if unmet:
        note += (
            f", and meeting that at P_FA {', '.join(unmet)} could miss too many targets. "
            "Check those labels; if they are right, label some recent targets."
        )
    else:
        note += ", so the thresholds are raised to meet it."
    return replace(calibration, levels=tuple(levels)), note


def _surges(scores: Floats, level: Level, policy: Policy) -> list[int]:
    """The lengths of the newest stretches that are surges at this level."""
    from scipy.special import bdtrc

    ages = np.flatnonzero(scores[::-1] > level.threshold)
    sizes = len(scores) >> np.arange(2, int(len(scores) * level.pfa).bit_length())
    counts = ages.searchsorted(sizes)
    unlikely = bdtrc(counts - 1, sizes, level.pfa) < policy.chance
    return [
        size
        for size, count in zip(sizes[unlikely].tolist(), counts[unlikely].tolist(), strict=True)
        if not np.any(ages[2 * count - 1 :] - ages[count : max(len(ages) - count + 1, count)] < size)
    ]


def _threshold(scorer: Scorer, X: Floats, scores: Floats, pfa: float) -> float:
    """The order statistic of one stretch; its highest score if it is too short for `pfa`."""
    pfa = max(pfa, 1 / len(scores))
    [level] = find_levels(scores, scores, np.empty(0), pfa, rounding=lambda i: scorer.rounding(X[i]))
    return level.threshold


def _moved(level: Level, threshold: float, false: int, targets: Floats) -> Level:
    if threshold == level.threshold:
        return level
    false_alarms = replace(level.false_alarms, count=false)
    level = replace(level, threshold=threshold, false_alarms=false_alarms, pfa_interval=false_alarms.interval)
    if level.detections is None:
        return level
    detections = replace(level.detections, count=int(np.count_nonzero(targets > threshold)))
    return replace(level, detections=detections, pd=detections.value, pd_interval=detections.interval)
