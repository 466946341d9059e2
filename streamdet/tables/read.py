"""Files as arrays of samples. No row is dropped and no column is chosen without a note that says so."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, compress, groupby
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.calibration.classes import Classes
from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.overrides import with_data
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.settings import DataChoices, Settings, changed
from streamdet.stream.hold import Hold
from streamdet.tables.cells import Cells, Refuse, as_written, count, is_missing
from streamdet.tables.feed import Feed
from streamdet.tables.formats import FileName, Progress, read_cells
from streamdet.tables.labels import distinct, meanings, named_classes
from streamdet.tables.long import LongForm, Widener, find_long_form, refuse_pooling
from streamdet.tables.numbers import Numbers
from streamdet.tables.remarks import (
    check_leaks,
    check_spellings,
    check_switches,
    counters,
    describe,
    steps_back,
)
from streamdet.tables.roles import Roles, assign
from streamdet.tables.times import Times
from streamdet.tables.zones import Zones
from streamdet.text import fold, parse_duration, quoted

ONE_FILE = ("encoding", "delimiter", "skip_rows", "header", "sheet")  # The choices that are not saved.
_TELLING_ROWS = 1000  # So many show how a table writes its times.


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
    lines: NDArray[np.int64]  # Each row's line in its own file, from 1.
    time_text: pl.Series | None = None  # The times as written, if they were asked for.
    classes: Classes | None = None  # With `choices.normal`.

    @cached_property
    def source(self) -> NDArray[np.object_] | None:
        """Each row's source, by name."""
        return None if self.source_codes is None else np.array(self.source_names, object)[self.source_codes]

    @property
    def kind(self) -> NDArray[np.object_] | None:
        """Each row's label by name, if `normal` was given."""
        return self.classes.names(self.choices.normal or "") if self.classes else None

    def rows(self) -> Rows:
        return replace(
            Rows.of(self.X, self.y, self.t, self.source_codes, self.source_names),
            line=self.lines,
            classes=self.classes,
        )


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
        if isinstance(value, str) and name != "target":
            value = value.split(",")
        return tuple(
            str(item).strip()
            for item in (value if np.iterable(value) and not isinstance(value, str) else [value])
        )
    if name == "hold" and isinstance(value, str):
        return parse_duration(value)
    return (
        str(value)
        if name in ("label", "time", "value_column", "normal") and isinstance(value, int | float)
        else value
    )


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
    reader = _Reader(
        choices,
        features,
        Zones(timezone),
        notes,
        labelled=False,
        stream=True,
        time_text=time_text,
        timed=timed,
        spare=spare,
    )
    for table, _, _ in reader.blocks(read_cells(path, choices, notes, progress), {}):
        yield replace(table, notes=tuple(notes))
        notes.clear()
    if notes:  # About a last line that gave no row.
        per_row = {name: getattr(table, name) for name in ("X", "t", "source_codes", "lines", "time_text")}
        emptied = {name: rows[:0] for name, rows in per_row.items() if rows is not None}
        yield replace(table, **emptied, notes=tuple(notes))


def read_feed(
    feed: Feed, choices: DataChoices, features: Sequence[str], timezone: str, spare: Collection[str] = ()
) -> Iterator[Table]:
    """As `read_chunks`, but each row as soon as it has come. Notes and bad lines go to the feed."""
    reader = _Reader(
        choices,
        features,
        Zones(timezone),
        feed.notes,
        labelled=False,
        stream=True,
        spare=spare,
        refuse=feed.refuse,
    )
    sources: dict[str, int] = {}
    for _, blocks in groupby(feed.cells(choices, features), lambda cells: cells.names):
        for table, _, _ in reader.blocks(blocks, sources):
            yield table


def read_labelled(
    paths: Sequence[FileName],
    choices: DataChoices,
    timezone: str,
    features: Sequence[str] | None = None,
    progress: Progress | None = None,
    spare: Collection[str] = (),
) -> Table:
    """Several files as one table, less the rows with an unknown label or a missing value.

    The first file settles the features, unless they are given; the others are matched to it by name.
    A file or a row may lack the `spare` ones.
    """
    notes: list[str] = []
    sources: dict[str, int] = {}
    tables: list[Table] = []
    holds: dict[int, Hold] = {}
    labels, places = [], []
    zones, doubt, usual = Zones(timezone), None, choices.usual_decimal
    for path in paths:
        roles = _with_roles(choices, tables[0].choices) if tables else choices
        wanted = tables[0].features if tables else features
        roles = structs.replace(roles, usual_decimal=usual)
        reader = _Reader(roles, wanted, zones, notes, labelled=not choices.no_label, holds=holds, spare=spare)
        for table, cells, label in reader.blocks(read_cells(path, roles, notes, progress), sources):
            tables.append(table)
            places.append(replace(cells, frame=pl.DataFrame(), own_lines={}))
            if label is not None:
                labels.append(cells.column(label).cast(pl.String))
        if mark := reader.numbers.mark:
            usual, doubt = "," if mark == "," else None, doubt or reader.numbers.doubt
        if (
            doubt and usual
        ):  # An earlier file had only numbers such as 1.650, and this one has decimal commas.
            raise doubt
    first = tables[0]
    X = np.concatenate([table.X for table in tables])
    t = _joined([table.t for table in tables], places, "time", notes)
    source = _joined([table.source_codes for table in tables], places, "source", notes)
    lines = np.concatenate([table.lines for table in tables])
    tables.clear()
    resolved = structs.replace(first.choices, usual_decimal=usual)
    guessed = features is None and not choices.features
    if guessed and (counting := counters(X, t, source)).any() and not counting.all():
        notes.append(
            f"Not features: {quoted(compress(first.features, counting))}, which only ever went one way, as a "
            "counter does. To keep such a column, name it in --features."
        )
        X = np.ascontiguousarray(X[:, ~counting])
        resolved = structs.replace(resolved, features=tuple(compress(first.features, ~counting)))

    def leave_out(rows: NDArray[np.bool_], why: str, advice: str = "") -> None:
        if (rows := rows & keep).any():
            first_place = _place(places, int(rows.argmax()))
            notes.append(
                f"Left out {count(int(rows.sum()), 'row')} with {why} (first: {first_place}).{advice}"
            )
            keep[rows] = False

    keep, y, classes = np.ones(len(X), bool), None, None
    if labels:
        column, where = pl.concat(labels), f'{places[0].file}, column "{resolved.label}"'
        if guessed:
            check_switches(X, resolved, column, choices, where, notes)
        # A target belongs to its column: it does not carry over to a plain `label` column in its place.
        same = choices.label is None or fold(choices.label) == fold(resolved.label or "")
        asked = choices if same else structs.replace(choices, target=None)
        if choices.normal is None:
            meaning, found = meanings(column, asked, where, notes, must_occur=not features)
            resolved = structs.replace(resolved, target=found.target, other_labels=found.other_labels)
            y, known = meaning > 0, meaning >= 0
        else:
            classes, known = named_classes(column, choices, where, notes, must_occur=not features)
            y = classes.codes > 0
        leave_out(~known, "no label")
    if not (finite := reader.sound(X, resolved.features)).all():
        gaps = quoted(compress(resolved.features, finite.sum(axis=0) < len(X)))
        advice = _gap_advice(finite, resolved.features, choices)
        leave_out(np.asarray(~finite.all(axis=1)), f"a missing or infinite value in {gaps}", advice)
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
        X, y, t, source, lines = X[keep], _kept(y, keep), _kept(t, keep), _kept(source, keep), lines[keep]
        classes = classes and classes[keep]
    if guessed and y is not None:
        check_leaks(X, y, resolved.features, notes)
    check_spellings(sources, notes)
    names = () if source is None else tuple(sources)
    said = (describe(resolved), *dict.fromkeys(notes))
    return Table(X, y, t, source, names, resolved.features, resolved, said, lines, None, classes)


@dataclass
class _Reader:
    """Reads one file."""

    choices: DataChoices
    features: Sequence[str] | None
    zones: Zones
    notes: list[str]
    labelled: bool
    stream: bool = False  # Whether the caller keeps only one block.
    time_text: bool = False
    timed: bool = False
    spare: Collection[str] = ()
    holds: dict[int, Hold] = field(default_factory=dict)  # By source. They go on from one file to the next.
    refuse: Refuse | None = (
        None  # For a feed, whose blocks may be tiny or empty, and which outlasts bad lines.
    )

    @cached_property
    def times(self) -> Times:
        return Times(self.choices, self.zones, self.notes)

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.choices.decimal, self.choices.usual_decimal, self.notes)

    def blocks(
        self, blocks: Iterator[Cells], sources: dict[str, int]
    ) -> Iterator[tuple[Table, Cells, int | None]]:
        """Each block: its table without labels, its cells, and the column of its labels."""
        choices, features, notes = self.choices, self.features, self.notes
        blocks = chain([first := next(blocks)], blocks)
        if form := find_long_form(first, choices, self._present(first), labelled=self.labelled):
            widener = Widener(form, first, choices, self.times, notes, self.spare)
            blocks = widener.blocks(
                blocks, features or choices.features, stream=self.stream, refuse=self.refuse
            )
            # What is ignored may be a column, which is gone by now, or a tag.
            choices = structs.replace(
                choices, ignore=tuple(n for n in choices.ignore if first.find(n) is None)
            )
            if form.label is not None:
                choices = structs.replace(choices, label=first.names[form.label])
        roles, seen = None, first.frame
        for cells in filter(len, blocks):
            opening = roles is None
            if roles is None:
                present = self._present(cells)
                roles = assign(cells, choices, present, notes, labelled=self.labelled)
                if not (form or features or choices.features):
                    refuse_pooling(cells, roles, choices)
            elif self.refuse and not form and len(seen) < _TELLING_ROWS:
                before, seen = len(seen), pl.concat([seen, cells.frame])
                if len(seen).bit_length() > before.bit_length():
                    roles = self._reconsidered(roles, replace(cells, frame=seen), cells.place(0))
            names = tuple(features or (cells.names[i] for i in roles.features))
            cells, X, t, text, source = cells.sifted(partial(self._values, roles, sources), self.refuse)
            if present is not None and len(present) < len(names):
                read, X = X, np.full((len(X), len(names)), np.nan)
                X[:, np.isin(names, present)] = read
            if choices.hold:
                self._hold(cells.file, X, t, source, choices.hold)
            elif (
                opening
                and self.stream
                and not self.refuse
                and (advice := _gap_advice(self.sound(X, names), names, choices))
            ):
                notes.append(f"{cells.file}: most rows lack a value.{advice}")
            resolved = _resolved(self.choices, cells, roles, names, first, form)
            table = Table(X, None, t, source, tuple(sources), names, resolved, (), cells.line_numbers(), text)
            yield table, cells, roles.label
        if roles is None and not self.refuse:
            raise StreamdetError(f"{first.file} has no reading of the features with a time and a tag.")

    def _values(
        self, roles: Roles, sources: dict[str, int], cells: Cells
    ) -> tuple[Cells, Floats, Floats | None, pl.Series | None, NDArray[np.intp] | None]:
        t, text, source = cells.t, None, None
        X = self.numbers.read(cells, roles.features)  # First, because times may be read only once.
        if roles.source is not None:
            values, codes = distinct(cells.column(roles.source).cast(pl.String))
            written = values if cells.typed else as_written(pl.Series(values, dtype=pl.String))
            source = np.array([sources.setdefault(n, len(sources)) for n in written], np.intp)[codes]
        if roles.when is not None:
            cells = roles.when.joined(cells)
            if self.time_text:
                text = _time_text(cells, roles.when.columns[0])
            if t is None and (self.choices.hold or self.timed or not self.time_text):
                t = self.times.read(cells, roles.when.columns[0], source)
        return cells, X, t, text, source

    def _reconsidered(self, roles: Roles, seen: Cells, place: str) -> Roles:
        """A feed's first rows may be too few to show which columns make up the time."""
        when = assign(seen, self.choices, self._present(seen), [], labelled=False).when
        if when is None or when == roles.when:
            return roles
        self.notes.append(
            f"{place}: from here the time is read from {quoted(seen.names[i] for i in when.columns)}, in a way "
            "that the first rows did not show. Their times may be wrong. Give --time and --time-format."
        )
        return replace(roles, when=when)

    def sound(self, X: Floats, features: Sequence[str]) -> NDArray[np.bool_]:
        """Which values are there, or need not be."""
        finite = np.isfinite(X)
        finite[:, [name in self.spare for name in features]] = True
        return finite

    def _present(self, cells: Cells) -> Sequence[str] | None:
        """The features, less the spare ones that it lacks."""
        if not (self.features and cells.named):
            return self.features
        present = [name for name in self.features if name not in self.spare or cells.find(name) is not None]
        return present or self.features

    def _hold(
        self, file: str, X: Floats, t: Floats | None, source: NDArray[np.intp] | None, seconds: float
    ) -> None:
        if t is not None:
            for code, rows in indexes_by(np.zeros(len(X), np.intp) if source is None else source):
                X[rows] = self.holds.setdefault(code, Hold(X.shape[1], seconds)).fill(X[rows], t[rows])
        elif np.isnan(X).any() and self.features is None:
            raise StreamdetError(f"--hold needs each row's time, and {file} has none. Name it with --time.")


def _gap_advice(finite: NDArray[np.bool_], features: Sequence[str], choices: DataChoices) -> str:
    """What to try when most rows lack a value."""
    filled = finite.sum(axis=0)
    if 2 * finite.all(axis=1).sum() > len(finite) or np.count_nonzero(filled) < 2:
        return ""
    if (rare := 10 * filled < filled.max()).any():
        return f" Few rows have {quoted(compress(features, rare))}: --ignore it, or if it reports slowly, give --hold."
    if choices.hold:
        return " A longer --hold would keep more."
    return " If the sensors report on different rows, give --hold with how long a reading stays good, such as 5m."


def _time_text(cells: Cells, column: int) -> pl.Series:
    text = cells.text(column)
    wordy = ~text.str.contains("[0-9]")
    if wordy.any() and (bad := wordy & ~is_missing(text)).any():  # Such as a row of totals.
        raise cells.error(column, bad, "is not a time. Remove the row if it is not a sample.")
    return text


def _resolved(
    choices: DataChoices,
    cells: Cells,
    roles: Roles,
    features: tuple[str, ...],
    raw: Cells,
    form: LongForm | None,
) -> DataChoices:
    """What says what a cell means is kept, since a later file read without it could be misread in silence."""
    label, time, source = (
        None if i is None else cells.names[i]
        for i in (roles.label, roles.when.columns[0] if roles.when else None, roles.source)
    )
    return structs.replace(
        choices,
        label=label,
        time=time,
        source_column=source,
        features=features,
        columns=None if raw.named else len(raw.names),
        tag_column=tuple(raw.names[i] for i in form.tags) if form else (),
        value_column=raw.names[form.value] if form else None,
        **dict.fromkeys(ONE_FILE),
    )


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


def _kept[Scalar: np.generic](
    values: NDArray[Scalar] | None, keep: NDArray[np.bool_]
) -> NDArray[Scalar] | None:
    return None if values is None else values[keep]
