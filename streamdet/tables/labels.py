"""Which labels mean a target. Two spellings of one label, such as 1 and 1.0 or Yes and yes, are one label."""

import re
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import MISSING, fold, quoted

_TRUTH = {"0": False, "-1": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_TRUTH |= {"non-target": False, "nontarget": False, "non target": False, "target": True}
_MOST_SAVED = 100
_CLASSES = {"none", "nil", "-", "missing"}  # As a label, each may be a class: a fault of "none".


def distinct(text: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """A column's different texts in order of appearance, and each row's index into them."""
    text = text.fill_null("")
    values = text.unique(maintain_order=True)
    return values.to_list(), text.cast(pl.Enum(values)).to_physical().to_numpy().astype(np.intp)


def canonical(label: str) -> str:
    label = fold(label).replace("\u2212", "-")
    return f"{float(label.replace(',', '.')) + 0.0:.17g}" if _is_number(label) else label


def is_target(label: str, choices: DataChoices) -> bool:
    """For one label, without the rest of its column to go by."""
    wanted, key = set(map(canonical, choices.targets)), canonical(label)
    return key in wanted if wanted else _TRUTH.get(key, False)


def meanings(
    labels: pl.Series, choices: DataChoices, where: str, notes: list[str], *, must_occur: bool
) -> tuple[NDArray[np.int8], DataChoices]:
    """For each row: 1 for a target, 0 for a non-target and -1 for unknown. And the choices, to be saved."""
    values, codes = distinct(labels)
    keys = [canonical(label) for label in values]
    # A logger's "Bad" may stand among 0s and 1s too. Among words it may well be a class.
    blank = MISSING | (set(map(canonical, choices.missing)) - _TRUTH.keys())
    filled = set(keys) - blank
    standard = filled <= _TRUTH.keys() and not {"0", "-1"} <= filled
    wanted = {canonical(target): target for target in choices.targets}
    unknown = (blank if standard else MISSING - _CLASSES) - wanted.keys()
    found = {key: label.strip() for key, label in zip(keys, values, strict=True) if key not in unknown}
    listed, chosen = quoted(found.values()), choices.targets
    if not wanted and not standard:
        raise StreamdetError(
            f"{where} holds the labels {listed}. Say which marks a target with --target, once for each, "
            "or name another column with --label, or give --no-label."
        )
    if not wanted and found.keys() == {"-1", "1"}:
        minus, plus = (int(np.equal(keys, key)[codes].sum()) for key in ("-1", "1"))
        if minus < plus:
            raise StreamdetError(
                f"{where} holds -1 in {minus:,} rows and 1 in {plus:,}. If -1 marks the outliers, as in "
                "scikit-learn, give --target=-1. If 1 marks the targets, give --target 1."
            )
        chosen = ("1",)

    targets = set(wanted)
    worded = not any(key in _TRUTH or _is_number(key) for key in wanted)
    if plain := not wanted or (standard and not must_occur and worded):
        targets = {"true"}  # A detector whose target is "fault" can still be given 0s and 1s.
    for target in targets & _TRUTH.keys() if standard else ():  # 1 is also yes and true, but 0 is not -1.
        alike = {key for key in found if _TRUTH.get(key) == _TRUTH[target]}
        alike = {key for key in alike if not (_is_number(key) and _is_number(target))}
        targets |= alike
        if alike:
            wanted.pop(target, None)

    absent = [target for key, target in wanted.items() if key not in found]
    if found and absent and (must_occur or not targets & found.keys()):
        never = f"{where} never holds the target {quoted(absent)}, only {listed}."
        if must_occur:
            raise StreamdetError(f"{never} Check --target and --label.")
        notes.append(never)
    others = {key: label for key, label in found.items() if key not in targets}
    if not plain and (must_occur or not targets & found.keys()):
        _refuse_strangers(others, choices, where, must_occur=must_occur)
    for name, side in (("targets", True), ("non-targets", False)):
        if taken := quoted(label for key, label in found.items() if (key in targets) == side):
            notes.append(f"Taken as {name}: {taken}.")
    saved = structs.replace(
        choices,
        target=chosen[0] if len(chosen) == 1 else chosen or None,
        other_labels=tuple(others) if chosen and len(others) <= _MOST_SAVED else (),
    )
    return np.array([-1 if key in unknown else key in targets for key in keys], np.int8)[codes], saved


def _refuse_strangers(others: dict[str, str], choices: DataChoices, where: str, *, must_occur: bool) -> None:
    """A target that was chosen among other labels says nothing of these, which may mark the targets here."""
    known = set(map(canonical, choices.other_labels))
    if not (known or must_occur) and choices.targets == ("-1",):
        known = {"1"}
    new = [key for key in others if key not in known]
    all_normal = len(others) == 1 and not any(_TRUTH.get(key, True) for key in new)
    if known and new and not all_normal:
        raise StreamdetError(
            f"{where} holds {quoted(others[key] for key in new)}, and the saved target {quoted(choices.targets)} "
            f"was chosen beside {quoted(sorted(known))}. Say which labels mark a target here with --target"
            + ("." if must_occur else ", or give --as non-target.")
        )


def as_read(y: NDArray[np.bool_], choices: DataChoices) -> NDArray[Any]:
    """Values for a column named `label` that a detector with these choices will read back as `y`."""
    if not choices.targets or fold(choices.label or "label") != "label":
        return y
    wanted = set(map(canonical, choices.targets))
    others = ("0", "1") if all(_TRUTH.get(key, True) for key in wanted) else ("1",)
    return np.where(y, choices.targets[0], next((key for key in others if key not in wanted), "non-target"))


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", label) is not None
