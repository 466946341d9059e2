"""A maintenance log: one span of time a row. Each has a start, and an end that is not before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamdet.client.control import Control
from streamdet.errors import StreamdetError
from streamdet.model.replies import Receipt
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, as_written, count
from streamdet.tables.formats import FileName, read_cells
from streamdet.tables.labels import meanings, named_classes
from streamdet.tables.sides import find_sides
from streamdet.tables.times import Times
from streamdet.tables.zones import Zones

_MIDNIGHT = r"^\d{4}-\d\d-\d\d( 00:00:00)?$"
_TICK_S = 1e-6


@dataclass(frozen=True)
class Interval:
    start: float  # Unix seconds.
    end: float
    label: bool | str | None  # A target's may be the name of its kind. None is not known.
    source: str
    line: int


def read_intervals(
    path: FileName,
    timezone: str,
    choices: DataChoices,
    notes: list[str],
    target: bool | str | None = None,
    source: str | None = None,
) -> list[Interval]:
    """The spans in a file, with `target` and `source` where it gives none. What is left out joins `notes`."""
    blocks = list(read_cells(path, choices, notes))
    lines = [line for block in blocks for line in block.lines]
    cells = replace(blocks[0], frame=pl.concat(block.frame for block in blocks), lines=lines)

    start, end = find_sides(cells, choices)
    texts = [side.text() for side in (start, end)]
    if start.when.parts and end.when.parts:  # A row with neither time of day is of whole days.
        untimed = texts[0].is_null() & texts[1].is_null()
        texts = [side.date().zip_with(untimed, text) for side, text in zip((start, end), texts, strict=True)]
    elif cells.sheet:
        texts[1] = _ends_in_sheet(cells, texts[0], texts[1], end.last, notes)
    # As one column, each start before its end: a date in either then shows the order of day and month.
    by_turns = np.arange(2 * len(cells)).reshape(2, -1).T.ravel()
    first, last = start.last, end.last
    stacked = replace(
        cells,
        names=(f"{cells.names[first]}/{cells.names[last]}",),
        frame=pl.concat(texts).gather(by_turns).to_frame(),
        lines=np.repeat(lines, 2).tolist(),
        zones=pl.concat([start.zones(end), end.zones(start)]).gather(by_turns),
    )
    times = Times(choices, Zones(timezone), notes).read(stacked, 0, ends=np.tile([False, True], len(cells)))
    starts, ends = times.reshape(-1, 2).T
    for column, bad, complaint in (
        (first, np.isnan(starts), "is not a time. Every interval needs its start."),
        (last, np.isnan(ends), "is not a time. Every interval needs its end."),
        (last, ends < starts, "is before the start of its interval."),
    ):
        if bad.any():
            raise cells.error(column, bad, complaint)

    labels: list[bool | str | None] = [None] * len(cells)
    if (label := _chosen(cells, choices, choices.label, "label")) is not None and not choices.no_label:
        where = f'{cells.file}, column "{cells.names[label]}"'
        if choices.normal is None:
            meaning, _ = meanings(cells.text(label), choices, where, notes, must_occur=False)
            labels = [None if value < 0 else value > 0 for value in meaning.tolist()]
        else:
            classes, known = named_classes(cells.text(label), choices, where, notes, must_occur=False)
            labels = [
                (name or False) if own else None for name, own in zip(classes.names(), known, strict=True)
            ]
    named = _chosen(cells, choices, choices.source_column, "source")
    sources = [""] * len(cells) if named is None else as_written(cells.text(named)).to_list()
    labels = _filled(cells, labels, target, "--as", "--no-label", notes)
    sources = _filled(cells, [name or None for name in sources], source, "--source", "--ignore source", notes)
    if (label is None or choices.no_label) and target is None:
        raise StreamdetError(f"{cells.file} has no label column. Say what its intervals were with --as.")
    if unknown := [i for i, y in enumerate(labels) if y is None]:
        notes.append(
            f"Left out {count(len(unknown), 'interval')} with no label (first: {cells.place(unknown[0])})."
        )
    rows = zip(starts.tolist(), ends.tolist(), labels, sources, lines, strict=True)
    return [Interval(a, b, y, name or "", line) for a, b, y, name, line in rows]


def standing_parts(intervals: list[Interval], notes: list[str]) -> list[list[Interval]]:
    """What is left of each interval where those of another class overrule it, whatever the order of the rows.

    One that lies inside another is an exception to it. Where two overlap in part, the target stands. Of two kinds
    that do, or two rows with the same start and end, the later stands.
    One without a label is a hole in the others.
    """
    starts, ends, sources = (
        np.array([getattr(each, name) for each in intervals]) for name in ("start", "end", "source")
    )
    labels = np.array([each.label for each in intervals], object)
    weights = np.array([2 if label else label is None for label in labels], int)
    standing = []
    for i, own in enumerate(intervals):
        if own.label is None:
            continue
        inside, around = (starts >= own.start) & (ends <= own.end), (starts <= own.start) & (ends >= own.end)
        overlaps = (starts < own.end) & (ends > own.start)
        later = np.arange(len(intervals)) > i
        wins = np.where(
            around, inside & later & (weights != 1), inside | (overlaps & (weights + later / 2 > weights[i]))
        )
        rivals = [
            intervals[j] for j in np.flatnonzero(wins & (labels != own.label) & (sources == own.source))
        ]
        parts, start = [], own.start
        for rival in sorted(rivals, key=lambda rival: rival.start):
            parts.append(replace(own, start=start, end=rival.start - _TICK_S))
            start = max(start, rival.end + _TICK_S)
        standing.append([part for part in (*parts, replace(own, start=start)) if part.start <= part.end])
        if rivals:
            others = ", ".join(str(rival.line) for rival in rivals)
            notes.append(f"Line {own.line} of the log gives way to line {others} where they overlap.")
    return standing


def _ends_in_sheet(
    cells: Cells, starts: pl.Series, ends: pl.Series, column: int, notes: list[str]
) -> pl.Series:
    """A workbook's date is also its midnight. As an end it is the whole day, unless the start has a time."""
    dated, timed = ends.str.contains(_MIDNIGHT).fill_null(False), ~starts.str.contains(_MIDNIGHT)
    days = ends.str.slice(0, 10)
    later = dated & (days > starts.str.slice(0, 10))
    if (timed | ~dated).any() and (unsure := (later & ~timed).fill_null(False)).any():
        complaint = (
            "may be the start of that day or all of it. Write the last minute that is meant, such as 23:59."
        )
        raise cells.error(column, unsure, complaint)
    if later.any():
        meaning = "00:00 on that day" if (later & timed).any() else "all of that day"
        notes.append(str(cells.error(column, later.fill_null(False), f"was taken as {meaning}.")))
    return (days + " 00:00:00").zip_with((later & timed).fill_null(False), days.zip_with(dated, ends))


def _filled[Value](
    cells: Cells, own: list[Value | None], given: Value | None, flag: str, instead: str, notes: list[str]
) -> list[Value | None]:
    """Fill the blank rows with a flag's value. If no row is blank, the flag must agree with the log."""
    if given is not None and (differ := [i for i, value in enumerate(own) if value not in (None, given)]):
        if None not in own:
            raise StreamdetError(
                f"{cells.place(differ[0])} does not agree with {flag}. Leave out {flag} to follow the log, "
                f"or add {instead} to overrule it."
            )
        notes.append(
            f"{flag} was used only for the {count(own.count(None), 'row')} that the log leaves blank."
        )
    return [given if value is None else value for value in own]


def _chosen(cells: Cells, choices: DataChoices, name: str | None, usual: str) -> int | None:
    index = cells.find(usual) if name is None else cells.require(name, f"for the {usual}")
    return None if index in map(cells.find, choices.ignore) else index


def label_each(client: Control, standing: Iterable[Sequence[Interval]]) -> tuple[list[Receipt], list[str]]:
    """Send the intervals, and return their receipts and the reasons why any matched nothing.

    A log keeps its old entries, so one that matches nothing must not stop the rest.
    """
    receipts, unmatched = [], []
    for parts in standing:
        errors = []
        for part in parts:
            try:
                receipts.append(client.label_interval(part.start, part.end, part.label, part.source))
            except StreamdetError as error:
                if error.code not in ("no_match", "invalid"):
                    done = f" The {len(receipts):,} stretches before that are labelled. Send the log again."
                    raise StreamdetError(f"{error}{done if receipts else ''}", error.code) from None
                errors.append(str(error))
        if len(errors) == len(parts):
            unmatched += errors[:1]
    return receipts, unmatched
