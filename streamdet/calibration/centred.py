"""A model lent to a source, which sees each sample as a departure from that source's own centre."""

from dataclasses import dataclass
from typing import cast

from streamdet.densities.contract import Arrays, Floats, Linear, Model


@dataclass(frozen=True, eq=False)
class Centred:
    lent: Model
    centre: Floats

    def score(self, X: Floats) -> Floats:
        return self.lent.score(X - self.centre)

    def to_arrays(self) -> Arrays:
        return {**self.lent.to_arrays(), "centre of the source": self.centre}


class _CentredLinear(Centred):
    @property
    def coefficients(self) -> Floats:
        return cast(Linear, self.lent).coefficients

    @property
    def intercept(self) -> float:
        return float(cast(Linear, self.lent).intercept - self.coefficients @ self.centre)


def centred(model: Model, centre: Floats) -> Centred:
    return (_CentredLinear if isinstance(model, Linear) else Centred)(model, centre)
