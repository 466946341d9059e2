"""`streamdet backtest`."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import click

from streamdet.cli.configure import fitter_for, read_rows, settings_options
from streamdet.cli.method import parsed_by
from streamdet.cli.output import json_option, progress, say, say_json, say_table
from streamdet.cli.show import Reply, say_alarm_rule
from streamdet.detector import backtest as engine
from streamdet.detector.scorecard import scorecard
from streamdet.errors import StreamdetError
from streamdet.folder.settings import Settings
from streamdet.report.text import alarm_cells, percent, percent_range

Amount = Callable[[int], int]  # From the rows of the recording to a number of them.

_SHOWN_SOURCES = 20


def _amount(text: str) -> Amount:
    if re.fullmatch(r"[0-9]{1,15}", text := text.strip()):
        return lambda rows: int(text)
    if re.fullmatch(r"[0-9]*\.?[0-9]+ *%", text) and (share := Decimal(text[:-1]) / 100) <= 1:
        return lambda rows: max(int(rows * share), int(share > 0))
    raise StreamdetError(f'"{text}" is neither a number of rows, such as 500, nor a share, such as 25%.')


def _rows_option(flag: str, default: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        flag,
        metavar="ROWS|PERCENT",
        default=default,
        show_default=True,
        callback=parsed_by(_amount),
        help=text,
    )


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@settings_options
@_rows_option("--warmup", "25%", "Calibrate on these first rows.")
@_rows_option("--every", "1%", "Recalibrate this often; 0 for never.")
@_rows_option("--delay", "1%", "How late each label comes.")
@click.option("--source", metavar="NAME", help="Give the figures of this source alone.")
@click.option("--report", metavar="FILE", type=Path, help="Also write the plots, as one HTML file.")
@json_option
def backtest(
    files: tuple[Path, ...],
    settings: Settings,
    warmup: Amount,
    every: Amount,
    delay: Amount,
    source: str | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Run the detector over labelled files in time order, recalibrating as their labels come in, late."""
    if report and report.exists() and any(file.exists() and report.samefile(file) for file in files):
        raise StreamdetError(f"The report would overwrite {report}, which is an input. Choose another name.")
    if report and not report.parent.is_dir():
        raise StreamdetError(f"There is no folder {report.parent} to write the report in.")
    table, rows = read_rows(files, settings, err=as_json)
    if source is not None and source not in rows.source_names:
        found = ", ".join(f'"{name}"' for name in table.source_names[:10])
        advice = f"There are {found}." if found else "Name the column of sources with --source-column."
        raise StreamdetError(f'No row is from source "{source}". {advice}')
    if settings.buffer.max_age_days and table.t is None:
        say("These rows have no times, so the buffer's age limit is not applied.", err=as_json)
    schedule = engine.Schedule(warmup(len(rows)), every(len(rows)), delay(len(rows)))
    with fitter_for(table.features, settings) as fitter, progress("Backtesting") as advance:
        replay = engine.backtest(rows, fitter, schedule, advance)
    result = scorecard(replay, source)
    if report:
        from streamdet.report import backtest_page

        title = ", ".join(file.name for file in files[:3]) + (", ..." if len(files) > 3 else "")
        page = backtest_page(result, replay.last.calibration(source), title, replay.last.setup(source).normal)
        report.write_text(page, encoding="utf-8")
    if as_json:
        say_json(result)
        return
    _say_result(result)
    if report:
        say(f"Wrote {report}.")


def _say_result(result: Reply) -> None:
    done, alarms = result["recalibrations"], result["alarms"]
    of_source = "" if result["source"] is None else f' of source "{result["source"]}"'
    say()
    say(
        f"Calibrated on {result['warmup']:,} rows, then tested on {result['nontargets']:,} non-targets "
        f"and {result['targets']:,} targets{of_source}."
    )
    if result["unjudged"]:
        say(f"The density could not score {result['unjudged']:,} rows, which count towards nothing.")
    if result["every"]:
        say(
            f"Recalibrated every {result['every']:,} rows, with labels {result['delay']:,} rows late: "
            f"{done['adopted']} adopted, {done['held_back']} held back."
        )
    for refusal in done["reasons"][:1]:
        say(f"The first was held back after row {refusal['row']:,}: {refusal['reason']}")
    say_table(
        [
            "P_FA",
            "achieved",
            "95% interval",
            "worst stretch",
            "P_D",
            "events caught",
            "delay",
            "false alarms",
        ],
        [
            [
                percent(level["pfa"]),
                percent(level["achieved_pfa"]),
                percent_range(level["pfa_interval"]),
                percent((level["worst_stretch"] or {}).get("achieved_pfa")),
                percent(level["achieved_pd"]),
                *alarm_cells(level),
            ]
            for level in result["levels"]
        ],
    )
    say_alarm_rule(alarms)
    caught, _, false_alarms = alarm_cells(alarms)
    limits = alarms["false_alarms_per_hour_interval"]
    within = f" (95% interval {limits[0]:.3g} to {limits[1]:.3g})" if limits else ""
    say(f"They caught {caught} events. False alarms: {false_alarms}{within}.")
    if len(sources := result["sources"]) > 1:
        listed = sources[:_SHOWN_SOURCES]
        say(f"Sources at the alarm threshold, worst first ({len(listed)} of {len(sources)}):")
        say_table(
            ["source", "calibration", "achieved P_FA", "P_D", "events caught", "delay", "false alarms"],
            [
                [
                    entry["source"],
                    entry["served_by"],
                    percent(entry["alarms"]["achieved_pfa"]),
                    percent(entry["alarms"]["achieved_pd"]),
                    *alarm_cells(entry["alarms"]),
                ]
                for entry in listed
            ],
        )
