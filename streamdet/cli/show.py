"""Calibrations, alarms and times, as the commands show them to people."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamdet.calibration.choosing import Comparison, flags
from streamdet.calibration.classes import TARGET
from streamdet.calibration.result import Summary
from streamdet.cli.output import say, say_table
from streamdet.model.events import Alarm, Driver
from streamdet.model.settings import DEFAULT_ALARM_PFA
from streamdet.model.version import AlarmRule
from streamdet.text import alarm_rule, level_name, method_words, percent, percent_range, when, with_interval

if TYPE_CHECKING:
    from streamdet.tables.read import Table

SHOWN_SOURCES = 20


def say_calibration(summary: Summary) -> None:
    say(
        f"Version {summary['version']}: {method_words(summary)} on {len(summary['features'])} features, "
        f"from {summary['nontargets']:,} non-targets and {summary['targets']:,} targets."
    )
    rows = [
        (
            number,
            level_name(level),
            percent_range(level["pfa_interval"]),
            f"{level['threshold']:.4g}",
            *with_interval(level, "pd"),
        )
        for number, level in enumerate(summary["levels"], 1)
    ]
    say_table(["level", "P_FA", "95% interval", "threshold", "P_D", "95% interval"], rows)
    if summary["levels"][0]["kinds"]:
        header = [f"P_D at {level_name(own)}" for own in summary["levels"]]
        shown = min(summary["levels"], key=lambda own: abs(math.log(own["pfa"] / DEFAULT_ALARM_PFA)))
        cells = [
            [
                kind,
                f"{own['targets']:,}",
                *(percent(each["kinds"][kind]["pd"]) for each in summary["levels"]),
                percent_range(own["pd_interval"]),
            ]
            for kind, own in shown["kinds"].items()
        ]
        say_table(["kind", "targets", *header, f"95% interval at {percent(shown['pfa'])}"], cells)
    for note in summary["notes"]:
        say(note)


def say_comparison(comparison: Comparison, err: bool = False) -> None:
    rows = []
    say(
        f"Walking forward at P_FA {percent(comparison.chosen.pfa)}, with each stretch judged by the rows before it:",
        err=err,
    )
    for own in comparison.summary():
        if not own["error"]:
            choice = own["density"], own["memory"] or "-", "yes" if own["unfamiliar"] else "-"
            flaw = "" if own["keeps_rate"] else "too many false alarms"
            rates = percent(own["achieved_pfa"]), *with_interval(own, "achieved_pd", "pd_interval")
            rows.append((*choice, *rates, "best simple choice" if own["chosen"] else flaw))
    say_table(["density", "memory", "unfamiliar", "P_FA", "P_D", "95% interval", ""], rows, err=err)
    failures = {own.error: own.choice for own in reversed(comparison.tried) if own.error}
    for note in (
        *(f"{flags(choice)} could not be tried: {why}" for why, choice in failures.items()),
        *comparison.notes,
    ):
        say(note, err=err)


def warnings_on(table: Table, comparison: Comparison | None) -> list[str]:
    """The notes from reading the files and choosing a model, except those on the roles of columns and labels."""
    unusual = [note for note in table.notes[1:] if not note.startswith("Taken as ")]
    return [*unusual, *(comparison.notes if comparison else ())]


def say_sources(header: Sequence[str], rows: Sequence[Sequence[object]], total: int, where: str = "") -> None:
    say(f"Sources{where}, worst first ({len(rows)} of {total}):")
    say_table(["source", "calibration", *header], rows)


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
    if (kind := alarm.get("kind", TARGET)) != TARGET:
        words.append(f'kind "{kind}"')
    if alarm["state"] == "raised":
        words += [f"score {alarm['score']:.3g}", *map(_driver, alarm["features"][:2])]
    if alarm.get("expired"):
        words.append("(expired: the source had stopped sending, and a new source took its place)")
    return "  ".join(words if alarm["stored"] else [*words, "(not stored)"])


def _driver(feature: Driver) -> str:
    low, high = feature["normal"]
    return f"{feature['name']} {feature['value']:.4g} (normal {low:.4g} to {high:.4g})"
