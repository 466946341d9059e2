"""`streamdet alarms`."""

from collections.abc import Iterator
from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json
from streamdet.cli.show import alarm_line
from streamdet.client.control import Control
from streamdet.model.events import Alarm

_NEWEST, _PAGE = 50, 1000


@click.command()
@detector_argument
@click.option(
    "--after", metavar="CURSOR", type=click.IntRange(0), help="All after this cursor; 0 for every one."
)
@json_flag
def alarms(detector: Path, after: int | None, as_json: bool) -> None:
    """List stored raises and clears in order: the newest 50, or all after a cursor."""
    found, count, cursor, pruned = [], 0, after or 0, False
    with control(detector) as client:
        timezone = client.timezone
        for alarm in client.alarms(None, _NEWEST) if after is None else _all_after(client, after):
            pruned |= after is not None and alarm["previous"] > cursor
            count, cursor = count + 1, alarm["cursor"]
            if as_json:
                found.append(alarm)
            else:
                say(alarm_line(alarm, timezone))
    if pruned:
        say("Some alarms after that cursor are no longer stored. See storage.alarms.", err=True)
    if as_json:
        say_json({"alarms": found, "cursor": cursor, "complete": not pruned})
    else:
        say(f"{count} raises and clears; times are {timezone}. For later ones: --after {cursor}", err=True)


def _all_after(client: Control, cursor: int) -> Iterator[Alarm]:
    """It ends at the first short page, or a busy feed would keep it going for ever."""
    while True:
        yield from (page := client.alarms(cursor, _PAGE))
        if len(page) < _PAGE:
            return
        cursor = page[-1]["cursor"]
