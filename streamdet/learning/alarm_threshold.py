"""The threshold that drives alarms: a level's, Bayes' rule's, or the one that keeps a budget of false alarms."""

import math
from bisect import bisect_left

import numpy as np

from streamdet.calibration import Calibration, Scorer, find_levels, nontargets_needed
from streamdet.calibration.levels import count_false_alarms
from streamdet.densities.contract import Floats
from streamdet.errors import NotEnoughData, StreamdetError
from streamdet.model.deployment import AlarmThreshold
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.settings import DEFAULT_ALARM_PFA, AlarmSettings, Method
from streamdet.model.version import nearest_level
from streamdet.stream.alarms import Track

MOST_TIME_IN_ALARM = 0.1  # Of normal running, under a budget.


def alarm_threshold(
    calibration: Calibration,
    rows: Rows,
    period_s: float | None,
    method: Method,
    targets: Floats,
    recent: bool = False,
) -> AlarmThreshold:
    """P_D is measured on the held-out `targets`. With `recent`, a budget is kept on the newest half too."""
    if (rule := method.alarms).budget_hours:
        period_s = 1 / rule.samples_per_second if rule.samples_per_second else period_s
        if not period_s:
            raise StreamdetError(
                "An alarm budget is in hours, and these rows have no times. "
                "Name the time column with --time, or give --samples-per-second."
            )
        if calibration.nontargets * period_s < 3600 * rule.budget_hours:
            return _beyond_the_rows(calibration, period_s, rule.budget_hours, method, targets, recent)
        threshold = _within_budget(calibration, rows, period_s, rule, rule.budget_hours, recent)
    elif rule.prior:
        calibration.require_likelihood_ratio("Alarm by a level or a budget, in place of a prior.")
        # Bayes' rule includes its threshold, and a detection is strictly above one.
        threshold = math.nextafter(math.log((1 - rule.prior) / (rule.prior * rule.miss_cost)), -math.inf)
    else:
        level = nearest_level(calibration, rule.pfa or DEFAULT_ALARM_PFA)
        if rule.pfa and not math.isclose(level.pfa, rule.pfa):
            raise StreamdetError(
                f"Alarms are to use P_FA {rule.pfa:g}, which is not one of the levels. "
                "Add it to them, by --pfa or calibration.pfa, or alarm on one of them."
            )
        return AlarmThreshold(level.threshold, level.pfa, level.pd, level.extrapolated)
    served = calibration.score(_nontargets(calibration, rows).samples)
    held_out = calibration.held_out[~calibration.labels]
    # A calibration from elsewhere may have been made of other rows.
    above = count_false_alarms(
        threshold, held_out, served if len(served) == calibration.nontargets else held_out
    )
    pd = float(np.mean(targets > threshold)) if len(targets) else None
    return AlarmThreshold(threshold, (above + 1) / (calibration.nontargets + 1), pd)


def _nontargets(calibration: Calibration, rows: Rows) -> Rows:
    counted = np.isfinite(calibration.held_out) if len(calibration.held_out) == len(rows) else True
    return rows[~rows.y & counted]


def _beyond_the_rows(
    calibration: Calibration,
    period_s: float,
    budget_hours: float,
    method: Method,
    targets: Floats,
    recent: bool,
) -> AlarmThreshold:
    """Each false detection is counted as an alarm, which no rule can exceed."""
    pfa, n = period_s / (3600 * budget_hours), calibration.nontargets
    possible = n >= (fewest := nontargets_needed(pfa, extrapolate=True)) and not calibration.confidence
    if not (possible and method.calibration.extrapolate):
        needed = (
            fewest if method.calibration.extrapolate and not calibration.confidence else math.ceil(1 / pfa)
        )
        raise NotEnoughData(
            f"One false alarm in {budget_hours:g} hours needs at least {needed * period_s / 3600:.3g} hours of "
            f"non-targets ({needed} samples), and there are {n * period_s / 3600:.3g} ({n}). "
            f"Label more, or ask for a shorter time{', or estimate it with --extrapolate' * possible}."
        )
    held_out = calibration.held_out[~calibration.labels & np.isfinite(calibration.held_out)]
    [level] = find_levels(held_out, held_out, targets, pfa, recent=recent, extrapolate=True)
    threshold = max([level.threshold, *(own.threshold for own in calibration.levels if own.pfa >= pfa)])
    return AlarmThreshold(threshold, pfa, float(np.mean(targets > threshold)) if len(targets) else None, True)


def _within_budget(
    calibration: Calibration,
    rows: Rows,
    period_s: float,
    rule: AlarmSettings,
    budget_hours: float,
    recent: bool,
) -> float:
    """Lower the threshold through the held-out scores, until the rule would raise too many alarms on them."""
    quiet = _nontargets(calibration, rows)
    served = calibration.score(quiet.samples)
    held_out = calibration.held_out[~calibration.labels]
    held_out = held_out[np.isfinite(held_out)]
    # A calibration from elsewhere may have been made of other rows, whose sources are not known.
    sources = quiet.source if len(held_out) == len(quiet) else np.zeros(len(held_out), int)
    hours = len(held_out) * period_s / 3600
    # As with an order statistic, a threshold that allows c alarms here gives c + 1 on average elsewhere.
    allowed = max(math.floor(hours / budget_hours) - 1, 0)
    feeds = [(members, held_out[members]) for _, members in indexes_by(sources)]
    allowed_lately = math.floor(hours / 2 / budget_hours) - 1 if recent else -1
    ranked = np.sort(held_out)[::-1]

    def too_many(above: int) -> bool:
        alarms, in_alarm = list[int](), 0
        for members, feed in feeds:
            changes = Track().advance(np.flatnonzero(feed > ranked[above]).tolist(), len(feed), rule)
            edges = [index for index, _ in changes]
            alarms += members[edges[::2]].tolist()
            in_alarm += sum([*edges, len(feed)][1::2]) - sum(edges[::2])
        lately = sum(row >= len(held_out) // 2 for row in alarms)
        # An alarm that seldom clears is no way to keep a budget.
        too_long = in_alarm > MOST_TIME_IN_ALARM * len(held_out) and above > allowed
        return len(alarms) > allowed or 0 <= allowed_lately < lately or too_long

    # From the top down, since a very low threshold also gives few alarms: they never clear.
    most, stop = len(ranked) // 10, 1
    while stop < most and not too_many(stop):
        stop *= 2
    above = max(bisect_left(range(min(stop, most) + 1), True, lo=stop // 2, key=too_many) - 1, 0)
    scorer = Scorer(calibration.model, calibration.density)
    [level] = find_levels(  # For its care over ties.
        held_out,
        served if len(served) == len(held_out) else held_out,
        np.empty(0),
        (above + 1.5) / (len(ranked) + 1),
        rounding=lambda i: scorer.rounding(quiet.X[min(i, len(quiet) - 1)]),
    )
    # A flood that never clears is only one alarm, so the looser levels, which do meet it, are a floor.
    return max([level.threshold, *(own.threshold for own in calibration.levels if own.pfa >= level.pfa)])
