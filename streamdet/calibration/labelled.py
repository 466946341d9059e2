"""What a user passes to be calibrated on, once it has been checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.classes import Classes
from streamdet.calibration.inputs import Samples, as_labels, as_table, one_per_row
from streamdet.calibration.runs import Series, plain
from streamdet.calibration.times import as_times
from streamdet.densities.contract import Floats, Mask


@dataclass(frozen=True)
class Labelled:
    X: Samples
    y: Mask
    features: tuple[str, ...]
    classes: Classes | None  # If the labels have names.
    sources: NDArray[Any] | None
    t: Floats | None
    with_lead_in: Series | None

    @classmethod
    def of(cls, X: Any, y: Any, features: Sequence[str] | None, sources: Any, t: Any, normal: object) -> Self:
        """X may be a `Series`, and y `Classes`."""
        series = X if isinstance(X, Series) else None
        X, features = as_table(X if series is None else plain(series), features)
        classes = (
            y if isinstance(y, Classes) else None if normal is None or y is None else Classes.of(y, normal)
        )
        labels = classes.codes > 0 if classes else np.zeros(len(X), bool) if y is None else as_labels(y)
        keys = None if sources is None else one_per_row(np.asarray(sources), len(X), "sources")
        times = None if t is None else np.full(len(X), as_times(t, len(X), allow_missing=True))
        return cls(X, one_per_row(labels, len(X), "labels"), features, classes, keys, times, series)

    def series(self, sort: bool = True) -> Series:
        return (
            Series.of(self.X, self.t, self.sources, sort) if self.with_lead_in is None else self.with_lead_in
        )

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        """They keep their lead-in."""
        columns = {name: getattr(self, name) for name in ("X", "y", "classes", "sources", "t")}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        return replace(self, **taken, with_lead_in=self.series()[rows])
