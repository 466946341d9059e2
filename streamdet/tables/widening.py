"""A table in long form, turned into one with a row for each sample and a column for each tag.

A sample is the readings of one source at one time. A file in time order is turned a block at a time. Any
other, such as one tag after another, is first sorted on disk.
"""

import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.limits import MAX_FEATURES
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, Refuse, as_written, distinct, spans
from streamdet.tables.labels import is_target
from streamdet.tables.long import LongForm
from streamdet.tables.sorting import ByTime
from streamdet.tables.times import Times
from streamdet.text import fold, quoted

_WAIT_S = 5.0  # On a feed, for the rest of a sample's readings.


class Widener:
    """Turns one file's blocks."""

    def __init__(
        self,
        form: LongForm,
        first: Cells,
        choices: DataChoices,
        times: Times,
        notes: list[str],
        spare: Collection[str],
    ) -> None:
        self._form, self._first, self._choices, self._times, self._notes = form, first, choices, times, notes
        self._series, self._spare = times.zones.tags, spare
        self._said: set[str] = set()

    def blocks(
        self, blocks: Iterator[Cells], wanted: Sequence[str], *, stream: bool, refuse: Refuse | None = None
    ) -> Iterator[Cells]:
        """Samples in time order, with a column for each of the `wanted` tags, or else for every tag.

        A feed, which has a `refuse`, cannot be sorted.
        """
        form, names = self._form, self._first.names
        used = (*form.tags, form.value, *form.when.columns, form.source, form.label)
        unused = quoted(name for i, name in enumerate(names) if i not in used and not name.startswith("("))
        self._notes.append(
            f'{self._first.file} is in long form: made a column of "{names[form.value]}" for each '
            f"{quoted(names[i] for i in form.tags)}." + (f" Not used: {unused}." if unused else "")
        )
        readings = (cells.sifted(self._readings, refuse) for cells in blocks)
        if refuse:
            yield from self._streamed(readings, wanted, live=True)
            return
        head = list(islice(readings, 2))
        if stream and len(head) == 2 and _in_time_order(head[0], len(wanted)):
            yield from self._streamed(chain(head, readings), wanted)
            return
        with tempfile.TemporaryFile() as scratch:
            by_time, found = ByTime(scratch), dict[str, None]()
            for rows in chain(head, readings):
                by_time.add(rows)
                found |= dict.fromkeys(rows["tag"].unique(maintain_order=True))
            tags = self._chosen(list(found), wanted)
            ignored = set() if wanted else set(map(fold, self._choices.ignore))
            columns = {tag: i for i, tag in enumerate(tags) if fold(tag) not in ignored}
            for rows in by_time.spans():
                yield from self._samples(rows, tags, columns)

    def _chosen(self, tags: list[str], wanted: Sequence[str]) -> list[str]:
        if wanted:
            asked = {fold(name) for name in (*wanted, self._choices.label or "label")}
            found = set(map(fold, tags))
            if absent := [name for name in wanted if fold(name) not in found and name not in self._spare]:
                raise StreamdetError(
                    f"{self._first.file} has no tag {quoted(absent)}, only {quoted(tags, 30)}."
                )
            tags = [tag for tag in tags if fold(tag) in asked]
        if len(tags) > MAX_FEATURES:
            raise StreamdetError(f"{self._first.file} has {len(tags):,} tags. Choose some with --features.")
        return tags

    def _streamed(
        self, blocks: Iterable[pl.DataFrame], tags: Sequence[str], live: bool = False
    ) -> Iterator[Cells]:
        places = {fold(tag): i for i, tag in enumerate(tags)}
        waiting = None
        for block in blocks:
            rows = block.with_columns(came=(now := time.monotonic()))
            rows = rows if waiting is None else pl.concat([waiting, rows])
            if not _in_time_order(rows, 1):
                self._say("Time steps back in {}, so a sample there may be split in two.", block["line"])
            found = {tag: places.get(fold(tag)) for tag in rows["tag"].unique()}
            found |= {tag: i for i, tag in enumerate(tags)}
            columns = {tag: i for tag, i in found.items() if i is not None}
            # A source's newest sample may go on in the next block, unless the source has fallen silent.
            goes_on = pl.col("source").is_in(block["source"].unique().implode())
            if live:
                column = pl.col("tag").replace_strict(columns, default=None, return_dtype=pl.Int32)
                lacks = column.drop_nulls().n_unique() < len(tags)
                goes_on = (lacks & (pl.col("came").max() > now - _WAIT_S)).over("source", "t")
            is_open = goes_on & (pl.col("t") == pl.col("t").last().over("source"))
            waiting = rows.filter(is_open)
            yield from self._samples(rows.filter(~is_open), tags, columns)
        if waiting is not None:
            yield from self._samples(waiting, tags, columns)

    def _readings(self, cells: Cells) -> pl.DataFrame:
        """A block's readings under fixed column names, with their times read."""
        form, blank = self._form, pl.repeat("", len(cells), eager=True)
        cells = form.when.joined(cells)

        def joined(columns: Sequence[int | None]) -> pl.Series:
            texts = [cells.text(i).fill_null("") for i in columns if i is not None]
            values, codes = distinct(pl.select(pl.concat_str(texts or blank, separator=".")).to_series())
            return as_written(pl.Series(values, dtype=pl.String)).gather(codes)

        tag, source = joined(form.tags), joined([form.source])
        keys, codes = distinct(source + "\n" + tag)
        series = np.array([self._series.setdefault(key, len(self._series)) for key in keys], np.intp)[codes]
        frame = pl.DataFrame(
            {
                "t": self._times.read(cells, form.when.columns[0], series),
                "time": cells.text(form.when.columns[0]),
                "source": source,
                "label": blank if form.label is None else cells.text(form.label).fill_null(""),
                "tag": tag,
                "value": cells.column(form.value),
                "other": joined(form.others),
                "line": cells.line_numbers(),
            }
        )
        placed = frame["t"].is_not_nan() & (tag != "")
        self._say("Left out readings with no time or no tag (first: {}).", frame["line"].filter(~placed))
        return frame.filter(placed)

    def _samples(self, rows: pl.DataFrame, tags: Sequence[str], columns: dict[str, int]) -> Iterator[Cells]:
        """Readings as samples. `columns` gives each tag that is wanted its place among `tags`."""
        if not len(rows := rows.filter(pl.col("tag").is_in(list(columns)))):
            return
        form, first = self._form, self._first
        column = pl.col("tag").replace_strict(columns, return_dtype=pl.Int32)
        rows = rows.with_columns(column=column).sort("t", "source", "column", maintain_order=True)
        opens = rows.select(_changes("t") | _changes("source")).to_series()
        rows = rows.with_columns(sample=opens.cum_sum().cast(pl.Int64) - 1)
        self._check_repeats(rows)
        starts = np.append(opens.arg_true().to_numpy().astype(np.intp), len(rows))
        roles = {"time": form.when.columns[0], "source": form.source, "label": form.label}
        carried = {role: i for role, i in roles.items() if i is not None}
        names = (*(first.names[i] for i in carried.values()), *tags)
        for span in spans(len(starts) - 1, len(names)):
            part = rows[int(starts[span.start]) : int(starts[span.stop])]
            sample = part["sample"].to_numpy() - span.start
            heads = part[starts[span.start : span.stop] - starts[span.start]]
            if form.label is not None:
                heads = heads.with_columns(label=self._labels(part))
            picks = np.full((len(tags), len(span)), -1)
            np.maximum.at(picks, (part["column"].to_numpy(), sample), np.arange(len(part)))
            values = part["value"].extend_constant(None, 1)  # At -1, for a tag that a sample lacks.
            wide = [*heads.select(list(carried)), *(values.gather(pick) for pick in picks)]
            frame = pl.DataFrame({str(i): series for i, series in enumerate(wide)})
            lines = part["line"].to_numpy()
            own = dict(enumerate(lines[picks], len(carried)))
            cells = replace(first, names=names, named=True, frame=frame, lines=heads["line"].to_list())
            yield replace(cells, t=heads["t"].to_numpy(), own_lines=own)

    def _labels(self, rows: pl.DataFrame) -> pl.Series:
        """A sample is a target if any of its readings is marked as one."""
        labels, codes = distinct(rows["label"])
        weights = np.array([bool(label) + is_target(label, self._choices) for label in labels])[codes]
        heaviest = pl.col("label").get(pl.col("weight").arg_max())
        return (
            rows.with_columns(weight=weights).group_by("sample", maintain_order=True).agg(heaviest)["label"]
        )

    def _check_repeats(self, rows: pl.DataFrame) -> None:
        again = ~_changes("sample") & ~_changes("column")
        if len(apart := rows.filter(again & _changes("other"))):
            raise StreamdetError(
                f'{self._place(apart["line"])}: "{apart["tag"][0]}" has two readings at this time, which differ in '
                f"{quoted(self._first.names[i] for i in self._form.others)}. Give the column that tells them apart "
                "as --source-column or as a second --tag-column, or --ignore it."
            )
        self._say("Took the last of a tag's readings at one time (first: {}).", rows.filter(again)["line"])

    def _place(self, lines: pl.Series) -> str:
        return f"{self._first.file}, {self._first.unit} {lines[0]}"

    def _say(self, note: str, lines: pl.Series) -> None:
        """Add the note if there are any such lines, but only once for each file."""
        if len(lines) and note not in self._said:
            self._said.add(note)
            self._notes.append(note.format(self._place(lines)))


def _changes(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift())


def _in_time_order(rows: pl.DataFrame, tags: int) -> bool:
    """Whether each source's rows are. A run of one tag, where there should be more, does not show it."""
    steps_back = rows.select((pl.col("t").diff().over("source") < 0).any()).item()
    return not steps_back and rows["tag"].n_unique() >= min(tags, 2)
