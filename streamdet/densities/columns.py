"""Which columns say something of their own, whatever their units and offsets.

Columns are taken in order, so of two duplicates the first is kept. Healthy data is settled by one
Cholesky factor. Only doubtful data pays for a QR pass over the rows, which can tell a collinear column
from columns that merely share one wild row.
"""

from collections.abc import Sequence

import numpy as np

from streamdet.densities.contract import Floats, Mask
from streamdet.densities.moments import Moments, spaced

EPS = float(np.finfo(np.float64).eps)
EPS32 = float(np.finfo(np.float32).eps)
HEALTHY = 1e-7  # A column with less than this share of its scatter to itself needs the QR pass.
COLLINEAR = 1e-7  # A residual below this share of a column's usual spread is nothing.
ROUNDING_CAP = 1e-4  # Nor is one that rounding explains, up to this share.


def healthy_root(scatter: Floats) -> Floats | None:
    """Upper triangular R with R'R = scatter, or None if the scatter has too few digits left for that."""
    try:
        R = np.linalg.cholesky(scatter).T
    except np.linalg.LinAlgError:
        return None
    return R if (R.diagonal() ** 2 > HEALTHY * scatter.diagonal()).all() else None


def varies(scatter: Floats, classes: Sequence[Moments]) -> Mask:
    """Which columns, given the diagonal of their scatter, move by more than their last bit."""
    return scatter > sum(c.n * (EPS * c.mean) ** 2 for c in classes)


def residuals(A: Floats, classes: Sequence[Moments], columns: Mask) -> Floats:
    """The scatter that each column of A has beyond the earlier ones; zero where that is only rounding.

    A'A is a scatter of the `columns` of `classes`.
    """
    n = sum(c.n for c in classes)
    few = [spaced(c.rows, 200)[:, columns] for c in classes]
    values = np.vstack(few)
    length = np.linalg.norm(A, axis=0)
    # Medians, because a spike inflates a column's length and would make all else look like rounding.
    # Of the steps that are not zero, because a quantised column may mostly stand still.
    steps = np.sort(np.vstack([abs(r - np.median(r, axis=0)) for r in few]), axis=0)
    middle = len(steps) - 1 - np.count_nonzero(steps, axis=0) // 2
    usual = np.sqrt(n) * steps[middle, np.arange(len(length))]
    usual = np.where(usual > 0, np.minimum(usual, length), length)
    eps = np.where((values == values.astype(np.float32)).all(axis=0), EPS32, EPS)
    rounding = np.sqrt(n) * eps * np.median(abs(values), axis=0)

    own = np.zeros(A.shape[1])
    basis = np.zeros((min(A.shape), len(A)))  # Orthonormal rows that span the columns kept so far,
    recipe = np.zeros((len(basis), len(own)))  # and each of them as a combination of A's columns.
    rank = 0
    for j in np.flatnonzero(varies(_widen(length**2, columns), classes)[columns]):
        if rank == len(basis):
            break
        along = basis[:rank] @ A[:, j]
        rest = A[:, j] - along @ basis[:rank]
        rest -= (basis[:rank] @ rest) @ basis[:rank]  # Gram-Schmidt needs a second pass.
        mix = -along @ recipe[:rank]
        mix[j] = 1.0
        size = np.linalg.norm(rest)
        noise = np.clip(abs(mix) @ rounding, COLLINEAR * usual[j], ROUNDING_CAP * usual[j])
        if size > noise + 16 * EPS * (abs(mix) @ length):
            own[j], basis[rank], recipe[rank] = size**2, rest / size, mix / size
            rank += 1
    return own


def own_scatter(classes: Sequence[Moments]) -> tuple[Floats, Mask]:
    """Each column's scatter beyond the earlier ones' (zero: leave it out), and which are constant."""
    n, mean, between = classes[0].n, classes[0].mean, np.zeros((len(classes) - 1, len(classes[0].mean)))
    # What each class adds by lying apart from those before.
    for row, c in zip(between, classes[1:], strict=True):
        row[:] = np.sqrt(n * c.n / (n + c.n)) * (c.mean - mean)
        n, mean = n + c.n, mean + c.n / (n + c.n) * (c.mean - mean)
    total = sum((c.scatter for c in classes), between.T @ between)
    columns = varies(total.diagonal(), classes)
    total = square(total, columns)
    if (R := healthy_root(total)) is not None:
        return _widen(R.diagonal() ** 2, columns), ~columns

    A = np.vstack([*(c.root for c in classes), between])[:, columns]
    own = residuals(A, classes, columns)
    kept = np.flatnonzero(own)
    if n <= 4 * len(own):
        n = len(np.unique(np.vstack([c.rows for c in classes]), axis=0))
    if len(kept) >= n - 1 > 0:
        # So few rows make any further column collinear. From here on only a copy is redundant.
        spread = total.diagonal()
        copy = np.triu(total**2 > (1 - 1e-12) * np.outer(spread, spread), 1).any(axis=0)
        later = (np.arange(len(own)) > kept[-1]) & ~copy
        own[later] = spread[later]
    return _widen(own, columns), ~columns


def square(matrix: Floats, columns: Mask) -> Floats:
    """The rows and columns that `columns` picks, of a matrix or a stack of them."""
    return matrix if columns.all() else matrix.compress(columns, -2).compress(columns, -1)


def _widen(values: Floats, columns: Mask) -> Floats:
    wide = np.zeros(len(columns))
    wide[columns] = values
    return wide
