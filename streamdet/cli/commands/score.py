"""`streamdet score`: one row out for each row in, in the same order, without holding the file in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np

from streamdet.cli.connection import choices_of, control
from streamdet.cli.flags import Given, Sectioned, data_flags, detector_argument
from streamdet.cli.output import progress, say
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.overrides import with_data
from streamdet.model.settings import Settings
from streamdet.service.creating import in_memory
from streamdet.service.detector import Detector
from streamdet.service.preview import Preview
from streamdet.service.worker import in_folder
from streamdet.tables.read import read_chunks
from streamdet.tables.write import print_csv, text_column
from streamdet.text import fold, quoted

_SHARED = 'There is no calibration of its own for "{}", so the fleet\'s is used.'


@click.command(cls=Sectioned)
@detector_argument
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--source", metavar="NAME", help="Treat every row as coming from this source.")
@data_flags
def score(detector: Path, file: str, source: str | None, data: Given) -> None:
    """Score each row of FILE, and print CSV. FILE may be - for standard input.

    `level` is the number of thresholds that the score is above. If a needed value is missing, the row is unjudged:
    its score is NaN and its level is -1. If the detector has kinds, each detection gets the most likely kind.
    """
    rows, unjudged, seen = 0, 0, set[str]()
    with _here(detector) as here, progress("Scoring") as report:
        version, choices = here.version, with_data(here.store.settings.data, data)
        preview = Preview(here)
        if "features" in data and set(map(fold, data["features"])) != set(map(fold, version.features)):
            raise StreamdetError(
                f"This detector's features are {quoted(version.features, 30)}, and --features cannot change them."
            )
        for table in read_chunks(
            file,
            choices,
            version.features,
            here.store.settings.timezone,
            report,
            time_text=True,
            timed=version.reach > 0,
            spare=version.spare,
        ):
            columns: dict[str, Any] = {} if table.time_text is None else {"time": table.time_text}
            codes, names = np.zeros(len(table.X), np.intp), [source or ""]
            if source is None and table.source_codes is not None:
                codes, names = table.source_codes, list(table.source_names)
                columns["source"] = text_column(names, codes)
            elif source is None and version.per_source:
                raise StreamdetError(
                    "This detector has a calibration for each source, and the file names none. "
                    "Give --source NAME, or --source-column COL."
                )
            strangers = [name for name in names if name not in seen and version.served_by(name) == "fleet"]
            seen.update(strangers)
            for note in (*table.notes, *map(_SHARED.format, strangers)):
                say(note, err=True)
            if len(table.X):
                scores, levels, kinds = preview(table.X, table.t, codes, names)
                columns |= {"score": scores, "level": levels}
                if kinds is not None:
                    columns["kind"] = text_column(["", *version.kinds], kinds + 1)
                print_csv(columns, header=rows == 0)
                rows, unjudged = rows + len(scores), unjudged + int(np.count_nonzero(levels < 0))
    if unjudged:
        share = f"{unjudged:,} of {rows:,} rows"
        say(f"{share} were unjudged (level -1), because a value was missing or not finite.", err=True)


@contextmanager
def _here(path: Path) -> Iterator[Detector]:
    """For a key file, a copy in memory of the version that its server has."""
    if path.is_file():
        with control(path) as client:
            yield Detector(in_memory(Settings(client.timezone, choices_of(client)), client.version()))
    else:
        with in_folder(Folder(path), write=False) as detector:
            yield detector
