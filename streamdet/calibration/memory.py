"""Derives rows that say what a sample means in the light of its source's recent past.

With z a sample in which each wandering feature is replaced by its change since the last sample,

    for a density with targets      [z, the mean of z over the last `span` samples]
    for a one-class density         z less its prediction from the last two: the *surprise*; and its mean

Both depend on a fixed number of raw samples and on nothing older, so a restart can rebuild them exactly.
At the start of a run, what is missing is filled in so that normal samples give normal rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.inputs import Samples
from streamdet.calibration.rates import effective_size
from streamdet.calibration.runs import Indexes, Runs, Series
from streamdet.densities.contract import Floats, Mask
from streamdet.densities.moments import blocks

MAX_SPAN = 1000
LAGS = 2
_FEWEST_VALUES = 10  # Independent ones, that give a feature a normal range.
_MOST_LEVELS, _BETWEEN_LEVELS = 4, 0.8  # Steady levels leave this share of a feature's range nearly empty.
_GAP_PERIODS, _SHORTEST_GAP_S = 10, 60.0  # A sample sent without a time is stamped on arrival, which jitters.
_RIDGES = (1e-9, 1e-4, 1e-2, 1.0, 1e2)  # On the correlation scale: from none to no prediction at all.
_ROUNDING = 1e-10  # A variance below this share of a feature's own is not noise of its own.


def reach(span: int) -> int:
    """How many earlier samples a score can depend on."""
    return span and span + LAGS


def independent_values(X: Samples, sources: NDArray[Any] | None = None) -> Floats:
    """How many each feature's are worth, in rows that are in time order."""
    columns = (np.asarray(x - x[0], float) for x in X.T)
    return np.array([effective_size(x / (abs(x).max() or 1), sources) for x in columns])


def wandering(X: Samples, sources: NDArray[Any] | None = None) -> Mask:
    """Which features of these non-targets, in time order, take too few independent values to have a normal range."""
    slow: Mask = independent_values(X, sources) < min(_FEWEST_VALUES, len(X))
    if not slow.any():
        return slow
    # A machine that is on or off for hours has few independent values too, but it keeps to its levels.
    quantiles = np.quantile(X[:: 1 + len(X) // 2000, slow], np.linspace(0.02, 0.98, 21), axis=0)
    gaps = np.sort(np.diff(quantiles, axis=0), axis=0)
    slow[slow] = gaps[-_MOST_LEVELS + 1 :].sum(axis=0) < _BETWEEN_LEVELS * gaps.sum(axis=0)
    return slow


def usual_step_s(series: Series) -> float:
    """From one time to the next in a source; infinite without times."""
    steps = np.diff(series.t)[~series.breaks[1:]]
    return float(np.median(forward)) if len(forward := steps[steps > 0]) else math.inf


def gap_after(step_s: float) -> float:
    return max(_GAP_PERIODS * step_s, _SHORTEST_GAP_S)


@dataclass(frozen=True, eq=False)
class Memory:
    span: int
    gap_s: float  # A longer step in time, either way, starts a new run.
    wandering: Mask
    centre: Floats  # Of z among the non-targets, before it is taken off.
    unit: Floats  # One over its spread there; zero for a constant.

    @classmethod
    def fit(cls, span: int, gap_s: float, X: Floats, runs: Runs, quiet: Indexes, sources: Any) -> Self:
        """`quiet` are the non-targets to learn from, and `sources` are theirs."""
        z = X.take(quiet, axis=0)
        if (moving := wandering(z, sources)).any():
            z[:, moving] = _change(X[:, moving], np.zeros(1), runs).take(quiet, axis=0)
        D = z.compress(runs.age[quiet] > 0, axis=0)
        D -= (first := D[0].copy())  # Measured from a row, a constant has a spread of exactly zero.
        D -= (shift := np.ones(len(D)) @ D / len(D))
        centre, spread = first + shift, np.sqrt(np.einsum("ij,ij->j", D, D) / len(D))
        return cls(span, gap_s, moving, centre, np.divide(1, spread, np.zeros(len(spread)), where=spread > 0))

    def changes(self, X: Samples, runs: Runs) -> Floats:
        """z."""
        z, moving = np.asarray(X - self.centre, np.float64), self.wandering
        if moving.any():
            z[:, moving] = _change(X[:, moving].astype(float), self.centre[moving], runs)
        return z


@dataclass(frozen=True, eq=False)
class Averages:
    """For a density with targets, which then weighs a sample against its recent mean itself."""

    span: int
    usual_past: Floats  # z @ this is the best guess at the mean of the samples before z.

    @classmethod
    def fit(cls, memory: Memory, z: Floats, runs: Runs, quiet: Indexes) -> tuple[Self, Floats]:
        """With its `rows` of z."""
        span, unit = memory.span, memory.unit[:, None]
        warm, totals = quiet[runs.age[quiet] >= span - 1], runs.total("mean", z, span)
        gram, cross = np.zeros((2, len(unit), len(unit)))
        for block in blocks(len(warm), len(unit)):
            A, past = z.take(warm[block], axis=0), totals.take(warm[block], axis=0)
            past -= A
            A *= memory.unit
            gram += A.T @ A
            cross += A.T @ past
        ridge = _RIDGES[0] * len(quiet) * np.eye(len(unit))
        fitted = cls(span, unit * np.linalg.solve(gram + ridge, cross / max(span - 1, 1)))
        return fitted, fitted._beside(z, totals, runs)

    def rows(self, z: Floats, runs: Runs) -> Floats:
        return z if self.span == 1 else self._beside(z, runs.total("mean", z, self.span), runs)

    def _beside(self, z: Floats, totals: Floats, runs: Runs) -> Floats:
        if self.span == 1:
            return z
        return np.hstack([z, _mean(totals, lambda young: z[young] @ self.usual_past, runs, self.span)])

    def weights(self, memory: Memory, coefficients: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """What `linear_scores` needs of linear models of `rows`, whose coefficients are in columns."""
        now, mean = (coefficients, 0 * coefficients) if self.span == 1 else np.split(coefficients, 2)
        P = np.hstack([now, mean, self.usual_past @ mean])
        P = np.hstack([~memory.wandering[:, None] * P, memory.wandering[:, None] * P])
        return P, memory.centre @ P - np.append(intercepts, np.zeros(5 * len(intercepts)))


def linear_scores(projected: Floats, offsets: Floats, runs: Runs, span: int) -> Floats:
    """Linear models' scores of `Averages.rows`, from X @ weights. The filters commute with that, and it is narrow.

    The second half of the weights is on what wanders. It can be left out if nothing does. `projected` is overwritten.
    """
    k = offsets.shape[-1] // 6
    z = projected[:, : 3 * k]
    z -= offsets[..., : 3 * k]
    if projected.shape[1] > 3 * k:
        z += _change(projected[:, 3 * k :], offsets[..., 3 * k :], runs)
    scores = _mean(runs.total("mean", z[:, k : 2 * k], span), lambda young: z[young, 2 * k :], runs, span)
    scores += z[:, :k]
    return scores


@dataclass(frozen=True, eq=False)
class Predictor:
    """For a one-class density. Surprises are nearly independent, so their evidence can be added up."""

    coefficients: Floats  # Shape (LAGS * d, d).
    surprising: Mask  # Features that cannot be predicted to within rounding.
    cold: Floats  # z @ this is spread as surprises are, and stands in where there is nothing to predict from.

    @classmethod
    def fit(cls, memory: Memory, z: Floats, runs: Runs, quiet: Indexes) -> tuple[Self, Floats]:
        """With every row's surprise. Each tenth of the `quiet` rows is predicted by a fit to the others."""
        warm, unit, d = quiet[runs.age[quiet] > LAGS], memory.unit, z.shape[1]
        Y = z * unit
        A, Y = np.hstack([own[warm] for own in runs.earlier("z", Y, LAGS)]), Y[warm]
        gram, cross, folds = A.T @ A, A.T @ Y, np.array_split(np.arange(len(warm)), 10)
        solutions = [
            _ridge_solutions(gram - A[fold].T @ A[fold], cross - A[fold].T @ Y[fold], len(A))
            for fold in folds
        ]

        def errors(ridge: int, most: int) -> Floats:
            tried = (fold[:: max(len(fold) // most, 1)] for fold in folds)
            return np.vstack([Y[f] - A[f] @ own[ridge] for f, own in zip(tried, solutions, strict=True)])

        def volume(ridge: int) -> float:
            E = errors(ridge, 20 * d)
            return float(np.linalg.slogdet(E.T @ E / len(E) + _ROUNDING * np.eye(d)).logabsdet)

        E = errors(best := min(range(len(_RIDGES)), key=volume), len(A))
        surprising, steady = (E * E).mean(axis=0) > _ROUNDING, Y * ~memory.wandering
        cold = _power(steady.T @ steady / len(Y), -0.5) @ _power(E.T @ E / len(E), 0.5)
        B = _ridge_solutions(gram, cross, len(A))[best]
        fitted = cls(B, surprising, ~memory.wandering[:, None] * cold)
        surprises = fitted.rows(memory, z, runs)
        surprises[warm] = E * surprising
        return fitted, surprises

    def rows(self, memory: Memory, z: Floats, runs: Runs) -> Floats:
        """In units of each feature's usual spread."""
        Y = z * memory.unit
        surprises: Floats = Y - np.hstack(runs.earlier("z", Y, LAGS)) @ self.coefficients
        young = runs.younger_than(LAGS + 1)
        surprises[young] = Y[young] @ self.cold
        surprises *= self.surprising
        return surprises


def with_mean(surprises: Floats, runs: Runs, span: int) -> tuple[Floats, Floats]:
    return surprises, runs.total("surprises", surprises, span) / span


def _change(values: Floats, usual: Floats, runs: Runs) -> Floats:
    """Since the last sample, less the `usual`. A run's first sample has the usual."""
    change: Floats = values - runs.earlier("x", values, 1)[0] - usual
    change[runs.younger_than(1)] = 0
    return change


def _mean(totals: Floats, guesses: Callable[[Indexes], Floats], runs: Runs, span: int) -> Floats:
    """From `totals` over `span` rows, with `guesses` for those that a young row lacks. `totals` is overwritten."""
    mean = np.multiply(totals, 1 / span, out=totals)
    if len(young := runs.younger_than(span - 1)):
        mean[young] += (1 - (runs.age[young, None] + 1) / span) * guesses(young)
    return mean


def _ridge_solutions(gram: Floats, cross: Floats, n: int) -> list[Floats]:
    return [np.asarray(np.linalg.solve(gram + r * n * np.eye(len(gram)), cross), float) for r in _RIDGES]


def _power(covariance: Floats, exponent: float) -> Floats:
    """Over the directions in which there is any variance."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > _ROUNDING
    return np.asarray((vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T)
