"""A model lent to a source, which sees each sample as a departure from that source's own centre."""

from dataclasses import dataclass
from typing import Any

from streamdet.densities.contract import Arrays, Floats, Linear


@dataclass(frozen=True, eq=False)
class Centred:
    lent: Any
    centre: Floats

    def score(self, X: Floats) -> Floats:
        scores: Floats = self.lent.score(X - self.centre)
        return scores

    def to_arrays(self) -> Arrays:
        return {**self.lent.to_arrays(), "centre of the source": self.centre}


class _CentredLinear(Centred):
    @property
    def coefficients(self) -> Floats:
        coefficients: Floats = self.lent.coefficients
        return coefficients

    @property
    def intercept(self) -> float:
        return float(self.lent.intercept - self.coefficients @ self.centre)


def centred(model: Any, centre: Floats) -> Centred:
    return (_CentredLinear if isinstance(model, Linear) else Centred)(model, centre)
