"""Finds the odd values and columns, one of which can swamp a feature's variance or take over the score.

- A *wild* value lies beyond a wide gap from all the rest of its column. Its row is kept out of the fit.
- A *code* is a value that a logger repeats when it has no reading. A sample that has one is unjudged.
- A *flat* column has one value in nearly every row. The fit sees only that value.

A heavy tail has no such gap, and a value that is commoner in targets is evidence, so both stay in the fit.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.inputs import Samples
from streamdet.densities.contract import Floats, Mask
from streamdet.densities.moments import blocks
from streamdet.policy import POLICY, Policy

_FULL_SCALE = re.compile(r"9{3,}(\.9*|\.0)?|(255|32767|65535|2147483647|4294967295)\.0|.*e\+[3-9]\d+")
_FEWEST_TO_TRIM = 5


@dataclass(frozen=True)
class Glitches:
    unfitted: Mask | np.bool_ = np.False_  # Rows that no model is fitted to.
    left_out: Mask | np.bool_ = np.False_  # Those of them that count towards no rate either.
    flat: dict[int, float] = field(default_factory=dict)  # By column.
    codes: Floats | None = None  # Shape (c, d): each column's codes, padded with NaN.
    notes: tuple[str, ...] = ()


def coded(X: NDArray[Any], codes: Floats) -> Mask:
    """Which rows hold a code. `codes` has shape (c, d), or (c, n, d) with each row's own."""
    with np.errstate(over="ignore"):  # As float32, which a feed may send what a file had as text.
        narrow, found = X.astype(np.float32), np.zeros(X.shape, bool)
        for own in codes.astype(np.float32):
            found |= narrow == own
    return np.asarray(found.any(axis=1))


@np.errstate(all="ignore")
def find_glitches(
    X: Samples,
    y: Mask,
    features: Sequence[str],
    known_codes: Floats | None = None,
    place: Callable[[int], str] = "index {}".format,
    policy: Policy = POLICY,
) -> Glitches:
    """`place` names a row in the notes."""
    classes = [members for members in (np.flatnonzero(~y), np.flatnonzero(y)) if len(members)]
    sampled = _whole_rows(X, classes, policy)
    few = [np.sort(own, axis=0) for own in sampled]
    unfitted, left_out, notes = np.zeros(len(X), bool), np.zeros(len(X), bool), []
    if not few or not len(few[0]):
        return Glitches(unfitted, left_out, codes=known_codes)
    codes = [] if known_codes is None else list(known_codes)
    for value in _common_codes(few, policy):
        codes.append(np.where([_stands_apart(value, own) for own in np.vstack(few).T], value, np.nan))
    if codes:
        few = [np.sort(own[~coded(own, np.array(codes))], axis=0) for own in sampled]
    low, high, width = _ranges([own for own in few if len(own)] or [np.zeros((1, X.shape[1]))])
    least, most = extremes(X)
    reach, flat = policy.glitch_gap * width, {}
    for column in np.flatnonzero(~((low - reach <= least) & (most <= high + reach))).tolist():
        x = X[:, column].astype(float)
        x[np.isinf(x) | np.isin(x, [own[column] for own in codes])] = np.nan
        if not width[column]:
            odd = [np.count_nonzero(abs(x[members] - low[column]) > 0) for members in classes]
            if any(odd) and all(
                n <= max(1, policy.flat_share * len(m)) for n, m in zip(odd, classes, strict=True)
            ):
                flat[column] = float(low[column])
        elif len(wild := _beyond_a_gap(np.fmax(low[column] - x, x - high[column]) / width[column], policy)):
            values, counts = np.unique(x[wild[~y[wild]]], return_counts=True)
            unfitted[wild] = True
            # More kinds of wild value than a few will keep coming, and are false alarms to allow for.
            left_out[wild[~y[wild]]] |= len(values) <= policy.isolated_glitches
            for value in values[counts >= policy.isolated_glitches][: policy.isolated_glitches]:
                codes.append(np.where(np.arange(X.shape[1]) == column, value, np.nan))
            notes.append(f'{x[wild[0]]:g} in "{features[column]}" ({place(int(wild[0]))})')
    if notes:
        rows = f"{(n := int(unfitted.sum()))} row{'s' * (n > 1)}"
        notes = [f"Kept {rows} out of the fit for a wild value, such as {', '.join(notes[:3])}."]
    if flat:
        notes.append(
            f"Nearly always one value, so taken as constant: {', '.join(features[j] for j in flat)}."
        )
    if not codes:
        return Glitches(unfitted, left_out, flat, None, tuple(notes))
    table = _compact(np.array(codes))
    if (missing := coded(X, table)).any():
        named = ", ".join(f"{value:g}" for value in np.unique(table[~np.isnan(table)]))
        where = ", ".join(name for name, own in zip(features, table[0], strict=True) if not math.isnan(own))
        notes.append(
            f"Took {named} as no reading, as --missing would, in: {where}. "
            f"That leaves out {np.count_nonzero(missing)} rows, and such samples will be unjudged."
        )
    return Glitches(unfitted | missing, left_out | missing, flat, table, tuple(notes))


def extremes(X: Samples) -> tuple[Floats, Floats]:
    """Each column's least and greatest value."""
    d, least, most = X.shape[1], [], []
    for block in (X[rows] for rows in blocks(*X.shape)):
        # numpy reduces long rows many times faster than short ones, so 32 samples are laid end to end.
        whole = len(block) // 32 * 32 * block.flags.c_contiguous
        for piece in (block[:whole].reshape(-1, 32 * d), block[whole:]):
            if len(piece):
                least.append(piece.min(axis=0).reshape(-1, d))
                most.append(piece.max(axis=0).reshape(-1, d))
    return np.concatenate(least).min(axis=0).astype(float), np.concatenate(most).max(axis=0).astype(float)


def _whole_rows(X: Samples, classes: list[NDArray[np.intp]], policy: Policy) -> list[Floats]:
    """Some finite rows of each class, evenly spaced."""
    few = [
        X.take(own[:: max(len(own) // policy.glitch_sample_rows, 1)], axis=0).astype(float) for own in classes
    ]
    return [own[np.isfinite(own).all(axis=1)] for own in few]


def _ranges(ranked: list[Floats]) -> tuple[Floats, Floats, Floats]:
    """The span of the classes' middle 96%, and the width of the wider class's."""
    cuts = [-(-len(own) // 50) * (len(own) >= _FEWEST_TO_TRIM) for own in ranked]
    lows, highs = np.array(
        [(own[cut], own[-1 - cut]) for own, cut in zip(ranked, cuts, strict=True)]
    ).swapaxes(0, 1)
    low, high, width = lows.min(axis=0), highs.max(axis=0), (highs - lows).max(axis=0)
    unsure = 1 + 25 / sum(map(len, ranked))  # Few rows may have shown little of it.
    return low, high, unsure * np.where(width > 0, width, high - low)


def _beyond_a_gap(distance: Floats, policy: Policy) -> NDArray[np.intp]:
    """Going outwards from the usual range, the rows from the first that is many times further than the last."""
    outside = np.flatnonzero(distance > 0)
    ordered = np.sort(distance[outside])
    leaps = ordered[ordered > policy.glitch_gap * (1 + np.append(0, ordered[:-1]))]
    return outside.compress(distance[outside] >= leaps.min(initial=np.inf))


def _common_codes(ranked: list[Floats], policy: Policy) -> set[float]:
    """Codes too common to lie beyond the usual range: a negative or full-scale value, apart from all the rest."""
    quiet, found = ranked[0], set[float]()
    if len(quiet) < 2 * _FEWEST_TO_TRIM:
        return found
    for end, beside in ((0, 1), (-1, -2)):
        for column in np.flatnonzero(quiet[end] == quiet[beside]).tolist():
            value, x = float(quiet[end, column]), quiet[:, column]
            if (
                not (value < 0 or _FULL_SCALE.fullmatch(repr(value)))
                or len(np.unique(rest := x[x != value])) < 8
            ):
                continue
            gap = abs(rest - value).min() / np.ptp(rest)
            needed = policy.code_gap if value < 0 <= rest.min() else policy.glitch_gap
            shares = [np.mean(own[:, column] == value) for own in ranked if len(own)]
            if gap > needed and shares[-1] <= 2 * shares[0] + 2 / len(
                ranked[-1] if len(ranked[-1]) else quiet
            ):
                found.add(value)
    return found


def _stands_apart(value: float, x: Floats) -> bool:
    rest = x[x != value]
    return bool(len(rest)) and not rest.min() - np.ptp(rest) / 10 <= value <= rest.max() + np.ptp(rest) / 10


def _compact(codes: Floats) -> Floats:
    """Each column's distinct codes, in as few rows as hold them."""
    codes = np.sort(codes, axis=0)
    codes[1:][codes[1:] == codes[:-1]] = np.nan
    codes = np.sort(codes, axis=0)
    return codes[: max(np.count_nonzero(~np.isnan(codes), axis=0).max(), 1)]
