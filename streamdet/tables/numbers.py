"""Cells as numbers. A cell is a number, a missing value or an error, and a file has one decimal mark."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.model.settings import numbers_among
from streamdet.tables.cells import Cells
from streamdet.text import quoted

SWITCH = {"false": 0.0, "true": 1.0}
_EITHER_MARK = "may hold a decimal mark or a thousands mark. Give --decimal . or --decimal ,"
_IN_DOUBT = r"^[-+]?[1-9]\d{0,2}[%s]\d{3}$"  # A number under either mark.
_STRAY = 20  # A mark in fewer than one cell of 20 may be a typing error, and does not show the file's mark.


class Numbers:
    """Reads one file's blocks, remembering its decimal mark once a cell has had one.

    The mark is the one that the cells show. If they leave it in doubt it is the `given` one, or else the `usual`.
    """

    def __init__(self, given: str | None, usual: str | None, notes: list[str]) -> None:
        self._given, self._usual, self._notes = given, usual, notes
        self.mark: str | None = None
        # Set if a point was taken as the decimal mark only because no cell had a comma.
        self.doubt: StreamdetError | None = None

    def read(self, cells: Cells, columns: Sequence[int]) -> NDArray[np.float64]:
        """Shape (rows, columns), in C order, with NaN for a missing value."""
        raw = cells.frame[:, list(columns)]
        plain = raw.select(pl.all().cast(pl.Float64, strict=False))
        expected = self.mark or self._given or (None if cells.typed else self._usual)
        untidy = {
            i: _tidy(cells.text(column))
            for i, column in enumerate(columns)
            if plain.to_series(i).null_count() > raw.to_series(i).null_count()
            or (expected == "," and raw.dtypes[i] == pl.String)
        }
        if self.mark is None and (expected == "," or any(_has(text, ",") for text in untidy.values())):
            self.mark = self._settled(cells, columns, expected)
            if self.mark not in (None, expected):
                return self.read(cells, columns)
        for i, text in untidy.items():
            values = _parse(text, self.mark or ".")
            if (bad := values.is_null() & ~cells.is_missing(text)).any():
                raise cells.fault(columns[i], bad, self._complaint(text.filter(bad)))
            plain.replace_column(i, values)
        X = np.require(plain.to_numpy(order="c"), requirements=["C", "W"])
        if self.mark is None and (np.abs(X - np.rint(np.nan_to_num(X))) > 0).any():
            if not (cells.typed or self._given):
                self.doubt = _doubt_about_points(cells, columns, X)
            self.mark = "."
        if codes := _codes(cells.missing):
            X[np.isin(X, codes)] = np.nan
        return X

    def _settled(self, cells: Cells, columns: Sequence[int], expected: str | None) -> str | None:
        """12,5 shows the mark, and 1,234 does not. None if no number has a mark."""
        texts = {i: _tidy(cells.text(i)) for i in columns if cells.frame.dtypes[i] == pl.String}
        fits = {mark: sum(_parse(text, mark).count() for text in texts.values()) for mark in ".,"}
        unsure = {m: {i: text.str.contains(_IN_DOUBT % m) for i, text in texts.items()} for m in ".,"}
        doubts = {m: sum(int(rows.sum()) for rows in unsure[m].values()) for m in ".,"}

        def about(mark: str, complaint: str) -> StreamdetError:
            return next(cells.error(i, rows, complaint) for i, rows in unsure[mark].items() if rows.any())

        mark, other = sorted(".,", key=lambda mark: -fits[mark])
        at_stake = doubts[other] + doubts[mark] * (expected == other and cells.delimiter != ",")
        if fits[mark] == fits[other] or _STRAY * (fits[mark] - fits[other]) < at_stake:
            if not any(doubts.values()):
                marked = any(_parse(t, ".").ne_missing(_parse(t, ",")).any() for t in texts.values())
                return (expected or ".") if marked else None
            # 60.084,20.112 is an English row, whatever earlier files were. 2;2;1.650 is a German one.
            english = doubts["."] and (cells.delimiter == "," or doubts["."] == fits["."])
            if not (self._given or (expected == "," and not english)):
                raise about(max(".,", key=doubts.__getitem__), _EITHER_MARK)
            mark = self._given or ","
        elif self._given == other:
            self._notes.append(
                f'{cells.file}: its numbers have "{mark}" as the decimal mark, and not "{other}".'
            )
        if mark == "," and doubts["."]:
            self._notes.append(str(about(".", 'was read as thousands, since the decimal mark is ",".')))
        return mark

    def _complaint(self, bad: pl.Series) -> str:
        if _parse(bad.head(1), "." if self.mark == "," else ",")[0] is not None:
            return f'is not a number with "{self.mark}" as the decimal mark (--decimal). Correct the cell.'
        found = bad.filter(~bad.str.contains(r"^\W*\d")).unique(maintain_order=True)
        example = f"--missing {quoted([','.join(found.head(4))])}" if len(found) else "--missing"
        return f'is not a number. Correct the cell or, if it means "no reading", give {example}.'


def _codes(missing: Sequence[str]) -> list[float]:
    """The numbers that mean "no reading", both exactly and rounded to float32."""
    codes = pl.Series(numbers_among(missing), dtype=pl.Float64)
    return [*codes, *codes.cast(pl.Float32)]


def _has(text: pl.Series, mark: str) -> bool:
    return text.str.contains(mark, literal=True).any()


def _doubt_about_points(
    cells: Cells, columns: Sequence[int], X: NDArray[np.float64]
) -> StreamdetError | None:
    """The error to raise if a later file has decimal commas, when numbers such as 1.650 may be thousands.

    It is raised at once for 987 beside 1.003, where a thousands mark is likelier than a thousandfold fall.
    """
    hundreds = (np.abs(X) >= 100) & (np.abs(X) < 1000) & (np.rint(X) == X)
    falls = hundreds.any(axis=0) & (np.abs(X) < 10).any(axis=0)
    if not falls.any():
        cells = replace(cells, frame=cells.frame.head(200))
    if any(_parse(text, ",").count() != _parse(text, ".").count() for text in map(cells.text, columns)):
        return None
    for i in np.argsort(~falls, kind="stable").tolist():
        if (grouped := cells.text(columns[i]).str.contains(_IN_DOUBT % ".").fill_null(False)).any():
            doubt = cells.error(columns[i], grouped, _EITHER_MARK)
            if falls[i]:
                raise doubt
            return doubt
    return None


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
