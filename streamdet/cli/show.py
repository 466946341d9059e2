"""Calibrations, alarms and times, as the commands show them to people."""

from streamdet.calibration.result import Summary
from streamdet.cli.output import say, say_table
from streamdet.model.events import Alarm, Driver
from streamdet.model.version import AlarmRule
from streamdet.text import alarm_rule, when, with_interval


def say_calibration(summary: Summary) -> None:
    say(
        f"Version {summary['version']}: {summary['density']} on {len(summary['features'])} features, "
        f"from {summary['nontargets']:,} non-targets and {summary['targets']:,} targets."
    )
    rows = [
        (number, *with_interval(level, "pfa"), f"{level['threshold']:.4g}", *with_interval(level, "pd"))
        for number, level in enumerate(summary["levels"], 1)
    ]
    say_table(["level", "P_FA", "95% interval", "threshold", "P_D", "95% interval"], rows)
    for note in summary["notes"]:
        say(note)


def say_alarm_rule(alarms: AlarmRule) -> None:
    basis, confirmed = alarm_rule(alarms)
    say(
        f"Alarms follow {basis}: raised by {confirmed} above {alarms['threshold']:.4g}, "
        f"cleared by {alarms['clear']} quiet ones."
    )


def alarm_line(alarm: Alarm, timezone: str) -> str:
    words = [when(alarm["t"], timezone), f"alarm {alarm['id']} {alarm['state']}"]
    if alarm["source"]:
        words.append(f'source "{alarm["source"]}"')
    if alarm["state"] == "raised":
        words += [f"score {alarm['score']:.3g}", *map(driver, alarm["features"][:2])]
    if alarm.get("expired"):
        words.append("(expired: the source had stopped sending, and its place was needed)")
    return "  ".join(words if alarm["stored"] else [*words, "(not stored)"])


def driver(feature: Driver) -> str:
    low, high = feature["normal"]
    return f"{feature['name']} {feature['value']:.4g} (normal {low:.4g} to {high:.4g})"
