"""Holds back a candidate that would blind or flood a working detector, and says why."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Level, Rate
from streamdet.densities.contract import Floats
from streamdet.detector.operating import OperatingPoint, nearest_level
from streamdet.detector.rows import Rows
from streamdet.detector.selection import ADVICE
from streamdet.detector.version import Setup

_Point = OperatingPoint | Level

_WORKING_PD = 0.5
_FEWEST_NEW_TARGETS = 20
_FLOOD = 2.0  # Times the P_FA that was asked for.
_FLOOD_RISE = 1.5  # Times the share of the feed that the reference detects.
_LARGE_RISE = 2.0  # In distances from the non-targets' median score to the threshold.
_CAUSE = (
    "Faults labelled as normal do that: check the newest labels. If the feed has really shifted, "
    f"label {_FEWEST_NEW_TARGETS} or more recent targets, or adopt it anyway with --force."
)
_LOST = 0.2  # The share of a half-working detector's P_D below which it is as good as blind.
_FEWEST_FED = 200


def objection(candidate: Setup, incumbent: Setup, rows: Rows, same_rule: bool) -> str | None:
    """Why `candidate`, fitted to `rows`, should not serve; None if it may.

    It is held against the incumbent's anchor too, or many small losses would add up to a large one.
    """
    scores = candidate.calibration.held_out
    if not np.nanmax(scores, initial=-np.inf) > np.nanmin(scores, initial=np.inf):
        return "It gives every sample the same score, so it can detect nothing."
    anchor = incumbent.anchor or incumbent
    for reference in dict.fromkeys([anchor, incumbent]):
        points = _comparable(candidate, reference, same_rule)
        if points is None:
            continue
        if points[0].pd is None or points[1].pd is None:
            found = _rise(reference, *points, rows)
        else:
            found = _lost_pd(candidate, reference, anchor, *points, rows)
            if not found and incumbent.borrowed and reference.borrowed:
                found = _recentred(candidate, reference, anchor, *points, rows)
        if found:
            return f"{found} {_CAUSE}"
    return None


def flood(candidate: Setup, incumbent: Setup, rows: Rows, unlabelled: Callable[[], Floats]) -> str | None:
    """Given new targets and no new non-targets, a model learns whatever has drifted since as the fault.

    Nothing in the buffer can show that, so it is tried on the newest `unlabelled` samples of the feed.
    """
    if rows.part is None or (rows.part[~rows.y] > incumbent.parts.max(initial=0)).any():
        return None
    if not (rows.part > incumbent.parts.max(initial=0)).any() or len(X := unlabelled()) < _FEWEST_FED:
        return None
    new = np.mean(candidate.calibration.score(X) > candidate.point.threshold)
    for reference in dict.fromkeys([incumbent.anchor or incumbent, incumbent]):
        old = np.mean(reference.calibration.score(X) > reference.point.threshold)
        if new > _FLOOD_RISE * old + _FLOOD * candidate.point.pfa + 10 / len(X):
            return (
                f"It would alarm on {new:.0%} of the newest unlabelled samples, where version {reference.made} "
                f"alarms on {old:.0%}, and no new non-targets show that to be right. {ADVICE}"
            )
    return None


def misfit(calibration: Calibration, rows: Rows) -> str | None:
    """Why a calibration made elsewhere does not do on the buffer what it claims; None if it does."""
    scores = calibration.score(rows.X)
    if unjudged := np.count_nonzero(np.isnan(scores)):
        return f"It cannot score {unjudged} of the buffer's {len(rows)} rows."
    quiet, targets = scores[~rows.y], scores[rows.y]
    for level in calibration.levels:
        false_alarms = Rate.of(quiet > level.threshold, quiet, rows.source[~rows.y])
        if false_alarms.interval[0] > _FLOOD * level.pfa:
            return f"At P_FA {level.pfa:g} it alarms on {false_alarms.value:.1%} of the buffer's non-targets."
        detections = Rate.of(targets > level.threshold, targets, rows.source[rows.y])
        if level.pd and detections.interval[1] < level.pd / 2:
            return f"It claims a P_D of {level.pd:.0%}, and detects {detections.value:.0%} of the buffer's targets."
    return None


def _comparable(candidate: Setup, reference: Setup, same_rule: bool) -> tuple[_Point, _Point] | None:
    """Their alarm thresholds or, if the alarm settings were edited, a level that both have."""
    if same_rule:
        return candidate.point, reference.point
    new = nearest_level(candidate.calibration, reference.point.pfa)
    old = nearest_level(reference.calibration, new.pfa)
    return (new, old) if new.pfa >= old.pfa / 2 else None  # A stricter level is meant to detect less.


def _lost_pd(
    candidate: Setup, reference: Setup, anchor: Setup, new: _Point, old: _Point, rows: Rows
) -> str | None:
    assert new.pd is not None and old.pd is not None
    least = old.pd * (0.5 if old.pd >= _WORKING_PD else _LOST if old.pd >= _WORKING_PD / 2 else 0)
    if new.pd >= least or _recent_pd(candidate, new.threshold, anchor, rows) >= least:
        return None
    # A reference that floods on these rows must give way, unless it really does detect twice as many of them.
    detected = reference.calibration.score(rows.X) > old.threshold
    pfa, pd = detected[~rows.y].mean(), detected[rows.y].mean() if rows.y.any() else old.pd
    if pfa > _FLOOD * old.pfa and new.pd >= max(pd / 2, 2 * new.pfa):
        return None
    return (
        f"Its alarms would detect {new.pd:.0%} of targets, "
        f"under half of the {old.pd:.0%} of version {reference.made}."
    )


def _recentred(
    candidate: Setup, reference: Setup, anchor: Setup, new: _Point, old: _Point, rows: Rows
) -> str | None:
    """A borrower's P_D is the fleet's, whose targets move with its centre. Its own would not, if faults moved it.

    So the P_D is also estimated with the targets where the reference expects them, taking scores as Gaussian.
    """
    assert old.pd is not None
    if old.pd < _WORKING_PD or _recent_pd(candidate, new.threshold, anchor, rows) >= old.pd / 2:
        return None
    normal, (needed, middle) = NormalDist(), _on_old_scale(reference, new, rows)
    if not old.threshold > middle:
        return None
    rise = (needed - old.threshold) / (old.threshold - middle) * normal.inv_cdf(1 - old.pfa)
    if normal.cdf(normal.inv_cdf(min(old.pd, 0.999)) - rise) >= old.pd / 2:
        return None
    return (
        f"These non-targets would lift the threshold of version {reference.made} from {old.threshold:.3g} to "
        f"{needed:.3g}, which halves P_D unless this source's faults have moved as far."
    )


def _recent_pd(candidate: Setup, threshold: float, anchor: Setup, rows: Rows) -> float:
    """The P_D that the newest targets vouch for. When both classes shift, missing the old ones is no loss."""
    if rows.part is None or len(candidate.calibration.held_out) != len(rows):
        return 0.0
    newest = np.flatnonzero(rows.y & (rows.part > anchor.parts.max(initial=0)))
    best = 0.0
    while len(newest) >= _FEWEST_NEW_TARGETS:
        if not _swapped(anchor, rows, newest):
            scores = candidate.calibration.held_out[newest]
            best = max(best, Rate.of(scores > threshold, scores).interval[0])
        newest = newest[len(newest) // 2 :]
    return best


def _swapped(anchor: Setup, rows: Rows, targets: NDArray[np.intp]) -> bool:
    """Whether the anchor takes most of these `targets` for plainly normal, and the non-targets since for faults."""
    old, quiet = anchor.calibration, np.flatnonzero(~rows.y)
    since = quiet[min(int(quiet.searchsorted(targets[0])), max(len(quiet) - len(targets), 0)) :]
    low, high = np.nanmin(old.held_out[~old.labels]), nearest_level(old, anchor.point.pfa).threshold
    scores = old.score(rows.X[targets])
    return bool(
        np.mean((low <= scores) & (scores <= high)) > 0.5 and np.mean(old.score(rows.X[since]) > high) > 0.5
    )


def _on_old_scale(reference: Setup, new: _Point, rows: Rows) -> tuple[float, float]:
    """Scores of two models cannot be compared. So, by the reference's: the threshold needed, and its median."""
    calibration = reference.calibration
    needed = np.nanquantile(calibration.score(rows.X[~rows.y]), 1 - new.pfa)
    return float(needed), float(np.nanmedian(calibration.held_out[~calibration.labels]))


def _rise(reference: Setup, new: _Point, old: _Point, rows: Rows) -> str | None:
    needed, middle = _on_old_scale(reference, new, rows)
    if not needed - old.threshold > _LARGE_RISE * (old.threshold - middle):
        return None
    return (
        f"There are no targets to judge by, and these non-targets would lift the threshold of version "
        f"{reference.made} from {old.threshold:.3g} to {needed:.3g}."
    )
