"""Where the table lies in a text. Every line above its first row is its header, or is skipped aloud."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import clevercsv
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import CLOCK, DATE, INDEX, MISSING, NUMBER, as_written, count
from streamdet.text import fold, quoted

if TYPE_CHECKING:
    from _csv import Reader

_VALUE = re.compile(f"{DATE}|{NUMBER}|^{CLOCK}|^[-+]?inf(?:inity)?$")
_CAPTION = re.compile(r"#|\D+[:=]")  # "Exported: 2024-01-31" is no date.
_PADDING = re.compile(r"(?m)\0|(?:^|(?<=[,;|\t ])) +")
_END_OF_PREAMBLE = re.compile(r"(?i)(\*\*\*End_of_Header\*\*\*|\[data\])\W*")  # LabVIEW's, and many loggers'.
ANNOTATIONS = ("#group,", "#datatype,", "#default,")  # InfluxDB's, above each of its tables.
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    named: bool
    least: int  # The fields that a row must have. A header may name more, which then stay empty.
    above: int  # Lines above the first row of data.
    header: str = ""  # Its line, which comes again where files or tables were joined.


def split(lines: Iterable[str], delimiter: str) -> Reader:
    """Rows of fields. Spaces pad a field, so a run of them is one delimiter."""
    lines = ("\n" if line.startswith(ANNOTATIONS) else line for line in lines)
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether a quoted cell of several lines holds a row's worth of values, as between two ditto marks."""
    for cell in row:
        if "\n" in cell and len(inside := cell.replace("\n", delimiter).split(delimiter)) >= len(row):
            held, own = (sum(is_value(c.strip()) for c in cells if "\n" not in c) for cells in (inside, row))
            if 2 * held > own:
                return True
    return False


def stray_quote(file: str, line: int) -> StreamdetError:
    return StreamdetError(
        f"{file}, line {line}: a quote is never closed on its line, and runs on over the rows below. Remove it."
    )


def find_layout(file: str, lines: list[str], choices: DataChoices, notes: list[str]) -> Layout:
    """The layout of a text that begins with `lines`."""
    skipped = choices.skip_rows
    if skipped is None:
        skipped = max((i for i, line in enumerate(lines, 1) if _END_OF_PREAMBLE.fullmatch(line)), default=0)
        if skipped:
            notes.append(f"{file}: skipped the {count(skipped, 'line')} of its preamble.")
    delimiter = _delimiter(file, lines[skipped:], choices.delimiter)
    reader = split(lines[skipped:], delimiter)
    rows, ends = [], []  # Rows that hold something, and the line on which each ends.
    done = skipped
    for row in reader:
        if swallows_rows(row, delimiter):
            raise stray_quote(file, done + 1)
        done = skipped + reader.line_num
        if any(cell.strip() for cell in row):
            rows.append([cell.strip() for cell in row])
            ends.append(done)
    if not rows:
        raise StreamdetError(f"{file} is empty.")

    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    header, first = _header_and_first_row(file, rows, ends, width, choices)
    passed = [end for i, end in enumerate(ends[:first]) if i != header]
    if passed:
        notes.append(
            f"{file}: skipped {count(len(passed), 'line')} above the data that did not name the columns "
            f"(from line {passed[0]}). If that is wrong, give --skip-rows."
        )
    names = []
    if header is not None:
        names = _names(f"{file}, line {ends[header]}", rows[header], rows[first:], width)
    names += [""] * (width - len(names))
    columns = tuple(name or str(i + 1) for i, name in enumerate(names))
    above = ends[first - 1] if first else skipped
    line = "" if header is None else lines[ends[header] - 1]
    return Layout(delimiter, columns, named=header is not None, least=width, above=above, header=line)


def _delimiter(file: str, lines: list[str], given: str | None) -> str:
    if given is not None:
        given = _DELIMITERS.get(given, given)
        if len(given.encode(errors="replace")) != 1 or given in '"\r\n':
            raise StreamdetError(f'--delimiter takes one ASCII character, `tab` or `space`, not "{given}".')
        return given
    filled = [line for line in lines if line.strip(",;| \t\n")]
    sample = _PADDING.sub("", "".join(filled[-20:]))  # The last lines, because titles come first.
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t| ")) if sample else None
    if sample and dialect is None:
        raise StreamdetError(f"{file}: cannot tell what separates the fields. Give --delimiter.")
    found = dialect.delimiter if dialect and dialect.delimiter else ","
    for other in ",;\t|" if found == " " else "":
        # Times such as "Wed Mar 13 08:00" have regular spaces too, which the header does not share.
        alike = [line for line in filled if line.count(other) == filled[-1].count(other) > 0]
        if alike[-20:] == filled[-20:] and len({len(line.split()) for line in alike}) > 1:
            return other
    return found


def _header_and_first_row(
    file: str, rows: list[list[str]], ends: list[int], width: int, choices: DataChoices
) -> tuple[int | None, int]:
    """The data begin at the first row that has no word in a column of numbers or times.

    Of the rows above them, the header is the one that names the label or has the most words. The others are
    titles or units.
    """
    if choices.header is False and choices.skip_rows is not None:
        return None, 0
    missing = MISSING | {word.lower() for word in choices.missing if not is_value(word)}
    full = [row for row in rows if len(row) >= width][-20:]
    of_values = [i for i in range(width) if 2 * sum(is_value(row[i]) for row in full) >= len(full)]
    label_names = {"label", fold(choices.label or "label")}

    def words(row: list[str]) -> list[str]:
        return [cell for cell in row[:width] if cell and not is_value(cell)]

    def names_label(row: list[str]) -> bool:
        return not label_names.isdisjoint(map(fold, words(row)))

    def is_data(row: list[str]) -> bool:
        cells = [row[i] for i in of_values if row[i].lower() not in missing] if len(row) >= width else []
        return bool(cells) and all(map(is_value, cells)) and not names_label(row)

    def rank(i: int) -> tuple[int, ...]:
        row, stands_apart = rows[i], ends[i] + 1 not in ends
        return names_label(row), len(words(row)), -abs(len(row) - width), not stands_apart, row[0][:1] != "#"

    top = next((i for i, row in enumerate(rows) if is_data(row)), int(choices.header is not False))
    above = [i for i in range(top) if 2 * len(rows[i]) > width]  # A shorter line is a title.
    if choices.header is False or not (above or choices.header):
        return None, top
    header = max(above, key=rank, default=top) if choices.skip_rows is None else 0
    values = [cell for cell in rows[header] if is_value(cell)]
    like_data = len(values) >= len(words(rows[header])) and not all(map(str.isdigit, values))
    if like_data and not (choices.header or names_label(rows[header])):
        raise StreamdetError(
            f"{file}: the row {quoted(rows[header])} may be the header, or data with a word in it. "
            "Correct it, or give --header or --skip-rows."
        )
    # Below the header, a row with any value in it is data, however damaged.
    below = (i for i in range(header + 1, top) if any(map(is_value, rows[i])))
    return header, next(below, max(top, header + 1))


def is_value(cell: str) -> bool:
    return _VALUE.search(cell) is not None and not _CAPTION.match(cell)


def _names(place: str, header: list[str], data: list[list[str]], width: int) -> list[str]:
    names = as_written(pl.Series(header)).to_list()
    if len(names) == width + 1 and names[0] == "#":  # numpy's savetxt
        return names[1:]
    names[0] = names[0].removeprefix("# ")
    if not names[0] and all(names[1:2]):  # pandas leaves the name of its index empty.
        names[0] = INDEX
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) >= width or not any(any(row[len(names) :]) for row in data):
        return names
    firsts = [row[0] for row in data]
    are_row_names = len(set(firsts)) == len(firsts) and all(c.isdigit() or not is_value(c) for c in firsts)
    if len(names) == width - 1 > 1 and are_row_names:  # R leaves its column of row names unnamed.
        return [INDEX, *names]
    raise StreamdetError(
        f"{place}: the header has {count(len(names), 'name')}, and the rows below have {width} fields. "
        "Name every column; or, if this line is not the header, give --skip-rows, --no-header or --delimiter."
    )
