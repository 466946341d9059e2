"""JSON objects as rows: one a line, a block at a time, or all in one array. A nested key is named `a.b`."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any, TextIO

import polars as pl

from streamdet.errors import StreamdetError
from streamdet.tables.cells import Cells
from streamdet.text import quoted

BLOCK_CHARS = 1 << 22
PADDING = " \t\n\0\x1a"

Record = dict[str, str | None]
Decode = Callable[[str], Any]


def holds_json(lines: list[str]) -> bool:
    """Whether a text that begins so is JSON, and not a table under a title that is."""
    return re.match(r'\s*(\[\s*\{|\{\s*\n|\{\s*".*\s*(\{|$))', "".join(lines).replace("\0", "")) is not None


def decoder(mark: str) -> Decode:
    """Numbers are kept as text, with `mark` for their point."""
    return json.JSONDecoder(
        parse_float=str if mark == "." else lambda text: text.replace(".", mark),
        parse_int=str,
        parse_constant=str,
    ).decode


def as_cells(file: str, names: Collection[str], rows: dict[int, Record], unit: str = "line") -> Cells:
    columns = {
        str(i): pl.Series([row.get(name) for row in rows.values()], dtype=pl.String)
        for i, name in enumerate(names)
    }
    return Cells(file, tuple(names), True, pl.DataFrame(columns), list(rows), unit, typed=True)


def read_records(file: str, head: list[str], rest: TextIO, mark: str, notes: list[str]) -> Iterator[Cells]:
    """The first block's keys are the columns."""
    decode = decoder(mark)
    if "".join(head).lstrip().startswith("["):
        unit, blocks = "record", iter([dict(enumerate(_array(file, "".join(head) + rest.read(), decode), 1))])
    else:
        unit, blocks = "line", _lines(file, head, rest, decode, notes)
    names: dict[str, None] = {}
    late: set[str] = set()
    for block in blocks:
        rows = {}
        for number, record in block.items():
            if not isinstance(record, dict):
                raise StreamdetError(
                    f'{file}, {unit} {number} is not a JSON object such as {{"temp": 60.2}}.'
                )
            rows[number] = flat(record)
        keys = dict.fromkeys(chain.from_iterable(rows.values()))
        names = names or keys
        if new := [key for key in keys if key not in names and key not in late]:
            notes.append(f"{file}: left out {quoted(new)}, which its first records do not have.")
            late.update(new)
        yield as_cells(file, names, rows, unit)


def _array(file: str, text: str, decode: Decode) -> list[Any]:
    try:
        return list(decode(text))
    except json.JSONDecodeError as error:
        raise StreamdetError(f"{file}, line {error.lineno} is not valid JSON: {error.msg}.") from None


def _lines(
    file: str, head: list[str], rest: TextIO, decode: Decode, notes: list[str]
) -> Iterator[dict[int, Any]]:
    done = 0
    while lines := head + rest.readlines(BLOCK_CHARS):
        block = {}
        for number, line in enumerate(lines, done + 1):
            try:
                if text := line.strip(PADDING):
                    block[number] = decode(text)
            except json.JSONDecodeError as error:
                fault = f"{file}, line {number} is not a whole JSON object ({error.msg})"
                if line.endswith("\n") or number == 1:
                    raise StreamdetError(f"{fault}. Write one object a line, or one array of them.") from None
                notes.append(f"{fault}. It is the last line, and was left out.")
        yield block
        head, done = [], done + len(lines)


def flat(record: dict[Any, Any], prefix: str = "") -> Record:
    cells: Record = {}
    for key, value in record.items():
        if isinstance(value, dict | list):
            cells |= flat(value if isinstance(value, dict) else dict(enumerate(value, 1)), f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = None if value is None else str(value)
    return cells
