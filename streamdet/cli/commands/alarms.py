"""`streamdet alarms`."""

from pathlib import Path

import click

from streamdet.cli.connection import control, detector_argument, json_option
from streamdet.cli.output import say, say_json
from streamdet.cli.show import alarm_line

_NEWEST = 50


@click.command()
@detector_argument
@click.option(
    "--after", metavar="CURSOR", type=click.IntRange(0), help="All after this cursor; 0 for every one."
)
@json_option
def alarms(detector: Path, after: int | None, as_json: bool) -> None:
    """List stored raises and clears in order: the newest 50, or all after a cursor."""
    with control(detector) as client:
        timezone = client.greeting["timezone"]
        found = client.alarms(None, _NEWEST) if after is None else client.alarms(after)
        while after is not None and found and (more := client.alarms(found[-1]["cursor"])):
            found += more
    cursor = found[-1]["cursor"] if found else after or 0
    pruned = after is not None and any(
        alarm["previous"] > last
        for alarm, last in zip(found, [after, *(a["cursor"] for a in found)], strict=False)
    )
    if pruned:
        say("Some alarms after that cursor are no longer stored. See storage.alarms.", err=True)
    if as_json:
        say_json({"alarms": found, "cursor": cursor, "complete": not pruned})
        return
    for alarm in found:
        say(alarm_line(alarm, timezone))
    say(f"{len(found)} raises and clears; times are {timezone}. For later ones: --after {cursor}", err=True)
