"""Any file as blocks of cells, with one block in memory at a time.

The format is told by the first bytes. Only `open` sees a path, so it is never taken as a pattern or a URL.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from tokenize import TokenError
from typing import Any, BinaryIO, cast

import numpy as np
import polars as pl
from msgspec import structs

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, spans
from streamdet.tables.text import read_text
from streamdet.text import quoted

FileName = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]
_Blocks = Iterator[tuple[Cells, int, int | None]]  # Each with the progress so far, and its total.

HEAD_BYTES = 1 << 18

_PACKED: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_UNREAD = {
    rb"MATLAB \d\.\d MAT-file": "a MATLAB .mat file. Save the table as CSV, with writetable or writematrix",
    rb"\x89HDF": "an HDF5 file. Save the table as CSV or Parquet",
    rb"CDF[\x01\x02]": "a NetCDF file. Save the table as CSV or Parquet",
    rb"TDSm": "a TDMS file. Save the table as CSV",
    rb"ARROW1": "an Arrow or Feather file. Save the table as Parquet",
    rb"SQLite format 3": "an SQLite database. Export the table as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code. Save the table as CSV or Parquet",
    rb"%PDF-": "a PDF document. Export the table as CSV",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "XML or a web page. Save the table as CSV",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Pipe it in: zstd -dc FILE | streamdet ... -",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive. Unpack it",
}
_BINARY = (b"PAR1\x15", b"PAR1\x00", b"\x93NUMPY", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_DOCUMENT = rb"[\xef\xbb\xbf\xff\xfe\s\0]*(\[\0?[\s{]|\{\0?[\r\n])"
_DAMAGE = (  # What the libraries raise for a damaged file.
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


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


def is_lines(head: bytes) -> bool:
    """Whether a file that begins so can be read a line at a time."""
    return not head.startswith(_BINARY) and not any(
        re.match(magic, head) for magic in (*_PACKED, *_UNREAD, _JSON_DOCUMENT)
    )


def read_rest(
    file: str, head: bytes, rest: BinaryIO, choices: DataChoices, notes: list[str]
) -> Iterator[Cells]:
    """The blocks of a pipe whose first bytes have been taken."""
    for cells, _, _ in _blocks(file, io.BufferedReader(_Rewound(head, rest)), None, choices, notes):
        yield cells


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
        on_disk = path if path != "-" and stream.seekable() else None
        for cells, done, total in _blocks(file, stream, on_disk, choices, notes):
            if len(cells):
                empty = False
                yield replace(cells, missing=choices.missing)
            if progress:
                progress(done, total)
    if empty:
        raise StreamdetError(f"{file} has no rows of data.")


def _blocks(
    file: str, stream: BinaryIO, on_disk: str | None, choices: DataChoices, notes: list[str]
) -> _Blocks:
    head = stream.read(HEAD_BYTES)
    for magic, advice in _UNREAD.items():
        if re.match(magic, head):
            raise StreamdetError(f"{file} is {advice}.")
    unpack = next((unpack for magic, unpack in _PACKED.items() if re.match(magic, head)), None)
    if head.startswith(_BINARY):
        whole = stream if on_disk else io.BytesIO(head + stream.read())
        whole.seek(0)
        if head.startswith(b"PAR1"):
            yield from _undamaged(file, _parquet(file, whole))
        elif head.startswith(b"\x93"):
            yield from _undamaged(file, _npy(file, head, on_disk or whole))
        else:
            read = _zip if head.startswith(b"PK") else _workbook
            yield from _undamaged(file, read(file, whole, choices, notes))
        return
    size = os.fstat(stream.fileno()).st_size if on_disk else None
    rewound = _Rewound(head, stream)
    stream = io.BufferedReader(rewound)
    if unpack:
        inner = _undamaged(file, _blocks(file, unpack(stream), None, choices, notes))
        blocks: Iterator[Cells] = (cells for cells, _, _ in inner)
    else:
        blocks = read_text(file, head, stream, choices, notes)
    yield from ((cells, rewound.done, size) for cells in blocks)


def _undamaged(file: str, blocks: _Blocks) -> _Blocks:
    try:
        yield from blocks
    except StreamdetError:
        raise
    except _DAMAGE as error:
        raise StreamdetError(f"{file} is damaged, or does not hold a table: {error}") from None


def _zip(file: str, stream: BinaryIO, choices: DataChoices, notes: list[str]) -> _Blocks:
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if {"[Content_Types].xml", "content.xml"} & set(names):
            stream.seek(0)
            yield from _workbook(file, stream, choices, notes)
        elif len(names) == 1:
            with archive.open(names[0]) as member:
                yield from _blocks(file, cast(BinaryIO, member), None, choices, notes)
        else:
            raise StreamdetError(f"{file} is an archive of {quoted(names)}. Unpack it, and name the table.")


def _workbook(file: str, stream: BinaryIO, choices: DataChoices, notes: list[str]) -> _Blocks:
    from streamdet.tables.workbook import sheet_as_text

    text = io.BytesIO(sheet_as_text(file, stream.read(), choices, notes))
    size = len(text.getbuffer())
    choices = structs.replace(choices, encoding="utf-8", delimiter="tab")
    for cells in read_text(file, b"", text, choices, notes):
        yield replace(cells, unit="row", typed=True, sheet=True), min(size, text.tell()), size


def _parquet(file: str, stream: BinaryIO) -> _Blocks:
    table = pl.scan_parquet(stream).with_columns(
        (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String),
        pl.selectors.duration().dt.to_string(),
    )
    table = table.drop(pl.selectors.nested() | pl.selectors.binary())
    names = tuple(table.collect_schema())
    total = table.select(pl.len()).collect().item()
    for rows in spans(total, len(names)):
        frame = table.slice(rows.start, len(rows)).collect()
        yield Cells(file, names, True, frame, _from_one(rows), "row", typed=True), rows.stop, total


def _npy(file: str, head: bytes, source: str | BinaryIO) -> _Blocks:
    if re.search(rb"'\|O'", head.partition(b"\n")[0]):
        raise StreamdetError(
            f"{file} holds Python objects, as an array that mixes dates or text with numbers does. Loading those "
            "could run code. Save the table as CSV or Parquet, or as a structured array."
        )
    array = np.load(source, "r" if isinstance(source, str) else None, allow_pickle=False)
    fields = array.dtype.names
    columns = [array[name] for name in fields] if fields else list(np.atleast_2d(array.T))
    if not array.ndim or any(column.ndim != 1 or column.dtype.kind not in "biufMmUS" for column in columns):
        raise ValueError(f"it is an array of {array.dtype} with shape {array.shape}.")
    names = fields or tuple(str(i + 1) for i in range(len(columns)))
    for rows in spans(len(array), len(names)):
        frame = pl.DataFrame({str(i): _native(c[rows.start : rows.stop]) for i, c in enumerate(columns)})
        cells = Cells(file, names, bool(fields), frame, _from_one(rows), "row", typed=True)
        yield cells, rows.stop, len(array)


def _native(column: np.ndarray) -> np.ndarray:
    """In a type that polars has. A duration is in seconds."""
    if column.dtype.kind == "m":
        return np.asarray(column / np.timedelta64(1, "s"))
    if column.dtype.kind == "S":
        return np.char.decode(column)
    if column.dtype.kind == "M":
        if (np.abs(column[~np.isnat(column)].astype("M8[Y]").astype(int)) > 9999).any():
            raise ValueError("it has dates that are thousands of years off.")
        return np.array(column, "M8[us]")
    return np.array(column, column.dtype.newbyteorder("="))


def _from_one(rows: range) -> range:
    return range(rows.start + 1, rows.stop + 1)
