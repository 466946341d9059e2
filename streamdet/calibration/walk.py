"""Walks forward through labelled rows: each stretch is judged by a calibration of only the rows before it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamdet.calibration.fitting import calibrate
from streamdet.calibration.glitches import find_glitches
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import loosest_needed, nontargets_needed
from streamdet.calibration.rates import Rate, effective_size, source_codes
from streamdet.calibration.runs import Indexes
from streamdet.calibration.scoring import finite_rows
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.policy import POLICY

_BLOCK = 250  # Consecutive rows of a class, that are kept or passed over together.
_NONE = np.zeros(0, bool)
_LEAST_SHARE = 0.15  # Of each class, on both sides of the first cut.


class Choice(NamedTuple):
    density: Any  # A name, or a `Density`.
    memory: int = 0
    unfamiliar: bool = False


class Walked(NamedTuple):
    """What a choice achieved on rows that came after all that it had seen, or why it could not be tried."""

    choice: Choice
    pfa: float
    false_alarms: Rate = Rate(0, 0, 0)
    detections: Rate = Rate(0, 0, 0)
    fair_hits: Mask = _NONE  # For each target, with the threshold raised if need be until the rate is kept.
    error: str = ""

    @property
    def pd(self) -> float:
        return self.detections.value or 0.0

    @property
    def fair_pd(self) -> float:
        return float(self.fair_hits.mean()) if len(self.fair_hits) else 0.0

    @property
    def keeps_rate(self) -> bool:
        """An interval is wide when false alarms come in bursts, so a plain flood does not hide behind one."""
        rate, by_chance = self.false_alarms, -np.log(POLICY.chance) * max(1, self.choice.memory / 4)
        floods = rate.count > POLICY.flood_ratio * self.pfa * rate.total + by_chance
        return not (self.error or floods or rate.interval[0] > POLICY.excess_ratio * self.pfa)


@dataclass
class Walk:
    data: Labelled
    pfa: float  # It is loosened if the first stretch is too short for it.
    cuts: Sequence[float]  # Where each judged stretch starts, as a share of the rows.
    most_rows: int  # Of each class.
    executor: Executor | None = None

    def __post_init__(self) -> None:
        most = max(self.most_rows, 5 * nontargets_needed(self.pfa))
        data = self.data[_thinned(self.data, most)]
        # Once, as a stretch may be too short to show them.
        found = find_glitches(data.X, data.y, data.features)
        counted = np.flatnonzero(finite_rows(data.X) & ~found.left_out)
        self._odd = np.asarray(found.unfitted)[counted]
        self._glitches = replace(found, left_out=np.False_, notes=())
        self.data = data = data[counted]
        self._progress = _progress(data, self.cuts[0])
        self.first = int(np.count_nonzero(~data.y & (self._progress < self.cuts[0])))  # Non-targets.
        if self.first < nontargets_needed(self.pfa):
            self.pfa = min(loosest_needed(self.first), 0.5)

    def try_out(self, choice: Choice, options: Mapping[str, Any] | None = None) -> Walked:
        data, progress = self.data, self._progress
        margins = np.full(len(progress), np.nan)
        for start, stop in zip(self.cuts, [*self.cuts[1:], 1], strict=True):
            judged = np.flatnonzero((start <= progress) & (progress < stop))
            try:
                margins[judged] = self._margins(np.flatnonzero(progress < start), judged, choice, options)
            except StreamdetError as error:
                return Walked(choice, self.pfa, error=str(error))
        quiet = margins[~data.y & np.isfinite(margins)]
        raised = max(float(np.quantile(quiet, 1 - self.pfa, method="lower")), 0) if len(quiet) else 0
        fair_hits = margins[data.y & (progress >= self.cuts[0])] > raised
        return Walked(choice, self.pfa, self._rate(margins, ~data.y), self._rate(margins, data.y), fair_hits)

    def _margins(self, fitted: Indexes, judged: Indexes, choice: Choice, options: Any) -> Floats:
        past = self.data[fitted]
        calibration = calibrate(
            past.series(),
            past.classes or past.y,
            self.pfa,
            density=choice.density,
            options=options,
            features=past.features,
            sources=past.sources,
            memory=choice.memory,
            unfamiliar=choice.unfamiliar,
            glitches=replace(self._glitches, unfitted=self._odd[fitted]),
            executor=self.executor,
        )
        return calibration.score(self.data.series()[judged]) - calibration.levels[0].threshold

    def _rate(self, margins: Floats, among: Mask) -> Rate:
        among = among & np.isfinite(margins)
        hits, sources = margins[among] > 0, None if self.data.sources is None else self.data.sources[among]
        return Rate(int(np.count_nonzero(hits)), len(hits), effective_size(hits, sources))


def _class_codes(data: Labelled) -> Indexes:
    return (data.classes.codes if data.classes else data.y).astype(np.intp)


def _thinned(data: Labelled, most: int) -> Indexes:
    """Evenly spaced blocks of each class's rows. The kinds share their `most`."""
    codes, kept = _class_codes(data), []
    present = np.flatnonzero(np.bincount(codes))
    for code in present.tolist():
        rows = np.flatnonzero(codes == code)
        room = max(most // (len(present) - 1), 5 * _BLOCK) if code else most
        step = -(-len(rows) // room)
        kept.append(rows[np.arange(len(rows)) // _BLOCK % step == 0])
    return np.sort(np.concatenate(kept))


def _progress(data: Labelled, cut: float) -> Floats:
    """How far through its source each row is; or, if the rows are sorted by class, through its class there."""
    sources = np.zeros(len(data.y), np.intp) if data.sources is None else source_codes(data.sources)
    progress = _share_before(sources)
    early = [np.mean(progress[own] < cut) for own in (~data.y, data.y) if own.any()]
    if all(_LEAST_SHARE <= share <= 1 - _LEAST_SHARE for share in early):
        return progress
    return _share_before(sources * (_class_codes(data).max() + 1) + _class_codes(data))


def _share_before(groups: Indexes) -> Floats:
    order, sizes = groups.argsort(kind="stable"), np.bincount(groups)
    share = np.empty(len(groups))
    share[order] = (np.arange(len(groups)) - (sizes.cumsum() - sizes).repeat(sizes)) / sizes.repeat(sizes)
    return share
