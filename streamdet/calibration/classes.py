"""Labels with names: one means normal, and each other is a kind of target. Two spellings of one name are one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.text import canonical, is_number, quoted

TARGET = "target"  # The kind of a target that nobody has named.
UNFAMILIAR = "unfamiliar"
FEWEST_OF_A_KIND = 3  # Rows, for a model of its own.
MAX_KINDS = 100
MAX_KIND_LENGTH = 100
TRUTH = {"0": False, "-1": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
TRUTH |= {"non-target": False, "nontarget": False, "non target": False, TARGET: True}
_NORMAL = re.compile(
    r"(normal|o\.?k|okay|good|healthy|nominal|no.?fault|false.?(alarm|positive)|no[nt].?(a )?target)"
    r"([\W_].*)?|none|fine"
)


@dataclass(frozen=True, eq=False)
class Classes:
    """Each row's class: 0 for a non-target, or i for the kind `kinds[i - 1]`."""

    codes: NDArray[np.int16]
    kinds: tuple[str, ...]

    @classmethod
    def named(cls, names: Sequence[str], which: NDArray[Any]) -> Self:
        """Row i has the kind `names[which[i]]`, where "" is a non-target. Kinds come out sorted."""
        spellings = {canonical(name): name for name in reversed(names) if name}
        keys = sorted(spellings, key=lambda key: (0, float(key), "") if is_number(key) else (1, 0.0, key))
        check_kinds([spellings[key] for key in keys])
        code_of = {key: code for code, key in enumerate(["", *keys])}
        codes = np.array([code_of[canonical(name)] for name in names], np.int16)
        return cls(codes.take(which), tuple(spellings[key] for key in keys))

    @classmethod
    def of(cls, y: Any, normal: object) -> Self:
        """Every value of `y` but `normal` is a kind."""
        labels, which = distinct_labels(y)
        key = canonical(as_name(normal))
        if key not in map(canonical, labels):
            raise StreamdetError(
                f'No label is "{as_name(normal)}", which is to mean normal. The labels are {quoted(labels)}. '
                "For a table from streamdet.read, give its `kind`."
            )
        return cls.named(["" if canonical(name) == key else kind_called(name) for name in labels], which)

    @classmethod
    def unnamed(cls, y: Mask) -> Self:
        return cls(y.astype(np.int16), (TARGET,))

    @classmethod
    def joined(cls, pieces: Sequence[Classes]) -> Self:
        names = [name for piece in pieces for name in ("", *piece.kinds)]
        offsets = np.cumsum([0, *(1 + len(piece.kinds) for piece in pieces)])
        return cls.named(
            names, np.concatenate([p.codes + at for p, at in zip(pieces, offsets, strict=False)])
        )

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return replace(self, codes=self.codes[rows])

    def names(self, normal: str = "") -> NDArray[np.object_]:
        """For each row."""
        return np.asarray(np.array([normal, *self.kinds], object).take(self.codes))

    def members(self) -> dict[str, NDArray[np.intp]]:
        """The rows of each kind that has any."""
        targets = np.flatnonzero(self.codes)
        each = (targets[self.codes[targets] == code] for code in range(1, len(self.kinds) + 1))
        return {kind: rows for kind, rows in zip(self.kinds, each, strict=True) if len(rows)}


def as_name(label: object) -> str:
    """1.0 is "1"."""
    if label is None or isinstance(label, float | np.floating):
        if label is None or not np.isfinite(label):
            raise StreamdetError(f"A label is {label}. Leave out the rows whose class is not known.")
        return f"{float(label):.15g}"
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def distinct_labels(y: Any) -> tuple[list[str], NDArray[np.intp]]:
    """The different labels as text, and each row's index into them."""
    values = np.atleast_1d(y if isinstance(y, np.ndarray) else np.asarray(y, object))
    if values.shape[1:] not in ((), (1,)):
        raise StreamdetError(f"y has shape {values.shape}. Give one label for each row, shape (n,).")
    seen: dict[Any, int] = {}
    which = np.array([seen.setdefault(value, len(seen)) for value in values.ravel().tolist()], np.intp)
    if not all(labels := list(map(as_name, seen))) or "<NA>" in labels:
        raise StreamdetError("A label is empty. Leave out the rows whose class is not known.")
    return labels, which


def sounds_normal(label: str) -> bool:
    """As a kind, such a label would teach a detector that normal running is a fault."""
    return _NORMAL.fullmatch(canonical(label)) is not None


def kind_called(label: str) -> str:
    """What an alarm calls unfamiliar is, as a label, a target with no name."""
    return TARGET if canonical(label) == UNFAMILIAR else label


def check_kinds(kinds: Iterable[str]) -> None:
    if len(kinds := list(kinds)) > MAX_KINDS:
        raise StreamdetError(
            f"That makes {len(kinds):,} kinds of target, and the limit is {MAX_KINDS}: {quoted(kinds)}. "
            "Check that these are the labels, or group them."
        )
    if len(name := max(kinds, key=len, default="")) > MAX_KIND_LENGTH:
        raise StreamdetError(f'The kind "{name[:40]}..." is over the limit of {MAX_KIND_LENGTH} characters.')
