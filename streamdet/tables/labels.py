"""Which labels mean a target. Two spellings of one label, such as 1 and 1.0 or Yes and yes, are one label."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import MISSING, fold, quoted

_TRUTH = {"0": False, "-1": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_CLASSES = {"none", "nil", "-", "missing"}  # As a label, each may be a class: a fault of "none".


def distinct(text: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """A column's different texts in order of appearance, and each row's index into them."""
    text = text.fill_null("")
    values = text.unique(maintain_order=True)
    return values.to_list(), text.cast(pl.Enum(values)).to_physical().to_numpy().astype(np.intp)


def canonical(label: str) -> str:
    label = fold(label).replace("\u2212", "-")
    return f"{float(label.replace(',', '.')) + 0.0:.17g}" if _is_number(label) else label


def meanings(
    labels: Sequence[str], target: str | None, where: str, notes: list[str], *, must_occur: bool
) -> NDArray[np.int8]:
    """For each of a column's different labels: 1 for a target, 0 for a non-target and -1 for unknown."""
    keys = [canonical(label) for label in labels]
    filled = set(keys) - MISSING
    standard = filled <= _TRUTH.keys() and not {"0", "-1"} <= filled
    wanted = None if target is None else canonical(target)
    unknown = (MISSING if standard else MISSING - _CLASSES) - {wanted}
    found = {key: label.strip() for key, label in zip(keys, labels, strict=True) if key not in unknown}
    listed = quoted(found.values())
    if wanted is None and not standard:
        raise StreamdetError(
            f"{where} holds the labels {listed}. Say which marks a target with --target, "
            "or name another column with --label."
        )
    if wanted is None or (standard and not must_occur and wanted not in _TRUTH and not _is_number(wanted)):
        wanted = "true"  # A detector whose target is "fault" can still be given 0s and 1s.
    targets = {wanted}
    if standard and wanted in _TRUTH:  # 1 is also yes and true, but 0 is not -1.
        alike = {key for key in found if _TRUTH[key] == _TRUTH[wanted]}
        targets |= {key for key in alike if not (_is_number(key) and _is_number(wanted))}

    if target is not None and found and not targets & found.keys():
        absent = f'{where} never holds the target "{target}", only {listed}.'
        if must_occur:
            raise StreamdetError(f"{absent} Check --target and --label.")
        notes.append(absent)
    elif not standard and len(found) > 2:
        notes.append(f"Taken as non-targets: {quoted(found[key] for key in found if key not in targets)}.")
    return np.array([-1 if key in unknown else key in targets for key in keys], np.int8)


def as_read(y: NDArray[np.bool_], choices: DataChoices) -> NDArray[Any]:
    """Values for a column named `label` that a detector with these choices will read back as `y`."""
    if choices.target is None or fold(choices.label or "label") != "label":
        return y
    return np.where(y, choices.target, "0" if _TRUTH.get(canonical(choices.target), True) else "1")


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", label) is not None
