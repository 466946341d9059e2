"""`streamdet rollback`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.show import say_outcome


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Only this source, of a per-source detector.")
@click.option("--to", metavar="VERSION", type=click.IntRange(1), help="[default: the one that this replaced]")
@json_flag
def rollback(detector: Path, source: str | None, to: int | None, as_json: bool) -> None:
    """Serve an earlier calibration again, with its buffer. Labels that came after it are set aside."""
    with control(detector, write=True) as client:
        outcome = client.rollback(to, source)
    say_outcome(outcome, as_json)
