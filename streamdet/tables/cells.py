"""A block of rows as a file holds them. It knows where each cell came from, so that errors can say."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError

# Patterns, in the syntax that Python and polars share. They tell kinds of cell apart, and parse nothing.
NUMBER = r"^[-+\u2212]?[.,]?\d[\d.,'\s]*(?:[eE][-+\u2212]?\d+)?$"
CLOCK = r"\d{1,2}:\d\d"
DATE = (
    r"(?i)\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:$|[ T,_])|^\d{8}T\d{4}"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]+(?:\d{1,2},? )?\d{2,4}\b"
)

MISSING = frozenset(
    "|-|--|---|\u2013|\u2014|?|.|na|n/a|n.a.|nan|-nan|nat|null|none|nil|missing|<na>|\\n"  # noqa: SIM905
    "|#n/a|#na|#nv|#div/0!|#value!|#num!|#ref!|#name?|#null!".split("|")
)

INDEX = "(index)"  # Our name for the unnamed first column that R and pandas write.

# A spreadsheet runs a cell that starts like this. One more apostrophe in front keeps it text.
FORMULA = r"'*[-=+@\t\r]"


@dataclass(frozen=True)
class Cells:
    file: str
    names: tuple[str, ...]
    named: bool  # False if the file has no header, so that `names` are 1, 2, 3...
    frame: pl.DataFrame
    lines: Sequence[int]  # Of each row, from 1.
    unit: str = "line"

    def __len__(self) -> int:
        return self.frame.height

    def column(self, index: int) -> pl.Series:
        return self.frame.to_series(index)

    def text(self, index: int) -> pl.Series:
        return self.column(index).cast(pl.String).str.strip_chars()

    def place(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"

    def error(self, index: int, bad: pl.Series | Mask, complaint: str) -> StreamdetError:
        """An error about the first cell of a column for which `bad` is true."""
        row = pl.Series(bad).arg_true()[0]
        cell = quoted([self.text(index)[row] or ""])
        return StreamdetError(f'{self.place(row)}, column "{self.names[index]}": {cell} {complaint}')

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


def fold(text: str) -> str:
    """What two spellings of one name or label have in common."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().is_in(list(MISSING)).fill_null(True)


def as_written(text: pl.Series) -> pl.Series:
    """Names, less their padding and the apostrophe that kept a spreadsheet from running them."""
    return text.fill_null("").str.strip_chars(" \0").str.replace(f"^'({FORMULA})", "$1").str.normalize("NFC")


def quoted(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    shown = ", ".join(f'"{text[:60]}"' for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)
