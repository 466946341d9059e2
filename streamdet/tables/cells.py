"""A block of rows as a file holds them. It knows where each cell came from, so that errors can say."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.text import fold, quoted

BLOCK_CELLS = 1 << 22

# Patterns, in the syntax that Python and polars share. They tell kinds of cell apart, and parse nothing.
NUMBER = r"^(?:[-+\u2212]?[.,]?\d[\d.,'\s]*(?:[eE][-+\u2212]?\d+)?|\(\d[\d.,]*\)|\d[\d.,]*-)$"
COMPACT = (
    r"^(?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:(?:[01]\d|2[0-4])(?:[0-5]\d){0,2})?$"
)
CLOCK = r"\d{1,2}:\d\d"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:$|[ T,_])|^\d{8}[T _-]\d{2}|^\d{4}[年년]"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]+(?:\d{1,2},? )?\d{2,4}\b"
)

MISSING = frozenset(
    "|-|--|---|\u2013|\u2014|?|.|na|n/a|n.a.|nan|-nan|nat|null|none|nil|missing|<na>|\\n"  # noqa: SIM905
    "|#n/a|#na|#nv|#div/0!|#value!|#num!|#ref!|#name?|#null!".split("|")
)

INDEX = "(index)"  # Our name for the unnamed first column that R and pandas write.

# A spreadsheet runs a cell that starts like this. One more apostrophe in front keeps it text.
FORMULA = r"'*[-=+@\t\r]"


Refuse = Callable[[StreamdetError, int], None]  # Hears why lines are left out of a feed, and how many.


class BadCells(StreamdetError):
    """Cells that are wrong, where the rest of the table can be read without them."""

    def __init__(self, message: str, column: int, rows: pl.Series) -> None:
        super().__init__(message)
        self.column, self.rows = column, rows


@dataclass(frozen=True)
class Cells:
    file: str
    names: tuple[str, ...]
    named: bool  # False if the file has no header, so that `names` are 1, 2, 3...
    frame: pl.DataFrame
    lines: Sequence[int]  # Of each row, from 1.
    unit: str = "line"
    missing: tuple[str, ...] = ()  # The user's own words and numbers for "no reading".
    typed: bool = False  # Its numbers were numbers in the file, so nobody's decimal mark is in doubt.
    delimiter: str = ""
    sheet: bool = False  # In a workbook, a date and its midnight are the same number.
    zones: pl.Series | None = None  # Of its times, if the file names any: one for all rows, or one for each.
    # For samples that were joined from several rows: their times, and the lines of each column's cells.
    t: Floats | None = None
    own_lines: Mapping[int, NDArray[np.int64]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.frame.height

    def column(self, index: int) -> pl.Series:
        return self.frame.to_series(index)

    def text(self, index: int) -> pl.Series:
        return self.column(index).cast(pl.String).str.strip_chars()

    def is_missing(self, text: pl.Series) -> pl.Series:
        return is_missing(text, self.missing)

    def line_numbers(self) -> NDArray[np.int64]:
        lines = self.lines
        return np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.array(lines, np.int64)

    def place(self, row: int, index: int = -1) -> str:
        return f"{self.file}, {self.unit} {self.own_lines.get(index, self.lines)[row]}"

    def error(self, index: int, bad: pl.Series | Mask, complaint: str) -> StreamdetError:
        """An error about the first cell of a column for which `bad` is true."""
        row = pl.Series(bad).arg_true()[0]
        cell = quoted([self.text(index)[row] or ""])
        return StreamdetError(f'{self.place(row, index)}, column "{self.names[index]}": {cell} {complaint}')

    def fault(self, index: int, bad: pl.Series | Mask, complaint: str) -> BadCells:
        """An `error` that is those cells' own, and no doubt about how to read the others."""
        return BadCells(str(self.error(index, bad, complaint)), index, pl.Series(bad).fill_null(False))

    def only(self, rows: pl.Series) -> Cells:
        """Of a block as it was read, before any rows were joined."""
        return replace(
            self, frame=self.frame.filter(rows), lines=self.line_numbers()[rows.to_numpy()].tolist()
        )

    def sifted[Result](self, read: Callable[[Cells], Result], refuse: Refuse | None) -> Result:
        """`read` of these cells, less the lines that it finds bad if there is a `refuse` to tell."""
        cells = self
        while True:
            try:
                return read(cells)
            except BadCells as bad:
                if refuse is None:
                    raise
                refuse(bad, int(bad.rows.sum()))
                if cells.own_lines:  # The sample's other readings came on other lines.
                    column = cells.column(bad.column).set(bad.rows, None)
                    cells = replace(cells, frame=cells.frame.with_columns(column))
                else:
                    cells = cells.only(~bad.rows)

    def find(self, name: str) -> int | None:
        """The column of this name: as written, or else in any letter case."""
        found = [i for i, own in enumerate(self.names) if own == name]
        found = found or [i for i, own in enumerate(self.names) if fold(own) == fold(name)]
        if len(found) > 1:
            raise StreamdetError(
                f'{self.file}: columns {found[0] + 1} and {found[1] + 1} are both named "{name}". Rename one.'
            )
        return found[0] if found else None

    def require(self, name: str, purpose: str) -> int:
        index = self.find(name)
        if index is None:
            header = "" if self.named else " (it has no header; if its first row is one, give --header)"
            raise StreamdetError(
                f'{self.file} has no column "{name}" {purpose}. '
                f"Its columns are {quoted(self.names, 30)}{header}."
            )
        return index


def words(name: str) -> str:
    """A column's name as plain words: `_time`, `TagName` and `Time (s)` are "time", "tag name" and "time s"."""
    return " ".join(re.findall(r"[^\W_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))


def is_missing(text: pl.Series, also: Iterable[str] = ()) -> pl.Series:
    return text.str.to_lowercase().is_in([*MISSING, *map(str.lower, also)]).fill_null(True)


def distinct(text: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """A column's different texts in order of appearance, and each row's index into them."""
    text = text.fill_null("")
    values = text.unique(maintain_order=True)
    return values.to_list(), text.cast(pl.Enum(values)).to_physical().to_numpy().astype(np.intp)


def mostly(text: pl.Series, pattern: str) -> bool:
    return 2 * text.str.contains(pattern).sum() >= len(text)


def spans(total: int, width: int) -> Iterator[range]:
    """The rows of each block of a table that is at hand."""
    step = max(BLOCK_CELLS // max(width, 1), 1)
    return (range(first, min(first + step, total)) for first in range(0, total, step))


def as_written(text: pl.Series) -> pl.Series:
    """Names, less their padding and the apostrophe that kept a spreadsheet from running them."""
    return text.fill_null("").str.strip_chars(" \0").str.replace(f"^'({FORMULA})", "$1").str.normalize("NFC")


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)
