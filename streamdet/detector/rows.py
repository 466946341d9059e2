"""Labelled samples in time order: what a calibration is fitted to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.detector.history import Flags


@dataclass(frozen=True)
class Rows:
    X: Floats
    y: Flags
    t: Floats  # NaN where a row came without a time.
    source: NDArray[np.int32]  # An index into `source_names`.
    source_names: Sequence[str] = ("",)
    part: NDArray[np.int64] | None = None  # The stored part that each row is from, if it is stored.

    @classmethod
    def of(
        cls,
        X: Floats,
        y: Flags | None,
        t: Floats | None = None,
        source: NDArray[Any] | None = None,
        source_names: Sequence[str] = (),
    ) -> Self:
        n = len(X)
        return cls(
            X,
            np.zeros(n, bool) if y is None else y,
            np.full(n, np.nan) if t is None else t,
            np.zeros(n, np.int32) if source is None else source.astype(np.int32, copy=False),
            ("",) if source is None else source_names,
        )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        part = None if self.part is None else self.part[rows]
        return replace(
            self, X=self.X[rows], y=self.y[rows], t=self.t[rows], source=self.source[rows], part=part
        )

    def parts(self) -> NDArray[np.int64]:
        if self.part is None:
            return np.empty(0, np.int64)
        return np.unique(
            self.part[np.diff(self.part, prepend=-1) != 0]
        )  # Most rows repeat their neighbour's.

    def indexes_by_source(self) -> Iterator[tuple[str, NDArray[np.intp]]]:
        for code, indexes in groups(self.source):
            yield self.source_names[code], indexes

    def period_s(self) -> float | None:
        """The usual time from one of a source's samples to its next, leaving out pauses."""
        steps = np.concatenate([np.diff(self.t[rows]) for _, rows in groups(self.source)])
        forward = steps[steps > 0]
        if not len(forward):
            return None
        # Samples sent together share a time, so steps of zero count.
        usual = np.sort(forward[:: 1 + len(forward) // 200])
        return float(steps[(steps >= 0) & (steps <= 10 * usual[len(usual) // 2])].mean())


def groups(keys: NDArray[Any]) -> list[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with the indexes that hold it, in order."""
    if not len(keys):
        return []
    if keys.min() == keys.max():
        return [(int(keys[0]), np.arange(len(keys)))]
    order = keys.argsort(kind="stable")
    return [(int(keys[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)]
