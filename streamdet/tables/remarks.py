"""What a user should hear about a table that was read: the columns' roles, and whatever looks like a slip."""

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.rows import indexes_by
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import MISSING, fold, quoted
from streamdet.tables.labels import canonical


def steps_back(t: Floats, source: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """The rows whose time is before that of their source's previous row."""
    if source is None:
        return np.flatnonzero(t[1:] < t[:-1]) + 1
    return np.concatenate([rows[steps_back(t[rows], None)] for _, rows in indexes_by(source)])


def check_switches(
    X: Floats, resolved: DataChoices, labels: list[str], choices: DataChoices, where: str, notes: list[str]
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
    found = {canonical(label) for label in labels} - MISSING
    was_named = choices.label is not None or fold(resolved.label or "") == "label"
    if not was_named and found and found <= {"0", "1"}:
        raise StreamdetError(
            f"{where} holds only 0 and 1, and so does {quoted(switches)}. Say which is the label "
            "with --label, and --ignore any that is not a feature."
        )
    notes.append(f"Only 0 and 1 in {quoted(switches)}: --ignore a column that is not a reading.")


def check_spellings(sources: dict[str, int], notes: list[str]) -> None:
    """A source's name is exact, as it is on the wire, so a slip of the pen makes another source."""
    seen: dict[str, str] = {}
    for name in sources:
        if (other := seen.setdefault(fold(name).rstrip("."), name)) != name:
            notes.append(
                f"{quoted([other, name])} are taken as two sources. If they are one, spell them alike."
            )


def describe(choices: DataChoices) -> str:
    target = "" if choices.target is None else f' (target "{choices.target}")'
    parts = [
        f"Features: {quoted(choices.features, 12)}.",
        choices.label and f'Label: "{choices.label}"{target}.',
        choices.time and f'Time: "{choices.time}".',
        choices.source_column and f'Source: "{choices.source_column}".',
    ]
    return " ".join(filter(None, parts))
