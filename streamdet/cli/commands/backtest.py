"""`streamdet backtest`."""

import time
from functools import partial
from pathlib import Path

import click

from streamdet.cli.configure import Asked, files_and_settings, fitter_for, read_table, settled
from streamdet.cli.flags import Sectioned, json_flag
from streamdet.cli.output import progress, say, say_json, say_table
from streamdet.cli.show import (
    SHOWN_SOURCES,
    say_alarm_rule,
    say_sources,
    warnings_on,
)
from streamdet.errors import StreamdetError
from streamdet.folder.outputs import check_report, replacing
from streamdet.model.settings import Settings
from streamdet.service.backtest import LABELS, Timing, replay
from streamdet.service.scorecard import Figures, scorecard, worst_first
from streamdet.text import (
    alarm_cells,
    budget_words,
    how_often_range,
    level_name,
    percent,
    quoted,
    schedule_words,
    source_cells,
    unjudged_words,
    with_interval,
)

_ALARM_COLUMNS = "events caught", "delay", "false alarms", "in alarm"
_rows_option = partial(click.option, metavar="ROWS|PERCENT|TIME", show_default=True)


@click.command(cls=Sectioned)
@files_and_settings
@_rows_option("--warmup", default="25%", help="How much of the recording the first calibration uses.")
@_rows_option(
    "--every",
    default="1%",
    help="Recalibrate this often. Give 0 for never, or `settings` for the server's schedule.",
)
@_rows_option("--delay", default="1%", help="How late each label arrives.")
@click.option(
    "--labels",
    type=click.Choice(LABELS),
    default="all",
    show_default=True,
    help="The labels to give after the warm-up.",
)
@click.option(
    "--reviewed", metavar="PERCENT", help="The share of alarms that get a verdict.  [default: 100%]"
)
@click.option("--wrong", metavar="PERCENT", help="The share of verdicts that are wrong.  [default: 0%]")
@click.option("--source", metavar="NAME", help="Show only this source's figures.")
@click.option("--report", metavar="FILE", type=Path, help="Also write the plots, as one HTML file.")
@json_flag
def backtest(
    files: tuple[Path, ...],
    asked: Asked,
    warmup: str,
    every: str,
    delay: str,
    labels: str,
    reviewed: str | None,
    wrong: str | None,
    source: str | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Test the detector on labelled files, in time order. Labels arrive late, as they would in service.

    \b
    Example: streamdet backtest history.csv --pfa 1% --delay 2h
    """
    try:
        Timing.of(None, warmup, every, delay, labels, reviewed, wrong)
    except StreamdetError as error:
        raise click.UsageError(str(error)) from None
    if report:
        check_report(report)
    settings = asked.over(Settings())
    table = read_table(files, settings, err=as_json)
    rows = table.rows()
    if source is not None and source not in rows.source_names:
        found = quoted(table.source_names, 10)
        advice = f"The sources are {found}." if found else "Name the column of sources with --source-column."
        raise StreamdetError(f'No row is from source "{source}". {advice}')
    if settings.buffer.max_age_days and table.t is None:
        say("These rows have no times, so the buffer's age limit is not applied.", err=as_json)
    timing = Timing.of(rows, warmup, every, delay, labels, reviewed, wrong)
    with fitter_for(table.features, settings) as fitter:
        fitter, comparison = settled(fitter, timing.warm_up_of(rows), as_json)
        with progress("Backtesting") as advance:
            done = replay(rows, fitter, settings, timing, advance)
    result = scorecard(done, source)
    if report:
        from streamdet.reports.backtest import backtest_page

        names, warnings = [file.name for file in files], warnings_on(table, comparison)
        page = backtest_page(done, result, rows, names, warnings, settings.timezone, time.time())
        with replacing(report) as file:
            file.write(page.encode())
    if as_json:
        say_json(result)
        return
    _say_result(result)
    if report:
        say(f"Wrote {report}.")


def _say_result(result: Figures) -> None:
    done, alarms = result["recalibrations"], result["alarms"]
    of_source = "" if result["source"] is None else f' of source "{result["source"]}"'
    say()
    say(
        f"Calibrated on {result['warmup']:,} rows, then tested on {result['nontargets']:,} non-targets "
        f"and {result['targets']:,} targets{of_source}."
    )
    for line in unjudged_words(result):
        say(line)
    if result["every"] and result["labels"] != "none":
        say(schedule_words(result))
    for refusal in done["reasons"][:1]:
        say(
            f"The first recalibration that was held back came after row {refusal['row']:,}: {refusal['reason']}"
        )
    header = ["P_FA", "achieved", "95% interval", "worst stretch", "P_D", *_ALARM_COLUMNS]
    say_table(header, map(_level_cells, result["levels"]))
    if kinds := alarms["kinds"]:
        cells = [(kind, f"{own['targets']:,}", percent(own["achieved_pd"])) for kind, own in kinds.items()]
        say_table(["kind", "targets", "P_D at the alarm threshold"], cells)
    say_alarm_rule(alarms)
    caught, _, false_alarms, _ = alarm_cells(alarms)
    limits = alarms["false_alarms_per_hour_interval"]
    within = f" (95% interval {how_often_range(*limits)})" if limits else ""
    say(f"They caught {caught} events. False alarms: {false_alarms}{within}.")
    say(budget_words(alarms))
    if len(sources := result["sources"]) > 1:
        rows = [
            (own["source"], *source_cells(own)[: -len(_ALARM_COLUMNS)], *alarm_cells(own["alarms"]))
            for own in worst_first(sources)[:SHOWN_SOURCES]
        ]
        say_sources(["achieved P_FA", "P_D", *_ALARM_COLUMNS], rows, len(sources), " at the alarm threshold")


def _level_cells(level: Figures) -> tuple[str, ...]:
    achieved, worst = with_interval(level, "achieved_pfa", "pfa_interval"), level["worst_stretch"] or {}
    rates = percent(worst.get("achieved_pfa")), percent(level["achieved_pd"])
    return level_name(level), *achieved, *rates, *alarm_cells(level)
