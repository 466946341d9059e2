"""Finds the odd values and columns, one of which can swamp a feature's variance or take over the score.

- A *wild* value lies beyond a wide gap from all the rest of its column. Its row is kept out of the fit.
- A *code* is a value that a logger repeats when it has no reading. A sample that has one is unjudged, which would
  hide a fault that gives that value. So only values that look like codes are taken for them.
- A *flat* column has one value in nearly every row. The fit sees only that value.

A heavy tail has no such gap, and a value that is commoner in targets is evidence, so both stay in the fit.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.inputs import Samples
from streamdet.calibration.scoring import finite_rows
from streamdet.densities.contract import Floats, Mask
from streamdet.densities.moments import blocks
from streamdet.policy import POLICY, Policy

# Without its sign and point: one digit repeated, or the end of a binary range.
_CODE_DIGITS = re.compile(r"([1-9])\1{2,}|255|3276[78]|6553[56]|214748364[78]|4294967295")
_ABSURD = 1e30
_FEWEST_TO_TRIM = 5
_FEWEST_LEVELS = 8  # Distinct values, that make a column a reading rather than a state.
_IF_CODE = "If that means no reading, say so with --missing."


@dataclass(frozen=True)
class Glitches:
    unfitted: Mask | np.bool_ = np.False_  # Rows that no model is fitted to.
    left_out: Mask | np.bool_ = np.False_  # Those of them that count towards no rate either.
    flat: dict[int, float] = field(default_factory=dict)  # By column.
    codes: Floats | None = None  # Shape (c, d): each column's codes, padded with NaN.
    notes: tuple[str, ...] = ()


def coded(X: NDArray[Any], codes: Floats | None) -> Mask:
    """Which rows hold a code. `codes` has shape (c, d), or (c, n, d) with each row's own."""
    if codes is None:
        return np.zeros(len(X), bool)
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
    for value, column in _repeated_extremes(few, policy):
        if any(own[column] == value for own in codes):
            continue
        if looks_like_code(value, few[0][:, column]):
            codes.append(
                np.where([_stands_apart(value, own, policy) for own in np.vstack(few).T], value, np.nan)
            )
        else:
            notes.append(f'"{features[column]}" is often {value:g}, far from its other values. {_IF_CODE}')
    if codes:
        few = [np.sort(own[~coded(own, np.array(codes))], axis=0) for own in sampled]
    low, high, width = _ranges([own for own in few if len(own)] or [np.zeros((1, X.shape[1]))], policy)
    least, most = extremes(X)
    reach, flat, examples, advice = policy.glitch_gap * width, {}, [], ""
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
            unfitted[wild], quiet = True, wild[~y[wild]]
            examples.append(f'{x[wild[0]]:g} in "{features[column]}" ({place(int(wild[0]))})')
            values, counts = np.unique(x[quiet], return_counts=True)
            for value in values[counts >= policy.isolated_glitches].tolist():
                if looks_like_code(value, few[0][:, column]) and not is_evidence(x == value, y):
                    codes.append(np.where(np.arange(X.shape[1]) == column, value, np.nan))
                    quiet = quiet[x[quiet] != value]
                else:
                    advice = f" {_IF_CODE}"
            # More bursts than a few will keep coming, and are false alarms to allow for.
            bursts = np.count_nonzero(np.diff(classes[0].searchsorted(quiet), prepend=-2) > 1)
            left_out[quiet] |= bursts <= policy.isolated_glitches
    if examples:
        rows = f"{(n := int(unfitted.sum()))} row{'s' * (n > 1)}"
        notes.append(
            f"Kept {rows} out of the fit for a wild value, such as {', '.join(examples[:3])}.{advice}"
        )
    if flat:
        notes.append(
            f"Nearly always one value, so taken as constant: {', '.join(features[j] for j in flat)}."
        )
    if not codes:
        return Glitches(unfitted, left_out, flat, None, tuple(notes))
    table = code_table(codes)
    if (missing := coded(X, table)).any():
        named = ", ".join(f"{value:g}" for value in np.unique(table[~np.isnan(table)]))
        where = ", ".join(compress(features, ~np.isnan(table[0])))
        notes.append(
            f"Took {named} as no reading, as --missing would, in: {where}. "
            f"That leaves out {np.count_nonzero(missing)} rows, and such samples will be unjudged."
        )
    return Glitches(unfitted | missing, left_out | missing, flat, table, tuple(notes))


def looks_like_code(value: float, column: Floats) -> bool:
    """Such as 9999, 3276.7, 1e30 or -200; or any negative number among readings that never are."""
    if value < 0 and (value % 100 == 0 or column[column != value].min(initial=0) >= 0):
        return True
    digits = f"{abs(value):.7g}" if value % 1 else f"{abs(value):.0f}"  # It may have been sent as float32.
    return abs(value) >= _ABSURD or bool(_CODE_DIGITS.fullmatch(digits.replace(".", "")))


def is_evidence(holds: Mask, y: Mask) -> bool:
    """Whether the rows that hold some value are over twice as common among the targets, and not by a row or two."""
    share = np.count_nonzero(holds & ~y) / max(int(np.count_nonzero(~y)), 1)
    expected = 2 * share * np.count_nonzero(y)
    return bool(np.count_nonzero(holds & y) > expected + 2 + 2 * expected**0.5)


def code_table(codes: Sequence[Floats]) -> Floats:
    """Each column's distinct codes, in as few rows as hold them."""
    table = np.sort(np.array(codes), axis=0)
    table[1:][table[1:] == table[:-1]] = np.nan
    table = np.sort(table, axis=0)
    return table[: max(np.count_nonzero(~np.isnan(table), axis=0).max(), 1)]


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
    return [own.compress(finite_rows(own), axis=0) for own in few]


def _ranges(ranked: list[Floats], policy: Policy) -> tuple[Floats, Floats, Floats]:
    """The span of the classes' middle 96%, and the width of the wider class's."""
    lows, highs = np.array([_middle(own, policy) for own in ranked]).swapaxes(0, 1)
    low, high, width = lows.min(axis=0), highs.max(axis=0), (highs - lows).max(axis=0)
    unsure = 1 + 25 / sum(map(len, ranked))  # Few rows may have shown little of it.
    return low, high, unsure * np.where(width > 0, width, high - low)


def _middle(ranked: Floats, policy: Policy) -> Floats:
    """The two ends of one class's. Codes in some of the targets are scored, and must not pass for their range."""
    cut = -(-len(ranked) // 50) * (len(ranked) >= _FEWEST_TO_TRIM)
    ends = ranked[[cut, -1 - cut]]
    for end, column in np.argwhere(ends == ranked[[0, -1]]).tolist() if cut else ():
        value, x = float(ends[end, column]), ranked[:, column]
        if 2 * len(rest := x[x != value]) > len(x) and looks_like_code(value, x):
            nearest = rest[-end]
            ends[end, column] = nearest if abs(nearest - value) > policy.glitch_gap * np.ptp(rest) else value
    return ends


def _beyond_a_gap(distance: Floats, policy: Policy) -> NDArray[np.intp]:
    """Going outwards from the usual range, the rows from the first that is many times further than the last."""
    outside = np.flatnonzero(distance > 0)
    ordered = np.sort(distance[outside])
    leaps = ordered[ordered > policy.glitch_gap * (1 + np.append(0, ordered[:-1]))]
    return outside.compress(distance[outside] >= leaps.min(initial=np.inf))


def _repeated_extremes(ranked: list[Floats], policy: Policy) -> Iterator[tuple[float, int]]:
    """With its column, each value that is too common to lie beyond the usual range, and is apart from the rest."""
    quiet, y = ranked[0], np.arange(sum(map(len, ranked))) >= len(ranked[0])
    if len(quiet) < 2 * _FEWEST_TO_TRIM:
        return
    for end, beside in ((0, 1), (-1, -2)):
        for column in np.flatnonzero(quiet[end] == quiet[beside]).tolist():
            value, x = float(quiet[end, column]), quiet[:, column]
            if not value or len(np.unique(rest := x[x != value])) < _FEWEST_LEVELS:
                continue  # Zero is how a machine at rest reads.
            # Readings that are scaled to lie between -1 and 1 often end at both.
            scaled = quiet[-1].max() == -value and ((value < quiet) & (quiet < 0)).any()
            needed = policy.code_gap if value < 0 <= rest.min() and not scaled else policy.glitch_gap
            holds = np.concatenate([own[:, column] == value for own in ranked])
            if abs(rest - value).min() > needed * np.ptp(rest) and not is_evidence(holds, y):
                yield value, column


def _stands_apart(value: float, x: Floats, policy: Policy) -> bool:
    """Whether one column's code is a code in the column `x` too. Among a few levels, it may be just another."""
    if not len(rest := x[x != value]):
        return False
    needed = policy.code_gap / 2 if len(np.unique(rest)) >= _FEWEST_LEVELS else policy.glitch_gap
    return bool(max(rest.min() - value, value - rest.max()) > needed * np.ptp(rest))
