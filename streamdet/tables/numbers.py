"""Cells as numbers. A cell is a number, a missing value or an error, and a file has one decimal mark."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.model.settings import numbers_among
from streamdet.tables.cells import Cells, quoted

SWITCH = {"false": 0.0, "true": 1.0}
_EITHER_MARK = "may hold a decimal mark or a thousands mark. Give --decimal . or --decimal ,"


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
            if (bad := values.is_null() & ~cells.is_missing(text)).any():
                raise cells.error(columns[i], bad, self._complaint(text.filter(bad)))
            plain.replace_column(i, values)
        X = np.require(plain.to_numpy(order="c"), requirements=["C", "W"])
        if self._mark is None and (np.abs(X - np.rint(np.nan_to_num(X))) > 0).any():
            if not cells.typed:
                _check_points(cells, columns, X)
            self._mark = "."
        if codes := _codes(cells.missing):
            X[np.isin(X, codes)] = np.nan
        return X

    def _complaint(self, bad: pl.Series) -> str:
        if _parse(bad.head(1), "." if self._mark == "," else ",")[0] is not None:
            return f'is not a number with "{self._mark}" as the decimal mark (--decimal). Correct the cell.'
        found = bad.filter(~bad.str.contains(r"^\W*\d")).unique(maintain_order=True)
        example = f"--missing {quoted([','.join(found.head(4))])}" if len(found) else "--missing"
        return f'is not a number. Correct the cell or, if it means "no reading", give {example}.'


def _codes(missing: Sequence[str]) -> list[float]:
    """The numbers among them, also as a file of float32 holds them."""
    codes = pl.Series(numbers_among(missing), dtype=pl.Float64)
    return [*codes, *codes.cast(pl.Float32)]


def _check_points(cells: Cells, columns: Sequence[int], X: NDArray[np.float64]) -> None:
    """987 beside 1.003 is likelier a thousands mark than a reading that fell a thousandfold."""
    hundreds = (np.abs(X) >= 100) & (np.abs(X) < 1000) & (np.rint(X) == X)
    for i in np.flatnonzero(hundreds.any(axis=0)).tolist():
        if (grouped := cells.text(columns[i]).str.contains(r"^-?[1-9]\.\d{3}$")).any():
            texts = [cells.text(column) for column in columns]
            if all(_parse(text, ",").count() == _parse(text, ".").count() for text in texts):
                raise cells.error(columns[i], grouped.fill_null(False), _EITHER_MARK)
            return


def _tidy(text: pl.Series) -> pl.Series:
    """Full-width digits, no-break spaces and the typographic minus as their ASCII twins; (0.6) and 0.6- as -0.6."""
    if (text.str.ends_with(")") | text.str.ends_with("-")).any():
        text = text.str.replace(r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$", "-$1$2")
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
                raise cells.error(i, differ, _EITHER_MARK)
    return "," if comma > point else "."
