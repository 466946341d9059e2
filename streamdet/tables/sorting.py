"""Rows grouped by spans of time, through a temporary file, so that memory holds about one block of them."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from streamdet.densities.contract import Floats

SPAN_ROWS = 200_000
_MARKS = 100  # Times noted for each span's worth of rows, from which the spans' edges are chosen.

_Stored = tuple[int, int]  # An offset and a size.


class ByTime:
    """Takes frames that have a column `t`, and gives their rows back. Rows of one time stay together, in order."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._blocks: list[_Stored] = []
        self._marks: list[Floats] = [np.empty(0)]

    def add(self, rows: pl.DataFrame) -> None:
        self._blocks.append(self._put(rows))
        self._marks.append(np.sort(rows["t"].to_numpy())[:: max(SPAN_ROWS // _MARKS, 1)].copy())

    def spans(self) -> Iterator[pl.DataFrame]:
        """The earliest first. Within a span, rows are in the order in which they were added."""
        edges = np.sort(np.concatenate(self._marks))[_MARKS::_MARKS]
        pieces: dict[int, list[_Stored]] = defaultdict(list)
        for rows in map(self._get, self._blocks):
            rows = rows.with_columns(span=edges.searchsorted(rows["t"].to_numpy()))
            for (span,), piece in rows.partition_by("span", as_dict=True, include_key=False).items():
                pieces[span].append(self._put(piece))
        for span in sorted(pieces):
            yield pl.concat(map(self._get, pieces[span]))

    def _put(self, rows: pl.DataFrame) -> _Stored:
        rows.write_ipc(packed := io.BytesIO(), compression="lz4")
        return self._scratch.seek(0, os.SEEK_END), self._scratch.write(packed.getbuffer())

    def _get(self, stored: _Stored) -> pl.DataFrame:
        self._scratch.seek(stored[0])
        return pl.read_ipc(self._scratch.read(stored[1]))
