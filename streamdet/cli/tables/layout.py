"""Where the table lies in a text. Every line above its first row is its header, or is skipped aloud."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import clevercsv
import polars as pl

from streamdet.cli.tables.cells import CLOCK, DATE, MISSING, NUMBER, as_written, count, fold
from streamdet.errors import StreamdetError
from streamdet.folder.data_choices import DataChoices

if TYPE_CHECKING:
    from _csv import Reader

_VALUE = re.compile(f"{DATE}|{NUMBER}|^{CLOCK}|^[-+]?inf(?:inity)?$")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    named: bool
    least: int  # The fewest fields that a row may have. Some writers leave off empty ones at the end.
    above: int  # Lines above the first row of data.


def split(lines: Iterable[str], delimiter: str) -> "Reader":
    """Rows of fields. Spaces pad a field, so a run of them is one delimiter."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_layout(file: str, lines: list[str], choices: DataChoices, notes: list[str]) -> Layout:
    """The layout of a text that begins with `lines`."""
    skipped = choices.skip_rows or 0
    delimiter = _delimiter(file, lines[skipped:], choices.delimiter)
    reader = split(lines[skipped:], delimiter)
    rows, ends = [], []  # Rows that hold something, and the line on which each ends.
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append([cell.strip() for cell in row])
            ends.append(skipped + reader.line_num)
    if not rows:
        raise StreamdetError(f"{file} is empty.")

    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    header, first = _header_and_first_row(rows, width, choices)
    passed = [end for i, end in enumerate(ends[:first]) if i != header]
    if passed:
        notes.append(
            f"{file}: skipped {count(len(passed), 'line')} above the data that did not name the columns "
            f"(from line {passed[0]}). If that is wrong, give --skip-rows."
        )
    names = (
        [] if header is None else _names(f"{file}, line {ends[header]}", rows[header], rows[first:], width)
    )
    names += [""] * (width - len(names))
    return Layout(
        delimiter,
        tuple(name or str(i + 1) for i, name in enumerate(names)),
        named=header is not None,
        least=width,
        above=ends[first - 1] if first else skipped,
    )


def _delimiter(file: str, lines: list[str], given: str | None) -> str:
    if given is not None:
        given = _DELIMITERS.get(given, given)
        if len(given.encode(errors="replace")) != 1 or given in '"\r\n':
            raise StreamdetError(f'--delimiter takes one ASCII character, `tab` or `space`, not "{given}".')
        return given
    filled = [line for line in lines if line.strip(",;| \t\n")]
    sample = "".join(filled[-20:]).replace("\0", "")  # The last, because titles come first.
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t| ")) if sample else None
    if sample and dialect is None:
        raise StreamdetError(f"{file}: cannot tell what separates the fields. Give --delimiter.")
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _header_and_first_row(rows: list[list[str]], width: int, choices: DataChoices) -> tuple[int | None, int]:
    """The header is the fullest row above the first that has only values in the columns of values."""
    full = [row for row in rows if len(row) >= width][-20:]
    of_values = [i for i in range(width) if 2 * sum(_is_value(row[i]) for row in full) >= len(full)]
    known = {"label", fold(choices.label or "label")}

    def has_values(row: list[str]) -> bool:
        return len(row) >= width and any(_is_value(row[i]) for i in of_values)

    def is_data(row: list[str]) -> bool:
        return (
            has_values(row)
            and all(_is_value(row[i]) or row[i].lower() in MISSING for i in of_values)
            and not any(fold(cell) in known for cell in row if not _is_value(cell))
        )

    def fullness(i: int) -> int:
        return min(sum(map(bool, rows[i])), width)

    top = next((i for i, row in enumerate(rows) if is_data(row)), 1 if choices.header is not False else 0)
    if choices.header is False:
        return None, 0 if choices.skip_rows is not None else top
    header: int | None = 0
    if choices.skip_rows is None or not (top or choices.header):
        header = max(range(top), key=fullness, default=None)
        if header is None or (2 * fullness(header) <= width and len(rows[header]) < width - 1):
            header = top if choices.header else None  # At most a title stands above.
    if header is None:
        return None, top
    # A row of units may follow. A row with any value in it is data, however damaged.
    below = (i for i in range(header + 1, top) if any(map(_is_value, rows[i])))
    return header, next(below, max(top, header + 1))


def _is_value(cell: str) -> bool:
    return _VALUE.search(cell) is not None


def _names(place: str, header: list[str], data: list[list[str]], width: int) -> list[str]:
    names = as_written(pl.Series(header)).to_list()
    if len(names) == width + 1 and names[0] == "#":  # numpy's savetxt
        return names[1:]
    names[0] = names[0].removeprefix("# ")
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) >= width or not any(any(row[len(names) :]) for row in data):
        return names
    firsts = [row[0] for row in data]
    are_row_names = len(set(firsts)) == len(firsts) and all(c.isdigit() or not _is_value(c) for c in firsts)
    if len(names) == width - 1 > 1 and are_row_names:  # R leaves its column of row names unnamed.
        return ["row.names", *names]
    raise StreamdetError(
        f"{place}: the header has {count(len(names), 'name')}, and the rows below have {width} fields. "
        "Name every column; or, if this line is not the header, give --skip-rows, --no-header or --delimiter."
    )
