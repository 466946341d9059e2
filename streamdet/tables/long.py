"""A table in long form, one reading a row, as a table with one sample a row and a column for each tag.

A sample is the readings of one source at one time. A file in time order is turned a block at a time. Any
other, such as one tag after another, is first sorted on disk.
"""

import re
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import polars as pl
from msgspec import structs

from streamdet.errors import StreamdetError
from streamdet.model.limits import MAX_FEATURES
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, Refuse, as_written, spans, words
from streamdet.tables.kinds import Kind, kind_of, values_of
from streamdet.tables.labels import distinct, is_target
from streamdet.tables.roles import Roles, assign
from streamdet.tables.sorting import ByTime
from streamdet.tables.times import Times
from streamdet.tables.when import When
from streamdet.text import fold, quoted

_TAG_NAME = re.compile(
    r"(tag|field|var(iable)?|metric|measure|param(eter)?|channel|signal|sensor|(data ?)?point|item|topic|key|entity"
    r"|series|feature|attribute|quantity) ?(name|id|path|index|no|nr|number|code)?|name"
)
_VALUE_NAME = re.compile(rf"(({_TAG_NAME.pattern}) ?)?(value|val|reading|measurement)")
_ASIDE = re.compile(
    r"quality|valid|status|flag|code|\b(id|min|max|avg|count)\b"
)  # About a reading, and not one.
_PROBE_ROWS = 2000
_WAIT_S = 5.0  # On a feed, for the rest of a sample's readings.
_MOST_BESIDE = 4  # Columns of numbers in a long table: the reading, its tag, and marks of its quality.


@dataclass(frozen=True)
class LongForm:
    """Indices of one file's columns."""

    tags: list[int]  # Joined with dots, they name a feature.
    value: int
    when: When
    source: int | None
    label: int | None
    others: list[int]  # Text that might tell two readings of one tag at one time apart.


def find_long_form(
    cells: Cells, choices: DataChoices, features: Sequence[str] | None, *, labelled: bool
) -> LongForm | None:
    """How a file's first block is in long form, if it is. One that has the features as its columns is not."""
    wanted = features or choices.features
    if wanted and all(cells.find(name) is not None for name in wanted):
        return None
    spoken_for = (choices.label or "label", choices.time, choices.source_column or "source", *choices.ignore)
    folded = {fold(name) for name in spoken_for if name}
    free = [i for i, name in enumerate(cells.names) if fold(name) not in folded]

    def columns(given: Sequence[str], flag: str, usual: re.Pattern[str]) -> list[int]:
        if given and (features is None or all(cells.find(name) is not None for name in given)):
            return [cells.require(name, f"for {flag}") for name in given]
        return [i for i in free if usual.fullmatch(words(cells.names[i]))]

    tags = columns(choices.tag_column, "--tag-column", _TAG_NAME)
    values = columns([choices.value_column] if choices.value_column else [], "--value-column", _VALUE_NAME)
    values = sorted((i for i in values if i not in tags), key=lambda i: kind_of(cells, i) is not Kind.NUMBERS)
    if not (tags and values):
        if features is None and (choices.tag_column or choices.value_column):
            raise StreamdetError(f"{cells.file}: give both --tag-column and --value-column.")
        return None
    if not choices.tag_column:
        tags = [max(tags, key=lambda i: (cells.column(i).n_unique(), kind_of(cells, i) is Kind.TEXT))]

    beside = structs.replace(choices, features=(), ignore=(*choices.ignore, *(cells.names[i] for i in tags)))
    roles = assign(cells, beside, [cells.names[values[0]]], [], labelled=False, timed=True)
    taken = [*tags, values[0], roles.source, *(roles.when.columns if roles.when else ())]
    rest = {i: kind_of(cells, i) for i in free if i not in taken}
    label = cells.find(choices.label or "label") if labelled else None
    if labelled and label is None and choices.label is None:
        label = max((i for i in rest if i > values[0] and rest[i] in (Kind.NUMBERS, Kind.TEXT)), default=None)
    more = [
        i for i in rest if i != label and rest[i] is Kind.NUMBERS and not _ASIDE.search(words(cells.names[i]))
    ]
    if more and not (wanted or choices.tag_column or choices.value_column or "_value" in cells.names):
        return None  # Each row has several readings.
    if roles.when is None:
        raise StreamdetError(
            f'{cells.file} has a row for each reading of a "{cells.names[tags[0]]}", and no time to join them '
            f'by. Give --time, or --ignore "{cells.names[tags[0]]}" if all its readings are one feature.'
        )
    others = [i for i in rest if i != label and rest[i] is Kind.TEXT]
    return LongForm(tags, values[0], roles.when, roles.source, label, others)


def refuse_pooling(cells: Cells, roles: Roles, choices: DataChoices) -> None:
    """A lone reading is several features, or several sources, if a column of names or codes sorts it.

    Such a column tells apart the rows of one time, or it is text and the reading's level depends on it.
    """
    timing = roles.when.columns if roles.when else ()
    free = [i for i, name in enumerate(cells.names) if fold(name) not in map(fold, choices.ignore)]
    free = [i for i in free if i not in (*timing, roles.label, roles.source)]
    head = replace(cells, frame=cells.frame.head(_PROBE_ROWS))
    named = [i for i in roles.features if _VALUE_NAME.fullmatch(words(cells.names[i]))]
    if not named and len(roles.features) > _MOST_BESIDE:
        return
    readings = named or [i for i in roles.features if not _holds_codes(head.text(i))]
    readings = readings or [max(roles.features, key=lambda i: head.column(i).n_unique())]
    if len(readings) > 1:
        return
    kinds = {i: kind_of(cells, i) for i in free if i != readings[0]}
    if not (timing := timing or tuple(i for i in kinds if kinds[i] in (Kind.ELAPSED, Kind.CLOCKS))):
        return
    moments = head.frame[:, [i for i in (*timing, roles.source) if i is not None]]
    for i in sorted(kinds, key=lambda i: kinds[i] is not Kind.TEXT):
        if i in timing or (
            roles.label is not None and _same_groups(cells.column(i), cells.column(roles.label))
        ):
            continue
        worded = kinds[i] in (Kind.TEXT, Kind.MIXED)
        if (worded or _holds_codes(head.text(i))) and _tells_apart(head.column(i), moments):
            found = "has a row at one time"
        elif worded and _sets_level(cells, i, readings[0]):
            found = "is at a different level"
        else:
            continue
        name, value = cells.names[i], cells.names[readings[0]]
        raise StreamdetError(
            f'{cells.file}: "{value}" {found} for each "{name}". If those are different '
            f'readings, give --tag-column "{name}" --value-column "{value}". If they are different '
            f'machines, give --source-column "{name}". To pool them, give --ignore "{name}".'
        )


def _holds_codes(text: pl.Series) -> bool:
    """Whole numbers that come again and again, as a tag's index or a mark of quality does."""
    return bool(text.str.contains(r"^(-?\d*|(?i:true|false))$").all()) and 4 * text.n_unique() <= len(text)


def _tells_apart(names: pl.Series, moments: pl.DataFrame) -> bool:
    """Whether most times have several rows, and each of those rows has its own name, of a few that recur."""
    times, pairs = moments.n_unique(), moments.with_columns(name=names).n_unique()
    return 3 * times <= 2 * pairs and pairs >= 0.99 * len(names) and names.n_unique() <= 2 * pairs / times


def _sets_level(cells: Cells, names: int, reading: int) -> bool:
    rows = pl.int_range(0, len(cells), 1 + len(cells) // _PROBE_ROWS, eager=True)
    x = pl.Series(values_of(cells.text(reading).gather(rows)), nan_to_null=True)
    frame = pl.DataFrame({"x": x, "name": cells.text(names).gather(rows)}).drop_nulls()
    within = frame.select((pl.col("x") - pl.col("x").mean().over("name")).var()).item()
    return 1 < frame["name"].n_unique() <= len(frame) / 4 and bool(4 * within < frame["x"].var())


def _same_groups(names: pl.Series, labels: pl.Series) -> bool:
    """Whether each name has one label, as the names of faults do."""
    return labels.n_unique() > 1 and pl.DataFrame({"a": names, "b": labels}).n_unique() == names.n_unique()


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
        if not len(rows := rows.filter(pl.col("tag").is_in(list(columns)))):
            return
        form, first = self._form, self._first
        column = pl.col("tag").replace_strict(columns, return_dtype=pl.Int32)
        rows = rows.with_columns(column=column).sort("t", "source", "column", maintain_order=True)
        opens = rows.select(_changes("t") | _changes("source")).to_series()
        rows = rows.with_columns(sample=opens.cum_sum().cast(pl.Int64) - 1)
        self._check_repeats(rows)
        starts = np.append(opens.arg_true().to_numpy().astype(np.intp), len(rows))
        carried = {"time": form.when.columns[0], "source": form.source, "label": form.label}
        carried = {role: i for role, i in carried.items() if i is not None}
        names = (*(first.names[i] for i in carried.values() if i is not None), *tags)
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
        """Once a file, if there are any such lines."""
        if len(lines) and note not in self._said:
            self._said.add(note)
            self._notes.append(note.format(self._place(lines)))


def _changes(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift())


def _in_time_order(rows: pl.DataFrame, tags: int) -> bool:
    """Whether each source's rows are. A run of one tag, where there should be more, does not show it."""
    steps_back = rows.select((pl.col("t").diff().over("source") < 0).any()).item()
    return not steps_back and rows["tag"].n_unique() >= min(tags, 2)
