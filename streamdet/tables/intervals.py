"""A maintenance log: one span of time a row. Each has a start, and an end that is not before it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, as_written, count, quoted
from streamdet.tables.formats import FileName, read_cells
from streamdet.tables.labels import distinct, meanings
from streamdet.tables.times import Times


@dataclass(frozen=True)
class Interval:
    start: float  # Unix seconds.
    end: float
    label: bool | None  # None if the file has no label column.
    source: str | None  # None if the file has no source column, or the cell is empty.


def read_intervals(path: FileName, timezone: str, choices: DataChoices, notes: list[str]) -> list[Interval]:
    """The spans in a file. What was guessed or left out, such as rows with no label, is added to `notes`."""
    blocks = list(read_cells(path, choices, notes))
    lines = [line for block in blocks for line in block.lines]
    cells = replace(blocks[0], frame=pl.concat(block.frame for block in blocks), lines=lines)

    first, last = _column(cells, "start", "from"), _column(cells, "end", "to")
    if first is None or last is None:
        raise StreamdetError(
            f'{cells.file} needs the columns "start" and "end" (or "from" and "to"). '
            f"It has {quoted(cells.names)}."
        )
    # As one column, each start before its end: a date in either then shows the order of day and month.
    by_turns = np.arange(2 * len(cells)).reshape(2, -1).T.ravel()
    both = pl.concat([cells.text(first), cells.text(last)]).gather(by_turns)
    name = f"{cells.names[first]}/{cells.names[last]}"
    stacked = replace(cells, names=(name,), frame=both.to_frame(), lines=np.repeat(lines, 2).tolist())
    starts, ends = Times(choices, timezone, notes).read(stacked, 0).reshape(-1, 2).T
    for column, bad, complaint in (
        (first, np.isnan(starts), "is not a time. Every interval needs its start."),
        (last, np.isnan(ends), "is not a time. Every interval needs its end."),
        (last, ends < starts, "is before the start of its interval."),
    ):
        if bad.any():
            raise cells.error(column, bad, complaint)

    labels: list[bool | None] = [None] * len(cells)
    known = np.ones(len(cells), bool)
    if (label := _chosen(cells, choices.label, "label")) is not None and not choices.no_label:
        values, codes = distinct(cells.text(label))
        where = f'{cells.file}, column "{cells.names[label]}"'
        meaning = meanings(values, choices.target, where, notes, must_occur=False)[codes]
        labels, known = (meaning > 0).tolist(), meaning >= 0
        if not known.all():
            left_out, place = count(int((~known).sum()), "interval"), cells.place(int(known.argmin()))
            notes.append(f"Left out {left_out} with no label (first: {place}).")
    source = _chosen(cells, choices.source_column, "source")
    sources = [""] * len(cells) if source is None else as_written(cells.text(source)).to_list()
    kept = np.flatnonzero(known)
    return [Interval(float(starts[i]), float(ends[i]), labels[i], sources[i] or None) for i in kept]


def _column(cells: Cells, *words: str) -> int | None:
    names = (word + ending for word in words for ending in ("", " time", "_time"))
    return next((index for name in names if (index := cells.find(name)) is not None), None)


def _chosen(cells: Cells, name: str | None, usual: str) -> int | None:
    index = None if name is None else cells.find(name)
    return cells.find(usual) if index is None else index
