"""Cells as numbers. A cell is a number, a missing value or an error, and a file has one decimal mark."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.tables.cells import Cells, is_missing

SWITCH = {"false": 0.0, "true": 1.0}


class Numbers:
    """Reads one file's blocks, remembering its decimal mark once a cell has shown it."""

    def __init__(self, decimal: str | None) -> None:
        self._mark = decimal

    def read(self, cells: Cells, columns: Sequence[int]) -> NDArray[np.float64]:
        """Shape (rows, columns), in C order, with NaN for a missing value."""
        raw = cells.frame[:, list(columns)]
        plain = raw.select(pl.all().cast(pl.Float64, strict=False))
        untidy = {
            i: _tidy(cells.text(column))
            for i, column in enumerate(columns)
            if plain.to_series(i).null_count() > raw.to_series(i).null_count()
            or (self._mark == "," and raw.dtypes[i] == pl.String)
        }
        if self._mark is None and any(text.str.contains(",", literal=True).any() for text in untidy.values()):
            self._mark = _shown_mark(cells, columns)
            return self.read(cells, columns)
        for i, text in untidy.items():
            values = _parse(text, self._mark or ".")
            if (bad := values.is_null() & ~is_missing(text)).any():
                other_mark = "." if self._mark == "," else ","
                fits_other = _parse(text.filter(bad).head(1), other_mark)[0] is not None
                advice = f' with "{self._mark}" as the decimal mark (--decimal)' if fits_other else ""
                complaint = f"is not a number{advice}. Correct the cell or leave it empty."
                raise cells.error(columns[i], bad, complaint)
            plain.replace_column(i, values)
        X = np.require(plain.to_numpy(order="c"), requirements=["C", "W"])
        if self._mark is None and (np.abs(X - np.rint(np.nan_to_num(X))) > 0).any():
            self._mark = "."
        return X


def _tidy(text: pl.Series) -> pl.Series:
    """Full-width digits, no-break spaces and the typographic minus as their ASCII twins."""
    if (text.str.len_bytes() == text.str.len_chars()).all():
        return text
    return text.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True)


def _parse(text: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is no number under this decimal mark. Thousands may be grouped, in threes only."""
    group = "," if mark == "." else "."
    if text.str.contains(f"[{group} ']").any():
        grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+(?:[{mark}]\d*)?$")
        spoilt = text.str.replace(group, "?", literal=True)
        text = text.str.replace_all(f"[{group} ']", "").zip_with(grouped, spoilt)
    values = text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        values = values.fill_null(text.str.to_lowercase().replace_strict(SWITCH, default=None))
    return values


def _shown_mark(cells: Cells, columns: Sequence[int]) -> str:
    """The mark under which more cells are numbers. 12,5 shows it and 1,234 does not."""
    texts = {i: _tidy(cells.text(i)) for i in columns}
    point, comma = (sum(_parse(text, mark).count() for text in texts.values()) for mark in ".,")
    if point == comma:
        for i, text in texts.items():
            if (differ := _parse(text, ".") != _parse(text, ",")).any():
                raise cells.error(
                    i, differ, "may hold a decimal mark or a thousands mark. Give --decimal . or --decimal ,"
                )
    return "," if comma > point else "."
