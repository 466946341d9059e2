"""Holds back a candidate that would blind or flood a working detector.

Each check is a function of one `Trial`. A candidate is tried against the deployment that serves and against
that one's anchor, or many small losses would add up to a large one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Level, Rate
from streamdet.densities.contract import Floats
from streamdet.model.policy import Policy
from streamdet.model.rows import Rows
from streamdet.model.version import AlarmThreshold, Deployment, nearest_level


class Objection(NamedTuple):
    """A figure that `was` as under `version`, and what it would be `now`. `wording.py` has the sentences."""

    check: str
    was: float = 0.0
    now: float = 0.0
    version: int = 0


@dataclass(frozen=True)
class Trial:
    candidate: Deployment
    rows: Rows  # That it was fitted to.
    incumbent: Deployment
    reference: Deployment  # The incumbent, or its anchor.
    same_rule: bool  # Whether the alarm settings ask the same of both.
    unlabelled: Callable[[], Floats] | None  # The newest samples of the feed that have no label.

    @cached_property
    def thresholds(self) -> tuple[AlarmThreshold | Level, AlarmThreshold | Level] | None:
        """The candidate's and the reference's for alarms or, if those settings were edited, a level of both."""
        if self.same_rule:
            return self.candidate.alarm, self.reference.alarm
        new = nearest_level(self.candidate.calibration, self.reference.alarm.pfa)
        old = nearest_level(self.reference.calibration, new.pfa)
        return (new, old) if new.pfa >= old.pfa / 2 else None  # A stricter level is meant to detect less.

    @cached_property
    def reference_scores(self) -> Floats:
        return self.reference.calibration.score(self.rows.X)

    def on_old_scale(self, pfa: float) -> tuple[float, float]:
        """Scores of two models cannot be compared. So, by the reference's: the threshold needed, and its median."""
        old = self.reference.calibration
        needed = np.nanquantile(self.reference_scores[~self.rows.y], 1 - pfa)
        return float(needed), float(np.nanmedian(old.held_out[~old.labels]))


Check: TypeAlias = Callable[[Trial, Policy], Objection | None]


def first_objection(checks: Iterable[Check], trials: list[Trial], policy: Policy) -> Objection | None:
    return next((found for check in checks for trial in trials if (found := check(trial, policy))), None)


def tells_samples_apart(trial: Trial, policy: Policy) -> Objection | None:
    scores = trial.candidate.calibration.held_out
    if np.nanmax(scores, initial=-np.inf) > np.nanmin(scores, initial=np.inf):
        return None
    return Objection("one_score")


def keeps_detecting(trial: Trial, policy: Policy) -> Objection | None:
    """Faults labelled as normal lift the threshold above them."""
    if not trial.thresholds:
        return None
    new, old = trial.thresholds
    if new.pd is None or old.pd is None or old.pd < policy.weak_pd:
        return None
    least = old.pd * (policy.least_pd_share if old.pd >= policy.working_pd else policy.least_weak_pd_share)
    if new.pd >= least or _recent_pd(trial, new.threshold, policy) >= least:
        return None
    # A reference that floods on these rows must give way, unless it really does detect twice as many of them.
    detected, y = trial.reference_scores > old.threshold, trial.rows.y
    floods, pd = detected[~y].mean() > policy.flood_ratio * old.pfa, detected[y].mean() if y.any() else old.pd
    if floods and new.pd >= max(policy.least_pd_share * pd, policy.flood_ratio * new.pfa):
        return None
    return Objection("lost_detection", old.pd, new.pd, trial.reference.made)


def keeps_its_centre(trial: Trial, policy: Policy) -> Objection | None:
    """A borrower's P_D is the fleet's, whose targets move with its centre. Its own would not, if faults moved it.

    So the P_D is also estimated with the targets where the reference expects them, taking scores as Gaussian.
    """
    if not (trial.thresholds and trial.incumbent.borrowed and trial.reference.borrowed):
        return None
    new, old = trial.thresholds
    if old.pd is None or old.pd < policy.working_pd:
        return None
    normal, least, (needed, middle) = (
        NormalDist(),
        policy.least_pd_share * old.pd,
        trial.on_old_scale(new.pfa),
    )
    if not old.threshold > middle or _recent_pd(trial, new.threshold, policy) >= least:
        return None
    rise = (needed - old.threshold) / (old.threshold - middle) * normal.inv_cdf(1 - old.pfa)
    if normal.cdf(normal.inv_cdf(min(old.pd, 0.999)) - rise) >= least:
        return None
    return Objection("moved_centre", old.threshold, needed, trial.reference.made)


def keeps_its_threshold(trial: Trial, policy: Policy) -> Objection | None:
    """With no P_D to compare, a leap of the threshold is the only sign of faults labelled as normal."""
    if not trial.thresholds or None not in (trial.thresholds[0].pd, trial.thresholds[1].pd):
        return None
    new, old = trial.thresholds
    needed, middle = trial.on_old_scale(new.pfa)
    if needed - old.threshold > policy.most_threshold_rise * (old.threshold - middle):
        return Objection("threshold_leap", old.threshold, needed, trial.reference.made)
    return None


def keeps_the_feed_quiet(trial: Trial, policy: Policy) -> Objection | None:
    """Given new targets and no new non-targets, a model learns whatever has drifted since as the fault.

    Nothing in the buffer can show that, so it is tried on the newest unlabelled samples.
    """
    new = _newer_than(trial.incumbent, trial.rows)
    if not (trial.unlabelled and trial.same_rule and len(new) and trial.rows.y[new].all()):
        return None
    if len(X := trial.unlabelled()) < policy.fewest_feed_samples:
        return None
    was, now = (
        float(np.mean(d.calibration.score(X) > d.alarm.threshold)) for d in (trial.reference, trial.candidate)
    )
    slack = policy.flood_ratio * trial.candidate.alarm.pfa + policy.feed_slack_samples / len(X)
    return (
        Objection("flood", was, now, trial.reference.made)
        if now > policy.most_feed_rise * was + slack
        else None
    )


def does_as_it_claims(trial: Trial, policy: Policy) -> Objection | None:
    """For a calibration that was made elsewhere, perhaps from other rows."""
    rows, calibration = trial.rows, trial.candidate.calibration
    scores = calibration.score(rows.X)
    if unjudged := np.count_nonzero(np.isnan(scores)):
        return Objection("unscored_rows", len(rows), float(unjudged))
    for level in calibration.levels:
        pfa, pd = (
            Rate.of(scores[of] > level.threshold, scores[of], rows.source[of]) for of in (~rows.y, rows.y)
        )
        if pfa.interval[0] > policy.flood_ratio * level.pfa:
            return Objection("untrue_pfa", level.pfa, pfa.value or 0)
        if level.pd and pd.interval[1] < policy.least_pd_share * level.pd:
            return Objection("untrue_pd", level.pd, pd.value or 0)
    return None


CHECKS = (tells_samples_apart, keeps_detecting, keeps_its_centre, keeps_its_threshold, keeps_the_feed_quiet)


def _newer_than(deployment: Deployment, rows: Rows) -> NDArray[np.intp]:
    """The rows that were labelled after it was fitted."""
    return np.flatnonzero(rows.group is not None and rows.group > deployment.groups.max(initial=0))


def _recent_pd(trial: Trial, threshold: float, policy: Policy) -> float:
    """The P_D that the newest targets vouch for. When both classes shift, missing the old ones is no loss."""
    anchor, rows, held_out = (
        trial.incumbent.anchor or trial.incumbent,
        trial.rows,
        trial.candidate.calibration.held_out,
    )
    newest, best = _newer_than(anchor, rows), 0.0
    newest = newest[rows.y[newest]]
    while len(newest) >= policy.fewest_targets and len(held_out) == len(rows):
        if not _swapped(anchor, rows, newest):
            best = max(best, Rate.of(held_out[newest] > threshold, held_out[newest]).interval[0])
        newest = newest[len(newest) // 2 :]
    return best


def _swapped(anchor: Deployment, rows: Rows, targets: NDArray[np.intp]) -> bool:
    """Whether the anchor takes most of these `targets` for plainly normal, and the non-targets since for faults."""
    old, quiet = anchor.calibration, np.flatnonzero(~rows.y)
    since = quiet[min(int(quiet.searchsorted(targets[0])), max(len(quiet) - len(targets), 0)) :]
    low, high = np.nanmin(old.held_out[~old.labels]), nearest_level(old, anchor.alarm.pfa).threshold
    scores = old.score(rows.X[targets])
    return bool(
        np.mean((low <= scores) & (scores <= high)) > 0.5 and np.mean(old.score(rows.X[since]) > high) > 0.5
    )
