"""Holds back a candidate that would blind or flood a working detector.

Each check is a function of one `Trial`. A candidate is tried against the deployment that serves and against
that one's anchor, or many small losses would add up to a large one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Rate
from streamdet.calibration.classes import TARGET
from streamdet.calibration.runs import Series
from streamdet.densities.contract import Floats
from streamdet.model.deployment import AlarmThreshold, Deployment
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.version import nearest_level
from streamdet.policy import Policy


class Objection(NamedTuple):
    """A figure that `was` as under `version`, and what it would be `now`. `wording.py` has the sentences."""

    check: str
    was: float = 0.0
    now: float = 0.0
    version: int = 0


@dataclass(frozen=True)
class Trial:
    candidate: Deployment
    rows: Rows  # That its rates were measured on.
    held_out: Floats | None  # Its held-out scores of them, unless it was made elsewhere.
    incumbent: Deployment
    reference: Deployment  # The incumbent, or its anchor.
    same_rule: bool  # Whether the alarm settings ask the same of both.
    feed: Callable[[], Floats | Series] | None  # The newest samples of the feed that have no fair label.

    @cached_property
    def old(self) -> AlarmThreshold:
        """The reference's alarm threshold or, if that was set for another P_FA, its threshold for the candidate's."""
        reference, pfa = self.reference, self.candidate.alarm.pfa
        if self.same_rule:
            return reference.alarm
        held_out, y = reference.calibration.held_out, reference.calibration.labels
        threshold = float(np.nanquantile(held_out[~y], 1 - pfa, method="higher"))
        if reference.borrowed or not y.any():  # It has no targets of its own to measure on.
            return AlarmThreshold(threshold, pfa, None)
        return AlarmThreshold(threshold, pfa, float(np.mean(reference.targets > threshold)))

    @cached_property
    def new(self) -> AlarmThreshold:
        """The candidate's, with its P_D on the reference's mix of kinds. A new kind that is hard to see is no loss."""
        alarm, calibration = self.candidate.alarm, self.candidate.calibration
        was = self.reference.calibration.detections_by_kind(self.old.threshold) or {TARGET: Rate(0, 1, 1)}
        now = calibration.detections_by_kind(alarm.threshold) if self.candidate.has_own_pd else {}
        if not (both := [kind for kind in was if kind in now]):
            return alarm
        pd = np.average([now[kind].value or 0 for kind in both], weights=[was[kind].total for kind in both])
        return replace(alarm, pd=float(pd))

    @cached_property
    def old_scores(self) -> Floats:
        return _scores(self.reference, self.rows.samples)

    @cached_property
    def old_rates(self) -> tuple[float, float | None]:
        """The reference's P_FA and P_D on these rows."""
        detected, y = self.old_scores > self.old.threshold, self.rows.y
        return float(detected[~y].mean()), float(detected[y].mean()) if y.any() else None

    @cached_property
    def unlabelled(self) -> Floats | Series:
        return self.feed() if self.feed else self.rows.X[:0]

    def on_old_scale(self) -> tuple[float, float]:
        """Scores of two models cannot be compared. So, by the reference's: the threshold needed, and its median."""
        old, quiet = self.reference.calibration, self.old_scores[~self.rows.y]
        new = self.candidate.calibration.score(self.rows.samples[~self.rows.y])
        share = min(self.candidate.alarm.pfa, float(np.mean(new > self.candidate.alarm.threshold)))
        needed = np.quantile(np.nan_to_num(quiet, nan=self.old.threshold), 1 - share, method="lower")
        return float(needed), float(np.nanmedian(old.held_out[~old.labels]))


type Check = Callable[[Trial, Policy], Objection | None]


def trials(
    candidate: Deployment,
    rows: Rows,
    incumbent: Deployment,
    same_rule: bool,
    feed: Callable[[], Floats | Series] | None,
) -> list[Trial]:
    held_out = candidate.calibration.counted_scores()
    own = len(held_out) == len(rows) and np.array_equal(candidate.calibration.labels, rows.y)
    if own and not (counted := np.isfinite(held_out)).all():
        rows, held_out = rows[counted], held_out[counted]
    return [
        Trial(candidate, rows, held_out if own else None, incumbent, reference, same_rule, feed)
        for reference in filter(None, (incumbent.anchor, incumbent))
    ]


def first_objection(checks: Iterable[Check], trials: list[Trial], policy: Policy) -> Objection | None:
    return next((found for check in checks for trial in trials if (found := check(trial, policy))), None)


def tells_samples_apart(trial: Trial, policy: Policy) -> Objection | None:
    scores = trial.candidate.calibration.held_out
    if np.nanmax(scores, initial=-np.inf) > np.nanmin(scores, initial=np.inf):
        return None
    return Objection("one_score")


def keeps_detecting(trial: Trial, policy: Policy) -> Objection | None:
    """Faults labelled as normal lift the threshold above them."""
    new, was = trial.new, trial.old.pd
    if new.pd is None or (was is not None and new.pd >= policy.least_pd_share * was):
        return None
    pfa, pd = trial.old_rates
    if was is None or (trial.reference.borrowed and trial.candidate.has_own_pd):
        # The reference never claimed a P_D for such targets. What it has on them counts, less what any flood has.
        was = pd - pfa if pd is not None and np.count_nonzero(trial.rows.y) >= policy.fewest_targets else 0.0
    least = was * (policy.least_pd_share if was >= policy.working_pd else policy.least_weak_pd_share)
    if max(new.pd, _recent_pd(trial, policy)) >= least:
        return None
    if was < policy.weak_pd and not _beats_chance(was, trial):
        return None
    if (was < policy.weak_pd or _floods_both_classes(trial, policy)) and _floods_now(trial, policy):
        return None
    # A reference that floods on these rows must give way, unless it really does detect twice as many of them.
    enough = max(policy.least_pd_share * (was if pd is None else pd), policy.flood_ratio * new.pfa)
    if pfa > policy.flood_ratio * trial.old.pfa and new.pd >= enough:
        return None
    return Objection("lost_detection", was, new.pd, trial.reference.made)


def keeps_detecting_lately(trial: Trial, policy: Policy) -> Objection | None:
    """After a drift, old targets can hold up the P_D of a candidate that misses the new ones."""
    rows, new = trial.rows, _newer_than(trial.incumbent, trial.rows)
    targets, quiet = new[rows.y[new]], new[~rows.y[new]]
    if trial.held_out is None or len(targets) < policy.fewest_targets:
        return None
    scores = trial.held_out[targets]
    if np.mean(hits := scores > trial.candidate.alarm.threshold) >= policy.least_pd_share:
        return None
    detected = trial.old_scores > trial.old.threshold
    was, now = float(detected[targets].mean()), Rate.of(hits, scores)
    if len(quiet):
        floods = float(detected[quiet].mean()) > policy.flood_ratio * trial.old.pfa
    else:  # Only the feed can tell, and only of the incumbent.
        floods = trial.reference is not trial.incumbent or _floods_now(trial, policy)
    if floods or not now.surely_under(policy.least_pd_share * was):
        return None
    return Objection("lost_detection", was, now.value or 0, trial.reference.made)


def keeps_its_centre(trial: Trial, policy: Policy) -> Objection | None:
    """A borrower's P_D is the fleet's, whose targets move with its centre. Its own would not, if faults moved it.

    So the P_D is also estimated with the targets where the reference expects them, taking scores as Gaussian.
    """
    old = trial.old
    if not (trial.incumbent.borrowed and trial.reference.borrowed) or (old.pd or 0) < policy.working_pd:
        return None
    normal, least = NormalDist(), policy.least_pd_share * (old.pd or 0)
    needed, middle = trial.on_old_scale()
    if not old.threshold > middle or _recent_pd(trial, policy) >= least:
        return None
    rise = (needed - old.threshold) / (old.threshold - middle) * normal.inv_cdf(1 - old.pfa)
    if normal.cdf(normal.inv_cdf(min(old.pd or 0, 0.999)) - rise) >= least:
        return None
    return Objection("moved_centre", old.threshold, needed, trial.reference.made)


def keeps_its_threshold(trial: Trial, policy: Policy) -> Objection | None:
    """With too few targets to compare P_D on, a leap of the threshold is the only sign of faults labelled as normal."""
    old, targets = trial.old, np.count_nonzero(trial.rows.y)
    if targets >= policy.fewest_targets or None not in (old.pd, trial.candidate.alarm.pd):
        return None
    needed, middle = trial.on_old_scale()
    allowed = policy.most_threshold_rise * (old.threshold - middle)
    if needed - old.threshold <= allowed or _floods_now(trial, policy):
        return None
    return Objection("threshold_leap", old.threshold, needed, trial.reference.made)


def keeps_the_feed_quiet(trial: Trial, policy: Policy) -> Objection | None:
    """Given new targets and no new non-targets, a model learns whatever has drifted since as the fault.

    Nothing in the buffer can show that, so it is tried on the newest unlabelled samples.
    """
    new, candidate = _newer_than(trial.incumbent, trial.rows), trial.candidate
    if not (len(new) and trial.rows.y[new].all()) or len(X := trial.unlabelled) < policy.fewest_feed_samples:
        return None
    was = float(np.mean(~(_scores(trial.reference, X) <= trial.old.threshold)))
    now = float(np.mean(_scores(candidate, X) > candidate.alarm.threshold))
    slack = policy.flood_ratio * candidate.alarm.pfa + policy.feed_slack_samples / len(X)
    if now > policy.most_feed_rise * was + slack:
        return Objection("flood", was, now, trial.reference.made)
    return None


def does_as_it_claims(trial: Trial, policy: Policy) -> Objection | None:
    """For a calibration that was made elsewhere, perhaps from other rows."""
    rows, calibration = trial.rows, trial.candidate.calibration
    scores = calibration.score(rows.samples)
    if unjudged := np.count_nonzero(np.isnan(scores) & ~calibration.missing(rows.X).any(axis=1)):
        return Objection("unscored_rows", len(rows), float(unjudged))
    quiet = np.flatnonzero(~rows.y)
    for level in calibration.levels:
        whole, newest, pd = (
            Rate.of(scores[of] > level.threshold, scores[of], rows.source[of])
            for of in (quiet, quiet[len(quiet) // 2 :], np.flatnonzero(rows.y))
        )
        for pfa in (whole, newest):
            if pfa.interval[0] > policy.flood_ratio * level.pfa:
                return Objection("untrue_pfa", level.pfa, pfa.value or 0)
        if level.pd and pd.interval[1] < policy.least_pd_share * level.pd:
            return Objection("untrue_pd", level.pd, pd.value or 0)
    return None


CHECKS = (
    tells_samples_apart,
    keeps_detecting,
    keeps_detecting_lately,
    keeps_its_centre,
    keeps_its_threshold,
    keeps_the_feed_quiet,
)


def _scores(deployment: Deployment, X: Floats | Series) -> Floats:
    """NaN if its density is gone or has changed. It is then held only to the rates that it claimed."""
    return np.full(len(X), np.nan) if deployment.unusable else deployment.calibration.score(X)


def _beats_chance(pd: float, trial: Trial) -> bool:
    """Whether the reference's P_D is surely above its P_FA. Rows that are few or much alike leave both unsure."""
    level = nearest_level(trial.reference.calibration, trial.old.pfa)
    targets = level.detections or Rate(0, (n := int(np.count_nonzero(trial.rows.y))), n)
    return replace(targets, count=round(max(pd, 0) * targets.total)).interval[0] > level.pfa_interval[1]


def _floods_now(trial: Trial, policy: Policy) -> bool:
    """Whether the incumbent alarms on most of the newest unlabelled samples. A fault that was labelled has ended."""
    X = trial.unlabelled[-policy.fewest_feed_samples :]
    if len(X) < policy.fewest_feed_samples // 4:
        return False
    return bool(np.mean(_scores(trial.incumbent, X) > trial.incumbent.alarm.threshold) > 0.5)


def _floods_both_classes(trial: Trial, policy: Policy) -> bool:
    """Whether the incumbent alarms on most of each class labelled since. Whoever labelled did tell faults apart."""
    new = trial.rows[_newer_than(trial.incumbent, trial.rows)]
    detected = _scores(trial.incumbent, new.samples) > trial.incumbent.alarm.threshold
    classes = detected[new.y], detected[~new.y]
    return all(len(own) >= policy.fewest_targets and own.mean() > 0.5 for own in classes)


def _newer_than(deployment: Deployment, rows: Rows) -> NDArray[np.intp]:
    """The rows that were labelled after it was fitted."""
    return np.flatnonzero(rows.group is not None and rows.group > deployment.groups.max(initial=0))


def _recent_pd(trial: Trial, policy: Policy) -> float:
    """The P_D that the newest targets vouch for. When both classes shift, missing the old ones is no loss.

    A source's targets vouch only for its share of the new rows. Sources with few targets are taken together.
    """
    anchor, rows = trial.incumbent.anchor or trial.incumbent, trial.rows
    new = _newer_than(anchor, rows)
    targets = np.bincount(rows.source[new], rows.y[new])
    sources = np.where(targets[rows.source[new]] >= policy.fewest_targets, rows.source[new], -1)
    return sum(
        len(own) / len(new) * _vouched_for(new[own][rows.y[new[own]]], anchor, trial, policy)
        for _, own in indexes_by(sources)
    )


def _vouched_for(targets: NDArray[np.intp], anchor: Deployment, trial: Trial, policy: Policy) -> float:
    """The best lower limit on the P_D of these `targets`, their newest half, their newest quarter and so on."""
    best = 0.0
    while len(targets) >= policy.fewest_targets and trial.held_out is not None:
        if not _swapped(anchor, trial.rows, targets):
            scores = trial.held_out[targets]
            best = max(best, Rate.of(scores > trial.candidate.alarm.threshold, scores).interval[0])
        targets = targets[len(targets) // 2 :]
    return best


def _swapped(anchor: Deployment, rows: Rows, targets: NDArray[np.intp]) -> bool:
    """Whether the anchor takes most of these `targets` for plainly normal, and the non-targets since for faults."""
    old, quiet = anchor.calibration, np.flatnonzero(~rows.y)
    since = quiet[min(int(quiet.searchsorted(targets[0])), max(len(quiet) - len(targets), 0)) :]
    low, high = np.nanmin(old.held_out[~old.labels]), nearest_level(old, anchor.alarm.pfa).threshold
    scores = _scores(anchor, rows.samples[targets])
    return bool(
        np.mean((low <= scores) & (scores <= high)) > 0.5
        and np.mean(_scores(anchor, rows.samples[since]) > high) > 0.5
    )
