"""`streamdet acknowledge` and `shelve`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json
from streamdet.model.replies import Action
from streamdet.text import parse_duration


@click.command()
@detector_argument
@click.argument("alarm", type=click.IntRange(0))
@click.option("--remind", metavar="DURATION", help="Send one reminder if it is still open then, such as 2h.")
@json_flag
def acknowledge(detector: Path, alarm: int, remind: str | None, as_json: bool) -> None:
    """Say that someone has seen an alarm, which ends its reminders. It stays open until the readings clear it."""
    with control(detector, write=True) as client:
        _say(client.acknowledge(alarm, None if remind is None else parse_duration(remind)), as_json)


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", default="", help="Leave it out for a feed that names no source.")
@click.option("--for", "duration", metavar="DURATION", help="Such as 30m or 8h; at most 30d.")
@click.option("--end", is_flag=True, help="End its shelf now.")
@json_flag
def shelve(detector: Path, source: str, duration: str | None, end: bool, as_json: bool) -> None:
    """Keep a source's alarms from the outputs for a time, as during maintenance. They are still recorded."""
    if end == (duration is not None):
        raise click.UsageError("Give either --for DURATION or --end.")
    with control(detector, write=True) as client:
        _say(client.shelve(source, 0 if duration is None else parse_duration(duration)), as_json)


def _say(action: Action, as_json: bool) -> None:
    if as_json:
        say_json(action)
    else:
        say(action["detail"])
