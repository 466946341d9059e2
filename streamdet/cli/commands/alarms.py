"""`streamdet alarms`, `watch` and `explain`."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.cli.show import alarm_line
from streamdet.client.client import connect
from streamdet.client.control import Control
from streamdet.errors import StreamdetError
from streamdet.model.events import Alarm
from streamdet.text import when

_NEWEST, _PAGE = 50, 1000
_after_option = partial(click.option, "--after", metavar="CURSOR", type=click.IntRange(0))


@click.command()
@detector_argument
@_after_option(help="All after this cursor; 0 for every one.")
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


@click.command()
@detector_argument
@_after_option(help="Begin with the stored alarms after this.")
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


@click.command()
@detector_argument
@click.argument("alarm", type=click.IntRange(0), required=False)
@click.option("--around", metavar="N", default=5, type=click.IntRange(0, 1000), help="Samples on each side.")
@json_flag
def explain(detector: Path, alarm: int | None, around: int, as_json: bool) -> None:
    """Show which features raised an alarm, by default the newest, and the samples round it."""
    with control(detector) as client:
        if alarm is None:
            if not (newest := client.alarms(most=1)):
                raise StreamdetError("No alarm has been raised yet.")
            alarm = newest[0]["id"]
        found, timezone = client.explain(alarm, around), client.timezone
    if as_json:
        say_json(found)
        return
    raised, cleared = found["alarm"], found["cleared"]
    say(alarm_line({**raised, "features": []}, timezone))
    say(alarm_line(cleared, timezone) if cleared else "It is still open.")
    say()
    rows = [
        [f["name"], f"{f['value']:.5g}", "{:.5g} to {:.5g}".format(*f["normal"]), f"{f['contribution']:+.3g}"]
        for f in raised["features"]
    ]
    say_table(["feature", "value", "normal range", "added to the score"], rows)
    say()
    if not found["samples"]:
        say("The samples round it have left the history.")
        return
    names = [feature["name"] for feature in raised["features"]]
    columns = [found["features"].index(name) for name in names]
    rows = []
    for sample in found["samples"]:
        values = [f"{sample['x'][column]:.5g}" for column in columns]
        remark = "raised the alarm" if sample["raised"] else "detection" if sample["detected"] else ""
        rows.append([when(sample["t"], timezone), f"{sample['score']:.3g}", *values, remark])
    say_table([f"time ({timezone})", "score", *names, ""], rows)
