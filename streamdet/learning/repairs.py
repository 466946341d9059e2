"""What is mended on the way from rows to a calibration. Every fit takes all of `REPAIRS`, in that order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.calibration.glitches import (
    Glitches,
    code_table,
    coded,
    find_glitches,
    is_evidence,
    looks_like_code,
)
from streamdet.calibration.scoring import finite_rows
from streamdet.densities.contract import Floats, Mask
from streamdet.learning.step import find_steps, shifts_forward
from streamdet.learning.surge import meeting_surges
from streamdet.model.feature_limits import frozen
from streamdet.model.rows import Rows
from streamdet.model.settings import DEFAULT_ALARM_PFA, numbers_among
from streamdet.model.version import nearest_level
from streamdet.policy import Policy


class Known(NamedTuple):
    """What was known of the sensors before this fit. New labels must not talk it away."""

    stuck_after: Floats | None = None
    codes: Floats | None = None
    missing: Sequence[str] = ()  # As in the settings.
    flicker: Floats | None = None

    def codes_in(self, rows: Rows) -> Floats | None:
        """The `missing` numbers, in every feature; and the codes guessed before, unless they now mark targets."""
        codes = [np.full(rows.X.shape[1], number) for number in numbers_among(self.missing)]
        guesses = np.empty((0, 0)) if self.codes is None else self.codes.copy()
        for row, column in np.argwhere(~np.isnan(guesses)).tolist():
            value, x = float(guesses[row, column]), rows.X[:, column]
            holds = coded(x[:, None], guesses[row : row + 1, column : column + 1])
            if not (value < 0 or looks_like_code(value, x)) or is_evidence(holds, rows.y):
                guesses[row, column] = np.nan
        codes += [own for own in guesses if not np.isnan(own).all()]
        return code_table(codes) if codes else None


@dataclass(frozen=True)
class Draft:
    """A fit in the making. It is calibrated when a repair first asks for that, and again if its rows change."""

    rows: Rows
    features: Sequence[str]
    calibrate: Callable[[Rows, Glitches], Calibration]
    rolling: bool = False  # Whether the rows are one buffer's, whose newest say most about tomorrow.
    known: Known = field(default_factory=Known)
    lent_targets: Floats | None = None  # The fleet's held-out targets, if the model is borrowed from it.
    glitches: Glitches = field(default_factory=Glitches)
    frozen: Sequence[str] = ()  # The features whose stuck rows are left out.
    notes: tuple[str, ...] = ()

    @cached_property
    def calibration(self) -> Calibration:
        return self.calibrate(self.rows, self.glitches)

    @cached_property
    def scores(self) -> Floats:
        return self.calibration.score(self.rows.samples)

    @property
    def sound(self) -> slice | NDArray[np.intp]:
        """The rows that are fitted."""
        return np.flatnonzero(~self.glitches.unfitted) if self.glitches.unfitted.any() else slice(None)

    def finished(self) -> Calibration:
        made = self.calibration
        return replace(made, notes=(*made.notes, *self.notes)) if self.notes else made


def set_glitches_aside(draft: Draft, policy: Policy) -> Draft:
    rows = draft.rows
    glitches = find_glitches(rows.X, rows.y, draft.features, draft.known.codes_in(rows), rows.place, policy)
    return replace(draft, glitches=glitches)


def set_incomplete_rows_aside(draft: Draft, policy: Policy) -> Draft:
    """They were judged, and labelled, while a sensor was dead."""
    if (whole := finite_rows(draft.rows.X)).all():
        return draft
    return replace(_leaving_out(draft, ~whole, ""), notes=draft.notes)  # The calibration notes them itself.


def set_frozen_readings_aside(draft: Draft, policy: Policy) -> Draft:
    """Or a stuck sensor becomes the normal one, and its rows hide the false alarms of the others."""
    if draft.known.stuck_after is None or draft.known.flicker is None:
        return draft
    stuck, features = frozen(draft.rows, draft.known.stuck_after, draft.known.flicker)
    if not features:
        return draft
    names = [draft.features[j] for j in features]
    note = (
        f"Left out {np.count_nonzero(stuck)} rows in which {', '.join(names)} stuck. "
        "If it is meant to hold still that long, recalibrate with --force."
    )
    return _leaving_out(replace(draft, frozen=names), stuck, note)


def follow_steps(draft: Draft, policy: Policy) -> Draft:
    sound = draft.rows[draft.sound]
    if not (draft.rolling and (steps := find_steps(sound, draft.scores[draft.sound], policy))):
        return draft
    shifts = np.zeros(draft.rows.X.shape)
    shifts[draft.sound] = shifts_forward(sound, steps)
    note = (
        f"Both classes shifted together before the newest {len(sound) - steps[-1]} rows, "
        "so the older rows were moved by as much."
    )
    return replace(draft, rows=draft.rows.moved(shifts), notes=(*draft.notes, note))


def drop_outlived_targets(draft: Draft, policy: Policy) -> Draft:
    """Targets are rare, so some are older than every non-target. Drift since then is learnt as the mark of a fault.

    They go if that gains more on the newer targets than it loses on them, as it would if they were another kind.
    They also go if they do nothing but flatter the P_D.
    """
    y = draft.rows.y & ~draft.glitches.left_out
    old = y & np.logical_and.accumulate(draft.rows.y)
    if not (draft.rolling and old.any()):
        return draft
    kinds = draft.rows.class_codes
    # A rare kind stays, however old.
    renewed = (np.bincount(kinds, y & ~old) >= policy.own_model_targets)[kinds]
    renewed &= (np.bincount(kinds, old) > 0)[kinds]
    old, new = old & renewed, y & ~old & renewed
    if np.count_nonzero(old) < policy.fewest_targets:  # So few say nothing, and may come first by chance.
        return draft

    def detected(fit: Draft) -> tuple[float, float]:
        threshold = nearest_level(fit.calibration, DEFAULT_ALARM_PFA).threshold
        hits = fit.scores[old] > threshold, fit.calibration.counted_scores()[new] > threshold
        return float(hits[0].mean()), float(hits[1].mean())

    old_pd, new_pd = detected(draft)
    if new_pd >= max(old_pd, 1 - policy.least_pd_gain) - policy.least_pd_gain:
        return draft
    without = _leaving_out(
        draft, old, f"Left out {np.count_nonzero(old)} targets from before the feed drifted."
    )
    old_pd_without, new_pd_without = detected(without)
    gain, loss, least = new_pd_without - new_pd, old_pd - old_pd_without, policy.least_pd_gain
    only_flatter = old_pd - new_pd > 2 * least and max(loss, -gain) < least
    return without if only_flatter or gain > max(least, loss - least) else draft


def meet_surges(draft: Draft, policy: Policy) -> Draft:
    met = draft.rolling and meeting_surges(
        draft.calibration, draft.rows, draft.scores, draft.lent_targets, policy
    )
    return replace(draft, calibrate=lambda *_: met[0], notes=(*draft.notes, met[1])) if met else draft


REPAIRS = (
    set_glitches_aside,
    set_incomplete_rows_aside,
    set_frozen_readings_aside,
    follow_steps,
    drop_outlived_targets,
    meet_surges,
)


def repaired(draft: Draft, policy: Policy) -> Draft:
    for repair in REPAIRS:
        draft = repair(draft, policy)
    return draft


def _leaving_out(draft: Draft, rows: Mask, note: str) -> Draft:
    was = draft.glitches
    glitches = replace(was, unfitted=was.unfitted | rows, left_out=was.left_out | rows)
    return replace(draft, glitches=glitches, notes=(*draft.notes, note))
