"""One file's blocks of cells as blocks of samples. The first block settles what each column is for."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, compress

import numpy as np
import polars as pl
from msgspec import structs
from numpy.typing import NDArray

from streamdet.calibration.classes import Classes
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.settings import DataChoices
from streamdet.stream.hold import Hold
from streamdet.tables.cells import Cells, Refuse, as_written, distinct, is_missing
from streamdet.tables.long import LongForm, find_long_form, refuse_pooling
from streamdet.tables.numbers import Numbers
from streamdet.tables.roles import Roles, assign
from streamdet.tables.times import Times
from streamdet.tables.widening import Widener
from streamdet.tables.zones import Zones
from streamdet.text import quoted

ONE_FILE = ("encoding", "delimiter", "skip_rows", "header", "sheet")  # The choices that are not saved.
_TELLING_ROWS = 1000  # Enough rows to show how a table writes its times.


@dataclass(frozen=True)
class Table:
    X: NDArray[np.float64]  # Shape (n, d), in C order.
    y: Mask | None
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

    def only(self, rows: Mask | slice) -> Table:
        """Those rows alone."""
        names = "X", "y", "t", "source_codes", "lines", "time_text", "classes"
        by_row = {name: getattr(self, name) for name in names}
        return replace(self, **{name: own[rows] for name, own in by_row.items() if own is not None})

    def rows(self) -> Rows:
        return replace(
            Rows.of(self.X, self.y, self.t, self.source_codes, self.source_names),
            line=self.lines,
            classes=self.classes,
        )


@dataclass
class Reader:
    """Reads one file."""

    choices: DataChoices
    features: Sequence[str] | None
    zones: Zones
    notes: list[str]
    labelled: bool = False
    stream: bool = False  # Whether the caller keeps only one block.
    time_text: bool = False
    timed: bool = False  # Read the times even if `time_text` is asked for.
    spare: Collection[str] = ()  # Features that the file or a row may lack.
    holds: dict[int, Hold] = field(default_factory=dict)  # By source. They go on from one file to the next.
    refuse: Refuse | None = None  # Only for a feed, which goes on after a bad line.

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
            wanted = features or choices.features
            blocks = widener.blocks(blocks, wanted, stream=self.stream, refuse=self.refuse)
            choices = _once_widened(choices, first, form)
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
                if len(seen).bit_length() > before.bit_length():  # Each time that the rows double.
                    roles = self._reconsidered(roles, replace(cells, frame=seen), cells.place(0))
            names = tuple(features or (cells.names[i] for i in roles.features))
            cells, X, t, text, source = cells.sifted(partial(self._values, roles, sources), self.refuse)
            if present is not None and len(present) < len(names):
                read, X = X, np.full((len(X), len(names)), np.nan)
                X[:, np.isin(names, present)] = read
            if choices.hold:
                self._hold(cells.file, X, t, source, choices.hold)
            elif opening and self.stream and not self.refuse:
                advice = gap_advice(is_sound(X, names, self.spare), names, choices)
                notes += [f"{cells.file}: most rows lack a value.{advice}"] if advice else []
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

    def _present(self, cells: Cells) -> Sequence[str] | None:
        """The features, without the spare ones that the file lacks."""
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


def is_sound(X: Floats, features: Sequence[str], spare: Collection[str]) -> Mask:
    """Which values are finite, or belong to a feature that may be missing."""
    finite = np.isfinite(X)
    finite[:, [name in spare for name in features]] = True
    return finite


def gap_advice(finite: Mask, features: Sequence[str], choices: DataChoices) -> str:
    """What to try when most rows lack a value."""
    filled = finite.sum(axis=0)
    if 2 * finite.all(axis=1).sum() > len(finite) or np.count_nonzero(filled) < 2:
        return ""
    if (rare := 10 * filled < filled.max()).any():
        return f" Few rows have {quoted(compress(features, rare))}: --ignore it, or if it reports slowly, give --hold."
    if choices.hold:
        return " A longer --hold would keep more."
    return " If the sensors report on different rows, give --hold with how long a reading stays good, such as 5m."


def _once_widened(choices: DataChoices, first: Cells, form: LongForm) -> DataChoices:
    """A name in `ignore` is a column, which widening removes, or a tag, which is still to be ignored."""
    return structs.replace(
        choices,
        ignore=tuple(name for name in choices.ignore if first.find(name) is None),
        label=choices.label if form.label is None else first.names[form.label],
    )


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
    """The choices to save. They include all that affects a cell's meaning, so that later files are read alike."""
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
