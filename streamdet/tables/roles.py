"""What each column is for. Times and row numbers are never features, and what is left out is said."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import Cells
from streamdet.tables.kinds import Kind, kind_of
from streamdet.tables.when import When, find_when
from streamdet.text import quoted

_LABEL_KINDS = (Kind.NUMBERS, Kind.TEXT, Kind.MIXED, Kind.EMPTY)


@dataclass(frozen=True)
class Roles:
    """Indices of one file's columns."""

    features: list[int]
    label: int | None
    when: When | None
    source: int | None


def assign(
    cells: Cells,
    choices: DataChoices,
    features: Sequence[str] | None,
    notes: list[str],
    *,
    labelled: bool,
    timed: bool = False,
) -> Roles:
    """Roles from a file's first block. With `features`, a time or source named in `choices` may be absent.

    If the rows have to be `timed`, elapsed times will do.
    """
    width = len(cells.names)
    if features is not None and not cells.named and not labelled and width == len(features):
        if tuple(features) != cells.names:
            notes.append(
                f"{cells.file} has no header: took its columns as {quoted(features)}, in that order."
            )
        return Roles(list(range(width)), None, None, None)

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
    elapsed = timed or any((choices.time_unit, choices.time_format, choices.hold))
    when = When(0) if cells.t is not None else find_when(cells, rest, time, choices, elapsed=elapsed)
    rest = {i: kind for i, kind in rest.items() if when is None or i not in when.columns}
    if when and len(when.columns) > 1 and features is None:
        notes.append(f"The time is made of {quoted(cells.names[i] for i in when.columns)}.")

    if labelled and label is None:
        if choices.label is not None:
            cells.require(choices.label, "for the labels (--label)")
        stray = [i for i in rest if rest[i] is Kind.EMPTY and cells.names[i] == str(i + 1)]  # From "a,b,".
        label = max((i for i in rest if rest[i] in _LABEL_KINDS and i not in stray), default=None)
        if label is None or cells.t is not None:  # The last tag is last only by chance.
            raise StreamdetError(
                f"{cells.file} has no column left for the labels. Name it with --label, or give --no-label."
            )
        del rest[label]
    if not chosen:
        chosen = [i for i in rest if rest[i] is Kind.NUMBERS]
        for i in chosen:
            cells.find(cells.names[i])  # Refuses a name that two columns share.
        left = [f'"{cells.names[i]}" ({kind.value})' for i, kind in rest.items() if i not in chosen]
        if not chosen:
            raise StreamdetError(
                f"{cells.file} has no column of numbers to use as a feature, among {quoted(cells.names)}. "
                "Check --delimiter, --skip-rows and --missing, or name the --features."
            )
        if left:
            notes.append(f"Not features: {', '.join(left)}.")
    return Roles(chosen, label if labelled else None, when, source)
