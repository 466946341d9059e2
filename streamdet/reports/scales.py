"""Axes. Each maps any value into 0..1, so that nothing is ever drawn outside its plot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from streamdet.densities.contract import Floats

_HUGE = 1e300  # Differences of scores clipped to this cannot overflow.
_LINEAR_UP_TO, _FURTHEST = 12, 1e4  # In widths of the bulk of the scores.


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    warp: Callable[[Floats], Floats] | None = None

    def __call__(self, values: ArrayLike) -> Floats:
        numbers: Floats = np.asarray(values, float)
        clipped = numbers.clip(self.low, self.high)
        ends = np.array([self.low, self.high])
        if self.warp:
            clipped, ends = self.warp(clipped), self.warp(ends)
        shares: Floats = (clipped - ends[0]) / (ends[1] - ends[0])
        return shares

    def label(self, what: str) -> str:
        return f"{what} (axis compressed at the ends)" if self.warp else what


def as_percent(rate: float) -> str:
    return f"{100 * rate:g}%"


def _as_number(value: float) -> str:
    return f"{value + 0.0:,.7g}".replace("-", "\N{MINUS SIGN}", value < 0)


def linear(low: float, high: float, label: Callable[[float], str] = _as_number, steps: int = 7) -> Scale:
    """Ticked at round values, which divide it into no more than `steps`."""
    rough = (high - low) / steps
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    values = [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
    return Scale(low, high, [(value, label(value)) for value in values])


def rates(least: float, most: float = 1.0) -> Scale:
    """Logarithmic, over the whole decades that hold both."""
    last = min(math.ceil(math.log10(most)), 0)
    first = min(math.floor(math.log10(least)), last - 1)
    ticks = [(10.0**power, as_percent(10.0**power)) for power in range(last, first - 1, (first - last) // 7)]
    return Scale(10.0**first, 10.0**last, ticks, np.log10)


def scores(bulk: ArrayLike, shown: ArrayLike, thresholds: ArrayLike = ()) -> Scale:
    """Holds the thresholds, and all but the wildest of `shown`. Far from the `bulk` it is compressed, by asinh."""
    bulk, shown, thresholds = (np.clip(np.ravel(own), -_HUGE, _HUGE) for own in (bulk, shown, thresholds))
    under, centre, over = np.quantile(bulk, [0.1, 0.5, 0.9], method="nearest").tolist()
    width = max(over - under or 1.0, 1e-5 * abs(centre), 1 / _HUGE)
    width = max(width, float(abs(thresholds - centre).max(initial=0)) / _FURTHEST)
    away = np.append(shown[abs(shown - centre) <= _FURTHEST * width] - centre, thresholds - centre) / width
    low, high = float(away.min(initial=-0.5)), float(away.max(initial=0.5))
    if high - low <= _LINEAR_UP_TO:
        margin = (high - low) / 30
        return linear(centre + width * (low - margin), centre + width * (high + margin))
    first, last = math.asinh(low) - 0.1, math.asinh(high) + 0.1
    spaced = (centre + width * np.sinh(np.linspace(first, last, 13))).tolist()
    ticks = [_roundest(*spaced[i - 1 : i + 2]) for i in range(1, 13, 2)]
    labelled = [(tick, _as_number(tick)) for tick in ticks]
    return Scale(spaced[0], spaced[-1], labelled, lambda values: np.arcsinh((values - centre) / width))


def _roundest(before: float, value: float, after: float) -> float:
    """A round number less than halfway from `value` to either neighbour."""
    return round(value, -math.floor(math.log10(min(value - before, after - value))))
