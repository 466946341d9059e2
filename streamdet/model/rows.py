"""Labelled samples in time order: what a calibration is fitted to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.classes import Classes
from streamdet.calibration.inputs import one_per_row
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.runs import Series, new_values
from streamdet.calibration.spare import BLANK
from streamdet.calibration.times import LATEST_TIME, as_times
from streamdet.densities.contract import Floats, Mask
from streamdet.text import instant


@dataclass(frozen=True)
class Rows:
    X: Floats
    y: Mask
    t: Floats  # NaN where a row came without a time.
    source: NDArray[np.int32]  # An index into `source_names`.
    source_names: Sequence[str] = ("",)
    group: NDArray[np.int64] | None = None  # The stored row group that each row is from, if it is stored.
    line: NDArray[np.int64] | None = None  # In its file, if it is read from one.
    classes: Classes | None = None  # If the targets' kinds have names.
    series: Series | None = None  # The same samples with their lead-in, if memory needs it.

    @classmethod
    def of(
        cls,
        X: Floats,
        y: Mask | None,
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

    @classmethod
    def given(cls, X: Floats, y: Mask | None, t: Any, sources: Any) -> Self:
        """With the times and sources that a caller gave, or None."""
        times = None if t is None else np.full(len(X), as_times(t, len(X), allow_missing=True))
        return cls.of(X, y, times, *named_sources("" if sources is None else sources, len(X)))

    @classmethod
    def joined(cls, pieces: Sequence[Rows], features: int) -> Self:
        """One after the other. No two of them share a source."""
        names = [name for piece in pieces for name in piece.source_names]
        offsets = np.cumsum([0, *(len(piece.source_names) for piece in pieces)], dtype=np.int32)
        columns = [(p.X, p.y, p.t, p.source + offset) for p, offset in zip(pieces, offsets, strict=False)]
        empty = np.empty((0, features)), np.empty(0, bool), np.empty(0), offsets[:0]
        X, y, t, source = map(np.concatenate, zip(empty, *columns, strict=True))
        classes = None
        if any(piece.classes for piece in pieces):
            classes = Classes.joined([piece.kinds for piece in pieces])
        series = [piece.series for piece in pieces if piece.series is not None]
        return cls(
            X, y, t, source, tuple(names), None, None, classes, Series.joined(series) if series else None
        )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, slice):
            if rows == slice(None):
                return self
            X = self.X[rows]
        else:  # These are several times quicker than indexing.
            X = self.X.compress(rows, axis=0) if rows.dtype == bool else self.X.take(rows, axis=0)
        group, line = (None if own is None else own[rows] for own in (self.group, self.line))
        return replace(
            self,
            X=X,
            y=self.y[rows],
            t=self.t[rows],
            source=self.source[rows],
            group=group,
            line=line,
            classes=self.classes and self.classes[rows],
            series=None if self.series is None else self.series[rows],
        )

    @property
    def samples(self) -> Floats | Series:
        """What a calibration scores."""
        return self.X if self.series is None else self.series

    @property
    def kinds(self) -> Classes:
        """Their classes, named or not."""
        return self.classes or Classes.unnamed(self.y)

    @property
    def class_codes(self) -> NDArray[Any]:
        return self.classes.codes if self.classes else self.y.view(np.int8)

    def with_lead_in(self) -> Self:
        """If they have none, they are taken for all that their sources sent."""
        return (
            replace(self, series=Series.of(self.X, self.t, self.source, sort=True))
            if self.series is None
            else self
        )

    def moved(self, shifts: Floats) -> Self:
        return replace(
            self, X=self.X + shifts, series=None if self.series is None else self.series.moved(shifts)
        )

    def without(self, features: Sequence[int]) -> Self:
        """With those features constant, which every density passes over."""
        if not features:
            return self
        blank = np.isin(np.arange(self.X.shape[1]), features)
        return self._changed(lambda X: np.where(blank, BLANK, X))

    def filled(self, feature: int, value: float) -> Self:
        """With that value wherever the feature has no reading."""
        own = np.arange(self.X.shape[1]) == feature
        return self._changed(lambda X: np.where(own & ~np.isfinite(X), value, X))

    def _changed(self, change: Callable[[NDArray[Any]], Floats]) -> Self:
        series = None if self.series is None else replace(self.series, X=change(self.series.X))
        return replace(self, X=change(self.X), series=series)

    def labelled(self, features: Sequence[str]) -> Labelled:
        sources = self.source if len(self.source_names) > 1 else None
        return Labelled(self.X, self.y, tuple(features), self.classes, sources, self.t, self.series)

    def place(self, row: int) -> str:
        """Where a person can find a row."""
        words = [f"row {row + 1} of those fitted" if self.line is None else f"line {self.line[row]}"]
        if name := self.source_names[self.source[row]]:
            words.append(f'source "{name}"')
        return ", ".join([*words, instant(self.t[row], "UTC")] if 0 <= self.t[row] < LATEST_TIME else words)

    def groups(self) -> NDArray[np.int64]:
        if self.group is None or not len(self):
            return np.empty(0, np.int64)
        ordered: NDArray[np.int64] = np.sort(self.group)  # Several times quicker than np.unique.
        return ordered.compress(new_values(ordered))

    def indexes_by_source(self) -> Iterator[tuple[str, NDArray[np.intp]]]:
        for code, indexes in indexes_by(self.source):
            yield self.source_names[code], indexes

    def period_s(self) -> float | None:
        """The usual time from one of a source's samples to its next, leaving out pauses."""
        steps = np.concatenate([np.diff(self.t[rows]) for _, rows in indexes_by(self.source)])
        forward = steps[steps > 0]
        if not len(forward):
            return None
        # Samples sent together share a time, so steps of zero count.
        usual = np.sort(forward[:: 1 + len(forward) // 200])
        return float(steps[(steps >= 0) & (steps <= 10 * usual[len(usual) // 2])].mean())


def named_sources(source: Any, n: int) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """One name for all `n` rows, or one each, as a code for each row and the distinct names."""
    if isinstance(source, str):
        return np.zeros(n, np.int32), (str(source),)
    codes: dict[str, int] = {}
    each = [codes.setdefault(str(name), len(codes)) for name in (source if np.iterable(source) else [source])]
    return one_per_row(np.array(each, np.int32), n, "sources"), tuple(codes)


def indexes_by(keys: NDArray[Any]) -> list[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with the indexes that hold it, in order."""
    if not len(keys):
        return []
    if keys.min() == keys.max():
        return [(int(keys[0]), np.arange(len(keys)))]
    order = keys.argsort(kind="stable")
    ranked = keys[order]
    starts = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist()]
    groups = (order[start:stop] for start, stop in pairwise([*starts, len(keys)]))
    return list(zip(map(int, ranked[starts].tolist()), groups, strict=True))
