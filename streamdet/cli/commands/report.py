"""`streamdet report`."""

import time
from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say
from streamdet.folder.layout import Folder
from streamdet.folder.outputs import check_report, replacing
from streamdet.reports.calibration import MOST_SOURCES, calibration_page
from streamdet.reports.data import fitted_to


@click.command()
@detector_argument
@click.option(
    "--out",
    metavar="FILE",
    default="streamdet-report.html",
    show_default=True,
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The file to write, or - for standard output.",
)
@click.option("--source", metavar="NAME", help="Report only on this source.")
@click.option("--version", metavar="N", type=click.IntRange(1), help="Report on this earlier version.")
def report(detector: Path, out: str, source: str | None, version: int | None) -> None:
    """Write a calibration's ROC curve, scores, levels and coefficients as one self-contained HTML file."""
    if out != "-":
        check_report(Path(out))
    with control(detector) as client:
        status = client.status(source, MOST_SOURCES)
        chosen = client.version(version or status["calibration"]["version"])
    data = None if detector.is_file() else fitted_to(Folder(detector), chosen, source)
    page = calibration_page(chosen, status, data, detector.resolve().name, time.time())
    with click.open_file(out, "wb") if out == "-" else replacing(Path(out)) as file:
        file.write(page.encode())
    if out != "-":
        say(f"Wrote {out}, on version {chosen.number}.")
