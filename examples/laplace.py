from dataclasses import dataclass

import numpy as np

import streamdet


@dataclass(frozen=True)
class Laplace:
    """Features taken as independent, each with heavier tails than a Gaussian's."""

    median: np.ndarray
    width: np.ndarray

    @classmethod
    def fit(cls, samples, *, min_width: float = 1e-9):
        median = np.median(samples, axis=0)
        return cls(median, np.maximum(np.abs(samples - median).mean(axis=0), min_width))

    def log_density(self, samples):
        return -(np.abs(samples - self.median) / self.width).sum(axis=1) - np.log(2 * self.width).sum()


@streamdet.hookimpl
def streamdet_densities():
    return {"laplace": streamdet.per_class(Laplace)}
