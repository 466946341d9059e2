"""`streamdet recalibrate` and `rollback`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json
from streamdet.cli.show import say_calibration
from streamdet.model.replies import Outcome

_source_flag = click.option(
    "--source", metavar="NAME", help="With a per-source detector: change only this source."
)


@click.command()
@detector_argument
@_source_flag
@click.option("--force", is_flag=True, help="Adopt the result even if the gate objects.")
@json_flag
def recalibrate(detector: Path, source: str | None, force: bool, as_json: bool) -> None:
    """Fit the buffer of labelled samples now, with or without a server running.

    The result is adopted if it passes the gate's safety checks. Otherwise the exit status is 3.
    """
    with control(detector, write=True) as client:
        outcome = client.recalibrate(source, force)
    _say_outcome(outcome, as_json)


@click.command()
@detector_argument
@_source_flag
@click.option(
    "--to",
    metavar="VERSION",
    type=click.IntRange(1),
    help="The version to restore.  [default: one step back]",
)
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
