"""What a user should hear about a table that was read: the columns' roles, and whatever looks like a slip."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.rows import indexes_by
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import MISSING
from streamdet.text import canonical, fold, quoted

_LEAST_RISES = 10
_SAMPLE_ROWS = 2000


def steps_back(t: Floats, source: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """The rows whose time is before that of their source's previous row."""
    if source is None:
        return np.flatnonzero(t[1:] < t[:-1]) + 1
    return np.concatenate([rows[steps_back(t[rows], None)] for _, rows in indexes_by(source)])


def counters(X: Floats, t: Floats | None, source: NDArray[np.intp] | None) -> Mask:
    """Which columns only ever go one way, as a meter does. Every later value is then one that no fit has seen.

    A few resets or glitches are allowed. A sawtooth, which comes back to the same values, is a reading.
    """
    order = np.arange(len(X)) if t is None else t.argsort(kind="stable")
    series = [order] if source is None else [order[rows] for _, rows in indexes_by(source[order])]
    head = X[max(series, key=len)[:_SAMPLE_ROWS]]
    rough = np.diff(np.nan_to_num(head, posinf=0, neginf=0), axis=0) * np.isfinite(head[1:] + head[:-1])
    rises, falls = (rough > 0).sum(axis=0), (rough < 0).sum(axis=0)
    found = np.zeros(X.shape[1], bool)
    for i in np.flatnonzero(4 * np.minimum(rises, falls) <= np.maximum(rises, falls)):  # Few pass this.
        runs = [x[np.isfinite(x)] for x in (X[rows, i] for rows in series)]
        found[i] = _only_rises(runs) or _only_rises([-x for x in runs])
    return found


def _only_rises(runs: list[Floats]) -> bool:
    rises = sum(np.count_nonzero(x[1:] > x[:-1]) for x in runs)
    falls = sum(np.count_nonzero(x[1:] < x[:-1]) for x in runs)
    records = sum(np.count_nonzero(np.diff(np.maximum.accumulate(x))) for x in runs)
    return bool(rises >= _LEAST_RISES and 20 * falls <= rises and (falls <= 2 or 2 * records >= rises))


def check_leaks(X: Floats, y: Mask, features: tuple[str, ...], notes: list[str]) -> None:
    """A column in which one class has a few values to itself, as with a fault code, gives the answer away."""
    classes = [X[rows[:: 1 + len(rows) // _SAMPLE_ROWS]] for rows in map(np.flatnonzero, (y, ~y))]

    def marks(own: Floats, other: Floats) -> bool:
        values, counts = np.unique(own, return_counts=True)
        usual = values[counts.argsort()[-3:]]
        return bool(
            len(own) >= 10 and np.isin(own, usual).mean() >= 0.95 and np.isin(other, usual).mean() <= 0.1
        )

    if all(map(len, classes)):
        pairs = zip(features, classes[0].T, classes[1].T, strict=True)
        if leaks := [name for name, a, b in pairs if marks(a, b) or marks(b, a)]:
            notes.append(
                f"{quoted(leaks)} alone gives the label away, as a fault code would: "
                "--ignore a column that is not a reading."
            )


def check_switches(
    X: Floats, resolved: DataChoices, labels: pl.Series, choices: DataChoices, where: str, notes: list[str]
) -> None:
    """A feature of 0s and 1s may be the real label, or a second one that gives the answer away."""

    def is_switch(x: Floats) -> bool:
        return bool(((x == 0) | (x == 1) | np.isnan(x)).all())

    switches = [
        name
        for name, x in zip(resolved.features, X.T, strict=True)
        if is_switch(x[:100]) and is_switch(x) and (x == 0).any() and (x == 1).any()
    ]
    if not switches:
        return
    found = {canonical(label) for label in labels.drop_nulls().unique()} - MISSING
    was_named = choices.label is not None or fold(resolved.label or "") == "label"
    if not was_named and found and found <= {"0", "1"}:
        raise StreamdetError(
            f"{where} holds only 0 and 1, and so does {quoted(switches)}. Say which is the label "
            "with --label, and --ignore any that is not a feature."
        )
    notes.append(f"Only 0 and 1 in {quoted(switches)}: --ignore a column that is not a reading.")


def check_spellings(sources: Sequence[str], notes: list[str]) -> None:
    """A source's name is exact, as it is on the wire, so a slip of the pen makes another source."""
    seen: dict[str, str] = {}
    for name in sources:
        if (other := seen.setdefault(fold(name).rstrip("."), name)) != name:
            notes.append(
                f"{quoted([other, name])} are taken as two sources. If they are one, spell them alike."
            )


def describe(choices: DataChoices) -> str:
    target = f" (target {quoted(choices.targets)})" if choices.targets else ""
    target = target if choices.normal is None else f' (normal "{choices.normal}")'
    parts = [
        f"Features: {quoted(choices.features, 12)}.",
        choices.label and f'Label: "{choices.label}"{target}.',
        choices.time and f'Time: "{choices.time}".',
        choices.source_column and f'Source: "{choices.source_column}".',
    ]
    return " ".join(filter(None, parts))
