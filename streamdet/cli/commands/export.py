"""`streamdet export`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from streamdet.cli.connection import choices_of, control
from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say
from streamdet.tables.labels import as_read
from streamdet.tables.write import write_table


@click.command()
@detector_argument
@click.argument("file", default="-", type=click.Path(allow_dash=True))
@click.option("--source", metavar="NAME", help="Only this source's rows.")
@click.option("--set-aside", is_flag=True, help="Add the rows that are set aside, and a column `fair`.")
def export(detector: Path, file: str, source: str | None, set_aside: bool) -> None:
    """Write the buffer in time order, as CSV or, to a .parquet file, as Parquet. `calibrate` reads it back."""
    with control(detector) as client:
        rows, choices = client.buffer(source, set_aside), choices_of(client)
    ours: dict[str, Any] = {}
    if not np.isnan(rows.t).all():
        ours["time"] = (1e6 * rows.t).round().astype("datetime64[us]")
    if any(rows.source):
        ours["source"] = rows.source
    if set_aside:
        ours["fair"] = rows.fair
    taken = {name.lower() for name in rows.features}
    ours = {
        f"streamdet {name}" if name in taken else name: column
        for name, column in (ours | {"label": as_read(rows.y, choices)}).items()
    }
    *first, last = ours.items()
    write_table(file, dict([*first, *zip(rows.features, rows.X.T, strict=True), last]))
    say(
        f"Wrote {np.count_nonzero(~rows.y):,} non-targets and {np.count_nonzero(rows.y):,} targets.", err=True
    )
