"""Delimited text, a block at a time. Every row keeps its line number, and every field its column."""

import csv
import io
import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import BinaryIO

import chardet
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, count
from streamdet.tables.layout import Layout, find_layout, split, stray_quote, swallows_rows
from streamdet.tables.records import holds_json, read_records

BLOCK_CHARS = 1 << 22
LAYOUT_LINES = 100

# Rows of numbers hold too few letters to tell one Windows code page from another.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_text(
    file: str, head: bytes, stream: BinaryIO, choices: DataChoices, notes: list[str]
) -> Iterator[Cells]:
    """The rows of `stream`, whose first bytes are `head`, as columns of text."""
    encoding = choices.encoding or find_encoding(file, head, notes)
    try:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")  # Any line end becomes \n.
    except LookupError:
        raise unknown_encoding(encoding) from None
    try:
        lines = list(islice(text, (choices.skip_rows or 0) + LAYOUT_LINES))
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        utf8(file, "".join(lines), 0)
        if holds_json(lines):
            yield from read_records(file, lines, text, choices.decimal or ".", notes)
            return
        lines = io.StringIO(without_nuls(file, "".join(lines), 0, notes)).readlines()
        layout = find_layout(file, lines, choices, notes)
        block, done = "".join(lines[layout.above :]), layout.above
        empty: list[int] = []
        last = 0
        while block := block + text.read(BLOCK_CHARS) + text.readline():
            block = _without_headers(file, without_nuls(file, block, done, notes), done, layout, notes)
            frame = split_quickly(utf8(file, block, done), layout)
            if frame is None:
                cells, done = _split_carefully(file, block, text, done, layout, empty, notes)
            else:
                cells = Cells(file, layout.names, layout.named, frame, range(done + 1, done + 1 + len(frame)))
                done += len(frame)
            yield replace(cells, delimiter=layout.delimiter if len(layout.names) > 1 else "")
            block, last = "", cells.lines[-1] if len(cells) else last
        if inside := bisect(empty, last):
            notes.append(f"Skipped {count(inside, 'empty row')} (first: {file}, line {empty[0]}).")
    except UnicodeError:
        raise StreamdetError(f"{file} is not all {encoding} text. Give its --encoding.") from None
    except csv.Error as error:
        raise StreamdetError(f"{file}: {error}. Look for a quote that is never closed.") from None
    except RecursionError:
        raise StreamdetError(f"{file} is nested too deeply to be a table.") from None


def unknown_encoding(encoding: str) -> StreamdetError:
    return StreamdetError(f'--encoding "{encoding}" is unknown. Try utf-8, utf-16 or cp1252.')


def find_encoding(file: str, head: bytes, notes: list[str]) -> str:
    head = re.sub(rb"(?:\0\0){2,}", b"", head)  # In pairs, which keeps UTF-16 in step.
    found = chardet.detect(head, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if found is None and 50 * len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head):
        raise StreamdetError(f"{file} is not text, nor a format that streamdet reads. Save the table as CSV.")
    if found == "cp1252":
        notes.append(f"{file}: read as Windows-1252 text. If names look wrong, give --encoding.")
    return "utf-8" if found is None or found == "ascii" else found


def without_nuls(file: str, block: str, done: int, notes: list[str]) -> str:
    """After a power cut, NULs stand where a log's last writes should be. The line that they cut is not trusted."""
    if "\0" not in block:
        return block
    whole, end, last = block.rpartition("\n")
    if last.endswith("\0"):
        line = done + 1 + block.count("\n")
        notes.append(f"{file}, line {line} ends in NUL bytes, as after a power cut, and was left out.")
        block = whole + end
    # Elsewhere they pad a field, or the logger has gone on after them.
    block = re.sub(r'(?<!\0)\0+(?=[,;|\t "\n])|(?<![^\n])\0+', "", block)
    if (at := block.find("\0")) >= 0:
        line = done + 1 + block.count("\n", 0, at)
        raise StreamdetError(
            f"{file}, line {line} is broken by NUL bytes, as after a power cut. Remove it, or check --encoding."
        )
    return block


def _without_headers(file: str, block: str, done: int, layout: Layout, notes: list[str]) -> str:
    """Each repeat of the header becomes an empty line."""
    if not layout.header.endswith("\n") or layout.header not in block:
        return block
    again = re.compile(f"(?m)^\ufeff?{re.escape(layout.header)}")
    if found := again.search(block):
        line = done + 1 + block.count("\n", 0, found.start())
        notes.append(f"{file}, line {line}: skipped the header where it comes again.")
    return again.sub("\n", block)


def utf8(file: str, block: str, done: int) -> bytes:
    try:
        return block.encode()
    except UnicodeEncodeError as error:  # A byte that could not be decoded.
        line = done + 1 + block.count("\n", 0, error.start)
        raise StreamdetError(
            f"{file}, line {line}: byte {ord(block[error.start]) & 0xFF:#x} does not fit the encoding. "
            "Give the file's --encoding, such as cp1252."
        ) from None


def _schema(layout: Layout) -> pl.Schema:
    return pl.Schema({str(i): pl.String() for i in range(len(layout.names))})


def split_quickly(block: bytes, layout: Layout) -> pl.DataFrame | None:
    """The fields of a block in which each line is one whole row; None for any other block."""
    delimiter = layout.delimiter.encode()
    quotes = b'"' in block
    if quotes and (block.count(b'"') % 2 or (delimiter != b" " and b' "' in block)):
        return None  # To polars, a quote after padding opens nothing.
    try:
        # After an empty line, because polars would take a block that starts with "x^" for zlib's.
        frame = pl.read_csv(
            b"\n" + block, has_header=False, skip_lines=1, separator=layout.delimiter, schema=_schema(layout)
        )
    except pl.exceptions.PolarsError:
        return None
    if quotes and len(frame) != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    # polars pads a short row or an empty line with nulls, which look like empty cells.
    if frame.to_series(-1).has_nulls():
        in_cells = (c.str.count_matches(layout.delimiter, literal=True).sum() for c in frame if quotes)
        if block.count(delimiter) - sum(in_cells) != len(frame) * (frame.width - 1):
            return None
        if frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
            return None
    return frame


def _split_carefully(
    file: str, block: str, rest: Iterator[str], done: int, layout: Layout, empty: list[int], notes: list[str]
) -> tuple[Cells, int]:
    """The rows that start in a block, and the number of lines read by the end of them.

    The line numbers of empty rows are added to `empty`.
    """

    def past_the_end() -> str:
        raise StreamdetError(f"{file}, line {line}: a quote is never closed.")

    lines = io.StringIO(block).readlines()
    reader = split(chain(lines, rest, iter(past_the_end, None)), layout.delimiter)
    width = len(layout.names)
    rows, numbers = [], []
    while reader.line_num < len(lines):
        line = done + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error:  # A cell of more than 128 kB.
            raise StreamdetError(
                f"{file}, line {line}: a quote is never closed, or a cell is huge."
            ) from None
        if done + reader.line_num > line and swallows_rows(row, layout.delimiter):
            raise stray_quote(file, line)
        if reader.line_num > len(lines) and done + reader.line_num > line:
            utf8(file, "".join(row), line - 1)
        if is_empty(row, layout):
            empty.append(line)
            continue
        if fault := misfit(file, line, row, layout):
            after = chain(lines[reader.line_num :], rest)
            if len(row) > width or done + reader.line_num > line or any(map(str.strip, after)):
                raise StreamdetError(f"{fault}. Mend the line or its quotes, or give --delimiter.")
            notes.append(f"{fault}. It is the last line, and was left out.")
            break
        rows.append(row)
        numbers.append(line)
    return Cells(file, layout.names, layout.named, frame_of(rows, layout), numbers), done + reader.line_num


def is_empty(row: list[str], layout: Layout) -> bool:
    return not "".join(row).strip(" \t\0\x1a") and not (len(layout.names) == 1 and row)


def misfit(file: str, line: int, row: list[str], layout: Layout) -> str:
    """What is wrong with the number of a row's fields, if anything."""
    width = len(layout.names)
    if len(row) < layout.least or "".join(row[width:]).strip():
        return f"{file}, line {line} has {count(len(row), 'field')}, and the table has {width} columns"
    return ""


def frame_of(rows: list[list[str]], layout: Layout) -> pl.DataFrame:
    width = len(layout.names)
    padded = (row[:width] + [""] * (width - len(row)) for row in rows)
    columns = zip(*padded, strict=True) if rows else [()] * width
    return pl.DataFrame(dict(zip(_schema(layout), columns, strict=True)), schema=_schema(layout))
