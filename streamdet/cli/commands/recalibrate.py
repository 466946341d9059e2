"""`streamdet recalibrate`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.show import say_outcome


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Only this source, of a per-source detector.")
@click.option("--force", is_flag=True, help="Adopt it whatever the gate says.")
@json_flag
def recalibrate(detector: Path, source: str | None, force: bool, as_json: bool) -> None:
    """Fit the buffer now, with or without a server running. The exit status is 3 if it is not adopted."""
    with control(detector, write=True) as client:
        outcome = client.recalibrate(source, force)
    say_outcome(outcome, as_json)
