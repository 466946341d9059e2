"""`streamdet alarms`, `watch` and `explain`."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from streamdet.calibration.classes import TARGET
from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.cli.show import alarm_line
from streamdet.client.client import connect
from streamdet.client.control import Control
from streamdet.client.cursor import Cursor
from streamdet.errors import StreamdetError
from streamdet.text import when
from streamdet.wire.replies import Item

_NEWEST = 50
_after_option = partial(click.option, "--after", metavar="CURSOR", type=click.IntRange(0))


@click.command()
@detector_argument
@_after_option(help="List all alarms after this cursor. Give 0 for every stored one.")
@json_flag
def alarms(detector: Path, after: int | None, as_json: bool) -> None:
    """List stored raises and clears in order: the newest 50, or all after a cursor."""
    found, count, cursor, warnings = [], 0, Cursor(after or 0), dict[str, str]()
    with control(detector) as client:
        timezone = client.timezone
        for topic, message in _newest(client, cursor) if after is None else cursor.stored(client):
            if topic == "event":
                warnings.setdefault(message["kind"], message["message"])
                continue
            count += 1
            if as_json:
                found.append(message)
            else:
                say(alarm_line(message, timezone))
    for kind, warning in warnings.items():
        say(f"{kind}: {warning}", err=True)
    if as_json:
        reset = "cursor_reset" in warnings
        say_json({"alarms": found, "cursor": cursor.at, "complete": not warnings, "cursor_reset": reset})
    else:
        say(f"{count} raises and clears; times are {timezone}. For later ones: --after {cursor.at}", err=True)


def _newest(client: Control, cursor: Cursor) -> Iterator[Item]:
    for alarm in client.alarms(None, _NEWEST):
        cursor.at = alarm["cursor"]
        yield "alarm", alarm


@click.command()
@detector_argument
@_after_option(help="First show the stored alarms after this cursor.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line, with its `topic`.")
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
@click.option(
    "--around",
    metavar="N",
    default=5,
    type=click.IntRange(0, 1000),
    show_default=True,
    help="Samples to show before and after the alarm.",
)
@json_flag
def explain(detector: Path, alarm: int | None, around: int, as_json: bool) -> None:
    """Show the features that raised ALARM, and the samples around it. The default is the newest alarm."""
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
    if not cleared and found["kind"] != TARGET:
        say(f'So far, its samples suggest the kind "{found["kind"]}".')
    for action in found["actions"]:
        say(f"{when(action['t'], timezone)}  {action['by'] or 'streamdet'}: {action['detail']}")
    say()
    rows = [
        [f["name"], f"{f['value']:.5g}", "{:.5g} to {:.5g}".format(*f["normal"]), f"{f['contribution']:+.3g}"]
        for f in raised["features"]
    ]
    say_table(["feature", "value", "normal range", "added to the score"], rows)
    say()
    if not found["samples"]:
        say("The samples around it are no longer stored.")
        return
    names = [feature["name"] for feature in raised["features"]]
    columns = [found["features"].index(name) for name in names]
    rows = []
    for sample in found["samples"]:
        values = ["-" if (x := sample["x"][column]) is None else f"{x:.5g}" for column in columns]
        remark = "raised the alarm" if sample["raised"] else "detection" if sample["detected"] else ""
        rows.append([when(sample["t"], timezone), f"{sample['score']:.3g}", *values, remark])
    say_table([f"time ({timezone})", "score", *names, ""], rows)
