"""Any file as blocks of cells, with one block in memory at a time.

The format is told by the first bytes. Only `open` sees a path, so it is never taken as a pattern or a URL.
"""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells
from streamdet.tables.text import read_text

FileName = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]

HEAD_BYTES = 1 << 18
BLOCK_CELLS = 1 << 22

_UNREAD = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the table as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the table as CSV",
    b"\x1f\x8b": "compressed. Unpack it, or pipe it in: gunzip -c FILE | streamdet ... -",
}


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = io.BytesIO(head), rest
        self.done = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._head.readinto(buffer) or self._rest.readinto(buffer)  # type: ignore[attr-defined]
        self.done += size
        return size


def read_cells(
    path: FileName, choices: DataChoices, notes: list[str], progress: Progress | None = None
) -> Iterator[Cells]:
    """At least one block, and none empty. "-" is standard input. What was skipped joins `notes`."""
    path = os.fspath(path)
    file = "standard input" if path == "-" else path
    try:
        opened = nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise StreamdetError(f"Cannot read {file}: {error.strerror}.") from None
    empty = True
    with opened as stream:
        for cells, done, total in _blocks(file, stream, choices, notes):
            if len(cells):
                empty = False
                yield cells
            if progress:
                progress(done, total)
    if empty:
        raise StreamdetError(f"{file} has no rows of data.")


def _blocks(
    file: str, stream: BinaryIO, choices: DataChoices, notes: list[str]
) -> Iterator[tuple[Cells, int, int | None]]:
    head = stream.read(HEAD_BYTES)
    for magic, advice in _UNREAD.items():
        if head.startswith(magic):
            raise StreamdetError(f"{file} is {advice}.")
    if head.startswith((b"PAR1\x15", b"PAR1\x00", b"\x93NUMPY")):
        whole = stream if stream.seekable() else io.BytesIO(head + stream.read())
        whole.seek(0)
        try:
            yield from (_parquet if head.startswith(b"PAR1") else _npy)(file, whole)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, TypeError) as error:
            raise StreamdetError(f"{file} is damaged, or does not hold a table: {error}") from None
        return
    size = os.fstat(stream.fileno()).st_size if file != "standard input" and stream.seekable() else None
    rewound = _Rewound(head, stream)
    for cells in read_text(file, head, io.BufferedReader(rewound), choices, notes):
        yield cells, rewound.done, size


def _parquet(file: str, stream: BinaryIO) -> Iterator[tuple[Cells, int, int]]:
    table = pl.scan_parquet(stream).with_columns(
        (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String),
        pl.selectors.duration().dt.to_string(),
    )
    table = table.drop(pl.selectors.nested() | pl.selectors.binary())
    names = tuple(table.collect_schema())
    total = table.select(pl.len()).collect().item()
    for rows in _spans(total, len(names)):
        frame = table.slice(rows.start - 1, len(rows)).collect()
        yield Cells(file, names, True, frame, rows, "row"), rows[-1], total


def _npy(file: str, stream: BinaryIO) -> Iterator[tuple[Cells, int, int]]:
    piped = file == "standard input" or isinstance(stream, io.BytesIO)
    array = np.load(stream, allow_pickle=False) if piped else np.load(file, "r", allow_pickle=False)
    fields = array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)) or (not fields and array.dtype.kind not in "biuf"):
        raise ValueError(f"it is an array of {array.dtype} with shape {array.shape}.")
    columns = [array[name] for name in fields] if fields else list(np.atleast_2d(array.T))
    names = fields or tuple(str(i + 1) for i in range(len(columns)))
    for rows in _spans(len(array), len(names)):
        parts = (column[rows.start - 1 : rows.stop - 1] for column in columns)
        native = [np.array(part, part.dtype.newbyteorder("=")) for part in parts]
        frame = pl.DataFrame(dict(zip(names, native, strict=True)))
        yield Cells(file, names, bool(fields), frame, rows, "row"), rows[-1], len(array)


def _spans(total: int, width: int) -> Iterator[range]:
    step = max(BLOCK_CELLS // max(width, 1), 1)
    return (range(first, min(first + step, total + 1)) for first in range(1, total + 1, step))
