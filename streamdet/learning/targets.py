"""Whether a calibration's labelled targets still speak for the feed. Its rows must be in time order."""

import numpy as np

from streamdet.calibration import Rate
from streamdet.densities.contract import Floats
from streamdet.model.deployment import Deployment
from streamdet.policy import Policy


def detected(deployment: Deployment, which: slice) -> Rate:
    """Of some of its held-out targets."""
    hits = deployment.targets[which] > deployment.alarm.threshold
    return Rate(int(np.count_nonzero(hits)), len(hits), len(hits))


def claimed(deployment: Deployment, which: slice) -> float:
    """The P_D that those same targets should have, given their kinds."""
    calibration, alarm = deployment.calibration, deployment.alarm
    classes = (
        calibration.classes and calibration.classes[calibration.labels & np.isfinite(calibration.held_out)]
    )
    return deployment.claimed_pd(
        alarm.threshold, alarm.pd or 0, classes[which].names().tolist() if classes else None
    )


def baseline_holds(deployment: Deployment, policy: Policy) -> bool:
    """Whether the newest non-targets score as the oldest did. Drift is then no reason to miss the oldest targets."""
    quiet, n = _nontargets(deployment, slice(None)), policy.fewest_judged_samples
    low, high = np.quantile(quiet[:n], [0.25, 0.75])
    return bool(low <= np.median(quiet[-n:]) <= high)


def are_outdated(deployment: Deployment, capacity: int, policy: Policy) -> bool:
    """Whether, since all but a few of them, half of a full buffer has been labelled or the scores have sunk or shrunk.

    That is how a sensor that has lost its gain, or all but frozen, looks when only normal running is labelled.
    """
    y, n = deployment.calibration.labels, 2 * policy.fewest_judged_samples
    places = np.flatnonzero(y)
    last = int(places[-1 - min(policy.fewest_targets, len(places) // 10)])
    if len(y) > capacity and len(y) - last > capacity // 2:
        return True
    if len(y) - last < n or len(then := _nontargets(deployment, slice(last))[-n:]) < n // 4:
        return False
    since = _nontargets(deployment, slice(last, None))[-n:]
    if len(since) < n // 2:
        return False
    (low, high), (low_since, high_since) = (np.quantile(own, [0.2, 0.8]) for own in (then, since))
    fallen = np.mean(since >= high) < 0.2 * policy.quiet_pfa_ratio
    return bool(fallen or policy.moved_spread_ratio * (high_since - low_since) < high - low)


def _nontargets(deployment: Deployment, rows: slice) -> Floats:
    scores = deployment.calibration.held_out[rows]
    return scores.compress(~deployment.calibration.labels[rows] & np.isfinite(scores))
