"""Calibrations, alarms and times, as the commands show them to people."""

from streamdet.calibration.result import Summary
from streamdet.cli.output import say, say_json, say_table
from streamdet.model.events import Alarm, Driver
from streamdet.model.replies import Outcome, SourceStatus
from streamdet.model.version import AlarmRule
from streamdet.text import percent, percent_range, when

NOT_ADOPTED = 3  # The exit status.


def say_calibration(summary: Summary) -> None:
    say(
        f"Version {summary['version']}: {summary['density']} on {len(summary['features'])} features, "
        f"from {summary['nontargets']:,} non-targets and {summary['targets']:,} targets."
    )
    say_table(
        ["level", "P_FA", "95% interval", "threshold", "P_D", "95% interval"],
        [
            [
                number,
                percent(level["pfa"]),
                percent_range(level["pfa_interval"]),
                f"{level['threshold']:.4g}",
                percent(level["pd"]),
                percent_range(level["pd_interval"]),
            ]
            for number, level in enumerate(summary["levels"], 1)
        ],
    )
    for note in summary["notes"]:
        say(note)


def say_alarm_rule(alarms: AlarmRule) -> None:
    if alarms["budget_hours"]:
        basis = f"a budget of one false alarm in {alarms['budget_hours']:g} h"
    else:
        basis = "Bayes' rule" if alarms["prior"] else f"P_FA {percent(alarms['pfa'])}"
    confirmed = f"{alarms['confirm']} of {alarms['window']} samples" if alarms["window"] > 1 else "a sample"
    say(
        f"Alarms follow {basis}: raised by {confirmed} above {alarms['threshold']:.4g}, "
        f"cleared by {alarms['clear']} quiet ones."
    )


def say_sources(sources: list[SourceStatus], total: int) -> None:
    say(f"Sources, worst first ({len(sources)} of {total}):")
    say_table(
        [
            "source",
            "calibration",
            "non-targets",
            "targets",
            "P_D",
            "achieved P_FA",
            "detections",
            "missed",
            "health",
        ],
        [
            [
                entry["source"],
                entry["served_by"],
                f"{entry['nontargets']:,}",
                f"{entry['targets']:,}",
                percent(entry["pd"]),
                percent(entry["achieved_pfa"]),
                percent(entry["detection_rate"]),
                entry["missed_messages"],
                ", ".join(entry["health"]) or "-",
            ]
            for entry in sources
        ],
    )


def alarm_line(alarm: Alarm, timezone: str) -> str:
    words = [when(alarm["t"], timezone), f"alarm {alarm['id']} {alarm['state']}"]
    if alarm["source"]:
        words.append(f'source "{alarm["source"]}"')
    if alarm["state"] == "raised":
        words += [f"score {alarm['score']:.3g}", *map(driver, alarm["features"][:2])]
    return "  ".join(words if alarm["stored"] else [*words, "(not stored)"])


def driver(feature: Driver) -> str:
    low, high = feature["normal"]
    return f"{feature['name']} {feature['value']:.4g} (normal {low:.4g} to {high:.4g})"


def say_outcome(outcome: Outcome, as_json: bool) -> None:
    """The end of a recalibration or a rollback."""
    if as_json:
        say_json(outcome)
    else:
        say(f"{'Adopted.' if outcome['adopted'] else 'Not adopted.'} {outcome['reason']}")
        say_calibration(outcome["calibration"])
    if not outcome["adopted"]:
        raise SystemExit(NOT_ADOPTED)
