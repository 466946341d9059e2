"""`streamdet status`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.cli.show import alarm_line, say_alarm_rule, say_calibration, say_sources
from streamdet.model.replies import Status
from streamdet.text import duration, percent, percent_range, when


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Only this source.")
@click.option("--sources", metavar="N", default=20, type=click.IntRange(0, 10_000), help="How many to list.")
@click.option(
    "--log", metavar="N", default=10, type=click.IntRange(1, 10_000), help="How many recalibrations."
)
@json_flag
def status(detector: Path, source: str | None, sources: int, log: int, as_json: bool) -> None:
    """Show the calibration, the rates really achieved, sensor health and the latest recalibrations."""
    with control(detector) as client:
        report = client.status(source, sources, log)
    if as_json:
        say_json(report)
        return
    endpoints = ", ".join(f"{name} {endpoint}" for name, endpoint in report["endpoints"].items())
    say(f"Serving: {endpoints}." if report["serving"] else "No server is running.")
    say_calibration(report["calibration"])
    say_alarm_rule(report["alarms"])
    say()
    _say_feed(report)
    say()
    if report["source_count"] > 1 and report["sources"]:
        say_sources(report["sources"], report["source_count"])
        say()
    for condition in report["health"]:
        feature = "" if condition["feature"] is None else f', feature "{condition["feature"]}"'
        say(f'Health: {condition["kind"]}, source "{condition["source"]}"{feature}.')
    for alarm in report["open_alarms"][:10]:
        say(f"Open: {alarm_line(alarm, report['timezone'])}")
    say(f"Calibrations and refusals (times are {report['timezone']}):")
    for entry in report["log"]:
        outcome = f"version {entry['version']}" if entry["adopted"] else "not adopted"
        say(f"  {when(entry['t'], report['timezone'])}  {entry['cause']}, {outcome}. {entry['reason']}")
    for advice in report["advice"]:
        say(advice)


def _say_feed(report: Status) -> None:
    history, buffer, age_s = report["history"], report["buffer"], report["newest_fair_label_age_s"]
    say(
        f"Samples: {report['samples']:,}. Messages rejected: {report['rejected_messages']:,}; "
        f"missed: {report['missed_messages']:,}. Open alarms: {report['open_alarm_count']:,}."
    )
    if history["samples"]:
        first, last = (when(history[end], report["timezone"]) for end in ("oldest", "newest"))
        say(f"History: {history['samples']:,} samples, from {first} to {last} ({report['timezone']}).")
    say(
        f"Buffer: {buffer['nontargets']:,} non-targets and {buffer['targets']:,} targets, "
        f"{buffer['set_aside']:,} of them set aside. "
        f"Newest fair label: {'none' if age_s is None else f'{duration(age_s)} old'}."
    )
    live = report["live"]
    say(
        f"Achieved, on {live[0]['nontargets']:,} non-targets and {live[0]['targets']:,} targets served and labelled:"
    )
    say_table(
        ["asked", "P_FA", "95% interval", "P_D", "95% interval", "of the whole feed", "expected"],
        [
            [
                percent(level["pfa"]),
                percent(level["achieved_pfa"]),
                percent_range(level["achieved_pfa_interval"]),
                percent(level["achieved_pd"]),
                percent_range(level["achieved_pd_interval"]),
                percent(level["feed_rate"]),
                percent(level["expected_rate"]),
            ]
            for level in live
        ],
    )
