"""Thresholds are order statistics of held-out scores, so they keep their rate for any distribution."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamdet.calibration.rates import TAIL, Rate, effective_size, highest
from streamdet.calibration.tail import FEWEST_SCORES, FURTHEST, extrapolated
from streamdet.densities.columns import EPS32
from streamdet.densities.contract import Floats
from streamdet.errors import NotEnoughData, StreamdetError

DEFAULT_PFA = (0.1, 0.05, 0.01, 0.001)
MAX_LEVELS = 127  # A sample's level travels as an int8.
MIN_PFA = 1e-15
_NUDGE = 1 + 1e-12  # 100 * 0.29 is 28.999999999999996, and must count as 29.
_SUMMING = 1e-7  # Float64 sums in another order differ by less than this share of the float32 bound.


class Rounding(NamedTuple):
    """Bounds on how far a score moves."""

    summing: float  # When it is summed in another order, in float64.
    float32: float  # When its sample is sent, or summed, as float32.

    @classmethod
    def of(cls, size: float) -> Rounding:
        """For a sum of terms whose sizes add up to `size`."""
        return cls(_SUMMING * EPS32 * size, EPS32 * size)


@dataclass(frozen=True)
class Level:
    """A requested false-alarm probability, its threshold, and what the held-out rows say of both rates."""

    pfa: float
    threshold: float
    pd: float | None
    pfa_interval: tuple[float, float]
    pd_interval: tuple[float, float] | None
    false_alarms: Rate
    detections: Rate | None
    extrapolated: bool = False  # Whether the P_FA is too small for its rows to bear out.


def nontargets_needed(pfa: float, memory: int = 0, extrapolate: bool = False) -> int:
    """The fewest non-targets that can set a threshold for `pfa`."""
    needed = max(1, math.ceil(_burst(memory) / (pfa * _NUDGE)) - 1)
    return min(needed, max(-(-needed // FURTHEST), FEWEST_SCORES)) if extrapolate else needed


def affordable(n: int, levels: Sequence[float], extrapolate: bool) -> Callable[[int], bool]:
    """Whether n non-targets can set all the `levels`, or else 1%, with a memory."""
    return lambda memory: n >= nontargets_needed(min(levels, default=0.01), memory, extrapolate)


def _burst(memory: int) -> float:
    """About how many samples in a row a mean of `memory` independent ones stays in its tail, once it is there.

    A threshold with c held-out scores above it has c + 1 above it on average among as many new ones. When they
    come in bursts, that 1 is a burst.
    """
    return max(1.0, memory / 4)


def requested(pfa: Any, confidence: float | None = None) -> tuple[float, ...]:
    """The distinct levels asked for, loosest first, once they and `confidence` are seen to make sense."""
    if confidence is not None and not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise StreamdetError(f"confidence is {confidence!r}. Give a number between 0 and 1, such as 0.95.")
    if pfa is None:
        return DEFAULT_PFA
    values = list(pfa) if np.iterable(pfa) and not isinstance(pfa, str) else [pfa]
    for value in values:
        if not (isinstance(value, Real) and MIN_PFA <= float(value) < 1):
            raise StreamdetError(f"P_FA is {value!r}. Give a number between 0 and 1: 0.01 for 1%.")
    if not 0 < len(values) <= MAX_LEVELS:
        raise StreamdetError(f"{len(values)} levels of P_FA were asked for. Give from 1 to {MAX_LEVELS}.")
    return tuple(sorted(set(map(float, values)), reverse=True))


def nearest(levels: Sequence[float], pfa: float = 0.01) -> float:
    return min(levels, key=lambda level: abs(math.log(level / pfa)))


def loosest_needed(n: int, memory: int = 0) -> float:
    """A round P_FA that n non-targets can set a threshold for, and little stricter."""
    return _rounded_up(_burst(memory) / (n + 1))


def require_nontargets(n: int, pfa: float, memory: int = 0, extrapolate: bool = False) -> None:
    if n < (needed := nontargets_needed(pfa, memory, extrapolate)):
        instead = f", or ask for {loosest_needed(n, memory):g}" if n > _burst(memory) else ""
        if n >= nontargets_needed(pfa, memory, True):
            instead += ", or estimate it with --extrapolate"
        asked = f"P_FA {pfa:g} with a memory of {memory}" if _burst(memory) > 1 else f"P_FA {pfa:g}"
        raise NotEnoughData(
            f"{asked} needs at least {needed} non-targets, and there are {n}. Label more{instead}."
        )


def capped(held_out: Floats, served: Floats) -> Floats:
    """Targets' held-out scores, each capped by its `served` score where the held-out ones overstate P_D.

    Each fold's model has a slightly different scale. Where scores come in narrow clusters, as with a quantised
    feature, that can lift a whole cluster over a threshold that the served model leaves it under.
    """
    ranked, n = np.sort(held_out), len(held_out)
    excess = np.sort(served).searchsorted(ranked) - np.arange(n)  # How many more of them reach each score.
    # Within one standard error of a count, at every threshold: first as if independent, which is quicker to tell.
    most = excess.max(initial=0)
    if most <= math.sqrt(n) / 2 or most <= n / math.sqrt(effective_size(highest(served, 0.5))) / 2:
        return held_out
    return np.where(excess[ranked.searchsorted(held_out)] > 0, np.minimum(held_out, served), held_out)


def count_false_alarms(threshold: float, held_out: Floats, served: Floats) -> int:
    """Of non-targets. A fold's scale can hide a cluster, too, so the served model's count is a floor."""
    return int(max(np.count_nonzero(held_out > threshold), np.count_nonzero(served > threshold)))


def find_levels(
    nontarget_held_out: Floats,
    nontarget_served: Floats,
    target_held_out: Floats,
    pfa: float | Sequence[float] | None,
    *,
    confidence: float | None = None,
    recent: bool = False,
    nontarget_sources: ArrayLike | None = None,
    target_sources: ArrayLike | None = None,
    rounding: Callable[[int], Rounding] | None = None,
    memory: int = 0,
    extrapolate: bool = False,
) -> tuple[Level, ...]:
    """The levels, loosest first, from finite scores in time order.

    `nontarget_served` has the served model's scores of the same rows. `rounding(i)`
    bounds how far rounding can move non-target i's score (see `Scorer.rounding`); without it the bound is
    taken from the size of the scores, which is too small for features on a large offset.
    """
    n, targets = len(nontarget_held_out), len(target_held_out)
    asked = requested(pfa, confidence)
    require_nontargets(n, asked[0 if pfa is None else -1], memory, extrapolate)
    whole = _Scores(nontarget_held_out, nontarget_served, 0, rounding)
    newest = _Scores(nontarget_held_out, nontarget_served, n // 2, rounding) if recent else None
    effective = effective_size(highest(nontarget_held_out, TAIL, whole.held_out), nontarget_sources)
    # A threshold can fall anywhere among the targets, and their runs are longest about the median.
    effective_targets = effective_size(highest(target_held_out, 0.5), target_sources)

    levels: list[Level] = []
    for p in asked:
        allowed = _allowed(n, p, memory)
        if confidence is not None:
            allowed = _allowed_with_confidence(n, effective, p, confidence, allowed)
        beyond = allowed < 0
        if beyond and pfa is None and levels:
            break
        if beyond and confidence is not None:  # No tail is known well enough for that.
            raise _unsure(n, effective, p, confidence)
        threshold = whole.threshold(max(allowed, 0))
        for own in filter(None, (whole, newest)) if beyond else ():
            if len(own.held_out) >= FEWEST_SCORES:
                threshold = max(threshold, extrapolated(own.held_out, effective * len(own.held_out) / n, p))
        if newest and (allowed := _allowed(n - n // 2, p, memory)) >= 0:
            threshold = max(threshold, newest.threshold(allowed))
        if levels:
            threshold = max(threshold, levels[-1].threshold)
        false_alarms = Rate(count_false_alarms(threshold, whole.held_out, whole.served), n, effective)
        hits = None
        if targets:
            hits = Rate(int(np.count_nonzero(target_held_out > threshold)), targets, effective_targets)
        pd, pd_interval = (hits.value, hits.interval) if hits else (None, None)
        levels.append(Level(p, threshold, pd, false_alarms.interval, pd_interval, false_alarms, hits, beyond))
    return tuple(levels)


class _Scores:
    """The non-targets' scores from row `start` on, sorted."""

    def __init__(
        self, held_out: Floats, served: Floats, start: int, rounding: Callable[[int], Rounding] | None
    ) -> None:
        self.held_out, self.served = np.sort(held_out[start:]), np.sort(served[start:])
        self._by_row, self._rounding = served, rounding

    def threshold(self, allowed: int) -> float:
        """The threshold that leaves at most `allowed` scores above it.

        Folds blur a tie that the served model does not, so its own statistic is a floor. A tie there
        is cleared by the float32 rounding bound, lest the whole tied value alarm when summed another way.
        """
        served, rank = self.served, len(self.served) - 1 - allowed
        value = float(served[rank])
        if self._rounding:
            summing, bound = self._rounding(int((self._by_row == value).argmax()))
        else:
            summing, bound = Rounding.of(max(abs(value), abs(float(served[len(served) // 2]))))
        first, end = served.searchsorted(value - summing), served.searchsorted(value + summing, "right")
        if end - first == 1:
            return max(value, float(self.held_out[rank]))
        top = float(served[end - 1])
        raised = top + (min(bound, float(served[end] - top) / 2) if end < len(served) else bound)
        return max(raised, float(self.held_out[rank]))


def _allowed(n: int, pfa: float, memory: int) -> int:
    """How many of n scores lie above the ceil((n + 1)(1 - pfa))-th smallest; -1 if there is no such score."""
    return min(math.floor((n + 1) * pfa * _NUDGE - _burst(memory)), n - 1)


def _allowed_with_confidence(n: int, effective: float, pfa: float, confidence: float, most: int) -> int:
    """The largest count, up to `most`, whose one-sided upper limit is within `pfa`; -1 if none is."""
    from scipy.special import betainc

    def too_many(count: int) -> bool:
        return bool(betainc(count * effective / n + 1, (n - count) * effective / n, pfa) < confidence)

    return bisect_left(range(most + 1), True, key=too_many) - 1


def _unsure(n: int, effective: float, pfa: float, confidence: float) -> NotEnoughData:
    needed = math.ceil(math.log1p(-confidence) / math.log1p(-pfa) * n / effective)
    alike = f", so alike that they count as {effective:.0f} independent ones" if effective < n else ""
    return NotEnoughData(
        f"P_FA {pfa:g} with confidence {confidence:g} needs at least {needed} non-targets, "
        f"and there are {n}{alike}. Label more, ask for a larger P_FA, or do without confidence."
    )


def _rounded_up(value: float) -> float:
    """`value` rounded up to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit / _NUDGE) * unit
