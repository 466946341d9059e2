"""A Gaussian mixture for each class. scikit-learn fits it; loading and scoring need only numpy."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

import streamdet

BLOCK = 2**18  # Whitened values computed at once: enough to pay for waking BLAS's threads, in two megabytes.
LADDER = (1, 2, 4, 8, 16)
CLASSES = ("nontarget", "target")


class Gaussians(NamedTuple):
    """One class, on standardised features: p(z) = sum_c exp(log_height_c - |(z - mean_c) whitener_c|^2 / 2).

    Shapes are (c,), (c, d) and (c, d, d). The factor (2 pi)^(-d/2) is left out: it cancels in the score.
    """

    log_height: np.ndarray
    mean: np.ndarray
    whitener: np.ndarray


@dataclass(frozen=True)
class MixtureModel:
    centre: np.ndarray
    gain: np.ndarray  # 1 / standard deviation, or 0 for a constant feature.
    classes: tuple[Gaussians, ...]
    rows: tuple[int, ...] = ()  # Of each class at the fit; not saved.
    max_rows: int = 0

    @cached_property
    def _stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Both classes' components as one (c d, d + 1) matrix, for [x - centre, 1]; and their heights."""
        log_height, mean, whitener = map(np.concatenate, zip(*self.classes, strict=True))
        shift = -np.einsum("ci,cij->cj", mean, whitener)
        matrix = np.concatenate([whitener.transpose(0, 2, 1) * self.gain, shift[:, :, None]], axis=2)
        return matrix.reshape(-1, len(self.gain) + 1) * np.sqrt(0.5), log_height[:, None]

    def score(self, X: np.ndarray) -> np.ndarray:
        matrix, log_height = self._stacked
        split = len(self.classes[0].mean)
        scores = np.empty(len(X))
        step = max(32, BLOCK // len(matrix))
        for start in range(0, len(X), step):
            block = X[start : start + step]
            # Samples run along the last axis, so that every sum below adds whole contiguous rows.
            centred = np.ones((len(self.gain) + 1, len(block)))
            np.subtract(block.T, self.centre[:, None], out=centred[:-1])
            white = (matrix @ centred).reshape(len(log_height), -1, len(block))
            terms = log_height - np.einsum("cdn,cdn->cn", white, white)
            scores[start : start + step] = log_sum_exp(terms[split:]) - log_sum_exp(terms[:split])
        return scores

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"centre": self.centre, "gain": self.gain}
        for label, gaussians in zip(CLASSES, self.classes, strict=True):
            arrays |= {f"{label}.{name}": value for name, value in gaussians._asdict().items()}
        return arrays

    @property
    def fold_options(self) -> dict[str, MixtureModel]:
        return {"whole": self}

    def notes(self, features: Sequence[str]) -> list[str]:
        counts = [len(gaussians.mean) for gaussians in self.classes]
        notes = [f"Mixture components: {counts[0]} for non-targets, {counts[1]} for targets."]
        if max(self.rows, default=0) > self.max_rows:
            notes.append(
                f"Each mixture is fitted to at most {self.max_rows:,} evenly spaced rows (max_rows)."
            )
        notes += [f'"{features[i]}" is constant, and is ignored.' for i in np.flatnonzero(self.gain == 0)]
        return notes


class Mixture:
    api_version = 1

    def fit(
        self,
        nontargets: np.ndarray,
        targets: np.ndarray,
        whole: MixtureModel | None = None,
        *,
        rng: np.random.Generator,
        components: int | None = None,
        max_rows: int = 20_000,
    ) -> MixtureModel:
        """In a fold, `whole` is the fit to all rows: it lends its choices and the untouched class."""
        if max_rows < 2 or (components is not None and components < 1):
            raise streamdet.StreamdetError(
                "mixture needs components of at least 1 and max_rows of at least 2."
            )
        nontargets, targets = clip_outliers(nontargets), clip_outliers(targets)
        centre, gain = (whole.centre, whole.gain) if whole else standardisation(nontargets, targets)
        rows = whole.rows if whole else (len(nontargets), len(targets))
        classes = []
        for label, samples in enumerate((nontargets, targets)):
            if whole and len(samples) == rows[label]:
                classes.append(whole.classes[label])
                continue
            z = (
                samples[np.linspace(0, len(samples) - 1, min(len(samples), max_rows), dtype=int)] - centre
            ) * gain
            # Added to each variance, so that quantised values make no spikes. Strong when rows are few.
            ridge = 1e-3 + min(1.0, np.count_nonzero(gain) / rows[label]) ** 2
            count = len(whole.classes[label].mean) if whole else components or best_count(z, ridge, rng)
            classes.append(gaussians_of(fit_em(z, count, ridge, rng), gain))
        return MixtureModel(centre, gain, tuple(classes), rows, max_rows)

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> MixtureModel:
        def checked(name: str, *shape: int) -> np.ndarray:
            if (
                name not in arrays
                or arrays[name].shape != shape
                or 0 in shape
                or not np.isfinite(arrays[name]).all()
            ):
                raise streamdet.StreamdetError(f'The saved mixture has a damaged "{name}". Calibrate again.')
            return arrays[name].astype(np.float64)

        d = np.size(arrays.get("centre", ()))
        classes = []
        for label in CLASSES:
            c = np.size(arrays.get(f"{label}.log_height", ()))
            shapes = {"log_height": (c,), "mean": (c, d), "whitener": (c, d, d)}
            classes.append(Gaussians(*(checked(f"{label}.{name}", *shape) for name, shape in shapes.items())))
        return MixtureModel(checked("centre", d), checked("gain", d), tuple(classes))


def clip_outliers(samples: np.ndarray) -> np.ndarray:
    """With glitches pulled in: one wild value would inflate a feature's spread until it was ignored."""
    if len(samples) < 50:
        return samples
    few = max(1, len(samples) // 1000)
    low, high = np.partition(samples, [few, -1 - few], axis=0)[[few, -1 - few]]
    return samples.clip(low - (high - low), high + (high - low))


def standardisation(nontargets: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and gain, from the spread within the classes or, where there is none, between them."""
    # Measured from a row of the class, so that a constant's variance is exactly 0.
    within = sum(len(c) * (c - c[0]).var(axis=0) for c in (nontargets, targets)) / (
        len(nontargets) + len(targets)
    )
    spread = np.where(within > 0, np.sqrt(within), np.abs(targets[0] - nontargets[0]))
    return np.median(nontargets, axis=0), 1 / np.where(spread > 0, spread, np.inf)


def best_count(z: np.ndarray, ridge: float, rng: np.random.Generator) -> int:
    """Double the components while the last quarter of the rows is explained better, beyond sampling error.

    An information criterion would count a feed's near copies as evidence, and choose too many.
    """
    early, late = np.split(z, [3 * len(z) // 4])
    best, best_fit = 1, None
    for count in LADDER:
        if len(early) < 2 * count * (z.shape[1] + 1) or count > 4 * best:  # Two doublings without a gain.
            break
        fit = fit_em(early, count, ridge, rng).score_samples(late)
        if best_fit is None or np.mean(fit - best_fit) > 0.01 + np.std(fit - best_fit) / np.sqrt(len(late)):
            best, best_fit = count, fit
    return best


def fit_em(z: np.ndarray, count: int, ridge: float, rng: np.random.Generator):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    mixture = GaussianMixture(min(count, len(z)), reg_covar=ridge, random_state=int(rng.integers(2**32)))
    # One thread: folds run in parallel already, and the digits then do not depend on the machine's cores.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An unfinished fit is still a density.
        return mixture.fit(z if len(z) > 1 else np.repeat(z, 2, axis=0))  # It refuses a single row.


def gaussians_of(mixture, gain: np.ndarray) -> Gaussians:
    whitener = mixture.precisions_cholesky_
    log_volume = np.log(np.diagonal(whitener, axis1=1, axis2=2)[:, gain > 0]).sum(axis=1)
    return Gaussians(np.log(mixture.weights_) + log_volume, mixture.means_, whitener)


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Down each column, overwriting `terms`."""
    if len(terms) == 1:
        return terms[0]
    top = terms.max(axis=0)
    terms -= top
    np.maximum(terms, -60, out=terms)  # Smaller terms change no digit, and underflow is slow.
    return top + np.log(np.exp(terms, out=terms).sum(axis=0))


@streamdet.hookimpl
def streamdet_densities():
    return {"mixture": Mixture()}
