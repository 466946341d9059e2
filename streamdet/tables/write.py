"""Tables out. Numbers keep every digit, and text stays text in a spreadsheet and on a terminal."""

import io
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.folder.outputs import replacing
from streamdet.tables.cells import FORMULA, NUMBER
from streamdet.tables.formats import FileName
from streamdet.text import printable

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_BLOCK_ROWS = 100_000


def write_table(path: FileName, columns: Mapping[str, Any]) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV; "-" is standard output.

    A file is replaced only by a complete one.
    """
    if os.fspath(path) == "-":
        print_csv(columns)
        return
    path = Path(path)
    try:
        with replacing(path) as stream:
            if path.suffix.lower() in (".parquet", ".pq"):
                _frame(columns).write_parquet(stream)
            else:
                _write_csv(stream, _frame(columns), header=True, shown=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise StreamdetError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from None


def print_csv(columns: Mapping[str, Any], *, header: bool = True) -> None:
    """Write rows to standard output. That may end at a terminal, so control characters are spelt out."""
    _write_csv(sys.stdout.buffer, _frame(columns), header=header, shown=True)
    sys.stdout.buffer.flush()


def text_column(names: Sequence[str], codes: NDArray[np.intp]) -> pl.Series:
    """The column `names[codes]`, without a Python string for each row."""
    return pl.Series(names, dtype=pl.String).gather(codes)


def _frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    return pl.DataFrame({name: _column(values) for name, values in columns.items()})


def _column(values: Any) -> pl.Series:
    column = pl.Series(list(values) if isinstance(values, np.ndarray) and values.dtype == object else values)
    if column.dtype == pl.Datetime:  # numpy's are UTC. With no zone, they would be read back as local times.
        return column.dt.replace_time_zone("UTC")
    return column.cast(pl.Int8) if column.dtype == pl.Boolean else column


def _write_csv(stream: BinaryIO, frame: pl.DataFrame, *, header: bool, shown: bool) -> None:
    blocks = [pl.DataFrame([[name] for name in frame.columns])] if header else []
    for block in (*blocks, *frame.iter_slices(_BLOCK_ROWS)):
        safe = pl.DataFrame([_as_text(c, shown) if c.dtype == pl.String else c for c in block])
        text = io.BytesIO()  # Python does the writing, so that a closed pipe is a BrokenPipeError.
        safe.write_csv(text, include_header=False)
        stream.write(text.getbuffer())


def _as_text(text: pl.Series, shown: bool) -> pl.Series:
    if not text.str.contains(f"{_CONTROL}|^{FORMULA}").any():
        return text
    if shown and (odd := text.str.contains(_CONTROL)).any():
        text = text.replace({cell: printable(cell) for cell in text.filter(odd).unique()})
    if (risky := text.str.contains(f"^{FORMULA}")).any():
        text = ("'" + text).zip_with(risky & ~text.str.contains(NUMBER), text).alias(text.name)
    return text
