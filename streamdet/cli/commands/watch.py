"""`streamdet watch`."""

import contextlib
from pathlib import Path

import click

from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say, say_json
from streamdet.cli.show import alarm_line
from streamdet.client.client import connect
from streamdet.text import when


@click.command()
@detector_argument
@click.option(
    "--after", metavar="CURSOR", type=click.IntRange(0), help="Begin with the stored alarms after this."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line, with its `topic`.")
def watch(detector: Path, after: int | None, as_json: bool) -> None:
    """Show alarms and events as they happen, until Ctrl-C. No alarm is skipped if the server restarts."""
    with contextlib.suppress(KeyboardInterrupt), connect(detector) as client:
        timezone = client.timezone
        with client.watch(after) as subscription:
            say(f"Watching {detector}; times are {timezone}. Stop with Ctrl-C.", err=True)
            for topic, message in subscription:
                if as_json:
                    say_json({"topic": topic, **message})
                elif topic == "alarm":
                    say(alarm_line(message, timezone))
                else:
                    say(f"{when(message['t'], timezone)}  {message['kind']}: {message['message']}")
