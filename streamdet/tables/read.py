"""The ways to read a user's file: whole with its labels, a block at a time, or as it is being written."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streamdet.errors import StreamdetError
from streamdet.model.overrides import with_data
from streamdet.model.settings import DataChoices, Settings, changed
from streamdet.tables.feed import Feed
from streamdet.tables.formats import FileName, Progress, read_cells
from streamdet.tables.labelled import read_labelled
from streamdet.tables.reader import ONE_FILE, Reader, Table
from streamdet.tables.zones import Zones
from streamdet.text import parse_duration

__all__ = ["ONE_FILE", "Table", "read", "read_chunks", "read_feed", "read_labelled"]


def read(*files: FileName, timezone: str = "UTC", **flags: Any) -> Table:
    """Labelled files as one table, as `streamdet calibrate` reads them. The keywords are its DATA flags."""
    if not files:
        raise StreamdetError("Name at least one file to read.")
    flags = {name: _as_flag(name, value) for name, value in flags.items() if value is not None}
    settings = changed(Settings(), timezone=timezone, data=with_data(DataChoices(), flags))
    return read_labelled(files, settings.data, settings.timezone)


def _as_flag(name: str, value: Any) -> Any:
    """A keyword's value as the command line would have given it."""
    if name in ("features", "ignore", "missing", "tag_column", "target"):
        if isinstance(value, str):
            value = [value] if name == "target" else value.split(",")
        return tuple(str(item).strip() for item in (value if np.iterable(value) else [value]))
    if name == "hold" and isinstance(value, str):
        return parse_duration(value)
    if name in ("label", "time", "value_column", "normal") and isinstance(value, int | float):
        return str(value)
    return value


def read_chunks(
    path: FileName,
    choices: DataChoices,
    features: Sequence[str],
    timezone: str,
    progress: Progress | None = None,
    *,
    time_text: bool = False,
    timed: bool = False,
    spare: Collection[str] = (),
) -> Iterator[Table]:
    """Every row of a file, a block at a time, with NaN for a missing value or time. Labels are not read.

    A source keeps its code from block to block, and each note comes once. With `time_text`, times are left
    as written, and are read only to join rows or if `timed`. The file may lack the `spare` features.
    """
    notes: list[str] = []
    zones = Zones(timezone)
    reader = Reader(
        choices, features, zones, notes, stream=True, time_text=time_text, timed=timed, spare=spare
    )
    for table, _, _ in reader.blocks(read_cells(path, choices, notes, progress), {}):
        yield replace(table, notes=tuple(notes))
        notes.clear()
    if notes:  # About a last line that gave no row.
        yield replace(table.only(slice(0)), notes=tuple(notes))


def read_feed(
    feed: Feed, choices: DataChoices, features: Sequence[str], timezone: str, spare: Collection[str] = ()
) -> Iterator[Table]:
    """As `read_chunks`, but each row as soon as it has come. Notes and bad lines go to the feed."""
    reader = Reader(
        choices, features, Zones(timezone), feed.notes, stream=True, spare=spare, refuse=feed.refuse
    )
    sources: dict[str, int] = {}
    for _, blocks in groupby(feed.cells(choices, features), lambda cells: cells.names):
        for table, _, _ in reader.blocks(blocks, sources):
            yield table
