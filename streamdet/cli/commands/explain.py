"""`streamdet explain`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.cli.show import alarm_line
from streamdet.errors import StreamdetError
from streamdet.text import when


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
    say_table(
        ["feature", "value", "normal range", "added to the score"],
        [
            [
                f["name"],
                f"{f['value']:.5g}",
                "{:.5g} to {:.5g}".format(*f["normal"]),
                f"{f['contribution']:+.3g}",
            ]
            for f in raised["features"]
        ],
    )
    say()
    if not found["samples"]:
        say("The samples round it have left the history.")
        return
    names = [feature["name"] for feature in raised["features"]]
    columns = [found["features"].index(name) for name in names]
    say_table(
        [f"time ({timezone})", "score", *names, ""],
        [
            [
                when(sample["t"], timezone),
                f"{sample['score']:.3g}",
                *(f"{sample['x'][column]:.5g}" for column in columns),
                "raised the alarm" if sample["raised"] else "detection" if sample["detected"] else "",
            ]
            for sample in found["samples"]
        ],
    )
