"""Which labels mean a target. Two spellings of one label, such as 1 and 1.0 or Yes and yes, are one label."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.cli.tables.cells import MISSING, fold, quoted
from streamdet.errors import StreamdetError

_TRUTH = {"0": False, "-1": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_CLASSES = {"none", "nil", "-", "missing"}  # As a label, each may be a class: a fault of "none".


def distinct(text: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """A column's different texts in order of appearance, and each row's index into them."""
    text = text.fill_null("")
    values = text.unique(maintain_order=True)
    return values.to_list(), text.cast(pl.Enum(values)).to_physical().to_numpy().astype(np.intp)


def canonical(label: str) -> str:
    label = fold(label).replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", label):
        return f"{float(label.replace(',', '.')) + 0.0:.17g}"
    return label


def are_standard(labels: Sequence[str]) -> bool:
    """Whether these are 0/1, -1/1, false/true or no/yes, apart from unknown ones."""
    found = {canonical(label) for label in labels} - MISSING
    return found <= _TRUTH.keys() and not {"0", "-1"} <= found


def meanings(labels: Sequence[str], target: str | None, where: str, *, must_occur: bool) -> NDArray[np.int8]:
    """For each of a column's different labels: 1 for a target, 0 for a non-target and -1 for unknown."""
    keys = [canonical(label) for label in labels]
    standard = are_standard(labels)
    wanted = None if target is None else canonical(target)
    unknown = (MISSING if standard else MISSING - _CLASSES) - {wanted}
    found = quoted({key: text for key, text in zip(keys, labels, strict=True) if key not in unknown}.values())
    if standard and (wanted is None or wanted in _TRUTH):
        is_target = [_TRUTH.get(key) == _TRUTH[wanted or "1"] for key in keys]
    elif wanted is None:
        raise StreamdetError(
            f"{where} holds the labels {found}. Say which marks a target with --target, "
            "or name another column with --label."
        )
    else:
        is_target = [key == wanted for key in keys]
        # Among 0s and 1s, a target such as "fault" would make non-targets of them all.
        if not any(is_target) and (must_occur or standard):
            raise StreamdetError(
                f'{where} never holds the target "{target}", only {found}. Check --target and --label.'
            )
    return np.where([key in unknown for key in keys], -1, is_target).astype(np.int8)
