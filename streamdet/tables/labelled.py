"""Labelled files as one table. No row is dropped and no column is chosen without a note that says so."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.stream.hold import Hold
from streamdet.tables.cells import Cells, count
from streamdet.tables.formats import FileName, Progress, read_cells
from streamdet.tables.labels import meanings, named_classes
from streamdet.tables.reader import Reader, Table, gap_advice, is_sound
from streamdet.tables.remarks import (
    check_leaks,
    check_spellings,
    check_switches,
    counters,
    describe,
    steps_back,
)
from streamdet.tables.zones import Zones
from streamdet.text import fold, quoted


def read_labelled(
    paths: Sequence[FileName],
    choices: DataChoices,
    timezone: str,
    features: Sequence[str] | None = None,
    progress: Progress | None = None,
    spare: Collection[str] = (),
) -> Table:
    """Several files as one table, without the rows that have an unknown label or a missing value.

    The first file settles the features, unless they are given; the others are matched to it by name.
    A file or a row may lack the `spare` ones.
    """
    notes: list[str] = []
    table, labels, places = _read_all(paths, choices, timezone, features, progress, spare, notes)
    if guessed := features is None and not choices.features:
        table = _without_counters(table, notes)
    keep = np.ones(len(table.X), bool)

    def leave_out(rows: Mask, why: str, advice: str = "") -> None:
        if (rows := rows & keep).any():
            how_many, first = count(int(rows.sum()), "row"), _place(places, int(rows.argmax()))
            notes.append(f"Left out {how_many} with {why} (first: {first}).{advice}")
            keep[rows] = False

    if labels is not None:
        where = f'{places[0].file}, column "{table.choices.label}"'
        if guessed:
            check_switches(table.X, table.choices, labels, choices, where, notes)
        table, known = _with_labels(table, labels, choices, where, notes, must_occur=not features)
        leave_out(~known, "no label")
    if not (sound := is_sound(table.X, table.features, spare)).all():
        gaps = quoted(compress(table.features, ~sound.all(axis=0)))
        advice = gap_advice(sound, table.features, choices)
        leave_out(np.asarray(~sound.all(axis=1)), f"a missing or infinite value in {gaps}", advice)
    if table.t is not None:
        if untimed := int(np.count_nonzero(np.isnan(table.t) & keep)):
            notes.append(f"Kept {count(untimed, 'row')} with no time.")
        if len(back := steps_back(table.t, table.source_codes)):
            notes.append(
                f"Time steps back {count(len(back), 'time')} (first: {_place(places, int(back.min()))}). "
                "Rows are taken in the order given, which should be that of time."
            )
    if not keep.any():
        raise StreamdetError(f"No row is left to use. {' '.join(notes)}")
    if not keep.all():
        table = table.only(keep)
    if guessed and table.y is not None:
        check_leaks(table.X, table.y, table.features, notes)
    check_spellings(table.source_names, notes)
    return replace(table, notes=(describe(table.choices), *dict.fromkeys(notes)))


def _read_all(
    paths: Sequence[FileName],
    choices: DataChoices,
    timezone: str,
    features: Sequence[str] | None,
    progress: Progress | None,
    spare: Collection[str],
    notes: list[str],
) -> tuple[Table, pl.Series | None, list[Cells]]:
    """Every row; the labels as written; and the blocks without their cells, which can still name a row's line."""
    sources: dict[str, int] = {}
    tables: list[Table] = []
    holds: dict[int, Hold] = {}
    labels, places = [], []
    zones, doubt, usual = Zones(timezone), None, choices.usual_decimal
    for path in paths:
        roles = _with_roles(choices, tables[0].choices) if tables else choices
        wanted = tables[0].features if tables else features
        roles = structs.replace(roles, usual_decimal=usual)
        reader = Reader(roles, wanted, zones, notes, labelled=not choices.no_label, holds=holds, spare=spare)
        for table, cells, label in reader.blocks(read_cells(path, roles, notes, progress), sources):
            tables.append(table)
            places.append(replace(cells, frame=pl.DataFrame(), own_lines={}))
            if label is not None:
                labels.append(cells.column(label).cast(pl.String))
        if mark := reader.numbers.mark:
            usual, doubt = "," if mark == "," else None, doubt or reader.numbers.doubt
        # An earlier file had only numbers such as 1.650, and this one has decimal commas.
        if doubt and usual:
            raise doubt
    whole = replace(
        tables[0],
        X=np.concatenate([table.X for table in tables]),
        t=_joined([table.t for table in tables], places, "time", notes),
        source_codes=_joined([table.source_codes for table in tables], places, "source", notes),
        source_names=tuple(sources),
        lines=np.concatenate([table.lines for table in tables]),
        choices=structs.replace(tables[0].choices, usual_decimal=usual),
    )
    return whole, pl.concat(labels) if labels else None, places


def _without_counters(table: Table, notes: list[str]) -> Table:
    counting = counters(table.X, table.t, table.source_codes)
    if counting.all() or not counting.any():
        return table
    notes.append(
        f"Not features: {quoted(compress(table.features, counting))}, which only ever went one way, as a "
        "counter does. To keep such a column, name it in --features."
    )
    X, features = np.ascontiguousarray(table.X[:, ~counting]), tuple(compress(table.features, ~counting))
    return replace(table, X=X, features=features, choices=structs.replace(table.choices, features=features))


def _with_labels(
    table: Table, labels: pl.Series, choices: DataChoices, where: str, notes: list[str], *, must_occur: bool
) -> tuple[Table, Mask]:
    """The table with each row's class, and which of those are known."""
    if choices.normal is not None:
        classes, known = named_classes(labels, choices, where, notes, must_occur=must_occur)
        return replace(table, y=classes.codes > 0, classes=classes), known
    # A target belongs to its column: it does not carry over to a plain `label` column in its place.
    if choices.label is not None and fold(choices.label) != fold(table.choices.label or ""):
        choices = structs.replace(choices, target=None)
    meaning, found = meanings(labels, choices, where, notes, must_occur=must_occur)
    saved = structs.replace(table.choices, target=found.target, other_labels=found.other_labels)
    return replace(table, y=meaning > 0, choices=saved), meaning >= 0


def _with_roles(choices: DataChoices, first: DataChoices) -> DataChoices:
    return structs.replace(
        choices, label=first.label, time=first.time, source_column=first.source_column, columns=first.columns
    )


def _joined[Scalar: np.generic](
    parts: list[NDArray[Scalar] | None], places: list[Cells], role: str, notes: list[str]
) -> NDArray[Scalar] | None:
    present = [part for part in parts if part is not None]
    if len(present) == len(parts):
        return np.concatenate(present)
    if present:
        file = next(cells.file for cells, part in zip(places, parts, strict=True) if part is None)
        if role == "source":
            raise StreamdetError(
                f"{file} has no source column, and another file has. Add it, or --ignore it."
            )
        notes.append(f"No times are used, because {file} has none.")
    return None


def _place(places: list[Cells], row: int) -> str:
    for cells in places:
        if row < len(cells.lines):
            break
        row -= len(cells.lines)
    return cells.place(row)
