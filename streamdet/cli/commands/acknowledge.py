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
@click.option("--remind", metavar="DURATION", help="Remind once more after this time, such as 2h.")
@json_flag
def acknowledge(detector: Path, alarm: int, remind: str | None, as_json: bool) -> None:
    """Mark ALARM as seen, and end its reminders. It stays open until the readings clear it."""
    with control(detector, write=True) as client:
        _say(client.acknowledge(alarm, None if remind is None else parse_duration(remind)), as_json)


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", default="", help="The source to shelve, if the feed names sources.")
@click.option("--for", "duration", metavar="DURATION", help="How long, such as 30m or 8h. At most 30d.")
@click.option("--end", is_flag=True, help="End the shelving now.")
@json_flag
def shelve(detector: Path, source: str, duration: str | None, end: bool, as_json: bool) -> None:
    """Stop sending a source's alarms to the outputs, as during maintenance. They are still recorded."""
    if end == (duration is not None):
        raise click.UsageError("Give either --for DURATION or --end.")
    with control(detector, write=True) as client:
        _say(client.shelve(source, 0 if duration is None else parse_duration(duration)), as_json)


def _say(action: Action, as_json: bool) -> None:
    if as_json:
        say_json(action)
    else:
        say(action["detail"])
