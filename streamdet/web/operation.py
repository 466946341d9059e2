"""How a detector is doing, from the mapping that `status` returns. The report and the live page share these."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamdet.model.replies import Status
from streamdet.text import level_name, percent, signs, under_versions, when, with_interval
from streamdet.web import scales
from streamdet.web.markup import Html, badge, card, muted, name, table, tag, tile
from streamdet.web.plot import gauge

Figures = Mapping[str, Any]

SOURCES = 50  # How many a page lists.


_KINDS = {"kept": "good", "uncertain": "unsure", "too high": "bad", "outdated": "unsure"}


def achieved_tile(levels: Sequence[Figures], pfa: float) -> Html:
    """At the level nearest to the alarms' `pfa`."""
    level = min(levels, key=lambda level: max(level["pfa"] / pfa, pfa / level["pfa"]))
    detail = f"{level_name(level)} asked" + ("; needs labels" if level["achieved_pfa"] is None else "")
    detail += "; outdated" if level["verdict"] == "outdated" else ""
    kind = "bad" if level["verdict"] == "too high" else ""
    return tile("False alarms achieved", percent(level["achieved_pfa"]), detail, kind)


def achieved(levels: Sequence[Figures], counted: str = "that were served, then fairly labelled") -> Html:
    nontargets, targets = levels[0]["nontargets"], levels[0]["targets"]
    header = [">asked P_FA", ">achieved", "95% interval", "against the asked rate", ">P_D", "95% interval"]
    rows = []
    for level in levels:
        pfa, pfa_interval = with_interval(level, "achieved_pfa")
        pd, pd_interval = with_interval(level, "achieved_pd")
        achieved_pfa = tag("b", "", pfa), muted(pfa_interval), _against_asked(level)
        rows.append([level_name(level), *achieved_pfa, pd, muted(pd_interval)])
    if levels[0].get("feed_rate") is not None:
        header += [">of the whole feed", "expected"]
        for row, level in zip(rows, levels, strict=True):
            row += [percent(level["feed_rate"]), muted(percent(level["expected_rate"]))]
    elif not nontargets + targets:
        return card("Asked against achieved", muted(f"This needs samples {counted}, and there are none."))
    note = f"On {nontargets:,} non-targets and {targets:,} targets {counted}{under_versions(levels[0])}."
    if nontargets:
        note += " The bar is the interval, on an axis from a tenth of the asked rate to ten times it."
    return card("Asked against achieved", table(header, rows), note=note)


def _against_asked(level: Figures) -> object:
    if level["achieved_pfa"] is None:
        return muted("needs labels")
    asked, (low, high) = level["pfa"], level["achieved_pfa_interval"]
    axis = scales.Scale(asked / 10, asked * 10, (), np.log10)
    kind = _KINDS[verdict := level["verdict"]]
    return [gauge(kind, *axis([low, high, level["achieved_pfa"]])), badge(verdict, kind)]


def worst_first(header: Sequence[str], rows: Sequence[Sequence[object]], total: int, note: str) -> Html:
    shown = rows[:SOURCES]
    heading = "Sources, worst first" + (f": {len(shown)} of {total:,}" if total > len(shown) else "")
    return card(heading, table(header, shown), note=note)


def sources(status: Status, link: Callable[[str], Html] = name) -> Html | None:
    if status["source_count"] < 2:
        return None
    header = ["source", "health", ">achieved P_FA", ">detections", ">P_D", "calibration"]
    rows, healthy = [], muted("ok" if status["serving"] else "-")
    for entry in status["sources"]:
        health = [badge(sign, "bad") for sign in signs(entry)] or healthy
        rates = map(percent, (entry["achieved_pfa"], entry["detection_rate"], entry["pd"]))
        counts = (f"{entry[count]:,}" for count in ("nontargets", "targets", "missed_messages"))
        rows.append([link(entry["source"]), health, *rates, entry["served_by"], *counts])
    note = (
        "Ranked by harm: missed targets, false alarms beyond those asked for, broken sensors and open alarms."
    )
    return worst_first([*header, ">non-targets", ">targets", ">missed"], rows, status["source_count"], note)


def versions(status: Status) -> Html:
    rows = []
    for entry in reversed(status["log"]):
        outcome = (f"version {entry['version']}", "good") if entry["adopted"] else ("not adopted", "warn")
        reason = tag("span", "prose", entry["reason"])
        rows.append([when(entry["t"], status["timezone"]), badge(*outcome), entry["cause"], reason])
    return card("Versions", table([f"time ({status['timezone']})", "outcome", "cause", "reason"], rows))
