"""Files as arrays of samples. No row is dropped and no column is chosen without a note that says so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.errors import StreamdetError
from streamdet.model.overrides import with_data
from streamdet.model.rows import Rows
from streamdet.model.settings import DataChoices, Settings, changed
from streamdet.tables.cells import Cells, as_written, count, fold, is_missing, quoted
from streamdet.tables.formats import FileName, Progress, read_cells
from streamdet.tables.labels import distinct, meanings
from streamdet.tables.numbers import Numbers
from streamdet.tables.remarks import check_spellings, check_switches, describe, steps_back
from streamdet.tables.roles import Roles, assign
from streamdet.tables.times import Times

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True)
class Table:
    X: NDArray[np.float64]  # Shape (n, d), in C order.
    y: NDArray[np.bool_] | None
    t: NDArray[np.float64] | None  # Unix seconds.
    source_codes: NDArray[np.intp] | None  # Indices into `source_names`.
    source_names: tuple[str, ...]
    features: tuple[str, ...]
    choices: DataChoices  # The columns' roles, to save so that later files are read alike.
    notes: tuple[str, ...]
    time_text: pl.Series | None = None  # In place of `t`, when no time zone was given.

    @cached_property
    def source(self) -> NDArray[np.object_] | None:
        """Each row's source, by name."""
        return None if self.source_codes is None else np.array(self.source_names, object)[self.source_codes]

    def rows(self) -> Rows:
        return Rows.of(self.X, self.y, self.t, self.source_codes, self.source_names)


def read(*files: FileName, timezone: str = "UTC", **flags: Any) -> Table:
    """Labelled files as one table, as `streamdet calibrate` reads them. The keywords are its DATA flags."""
    if not files:
        raise StreamdetError("Name at least one file to read.")
    for name in flags.keys() & {"features", "ignore"}:
        flags[name] = flags[name] if np.ndim(flags[name]) or flags[name] is None else flags[name].split(",")
    flags |= {key: str(flags[key]) for key in ("label", "target", "time") if isinstance(flags.get(key), int)}
    settings = changed(Settings(), timezone=timezone, data=with_data(DataChoices(), flags))
    return read_labelled(files, settings.data, settings.timezone)


def read_chunks(
    path: FileName,
    choices: DataChoices,
    features: Sequence[str],
    timezone: str | None,
    progress: Progress | None = None,
) -> Iterator[Table]:
    """Every row of a file, a block at a time, with NaN for a missing value or time. Labels are not read.

    A source keeps its code from block to block, and each note comes once. With no `timezone`, times are
    left as written.
    """
    notes: list[str] = []
    for table, _, _ in _blocks(path, choices, features, timezone, {}, notes, progress, labelled=False):
        yield replace(table, notes=tuple(notes))
        notes.clear()
    if notes:  # About a last line that gave no row.
        t, source, text = (
            None if a is None else a[:0] for a in (table.t, table.source_codes, table.time_text)
        )
        yield replace(table, X=table.X[:0], t=t, source_codes=source, time_text=text, notes=tuple(notes))  # type: ignore[arg-type]


def read_labelled(
    paths: Sequence[FileName],
    choices: DataChoices,
    timezone: str,
    features: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Table:
    """Several files as one table, less the rows with an unknown label or a missing value.

    The first file settles the features, unless they are given; the others are matched to it by name.
    """
    notes: list[str] = []
    sources: dict[str, int] = {}
    tables: list[Table] = []
    labels, places = [], []
    for path in paths:
        roles = _with_roles(choices, tables[0].choices) if tables else choices
        wanted = tables[0].features if tables else features
        for table, cells, label in _blocks(
            path, roles, wanted, timezone, sources, notes, progress, labelled=not choices.no_label
        ):
            tables.append(table)
            places.append(replace(cells, frame=pl.DataFrame()))
            if label is not None:
                labels.append(cells.column(label).cast(pl.String))
    first = tables[0]
    X = np.concatenate([table.X for table in tables])
    t = _joined([table.t for table in tables], places, "time", notes)
    source = _joined([table.source_codes for table in tables], places, "source", notes)
    tables.clear()

    def leave_out(rows: NDArray[np.bool_], why: str) -> None:
        if (rows := rows & keep).any():
            first_place = _place(places, int(rows.argmax()))
            notes.append(f"Left out {count(int(rows.sum()), 'row')} with {why} (first: {first_place}).")
            keep[rows] = False

    keep, y = np.ones(len(X), bool), None
    if labels:
        values, codes = distinct(pl.concat(labels))
        where = f'{places[0].file}, column "{first.choices.label}"'
        if features is None and not choices.features:
            check_switches(X, first.choices, values, choices, where, notes)
        # A target belongs to its column: it does not carry over to a plain `label` column in its place.
        same = choices.label is None or fold(choices.label) == fold(first.choices.label or "")
        target = choices.target if same else None
        meaning = meanings(values, target, where, notes, must_occur=not features)[codes]
        leave_out(meaning < 0, "no label")
        y = meaning > 0
    if not (finite := np.isfinite(X)).all():
        gaps = quoted(compress(first.features, ~finite.all(axis=0)))
        leave_out(~finite.all(axis=1), f"a missing or infinite value in {gaps}")
    if t is not None and (untimed := int(np.count_nonzero(np.isnan(t) & keep))):
        notes.append(f"Kept {count(untimed, 'row')} with no time.")
    if t is not None and len(back := steps_back(t, source)):
        notes.append(
            f"Time steps back {count(len(back), 'time')} (first: {_place(places, int(back.min()))}). "
            "Rows are taken in the order given, which should be that of time."
        )
    if not keep.any():
        raise StreamdetError(f"No row is left to use. {' '.join(notes)}")
    if not keep.all():
        X, y, t, source = X[keep], _kept(y, keep), _kept(t, keep), _kept(source, keep)
    check_spellings(sources, notes)
    names = () if source is None else tuple(sources)
    said = (describe(first.choices), *dict.fromkeys(notes))
    return Table(X, y, t, source, names, first.features, first.choices, said)


def _blocks(
    path: FileName,
    choices: DataChoices,
    features: Sequence[str] | None,
    timezone: str | None,
    sources: dict[str, int],
    notes: list[str],
    progress: Progress | None,
    *,
    labelled: bool,
) -> Iterator[tuple[Table, Cells, int | None]]:
    """Each block of a file: its table without labels, its cells, and the column of its labels."""
    numbers = Numbers(choices.decimal)
    times = None if timezone is None else Times(choices, timezone, notes)
    roles = None
    for cells in read_cells(path, choices, notes, progress):
        roles = roles or assign(cells, choices, features, notes, labelled=labelled)
        names = tuple(features or (cells.names[i] for i in roles.features))
        t = text = source = None
        if roles.time is not None:
            if roles.clock is not None:
                cells = _with_clock(cells, roles.time, roles.clock)
            if times is None:
                text = _time_text(cells, roles.time)
            else:
                t = times.read(cells, roles.time)
        if roles.source is not None:
            values, codes = distinct(cells.column(roles.source).cast(pl.String))
            written = as_written(pl.Series(values)) if cells.unit == "line" else values
            source = np.array([sources.setdefault(name, len(sources)) for name in written], np.intp)[codes]
        X = numbers.read(cells, roles.features)
        resolved = _resolved(choices, cells, roles, names)
        yield Table(X, None, t, source, tuple(sources), names, resolved, (), text), cells, roles.label


def _with_clock(cells: Cells, date: int, clock: int) -> Cells:
    joined = (cells.text(date) + " " + cells.text(clock)).alias(cells.column(date).name)
    return replace(cells, frame=cells.frame.with_columns(joined))


def _time_text(cells: Cells, column: int) -> pl.Series:
    text = cells.text(column)
    wordy = ~text.str.contains("[0-9]")
    if wordy.any() and (bad := wordy & ~is_missing(text)).any():  # Such as a row of totals.
        raise cells.error(column, bad, "is not a time. Remove the row if it is not a sample.")
    return text


def _resolved(choices: DataChoices, cells: Cells, roles: Roles, features: tuple[str, ...]) -> DataChoices:
    label, time, source = (
        None if i is None else cells.names[i] for i in (roles.label, roles.time, roles.source)
    )
    return structs.replace(
        DataChoices(label, choices.no_label, choices.target, time, source, features, choices.ignore),
        columns=None if cells.named else len(cells.names),
        # These say what a cell means, so a later file read without them could be misread in silence.
        decimal=choices.decimal,
        date_order=choices.date_order,
        time_unit=choices.time_unit,
    )


def _with_roles(choices: DataChoices, first: DataChoices) -> DataChoices:
    return structs.replace(
        choices, label=first.label, time=first.time, source_column=first.source_column, columns=first.columns
    )


def _joined(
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


def _kept(values: NDArray[Scalar] | None, keep: NDArray[np.bool_]) -> NDArray[Scalar] | None:
    return None if values is None else values[keep]
