"""Recognises a table in long form, which has one reading a row, so that different readings are never pooled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
from msgspec import structs

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells, words
from streamdet.tables.kinds import Kind, kind_of, values_of
from streamdet.tables.roles import Roles, assign
from streamdet.tables.when import When
from streamdet.text import fold

_TAG_NAME = re.compile(
    r"(tag|field|var(iable)?|metric|measure|param(eter)?|channel|signal|sensor|(data ?)?point|item|topic|key|entity"
    r"|series|feature|attribute|quantity) ?(name|id|path|index|no|nr|number|code)?|name"
)
_VALUE_NAME = re.compile(rf"(({_TAG_NAME.pattern}) ?)?(value|val|reading|measurement)")
# The names of columns that describe a reading, and are not readings themselves.
_ASIDE = re.compile(r"quality|valid|status|flag|code|\b(id|min|max|avg|count)\b")
_PROBE_ROWS = 2000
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
