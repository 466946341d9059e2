"""Every call into a density is guarded: it sees only finite rows, and its faults are reported by its name."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamdet.calibration.inputs import Mask, Samples
from streamdet.calibration.levels import Rounding
from streamdet.densities.contract import Floats, Model
from streamdet.densities.moments import block_rows, blocks
from streamdet.errors import PluginError, StreamdetError

LARGEST = 1e150  # The square of a much larger value is not finite.
_TWO_THREADS = 1 << 22  # Values.


@contextmanager
def blaming(density: str, doing: str) -> Iterator[None]:
    """Turn whatever a density raises into a PluginError, unless it is already meant for the user."""
    try:
        with np.errstate(all="ignore"):
            yield
    except StreamdetError:
        raise
    except Exception as error:
        raise _failure(density, doing, error) from error


def checked_scores(density: str, scores: Any, n: int) -> Floats:
    """What a density returned for n rows, as float64."""
    array = np.asarray(scores)
    if array.shape != (n,) or array.dtype.kind not in "fiu":
        raise PluginError(
            f'The density "{density}" returned {array.dtype} of shape {array.shape} for {n} samples. '
            f"It must return numbers of shape ({n},)."
        )
    return array.astype(np.float64, copy=False)


def read_only(rows: Samples) -> Floats:
    view = np.asarray(rows, np.float64).view()
    view.setflags(write=False)
    return view


@np.errstate(all="ignore")
def finite_rows(X: Samples) -> Mask:
    """Which rows are wholly finite. Half their mean says so, cannot overflow, and runs at BLAS speed."""
    return np.asarray(np.isfinite(X @ np.full(X.shape[1], 0.5 / X.shape[1], X.dtype)))


@np.errstate(all="ignore")
def usable_rows(X: Samples) -> Mask:
    """Which rows can be squared, and so summed with others, without overflow."""
    if math.isfinite((flat := X.ravel("K")).dot(flat)):
        return np.ones(len(X), bool)
    return np.asarray((abs(X) < np.float64(LARGEST)).all(axis=1))


class Scorer:
    """Scores (n, d) float arrays with a model, in float64. An unjudged sample gets NaN."""

    def __init__(self, model: Model, density: str) -> None:
        self._model, self._density = model, density
        self._coefficients: Floats | None = None
        with blaming(density, "give its coefficients"):
            coefficients, intercept = getattr(model, "coefficients", None), getattr(model, "intercept", None)
            if coefficients is not None and intercept is not None:
                self._coefficients = np.ascontiguousarray(coefficients, np.float64).ravel()
                self._intercept = np.array(float(intercept))  # Adds faster than a Python float.
                self._block = block_rows(len(self._coefficients))

    @np.errstate(all="ignore")
    def __call__(self, X: Samples) -> Floats:
        a = self._coefficients
        try:
            if a is None:
                scores = self._by_model(X)
            else:
                # A bad value spoils its own row's score and no other, so the inputs need no test.
                scores = X.dot(a) if len(X) <= self._block else self._by_blocks(X, a)
                scores += self._intercept
        except PluginError:
            raise
        except Exception as error:
            raise _failure(self._density, "score", error) from error
        if math.isfinite(scores.dot(scores)):
            return scores
        return np.where(np.isfinite(scores), scores, np.nan)

    def rounding(self, row: Floats) -> Rounding:
        """Each bound is measured at its own scale: on a large offset, a score is far from linear over float32's."""
        if self._coefficients is not None:
            return Rounding.of(float(abs(row).dot(abs(self._coefficients))) + abs(float(self._intercept)))

        def moved(share: float) -> float:
            scores = self(np.vstack([row, row + np.diag(share * row)]))
            return float(np.nansum(abs(scores[1:] - scores[0])) + share * max(abs(scores[0]), 1.0))

        small, large = Rounding.of(1.0)
        float32 = moved(large)
        # A score that jumps just at this row, as a tree's may, does so however small the step.
        return Rounding(min(moved(small), float32 * small / large), float32)

    def _by_blocks(self, X: Samples, a: Floats) -> Floats:
        if X.dtype == np.float64:
            return np.asarray(X @ a)
        scores = np.empty(len(X))

        @np.errstate(all="ignore")
        def widen(rows: Samples, out: Floats) -> None:
            for block in blocks(*rows.shape):  # Widening float32 a block at a time keeps it in the cache.
                np.matmul(rows[block].astype(np.float64), a, out=out[block])

        if X.size < _TWO_THREADS:
            widen(X, scores)
        else:  # BLAS shares a large float64 product between cores, and these blocks are too small for that.
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(2) as pool:
                list(pool.map(widen, np.array_split(X, 2), np.array_split(scores, 2)))
        return scores

    def _by_model(self, X: Samples) -> Floats:
        flat = X.ravel("K")
        if len(X) and math.isfinite(flat.dot(flat)):
            return checked_scores(self._density, self._model.score(read_only(X)), len(X)).copy()
        scores, finite = np.full(len(X), np.nan), finite_rows(X)
        if count := int(np.count_nonzero(finite)):
            scores[finite] = checked_scores(self._density, self._model.score(read_only(X[finite])), count)
        return scores


def _failure(density: str, doing: str, error: Exception) -> PluginError:
    return PluginError(
        f'The density "{density}" failed to {doing}: {type(error).__name__}: {error}. '
        f"`streamdet plugins check {density}` may show why."
    )
