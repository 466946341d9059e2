"""Which labels mean a target. Two spellings of one label, such as 1 and 1.0 or Yes and yes, are one label."""

from typing import Any

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.calibration.classes import TRUTH, Classes, kind_called, sounds_normal
from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import MISSING, as_written, distinct
from streamdet.text import canonical, fold, is_number, quoted

_MOST_SAVED = 100
_CLASSES = {"none", "nil", "-", "missing"}  # As a label, each may be a class: a fault of "none".


def is_target(label: str, choices: DataChoices) -> bool:
    """For one label, without the rest of its column to go by."""
    wanted, key = set(map(canonical, choices.targets)), canonical(label)
    if choices.normal is not None:
        return key not in MISSING and key != canonical(choices.normal)
    return key in wanted if wanted else TRUTH.get(key, False)


def named_classes(
    labels: pl.Series, choices: DataChoices, where: str, notes: list[str], *, must_occur: bool
) -> tuple[Classes, Mask]:
    """With `choices.normal`: each row's class, and whether it is known. A detector may respell the names."""
    values, codes = distinct(labels)
    values = as_written(pl.Series(values, dtype=pl.String)).to_list()
    keys, normal = list(map(canonical, values)), canonical(choices.normal or "")
    unknown = (MISSING - _CLASSES | set(map(canonical, choices.missing)) - TRUTH.keys()) - {normal}
    if must_occur and normal not in keys:
        raise StreamdetError(
            f'{where} never holds "{choices.normal}", only {quoted(filter(None, values))}. Check --normal and --label.'
        )

    def kind(key: str, label: str) -> str:
        if key == normal or key in unknown:
            return ""
        return key if is_number(key) and "." not in key else kind_called(label.strip())

    names = list(map(kind, keys, values, strict=True))
    try:
        classes = Classes.named(names, codes)
    except StreamdetError as error:
        raise StreamdetError(f"{where}: {error}") from None
    if must_occur:
        if doubtful := [kind for kind in classes.kinds if sounds_normal(kind)]:
            notes.append(
                f'{quoted(doubtful)} is taken for a fault. If it means normal, spell it "{choices.normal}".'
            )
        notes.append(
            f'Taken as non-targets: "{choices.normal}". Kinds of target: {quoted(classes.kinds, 30) or "none"}.'
        )
    return classes, np.array([key not in unknown for key in keys])[codes]


def meanings(
    labels: pl.Series, choices: DataChoices, where: str, notes: list[str], *, must_occur: bool
) -> tuple[NDArray[np.int8], DataChoices]:
    """For each row: 1 for a target, 0 for a non-target and -1 for unknown. And the choices, to be saved."""
    values, codes = distinct(labels)
    keys = [canonical(label) for label in values]
    # A logger's "Bad" may stand among 0s and 1s too. Among words it may well be a class.
    blank = MISSING | (set(map(canonical, choices.missing)) - TRUTH.keys())
    filled = set(keys) - blank
    standard = filled <= TRUTH.keys() and not {"0", "-1"} <= filled
    wanted = {canonical(target): target for target in choices.targets}
    unknown = (blank if standard else MISSING - _CLASSES) - wanted.keys()
    found = {key: label.strip() for key, label in zip(keys, values, strict=True) if key not in unknown}
    listed, chosen = quoted(found.values()), choices.targets
    if not wanted and not standard:
        raise StreamdetError(
            f"{where} holds the labels {listed}. Say which marks a target with --target, once for each, "
            "or which is normal with --normal, or name another column with --label, or give --no-label."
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
    worded = not any(key in TRUTH or is_number(key) for key in wanted)
    if plain := not wanted or (standard and not must_occur and worded):
        targets = {"true"}  # A detector whose target is "fault" can still be given 0s and 1s.
    for target in targets & TRUTH.keys() if standard else ():  # 1 is also yes and true, but 0 is not -1.
        alike = {key for key in found if TRUTH.get(key) == TRUTH[target]}
        alike = {key for key in alike if not (is_number(key) and is_number(target))}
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
    all_normal = len(others) == 1 and not any(TRUTH.get(key, True) for key in new)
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
    others = ("0", "1") if all(TRUTH.get(key, True) for key in wanted) else ("1",)
    return np.where(y, choices.targets[0], next((key for key in others if key not in wanted), "non-target"))
