"""A Gaussian mixture for each class. scikit-learn's k-means starts each fit; loading and scoring need only numpy."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import streamdet
from streamdet.densities.spread import clip_outliers, spread_within
from streamdet_mixture.gaussians import Blocks, Gaussians, fit_em, log_sum_exp

LADDER = (1, 2, 4, 8, 16)
CLASSES = ("nontarget", "target")


@dataclass(frozen=True)
class MixtureModel:
    centre: np.ndarray
    gain: np.ndarray  # 1 / standard deviation, or 0 for a constant feature.
    classes: tuple[Gaussians, ...]  # Of z = (x - centre) gain.
    rows: tuple[int, ...] = ()  # Of each class at the fit; not saved.
    max_rows: int = 0

    @cached_property
    def _stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Both classes' components as one matrix, for [x - centre, 1]; and their heights."""
        both = Gaussians(*map(np.concatenate, zip(*self.classes, strict=True)))
        return both.matrix * np.append(self.gain, 1), both.log_height

    def score(self, X: np.ndarray) -> np.ndarray:
        (matrix, log_height), split = self._stacked, len(self.classes[0].mean)
        scores, blocks = np.empty(len(X)), Blocks(X, len(matrix), self.centre)
        for rows, u in blocks:
            terms = blocks.exponents(u, matrix, log_height)
            scores[rows] = log_sum_exp(terms[split:]) - log_sum_exp(terms[:split])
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
        centre, gain = (whole.centre, whole.gain) if whole else standardisation(nontargets, targets)
        rows = whole.rows if whole else (len(nontargets), len(targets))
        classes = []
        for label, samples in enumerate((nontargets, targets)):
            if whole and len(samples) == rows[label]:
                classes.append(whole.classes[label])
                continue
            spaced = np.linspace(0, len(samples) - 1, min(len(samples), max_rows), dtype=int)
            z = clip_outliers(samples)[spaced]
            z -= centre
            z *= gain
            # Added to each variance, so that quantised values make no spikes. Strong when rows are few.
            ridge = 1e-3 + min(1.0, np.count_nonzero(gain) / rows[label]) ** 2
            count = len(whole.classes[label].mean) if whole else components or best_count(z, ridge, rng)
            fitted = fit_mixture(z, count, ridge, rng)
            # A constant feature has only the ridge for its variance, which must not count towards the height.
            constant = np.count_nonzero(gain == 0) * np.log(ridge) / 2
            classes.append(fitted._replace(log_height=fitted.log_height + constant))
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


def standardisation(nontargets: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and gain."""
    spread = spread_within(clip_outliers(nontargets), clip_outliers(targets))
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
        fit = fit_mixture(early, count, ridge, rng).log_density(late)
        if best_fit is None or np.mean(fit - best_fit) > 0.01 + np.std(fit - best_fit) / np.sqrt(len(late)):
            best, best_fit = count, fit
    return best


def fit_mixture(z: np.ndarray, count: int, ridge: float, rng: np.random.Generator) -> Gaussians:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    kmeans = KMeans(min(count, len(z)), n_init=1, random_state=int(rng.integers(2**32)))
    # One thread: folds run in parallel already, and the digits then do not depend on the machine's cores.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # There may be fewer distinct rows than clusters.
        return fit_em(z, kmeans.fit_predict(z), kmeans.cluster_centers_, ridge)


@streamdet.hookimpl
def streamdet_densities():
    return {"mixture": Mixture()}
