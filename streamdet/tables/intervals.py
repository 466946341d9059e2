"""A maintenance log: one span of time a row. Each has a start, and an end that is not before it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, as_written, count, quoted, words
from streamdet.tables.formats import FileName, read_cells
from streamdet.tables.kinds import Kind, kind_of
from streamdet.tables.labels import meanings
from streamdet.tables.times import Times
from streamdet.tables.when import When, with_clock

_START, _END = "start|started|from|begin|began", "end|ended|to|stop|stopped|until|finish|finished"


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

    start, end = _side(cells, _START), _side(cells, _END)
    if start is None or end is None:
        raise StreamdetError(
            f'{cells.file} needs the columns "start" and "end" (or "from" and "to", or "stop"). '
            f"It has {quoted(cells.names)}."
        )
    # As one column, each start before its end: a date in either then shows the order of day and month.
    by_turns = np.arange(2 * len(cells)).reshape(2, -1).T.ravel()
    both = pl.concat(side.joined(cells).text(side.columns[0]) for side in (start, end)).gather(by_turns)
    first, last = start.columns[-1], end.columns[-1]
    name = f"{cells.names[first]}/{cells.names[last]}"
    stacked = replace(cells, names=(name,), frame=both.to_frame(), lines=np.repeat(lines, 2).tolist())
    times = Times(choices, timezone, notes).read(stacked, 0, ends=np.tile([False, True], len(cells)))
    starts, ends = times.reshape(-1, 2).T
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
        where = f'{cells.file}, column "{cells.names[label]}"'
        meaning, _ = meanings(cells.text(label), choices, where, notes, must_occur=False)
        labels, known = (meaning > 0).tolist(), meaning >= 0
        if not known.all():
            left_out, place = count(int((~known).sum()), "interval"), cells.place(int(known.argmin()))
            notes.append(f"Left out {left_out} with no label (first: {place}).")
    source = _chosen(cells, choices.source_column, "source")
    sources = [""] * len(cells) if source is None else as_written(cells.text(source)).to_list()
    kept = np.flatnonzero(known)
    return [Interval(float(starts[i]), float(ends[i]), labels[i], sources[i] or None) for i in kept]


def _side(cells: Cells, names: str) -> When | None:
    """The column of an interval's start or end. A time of day goes with its own date, or else the row's."""
    pattern = f"((date|time) ?)?({names}) ?(date ?time|date|time|timestamp|at)?( utc)?"
    own = {i: kind_of(cells, i) for i, name in enumerate(cells.names) if re.fullmatch(pattern, words(name))}
    dates = [i for i in own if own[i] is Kind.DATES] or [i for i in [cells.find("date")] if i is not None]
    clocks = [i for i in own if own[i] is Kind.CLOCKS or (len(own) > 1 and own[i] is not Kind.DATES)]
    if dates and clocks and own[clocks[0]] is not Kind.TIMES:
        return with_clock(cells, dates[0], clocks[0])
    return When(((clocks or list(own))[0],)) if own else None


def _chosen(cells: Cells, name: str | None, usual: str) -> int | None:
    index = None if name is None else cells.find(name)
    return cells.find(usual) if index is None else index
