"""Thresholds for rates that are too small to be counted in the data, from the shape of the scores' tail.

The top twentieth of the scores, less the next one u, is taken as generalised Pareto with shape xi and scale sigma:

    threshold = u + sigma / xi ((share / pfa)^xi - 1)

Fitted as usual, that gives several times the rate asked for, since a tail that is too light costs more than one
that is too heavy saves. So xi is raised by one standard error, and is never negative.
"""

import math

import numpy as np

from streamdet.densities.contract import Floats

FURTHEST = 20  # Times beyond the data.
FEWEST_SCORES = 200
_SHARE = 0.05


def extrapolated(ordered: Floats, effective: float, pfa: float) -> float:
    """From sorted scores that are worth `effective` independent ones. It is never below the highest."""
    n, m = len(ordered), int(len(ordered) * _SHARE)
    excess = ordered[-m:] - ordered[-m - 1]
    # Probability-weighted moments (Hosking and Wallis, 1987), which always have a solution, and need no search.
    a0, a1 = float(excess.mean()), float(np.mean(excess * (1 - (np.arange(m) + 0.65) / m)))
    if not a0 > 2 * a1:
        return float(ordered[-1])
    xi, sigma = 2 - a0 / (a0 - 2 * a1), 2 * a0 * a1 / (a0 - 2 * a1)
    xi = max(xi + (1 + max(xi, 0)) / math.sqrt(max(m * effective / n, 1)), 1e-9)
    return float(max(ordered[-m - 1] + sigma / xi * math.expm1(xi * math.log(m / n / pfa)), ordered[-1]))
