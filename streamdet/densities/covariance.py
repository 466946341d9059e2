"""Covariances that can always be inverted, and are the textbook's whenever the textbook's can be.

Over the columns kept, the covariance is W / (rows - classes), where

    W = (1 - shrinkage) scatter + shrinkage diag(scatter) + diag(floor)

and a well-posed fit has neither shrinkage nor floor. Folds keep the columns, the shrinkage and the floor.
They do not keep diag(scatter): rows look tamer than new ones when measured by variances that they helped
to set, and thresholds would come out too low.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np

from streamdet.densities.columns import healthy_root, own_scatter, residuals, square, varies
from streamdet.densities.contract import Arrays, Floats, Mask
from streamdet.densities.moments import Moments, triangle
from streamdet.errors import NotEnoughData, StreamdetError

WIDE_SHRINKAGE = 0.5  # Equal parts of the correlation matrix and the identity.
FLOOR = 1e-3  # The share of its overall scatter that a column is given where it has none within a class.
PANEL = 40  # The fewest columns of a whitener to multiply by at a time.


@dataclass(frozen=True)
class Choices:
    """What a fit chose from its data. Each of g covariances has a row; each of d features a column."""

    kept: Mask  # (d,)
    constant: Mask  # (d,); a column neither kept nor constant is collinear
    shrinkage: Floats  # (g,)
    floor: Floats  # (g, d)

    def to_arrays(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Choices:
        return cls(*(arrays[field.name] for field in fields(cls)))

    def notes(self, features: Sequence[str], groups: Sequence[str]) -> list[str]:
        """What was dropped or regularised. `groups` says which rows each covariance describes."""
        found = [
            ("Constant, so left out", self.constant),
            ("Duplicates or combinations of earlier features, so left out", ~self.kept & ~self.constant),
        ]
        for group, floor in zip(groups, self.floor, strict=True):
            found.append((f"No spread of their own {group}, so kept with a small one", floor > 0))
        notes = [f"{what}: {', '.join(compress(features, which))}." for what, which in found if which.any()]
        return notes + [
            f"The correlations of the {self.kept.sum()} features {group} were shrunk by {amount:.0%}."
            for group, amount in zip(groups, self.shrinkage, strict=True)
            if amount
        ]


class Standardised(NamedTuple):
    """A covariance on the correlation scale, over its r kept columns."""

    basis: Floats  # (d, r): B, which only scales them
    W: Floats  # (r, r): B'WB
    inverse: Floats  # (r, r): of that
    scale: Floats  # (r, r): what B makes of each entry of a scatter


@dataclass(frozen=True)
class Covariance:
    """A covariance W / dof, factored once: whitener' W whitener = I."""

    W: Floats  # (d, d); only its kept rows and columns count
    kept: Mask
    whitener: Floats  # (d, columns kept): upper triangular, with zero rows for the others
    shrinkage: float
    dof: int
    log_det: float  # of W
    delicate: bool  # Products of rows lose digits unless the rows are whitened first.

    @cached_property
    def standardised(self) -> Standardised:
        W = square(self.W, self.kept)
        unit = W.diagonal() ** -0.5
        basis = np.zeros(self.whitener.shape)
        basis[self.kept] = np.diag(unit)
        scale, whitener = unit[:, None] * unit, self.whitener[self.kept] / unit[:, None]
        return Standardised(basis, W * scale, whitener @ whitener.T, scale)


def whiten(D: Floats, T: Floats, interleaved: int = 1) -> Floats:
    """D @ T, where T's columns take turns from `interleaved` whiteners. Skips most of their zero halves."""
    (d, columns), width = T.shape, max(PANEL, len(T) // 8) * interleaved
    if columns <= width:
        return cast(Floats, D.dot(T))
    Z = np.empty((len(D), columns))
    for first in range(0, columns, width):
        panel, depth = slice(first, first + width), d - (columns - first - width) // interleaved
        np.matmul(D[:, :depth], T[:depth, panel], out=Z[:, panel])
    return Z


def estimate(
    groups: Sequence[Sequence[Moments]], shrinkage: float | None, choices: Choices | None
) -> tuple[Choices, list[Covariance]]:
    """One covariance for each group of classes. A fold passes the `choices` of the full fit."""
    if shrinkage is not None and not 0 <= shrinkage <= 1:
        raise StreamdetError(f"shrinkage is {shrinkage}. Give a number from 0 to 1, or leave it out.")
    if choices is not None:
        factored = [
            _factor(group, choices.kept, amount, floor)[0]
            for group, amount, floor in zip(groups, choices.shrinkage, choices.floor, strict=True)
        ]
        if all(factored):
            return choices, list(filter(None, factored))
        # The rows left out were all that moved some column, so this fold has to choose afresh.

    own, constant = own_scatter([c for group in groups for c in group])
    kept = own > 0
    if choices is None and not kept.any():
        raise NotEnoughData("Every feature is constant. Check that the right columns were read.")
    amounts = np.zeros(len(groups))
    floors = np.zeros((len(groups), len(kept)))
    covariances = []
    for g, group in enumerate(groups):
        if choices is not None:
            amounts[g] = choices.shrinkage[g]
        elif shrinkage is not None:
            amounts[g] = shrinkage
        elif 2 * np.count_nonzero(kept) >= sum(c.n for c in group):
            amounts[g] = WIDE_SHRINKAGE
        covariance, flat = _factor(group, kept, amounts[g], floors[g])
        if covariance is None:
            floors[g] = FLOOR * own * flat
            covariance, _ = _factor(group, kept, amounts[g], floors[g], insist=True)
            assert covariance
        covariances.append(covariance)
    return Choices(kept, constant, amounts, floors), covariances


def _triangular_inverse(R: Floats) -> Floats:
    """By halves, since `inv` works as hard on the zeros. No scaling of the columns disturbs it."""
    # Not scipy's `dtrtri`: it wakes a second BLAS, whose threads then slow a wide fit by up to a half.
    if len(R) <= PANEL:
        return np.linalg.inv(R)
    inverse, half = np.zeros(R.shape), len(R) // 2
    first = inverse[:half, :half] = _triangular_inverse(R[:half, :half])
    second = inverse[half:, half:] = _triangular_inverse(R[half:, half:])
    inverse[:half, half:] = -(first @ R[:half, half:]) @ second
    return inverse


def _factor(
    group: Sequence[Moments], kept: Mask, shrinkage: float, floor: Floats, insist: bool = False
) -> tuple[Covariance | None, Mask]:
    """The covariance; or None, and the columns that have no spread of their own."""
    scatter = sum((c.scatter for c in group[1:]), group[0].scatter)
    weight, added = 1 - shrinkage, shrinkage * scatter.diagonal() + floor
    W = weight * scatter + np.diag(added)
    flat = np.zeros(len(kept), bool)
    R = healthy_root(square(W, kept)) if varies(W.diagonal(), group)[kept].all() else None
    delicate = R is None
    if R is None:
        A = np.vstack([*(np.sqrt(weight) * c.root for c in group), np.diag(np.sqrt(added))])[:, kept]
        if not insist:
            flat[kept] = residuals(A, group, kept) == 0
            if flat.any():
                return None, flat
        R = triangle(A)
    whitener = np.zeros((len(kept), len(R)))
    whitener[kept] = _triangular_inverse(R)
    dof, log_det = sum(c.n - 1 for c in group), 2 * float(np.log(abs(R.diagonal())).sum())
    return Covariance(W, kept, whitener, float(shrinkage), dof, log_det, delicate), flat
