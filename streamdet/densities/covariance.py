"""Covariances that can always be inverted, and are the textbook's whenever the textbook's can be.

Over the columns kept, with `ridge` zero in a well-posed fit:

    covariance = ((1 - shrinkage) scatter + diag(ridge)) / (rows - classes)

The ridge is on the scale of the scatter, and folds keep it, so leaving rows out stays a low-rank change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from streamdet.densities.columns import Mask, healthy_root, own_scatter, residuals, square, varies
from streamdet.densities.contract import Arrays, Floats
from streamdet.densities.moments import Moments, triangle
from streamdet.errors import NotEnoughData, StreamdetError

WIDE_SHRINKAGE = 0.5  # Equal parts of the correlation matrix and the identity.
FLOOR = 1e-3  # The share of its overall scatter that a column is given where it has none within a class.


@dataclass(frozen=True)
class Choices:
    """What a fit chose from its data. Each of g covariances has a row; each of d features a column."""

    kept: Mask  # (d,)
    constant: Mask  # (d,); a column neither kept nor constant is collinear
    shrinkage: Floats  # (g,)
    ridge: Floats  # (g, d)
    floored: Mask  # (g, d)

    def to_arrays(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Choices":
        return cls(*(arrays[field.name] for field in fields(cls)))

    def notes(self, features: Sequence[str], groups: Sequence[str]) -> list[str]:
        """What was dropped or regularised. `groups` says which rows each covariance describes."""
        found = [
            ("Constant, so left out", self.constant),
            ("Duplicates or combinations of earlier features, so left out", ~self.kept & ~self.constant),
            *(
                (f"No spread of their own {group}, so kept with a small one", floored)
                for group, floored in zip(groups, self.floored, strict=True)
            ),
        ]
        return [
            f"{what}: {', '.join(compress(features, which))}." for what, which in found if which.any()
        ] + [
            f"The correlations of the {self.kept.sum()} features {group} were shrunk by {amount:.0%}."
            for group, amount in zip(groups, self.shrinkage, strict=True)
            if amount
        ]


@dataclass(frozen=True)
class Covariance:
    """A covariance W / dof, factored once: whitener' W whitener = I."""

    W: Floats  # (d, d); only its kept rows and columns count
    kept: Mask
    whitener: Floats  # (d, columns kept): upper triangular, with zero rows for the others
    weight: float  # of the scatter in W
    dof: int
    log_det: float  # of W
    delicate: bool  # Products of rows lose digits unless the rows are whitened first.

    @cached_property
    def standardised(self) -> tuple[Mask, Floats, Floats, Floats]:
        """The kept columns, the basis B that only scales them, B'WB, and what scales each entry of W."""
        W = square(self.W, self.kept)
        unit = W.diagonal() ** -0.5
        basis = np.zeros(self.whitener.shape)
        basis[self.kept] = np.diag(unit)
        scale = unit[:, None] * unit
        return self.kept, basis, W * scale, scale


def estimate(
    groups: Sequence[Sequence[Moments]], shrinkage: float | None, choices: Choices | None
) -> tuple[Choices, list[Covariance]]:
    """One covariance for each group of classes. A fold passes the `choices` of the full fit."""
    if shrinkage is not None and not 0 <= shrinkage <= 1:
        raise StreamdetError(f"shrinkage is {shrinkage}. Give a number from 0 to 1, or leave it out.")
    if choices is not None:
        factored = [
            _factor(group, choices.kept, 1 - amount, ridge)
            for group, amount, ridge in zip(groups, choices.shrinkage, choices.ridge, strict=True)
        ]
        if not any(floored.any() for _, floored in factored):
            return choices, [covariance for covariance, _ in factored if covariance]
        # The rows left out were all that moved some column, so this fold has to choose afresh.

    classes = [c for group in groups for c in group]
    own, constant = own_scatter(classes)
    kept = own > 0
    if choices is None and not kept.any():
        raise NotEnoughData("Every feature is constant. Check that the right columns were read.")
    amounts = np.zeros(len(groups))
    ridges = np.zeros((len(groups), len(kept)))
    floors = np.zeros(ridges.shape, bool)
    covariances = []
    for g, group in enumerate(groups):
        if choices is not None:
            amounts[g] = choices.shrinkage[g]
        elif shrinkage is not None:
            amounts[g] = shrinkage
        elif 2 * np.count_nonzero(kept) >= sum(c.n for c in group):
            amounts[g] = WIDE_SHRINKAGE
        ridges[g] = amounts[g] * sum(c.scatter.diagonal() for c in group)
        covariance, floors[g] = _factor(group, kept, 1 - amounts[g], ridges[g], FLOOR * own)
        ridges[g] += FLOOR * own * floors[g]
        assert covariance  # Given a floor, there always is one.
        covariances.append(covariance)
    return Choices(kept, constant, amounts, ridges, floors), covariances


def _factor(
    group: Sequence[Moments], kept: Mask, weight: float, ridge: Floats, floor: Floats | None = None
) -> tuple[Covariance | None, Mask]:
    """The covariance, and the columns that needed their `floor` added; None if some did and there is none."""
    W = sum((weight * c.scatter for c in group), np.diag(ridge))
    flat = np.zeros(len(kept), bool)
    R = healthy_root(square(W, kept)) if varies(W.diagonal(), group)[kept].all() else None
    delicate = R is None
    if R is None:
        A = np.vstack([*(np.sqrt(weight) * c.root for c in group), np.diag(np.sqrt(ridge))])[:, kept]
        flat[kept] = residuals(A, group, kept) == 0
        if floor is not None:
            A = np.vstack([A, np.diag(np.sqrt(floor))[np.ix_(flat, kept)]])
        elif flat.any():
            return None, flat
        R = triangle(A)
    whitener = np.zeros((len(kept), len(R)))
    whitener[kept] = np.linalg.inv(R)  # Back substitution, which no scaling of the columns disturbs.
    log_det = 2 * float(np.log(abs(R.diagonal())).sum())
    return Covariance(W, kept, whitener, float(weight), sum(c.n - 1 for c in group), log_det, delicate), flat
