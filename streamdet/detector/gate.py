"""Holds back a candidate that would blind a working detector, and says why."""

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Level, Rate
from streamdet.detector.operating import OperatingPoint, nearest_level
from streamdet.detector.rows import Rows
from streamdet.detector.version import Setup

_Point = OperatingPoint | Level

_WORKING_PD = 0.5
_FEWEST_NEW_TARGETS = 20
_FLOOD = 2.0  # Times the P_FA that was asked for.
_LARGE_RISE = 2.0  # In distances from the non-targets' median score to the threshold.
_CAUSE = "Faults labelled as normal do that: check the newest labels, or adopt it anyway with --force."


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
        if found:
            return f"{found} {_CAUSE}"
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
    if old.pd < _WORKING_PD or new.pd >= old.pd / 2:
        return None
    if _recent_pd(candidate, new.threshold, anchor, rows) >= old.pd / 2:
        return None
    # A reference that floods on these rows must give way, unless it really does detect twice as many of them.
    detected = reference.calibration.score(rows.X) > old.threshold
    pfa, pd = detected[~rows.y].mean(), detected[rows.y].mean()
    if pfa > _FLOOD * old.pfa and new.pd >= max(pd / 2, 2 * new.pfa):
        return None
    return (
        f"Its alarms would detect {new.pd:.0%} of targets, "
        f"under half of the {old.pd:.0%} of version {reference.made}."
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


def _rise(reference: Setup, new: _Point, old: _Point, rows: Rows) -> str | None:
    """Scores of two models cannot be compared, so the rise is measured on the reference's own scale."""
    calibration = reference.calibration
    needed = float(np.nanquantile(calibration.score(rows.X[~rows.y]), 1 - new.pfa))
    middle = float(np.nanmedian(calibration.held_out[~calibration.labels]))
    if not needed - old.threshold > _LARGE_RISE * (old.threshold - middle):
        return None
    return (
        f"There are no targets to judge by, and these non-targets would lift the threshold of version "
        f"{reference.made} from {old.threshold:.3g} to {needed:.3g}."
    )
