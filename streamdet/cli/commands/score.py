"""`streamdet score`: one row out for each row in, in the same order, without holding the file in memory."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration
from streamdet.cli import tables
from streamdet.cli.method import plugin_option
from streamdet.cli.output import progress, say
from streamdet.detector.rows import groups
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path())
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--source", metavar="NAME", help="Score every row as this source's.")
@tables.data_options
@plugin_option
def score(directory: str, file: str, source: str | None, data: dict[str, Any]) -> None:
    """Score FILE with the detector in DIR, as CSV on standard output. FILE may be - for standard input.

    `level` counts the thresholds that the score is above. A row with a missing value is unjudged: its score
    is NaN and its level is -1.
    """
    from streamdet.cli.tables.cells import fold, quoted
    from streamdet.cli.tables.write import print_csv, text_column

    version, saved = _detector(Path(directory))

    @cache
    def calibration(name: str) -> Calibration:
        if version.per_source and name not in version.setups:
            say(f'There is no calibration of its own for "{name}": using that of all sources.', err=True)
        return version.calibration(name)

    choices = tables.with_flags(saved, data)
    if {fold(name) for name in data.get("features", version.features)} != set(map(fold, version.features)):
        raise StreamdetError(
            f"This detector's features are {quoted(version.features, 30)}, and --features cannot change them."
        )
    rows = unjudged = 0
    with progress("Scoring") as report:
        for table in tables.read_chunks(file, choices, version.features, None, report):
            for note in table.notes:
                say(note, err=True)
            if not len(table.X):
                continue
            if version.per_source and source is None:
                scores, levels = _by_source(table, calibration)
            else:
                scores, levels = _judge(table.X, calibration(source or ""))
            columns: dict[str, Any] = {}
            if table.time_text is not None:
                columns["time"] = table.time_text
            if table.source is not None and source is None:
                columns["source"] = text_column(table.source_names, table.source)
            print_csv(columns | {"score": scores, "level": levels}, header=rows == 0)
            rows += len(scores)
            unjudged += int(np.count_nonzero(levels < 0))
    if unjudged:
        say(
            f"Unjudged, for a missing or non-finite value: {unjudged:,} of {rows:,} rows (level -1).",
            err=True,
        )


def _detector(path: Path) -> tuple[Version, tables.DataChoices]:
    if not path.is_file():
        return Folder(path).version(), Folder(path).settings().data
    from streamdet.cli.connection import control, saved_choices

    with control(path) as client:
        return client.version(), saved_choices(client)


def _judge(X: NDArray[np.float64], calibration: Calibration) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    scores = calibration.score(X)
    return scores, calibration.level(scores)


def _by_source(
    table: "tables.Table", calibration: Callable[[str], Calibration]
) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    if table.source is None:
        raise StreamdetError(
            "This detector has a calibration for each source, and the file names none. "
            "Give --source NAME, or --source-column COL."
        )
    scores, levels = np.empty(len(table.X)), np.empty(len(table.X), np.int8)
    for code, rows in groups(table.source):
        scores[rows], levels[rows] = _judge(table.X[rows], calibration(table.source_names[code]))
    return scores, levels
