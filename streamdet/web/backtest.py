"""The report on a backtest: the rates over time, then the calibration that it ended with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdet.calibration import Calibration
from streamdet.densities.contract import Floats
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.figures import verdict
from streamdet.service.scorecard import worst_first
from streamdet.text import alarm_cells, budget_words, level_name, percent, source_cells, when
from streamdet.web import operation, scales
from streamdet.web.evidence import evidence
from streamdet.web.markup import Html, card, document, name, notices, table, tag, tile, tiles
from streamdet.web.operation import Figures
from streamdet.web.plot import WIDE, Plot

_LINES = 4  # The most levels that one plot shows.
_FALSE_ALARMS, _TARGETS = 10, 50  # A window is wide enough to expect that many.
_ALARM_COLUMNS = [">events caught", ">median delay", ">false alarms raised", ">time in alarm"]


def backtest_page(
    result: Figures, calibration: Calibration, title: str, normal: FeatureLimits | None = None
) -> str:
    """`result` is what `backtest --json` prints. Coefficients can only be compared given the `normal` ranges."""
    alarms, counts = result["alarms"], {key: result[key] for key in ("nontargets", "targets")}
    levels = [_as_in_status(level) | counts for level in result["levels"]]
    caught, delay, raised, in_alarm = alarm_cells(alarms)
    hourly = alarms["false_alarms_per_hour_interval"]
    figures = tiles(
        operation.achieved_tile([_as_in_status(alarms)], alarms["pfa"]),
        tile("Targets detected", percent(alarms["achieved_pd"]), "at the alarm threshold"),
        tile("Events caught", caught, f"median delay {delay}" if alarms["events_caught"] else None),
        tile("False alarms raised", raised, hourly and f"95% interval {hourly[0]:.3g} to {hourly[1]:.3g}"),
        tile(
            "Time in alarm", in_alarm, budget_words(alarms), "bad" if alarms["within_budget"] is False else ""
        ),
    )
    often = "as the settings say" if result["by_settings"] else f"every {result['every']:,}"
    subtitle = [
        None if result["source"] is None else ["Source ", name(result["source"]), ". "],
        f"Backtest of {calibration.density}, calibrated on the first {result['warmup']:,} of {result['rows']:,} rows",
        f" and again {often}, with labels {result['delay']:,} rows late." if result["every"] else ".",
    ]
    unjudged = f"The density could not score {result['unjudged']:,} rows, which count towards nothing."
    of_fleet = result["source"] is None and any(entry["served_by"] != "shared" for entry in result["sources"])
    whose = "fleet's calibration, for sources with none of their own," if of_fleet else "calibration"
    parts = [
        figures,
        notices([unjudged] if result["unjudged"] else [], "warn"),
        *_over_time(result["timeline"], [level["pfa"] for level in levels]),
        operation.achieved(levels, "scored after the warm-up"),
        _alarms(result["levels"]),
        _sources(worst_first(result["sources"])),
        _held_back(result["recalibrations"]),
        tag("h2", "part", f"The {whose} at the end: version {calibration.version}"),
        *evidence(calibration, normal),
    ]
    return document(title, subtitle, parts)


def _as_in_status(level: Figures) -> dict[str, Any]:
    intervals = {"achieved_pfa_interval": level["pfa_interval"], "achieved_pd_interval": level["pd_interval"]}
    return {
        **level,
        **intervals,
        "verdict": level["pfa_interval"] and verdict(level["pfa"], level["pfa_interval"]),
    }


def moving_rate(hits: Sequence[int], totals: Sequence[int], enough: float) -> Floats:
    """The rate around each stretch, over as many as hold `enough` samples on average; NaN where it has none."""
    n = len(totals)
    reach = int(enough * n / max(sum(totals), 1) / 2 + 0.5)
    starts, stops = (np.clip(np.arange(n) + step, 0, n) for step in (-reach, reach + 1))
    hit, total = (sums[stops] - sums[starts] for sums in (np.cumsum([0, *hits]), np.cumsum([0, *totals])))
    return np.asarray(np.where(np.array(totals) > 0, hit / np.maximum(total, 1), np.nan))


def _over_time(timeline: Sequence[Figures], asked: Sequence[float]) -> list[Html]:
    if len(timeline) < 2:
        return []
    rows = [stretch["row"] for stretch in timeline]
    x, x_label = scales.linear(rows[0], rows[-1], finest=1), "row of the recording"
    if None not in (ends := [timeline[0]["t"], timeline[-1]["t"]]):
        x_label += f", from {when(ends[0], 'UTC')} to {when(ends[1], 'UTC')} UTC"
    steps = np.unique(np.linspace(0, len(asked) - 1, _LINES).round().astype(int)).tolist()

    def rate(hits: str, among: str, step: int, enough: float) -> Floats:
        return moving_rate([s[hits][step] for s in timeline], [s[among] for s in timeline], enough)

    pfa = {step: rate("false_alarms", "nontargets", step, _FALSE_ALARMS / asked[step]) for step in steps}
    highest = np.nanmax(np.concatenate([*pfa.values(), [2 * asked[0]]]))
    false_alarms = Plot(x, x_label, scales.rates(asked[-1] / 5, highest), "false-alarm rate", WIDE)
    detections = Plot(x, x_label, scales.linear(0, 1, scales.as_percent), "detection rate", WIDE)
    for colour, step in enumerate(steps):
        false_alarms.line(f"series{colour} dashed", [x.low, x.high], [asked[step]] * 2)
        false_alarms.line(f"series{colour} curve", rows, pfa[step])
        detections.line(f"series{colour} curve", rows, rate("detections", "targets", step, _TARGETS))
        for plot in (false_alarms, detections):
            plot.key(f"series{colour}", f"{percent(asked[step])} asked")
    note = (
        f"Dashed lines are the asked rates. Each curve is averaged over enough rows to expect {_FALSE_ALARMS} "
        "false alarms; at the foot of the axis there were none, or fewer than it shows."
    )
    cards = [card("False alarms over time", false_alarms.html(), note=note)]
    if any(stretch["targets"] for stretch in timeline):
        note = "Gaps are stretches with no targets."
        cards.append(card("Detections over time", detections.html(), note=note))
    return cards


def _alarms(levels: Sequence[Figures]) -> Html:
    rows = []
    for level in levels:
        worst = level["worst_stretch"] or {}
        rows.append([level_name(level), percent(worst.get("achieved_pfa")), *alarm_cells(level)])
    note = "An event is a run of targets from one source. An alarm is false if a non-target raised it."
    header = [">asked P_FA", ">P_FA in the worst stretch", *_ALARM_COLUMNS]
    return card("The alarm rule at each level", table(header, rows), note=note)


def _sources(sources: Sequence[Figures]) -> Html | None:
    rows = [(name(entry["source"]), *source_cells(entry)) for entry in sources[: operation.SOURCES]]
    header = ["source", "calibration", ">achieved P_FA", ">P_D", *_ALARM_COLUMNS]
    note = "At the alarm threshold."
    return operation.worst_first(header, rows, len(sources), note) if len(rows) > 1 else None


def _held_back(done: Figures) -> Html | None:
    rows = [[f"{entry['row']:,}", tag("span", "prose", entry["reason"])] for entry in done["reasons"][:5]]
    heading = f"Recalibrations held back: {done['held_back']:,} of {done['held_back'] + done['adopted']:,}"
    note = f"These are the first {len(rows)}." if done["held_back"] > len(rows) else None
    return card(heading, table([">row", "reason"], rows), note=note) if rows else None
