"""`streamdet status`."""

from pathlib import Path

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.cli.show import SHOWN_SOURCES, alarm_line, say_alarm_rule, say_calibration, say_sources
from streamdet.model.replies import ConnectorStatus, SourceStatus, Status
from streamdet.text import duration, level_name, percent, signs, under_versions, when, with_interval


@click.command()
@detector_argument
@click.option("--source", metavar="NAME", help="Show only this source.")
@click.option(
    "--sources",
    metavar="N",
    default=SHOWN_SOURCES,
    show_default=True,
    type=click.IntRange(0, 10_000),
    help="How many sources to list.",
)
@click.option(
    "--log",
    metavar="N",
    default=10,
    type=click.IntRange(1, 10_000),
    show_default=True,
    help="How many recalibrations to list.",
)
@json_flag
def status(detector: Path, source: str | None, sources: int, log: int, as_json: bool) -> None:
    """Show the calibration, the achieved rates, sensor health and the latest recalibrations."""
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
        header = "non-targets", "targets", "P_D", "achieved P_FA", "detections", "messages lost", "health"
        say_sources(header, list(map(_source_cells, report["sources"])), report["source_count"])
        say()
    for condition in report["health"]:
        feature = "" if condition["feature"] is None else f', feature "{condition["feature"]}"'
        say(f'Health: {condition["kind"]}, source "{condition["source"]}"{feature}.')
    _say_alarms(report)
    say(f"Calibrations and refusals (times are {report['timezone']}):")
    for entry in report["log"]:
        outcome = f"version {entry['version']}" if entry["adopted"] else "not adopted"
        say(f"  {when(entry['t'], report['timezone'])}  {entry['cause']}, {outcome}. {entry['reason']}")
    for advice in report["advice"]:
        say(advice)
    if report["review"]:
        say(
            "Review these stretches. If one was normal, run its command; then label any fault in it --as target."
        )
    for stretch in report["review"]:
        say(f"  {stretch['command']}")


def _say_alarms(report: Status) -> None:
    timezone = report["timezone"]
    seen = {action["alarm"]: f"  (acknowledged by {action['by']})" for action in report["acknowledged"]}
    for alarm in report["open_alarms"][:10]:
        say(f"Open: {alarm_line(alarm, timezone)}{seen.get(alarm['id'], '')}")
    for shelf in report["shelved"]:
        say(f'Shelved: source "{shelf["source"]}", until {when(shelf["until"], timezone)}, by {shelf["by"]}.')
    if report["connectors"]:
        header = "input or output", "kind", "state", "messages", "rejected", "waiting"
        say_table(header, map(_connector_cells, report["connectors"]))


def _connector_cells(own: ConnectorStatus) -> tuple[object, ...]:
    state = "up" if own["up"] else "down" if own["error"] else "behind"
    counts = own["messages"], own["rejected"], own["waiting"]
    return own["name"], own["kind"], state, *("-" if n is None else f"{n:,}" for n in counts)


def _source_cells(entry: SourceStatus) -> tuple[object, ...]:
    counts = f"{entry['nontargets']:,}", f"{entry['targets']:,}"
    rates = map(percent, (entry["pd"], entry["achieved_pfa"], entry["detection_rate"]))
    health = ", ".join(signs(entry)) or "-"
    return entry["source"], entry["served_by"], *counts, *rates, entry["missed_messages"], health


def _say_feed(report: Status) -> None:
    history, buffer, age_s = report["history"], report["buffer"], report["newest_fair_label_age_s"]
    say(
        f"Samples: {report['samples']:,}. Messages rejected: {report['rejected_messages']:,}; "
        f"missed: {report['missed_messages']:,}. Open alarms: {report['open_alarm_count']:,}."
    )
    if history["samples"]:
        first, last = (when(history[end], report["timezone"]) for end in ("oldest", "newest"))
        say(f"History: {history['samples']:,} samples, from {first} to {last} ({report['timezone']}).")
    if history["archive_oldest"] is not None:
        say(
            f"Older samples are thinned, and go back to {when(history['archive_oldest'], report['timezone'])}."
        )
    say(
        f"Buffer: {buffer['nontargets']:,} non-targets and {buffer['targets']:,} targets, "
        f"{buffer['set_aside']:,} of them set aside. "
        f"Newest fair label: {'none' if age_s is None else f'{duration(age_s)} old'}."
    )
    live = report["live"]
    counts = f"{live[0]['nontargets']:,} non-targets and {live[0]['targets']:,} targets"
    say(f"Achieved, on {counts} served and labelled{under_versions(live[0])}:")
    rows = []
    for level in live:
        achieved = *with_interval(level, "achieved_pfa"), *with_interval(level, "achieved_pd")
        of_feed = percent(level["feed_rate"]), percent(level["expected_rate"])
        rows.append((level_name(level), *achieved, *of_feed))
    say_table(["asked", "P_FA", "95% interval", "P_D", "95% interval", "of the whole feed", "expected"], rows)
