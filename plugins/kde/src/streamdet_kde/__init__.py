"""Gaussian kernel densities with one bandwidth for both classes. Memory and time per sample are bounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import streamdet
from streamdet.densities.spread import clip_outliers, spread_within

BLOCK = 2**16  # Kernel values computed at once: half a megabyte, which stays in the cache.


@dataclass(frozen=True)
class KdeModel:
    """A class's density is the mean over its kernels c of exp(-|z - c|^2 / 2), with z = (x - centre) gain."""

    centre: np.ndarray
    gain: np.ndarray  # 1 / bandwidth, or 0 for a constant feature.
    nontargets: np.ndarray
    targets: np.ndarray
    max_kernels: int = 0  # Not saved.

    def scaled(self, X: np.ndarray) -> np.ndarray:
        return (X - self.centre) * self.gain

    def score(self, X: np.ndarray) -> np.ndarray:
        z = self.scaled(X)
        return log_mean_kernel(z, self.targets) - log_mean_kernel(z, self.nontargets)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "centre": self.centre,
            "gain": self.gain,
            "nontargets": self.nontargets,
            "targets": self.targets,
        }

    @property
    def fold_options(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {"scaling": (self.centre, self.gain)}

    def notes(self, features: Sequence[str]) -> list[str]:
        notes = [f'"{features[i]}" is constant, and is ignored.' for i in np.flatnonzero(self.gain == 0)]
        if self.max_kernels in (len(self.nontargets), len(self.targets)):
            notes.append(f"Each class keeps at most {self.max_kernels:,} evenly spaced rows (max_kernels).")
        return notes


class Kde:
    api_version = 1

    def fit(
        self,
        nontargets: np.ndarray,
        targets: np.ndarray,
        scaling: tuple[np.ndarray, np.ndarray] | None = None,
        *,
        rng: np.random.Generator,
        bandwidth: float | None = None,
        max_kernels: int = 4000,
    ) -> KdeModel:
        """`bandwidth` is in standard deviations. In a fold, `scaling` is that of the fit to all rows."""
        if max_kernels < 1 or (bandwidth is not None and bandwidth <= 0):
            raise streamdet.StreamdetError("kde needs a bandwidth above 0 and max_kernels of at least 1.")
        if scaling is None:
            spread = spread_within(clip_outliers(nontargets), clip_outliers(targets))
            scott = min(len(nontargets), max_kernels) ** (-1 / (np.count_nonzero(spread) + 4))
            width = np.where(spread > 0, spread, np.inf) * (bandwidth or scott)
            scaling = np.median(nontargets, axis=0), 1 / width
        centre, gain = scaling
        kernels = [(rows[spaced(len(rows), max_kernels)] - centre) * gain for rows in (nontargets, targets)]
        return KdeModel(centre, gain, *kernels, max_kernels)

    def held_out(
        self, model: KdeModel, nontargets: np.ndarray, targets: np.ndarray, k: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """At a fixed bandwidth, leaving a fold out only drops its kernels from its own class's density."""
        z0, z1 = model.scaled(nontargets), model.scaled(targets)
        return (
            log_mean_kernel(z0, model.targets) - without_own_fold(z0, k[0], model.max_kernels),
            without_own_fold(z1, k[1], model.max_kernels) - log_mean_kernel(z1, model.nontargets),
        )

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> KdeModel:
        features = np.size(arrays.get("centre", ()))

        def checked(name: str, ndim: int) -> np.ndarray:
            array = arrays.get(name, np.empty(0))
            if not (
                array.size and array.ndim == ndim and array.shape[-1] == features and np.isfinite(array).all()
            ):
                raise streamdet.StreamdetError(f'The saved kde has a damaged "{name}". Calibrate again.')
            return array.astype(np.float64)

        return KdeModel(
            checked("centre", 1), checked("gain", 1), checked("nontargets", 2), checked("targets", 2)
        )


def spaced(rows: int, limit: int) -> np.ndarray:
    """The indices of at most `limit` rows, evenly spaced."""
    count = min(rows, limit)
    return np.arange(count) * rows // count


def without_own_fold(z: np.ndarray, k: int, limit: int) -> np.ndarray:
    parts = []
    for start in range(0, len(z), k):
        fold = z[start : start + k]
        kept = spaced(len(z) - len(fold), limit)
        kept[np.searchsorted(kept, start) :] += len(fold)
        parts.append(log_mean_kernel(fold, z.take(kept, axis=0)))
    return np.concatenate(parts)


def log_mean_kernel(z: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """log mean_c exp(z . c - |c|^2 / 2): the log density but for -|z|^2 / 2, which cancels in the score."""
    half_square = np.einsum("cd,cd->c", kernels, kernels) / 2
    result = np.empty(len(z))
    step = max(1, BLOCK // len(kernels))
    for start in range(0, len(z), step):
        terms = z[start : start + step] @ kernels.T
        terms -= half_square
        top = terms.max(axis=1)
        terms -= top[:, None]
        np.maximum(terms, -60, out=terms)  # Smaller terms change no digit, and underflow is slow.
        result[start : start + step] = top + np.log(np.exp(terms, out=terms).mean(axis=1))
    return result


@streamdet.hookimpl
def streamdet_densities():
    return {"kde": Kde()}
