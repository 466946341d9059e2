"""What `--overwrite` keeps of the old [data] table, which describes other files. It never overrules the new ones."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from streamdet.cli.configure import Asked, read_table
from streamdet.cli.output import say
from streamdet.errors import StreamdetError
from streamdet.model.overrides import with_method
from streamdet.model.settings import CalibrationSettings, DataChoices, Settings, changed
from streamdet.tables.cells import Cells
from streamdet.tables.formats import read_cells
from streamdet.tables.read import ONE_FILE, Table
from streamdet.text import fold, quoted

_MOST_CLASSES = 10
# What to do without, in turn, if the files cannot be read.
_DISPENSABLE = {
    "data.features": ("features",),
    "data.target": ("target", "other_labels"),
    "data.normal": ("normal",),
    "[data]": tuple(name for name in DataChoices.__struct_fields__ if name not in ("missing", "hold")),
}


def read_over(kept: Settings, files: Sequence[Path], asked: Asked, err: bool) -> tuple[Settings, Table]:
    """The files, and the settings that read them. As little of `kept` is dropped as lets them be read."""
    again = all(file.is_file() for file in files)  # A pipe can be read only once.
    kept = _fitted(kept, files if again else (), asked, err)
    attempts = {kept.data: ""}
    for dropped, names in _DISPENSABLE.items() if again else ():
        attempts.setdefault(_without(kept.data, names), dropped)
    problems = []
    for data, dropped in attempts.items():
        settings = asked.over(changed(kept, data=data))
        try:
            table = read_table(files, settings, err)
            if data.columns and table.choices.columns not in (None, data.columns):
                raise StreamdetError(
                    f"The old settings name columns by position, in a file with {data.columns} columns. "
                    f"These files have {table.choices.columns}."
                )
        except StreamdetError as error:
            problems.append(error)
            continue
        if problems:
            say(f"Dropped the old {dropped} from the settings, since it does not fit. {problems[0]}", err=err)
        # A word says what it means, but 0, 1 and -1 are each used for either class.
        kept_number = {"-1", "0", "1"} & {*data.targets} and not asked.over(Settings()).data.target
        if kept_number and table.y is not None and table.y.mean() > 0.5:
            raise StreamdetError(
                f"The old target, {quoted(data.targets)}, marks most rows of these files. "
                "Say which label marks a target with --target."
            )
        return settings, table
    raise problems[0]


def _fitted(kept: Settings, files: Sequence[Path], asked: Asked, err: bool) -> Settings:
    """Drop the settings that would raise no error, although the files' first rows contradict them."""
    old, given = kept.data, asked.over(Settings()).data
    data = _without(old, (*ONE_FILE, "decimal"))
    data = structs.replace(data, usual_decimal=old.decimal or old.usual_decimal)
    heads = [next(read_cells(file, given, [])) for file in files if data.no_label or data.ignore]
    if heads and not data.tag_column:
        data = structs.replace(data, ignore=tuple(n for n in data.ignore if heads[0].find(n) is not None))
    if data.no_label and not given.no_label:
        if (
            given.label
            or given.target
            or given.normal
            or not heads
            or any(_has_labels(head, data) for head in heads)
        ):
            data = structs.replace(data, no_label=False)
            # The density that --no-label brought with it goes too.
            implied = with_method(Settings(data=old), {}, {}).calibration.density
            if kept.calibration.density == implied and "density" not in asked.method:
                usual = structs.replace(kept.calibration, density=CalibrationSettings().density, options={})
                kept = changed(kept, calibration=usual)
                say(f"Dropped the old density, {implied}, because it is for files without labels.", err=err)
        elif unsure := [name for head in heads for name in _like_labels(head, data)]:
            raise StreamdetError(
                f'The old detector was made with --no-label, and "{unsure[0]}" may hold labels. '
                "Give --label with their column, or --no-label again."
            )
    for name in (*ONE_FILE, "ignore", "no_label"):
        if getattr(old, name) != getattr(data, name) and not getattr(given, name):
            what = quoted(sorted({*old.ignore} - {*data.ignore})) + " in " if name == "ignore" else ""
            say(
                f"Dropped the old {what}data.{name} from the settings, since it was for other files.", err=err
            )
    return changed(kept, data=data)


def _without(data: DataChoices, names: Sequence[str]) -> DataChoices:
    return structs.replace(data, **{name: getattr(DataChoices(), name) for name in names})


def _has_labels(head: Cells, data: DataChoices) -> bool:
    """In a column named so, or in long form under such a tag."""
    tags = (head.text(i).drop_nulls().unique() for i in map(head.find, data.tag_column) if i is not None)
    names = {fold(name) for names in (head.names, *tags) for name in names}
    return "label" in names - set(map(fold, data.ignore))


def _like_labels(head: Cells, data: DataChoices) -> list[str]:
    """The columns that have no role, and only a few different values."""
    roles = (*data.features, *data.ignore, *data.tag_column, data.time, data.source_column)
    taken = {fold(name) for name in roles if name}
    free = (i for i, name in enumerate(head.names) if fold(name) not in taken)
    return [head.names[i] for i in free if 0 < head.column(i).drop_nulls().n_unique() <= _MOST_CLASSES]
