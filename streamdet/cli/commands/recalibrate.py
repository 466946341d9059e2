"""`streamdet recalibrate` and `rollback`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json
from streamdet.cli.show import say_calibration
from streamdet.model.replies import Outcome


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Only this source, of a per-source detector.")
@click.option("--force", is_flag=True, help="Adopt it whatever the gate says.")
@json_flag
def recalibrate(detector: Path, source: str | None, force: bool, as_json: bool) -> None:
    """Fit the buffer now, with or without a server running. The exit status is 3 if it is not adopted."""
    with control(detector, write=True) as client:
        outcome = client.recalibrate(source, force)
    _say_outcome(outcome, as_json)


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Only this source, of a per-source detector.")
@click.option("--to", metavar="VERSION", type=click.IntRange(1), help="[default: the one that this replaced]")
@json_flag
def rollback(detector: Path, source: str | None, to: int | None, as_json: bool) -> None:
    """Serve an earlier calibration again, with its buffer. Labels that came after it are set aside."""
    with control(detector, write=True) as client:
        outcome = client.rollback(to, source)
    _say_outcome(outcome, as_json)


def _say_outcome(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        say_json(outcome)
    else:
        say(f"{'Adopted.' if outcome['adopted'] else 'Not adopted.'} {outcome['reason']}")
        say_calibration(outcome["calibration"])
    if not outcome["adopted"]:
        raise SystemExit(3)
