"""What each column is for. Times and row numbers are never features, and what is left out is said."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import CLOCK, DATE, INDEX, NUMBER, Cells, fold, is_missing, quoted
from streamdet.tables.numbers import SWITCH
from streamdet.tables.times import unix_unit

_SAMPLE_ROWS = 1000
_TIME_NAME = re.compile(
    r"(unix|epoch|utc|date)?[ _]?(time([ _]?stamp)?|date|epoch)([ _(\[]+(s|ms|us|ns|utc)\W?)?"
)
_TIME_WORD = re.compile(
    r"(^|[ _])(t|ts|time|timestamp|date|elapsed|seconds|secs?|millis|sample|step|tick)($|[ _(\[])"
)
_ROW_NAME = re.compile(r"#|id|idx|index|seq|row[ _.]?(id|no|num|number|names)?|unnamed: 0|__index_level_0__")


class Kind(Enum):
    """What a column holds, in the words of a note that it was left out."""

    NUMBERS = "numbers"
    TEXT = "text"
    EMPTY = "empty"
    ROW_NUMBERS = "row numbers"
    TIMES = "times"
    DATES = "dates"
    CLOCKS = "times of day"
    ELAPSED = "times with no date or unit; see --time and --time-unit"


_LABEL_KINDS = (Kind.NUMBERS, Kind.TEXT, Kind.EMPTY)


@dataclass(frozen=True)
class Roles:
    """Indices of one file's columns."""

    features: list[int]
    label: int | None
    time: int | None
    clock: int | None  # The time of day, where `time` holds only the date.
    source: int | None


def assign(
    cells: Cells, choices: DataChoices, features: Sequence[str] | None, notes: list[str], *, labelled: bool
) -> Roles:
    """Roles from a file's first block. With `features`, a time or source named in `choices` may be absent."""
    width = len(cells.names)
    if features is not None and not cells.named and not labelled and width == len(features):
        if tuple(features) != cells.names:
            notes.append(
                f"{cells.file} has no header: took its columns as {quoted(features)}, in that order."
            )
        return Roles(list(range(width)), None, None, None, None)

    lacks_only_label = not labelled and (width + 1, str(width + 1)) == (choices.columns, choices.label)
    if features is not None and not (cells.named or choices.columns in (None, width) or lacks_only_label):
        raise StreamdetError(
            f"{cells.file} has {width} columns and no header, and the file that set their roles had "
            f"{choices.columns}. Give it the same columns{'' if labelled else ', or the features alone'}."
        )

    def named(name: str | None, flag: str) -> int | None:
        if name is None:
            return None
        if features is None:
            return cells.require(name, f"for {flag}")
        if (index := cells.find(name)) is None and flag != "--ignore":
            notes.append(f'{cells.file} has no column "{name}" for {flag}.')
        return index

    def free(name: str) -> int | None:
        return index if (index := cells.find(name)) not in taken else None

    purpose = "for --features" if features is None else "to match the feature of that name"
    chosen = [cells.require(name, purpose) for name in features or choices.features]
    ignored = {named(name, "--ignore") for name in choices.ignore} - {None}
    label = named(choices.label, "--label") if labelled else None
    time, source = named(choices.time, "--time"), named(choices.source_column, "--source-column")
    taken = [i for i in (*chosen, label, time, source) if i is not None]
    if twice := [i for i in taken if taken.count(i) > 1 or (features is None and i in ignored)]:
        raise StreamdetError(f'{cells.file}: column "{cells.names[twice[0]]}" is given two roles. Keep one.')
    taken += [i for i in ignored if i is not None]

    label = free("label") if label is None else label
    source = free("source") if source is None else source
    rest = {i: kind_of(cells, i) for i in range(width) if i not in (*taken, label, source)}
    if time is None:
        wanted = [Kind.TIMES, Kind.DATES] + [Kind.ELAPSED] * (choices.time_unit is not None)
        time = next((i for kind in wanted for i in rest if rest[i] is kind), None)
    clock = None
    if time is not None and kind_of(cells, time) is Kind.DATES:
        clock = next((i for i in rest if rest[i] is Kind.CLOCKS), None)
    rest = {i: kind for i, kind in rest.items() if i not in (time, clock)}

    if labelled and label is None:
        if choices.label is not None:
            cells.require(choices.label, "for the labels (--label)")
        stray = [i for i in rest if rest[i] is Kind.EMPTY and cells.names[i] == str(i + 1)]  # From "a,b,".
        label = max((i for i in rest if rest[i] in _LABEL_KINDS and i not in stray), default=None)
        if label is None:
            raise StreamdetError(f"{cells.file} has no column left for the labels. Name it with --label.")
        del rest[label]
    if not chosen:
        chosen = [i for i in rest if rest[i] is Kind.NUMBERS]
        for i in chosen:
            cells.find(cells.names[i])  # Refuses a name that two columns share.
        left = [f'"{cells.names[i]}" ({kind.value})' for i, kind in rest.items() if i not in chosen]
        if not chosen:
            raise StreamdetError(
                f"{cells.file} has no column of numbers to use as a feature, among {quoted(cells.names)}. "
                "Check --delimiter and --skip-rows, or name the --features."
            )
        if left:
            notes.append(f"Not features: {', '.join(left)}.")
    return Roles(chosen, label if labelled else None, time, clock, source)


def kind_of(cells: Cells, index: int) -> Kind:
    """What most of a column's first cells hold."""
    column, name = cells.column(index), fold(cells.names[index])
    for sample in (column.head(_SAMPLE_ROWS), column):
        text = sample.cast(pl.String).str.strip_chars()
        if len(text := text.filter(~is_missing(text)).head(_SAMPLE_ROWS)):
            break
    else:
        return Kind.EMPTY

    def mostly(pattern: str) -> bool:
        return 2 * text.str.contains(pattern).sum() >= len(text)

    if not mostly(f"{NUMBER}|(?i)^({'|'.join(SWITCH)}|[-+]?inf)$") or mostly(r"^\d+\.\d\d?\.\d+$"):
        if mostly(DATE):
            return Kind.TIMES if text.str.contains(rf"{CLOCK}|T\d").any() else Kind.DATES
        return Kind.CLOCKS if mostly(f"^{CLOCK}") else Kind.TEXT

    values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    rising = len(steps) >= 4 and (steps >= 0).all() and steps.any()
    unix = len(values) > 0 and unix_unit(values.min()) is not None and unix_unit(values.max()) is not None
    if _TIME_NAME.fullmatch(name) or (_TIME_WORD.search(name) and (unix or (rising and _even(steps)))):
        return Kind.TIMES if unix else Kind.ELAPSED
    if unix and rising:
        return Kind.TIMES
    if name == INDEX or _ROW_NAME.fullmatch(name) or (len(steps) >= 4 and (steps == 1).mean() >= 0.9):
        return Kind.ROW_NUMBERS
    return Kind.NUMBERS


def _even(steps: np.ndarray) -> bool:
    """Whether a rising column ticks like a clock. A temperature named T may rise too, but not so."""
    ticks = steps[steps > 0]
    return len(ticks) >= 4 and bool(np.isclose(ticks, np.median(ticks), rtol=0.2).mean() >= 0.8)
