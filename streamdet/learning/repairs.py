"""What is mended on the way from rows to a calibration. Every fit takes all of `REPAIRS`, in that order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from streamdet.calibration import Calibration
from streamdet.densities.contract import Floats
from streamdet.learning.glitches import clip_outliers
from streamdet.learning.step import brought_forward, find_steps
from streamdet.learning.surge import meeting_surges
from streamdet.model.policy import Policy
from streamdet.model.rows import Rows


@dataclass(frozen=True)
class Draft:
    """A fit in the making. It is calibrated when a repair first asks for that, and again if its rows change."""

    rows: Rows
    features: Sequence[str]
    calibrate: Callable[[Rows], Calibration]
    rolling: bool  # Whether the rows are one buffer's, whose newest say most about tomorrow.
    lent_targets: Floats | None = None  # The fleet's held-out targets, if the model is borrowed from it.
    notes: tuple[str, ...] = ()

    @cached_property
    def calibration(self) -> Calibration:
        return self.calibrate(self.rows)

    @cached_property
    def scores(self) -> Floats:
        return self.calibration.score(self.rows.X)

    def finished(self) -> Calibration:
        return replace(self.calibration, notes=(*self.calibration.notes, *self.notes))


def clip_glitches(draft: Draft, policy: Policy) -> Draft:
    rows, clipped = clip_outliers(draft.rows, policy)
    if not clipped:
        return draft
    note = f"Wild values were pulled in before fitting, in: {', '.join(draft.features[j] for j in clipped)}."
    return replace(draft, rows=rows, notes=(*draft.notes, note))


def follow_steps(draft: Draft, policy: Policy) -> Draft:
    if not (draft.rolling and (steps := find_steps(draft.rows, draft.scores, policy))):
        return draft
    note = (
        f"Both classes shifted together before the newest {len(draft.rows) - steps[-1]} rows, "
        "so the older rows were moved by as much."
    )
    return replace(draft, rows=brought_forward(draft.rows, steps), notes=(*draft.notes, note))


def meet_surges(draft: Draft, policy: Policy) -> Draft:
    met = draft.rolling and meeting_surges(
        draft.calibration, draft.rows, draft.scores, draft.lent_targets, policy
    )
    return replace(draft, calibrate=lambda _: met[0], notes=(*draft.notes, met[1])) if met else draft


REPAIRS = (clip_glitches, follow_steps, meet_surges)


def repaired(draft: Draft, policy: Policy) -> Draft:
    for repair in REPAIRS:
        draft = repair(draft, policy)
    return draft
