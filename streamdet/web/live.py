"""The live page, drawn whole from one reading of a server. In the browser it only replaces itself."""

from collections.abc import Sequence
from urllib.parse import quote

import numpy as np

from streamdet.calibration.classes import TARGET
from streamdet.model.events import Alarm, Driver
from streamdet.model.replies import Recent, Status
from streamdet.stream.health import MEANING
from streamdet.text import alarm_rule, duration, normal_range, reading, when
from streamdet.web import operation, scales
from streamdet.web.markup import Html, badge, card, document, muted, name, notices, table, tag, tile, tiles
from streamdet.web.plot import WIDE, Plot

PLOTTED, ALARMS = 1000, 200  # How many of the newest decisions, and of raises and clears, it is drawn from.
_ROWS = 8  # Of alarms, and of health conditions.

_SEARCH = tag("input", name="source", placeholder="Go to a source", aria_label="Source", required="")
_LINKS = [tag("a", "", "All sources", href="./"), tag("a", "", "Metrics", href="metrics")]
_CONTROLS = tag("nav", "", tag("form", "", _SEARCH), _LINKS)


def live_page(
    status: Status, recent: Recent, alarms: Sequence[Alarm], trouble: str | None, title: str, now: float
) -> str:
    """`alarms` are the newest raises and clears of all sources; `trouble` says why it is not scoring."""
    source, timezone, calibration = status["source"], status["timezone"], status["calibration"]
    raised = status["open_alarm_count"] if source is None else len(status["open_alarms"])
    conditions, age_s = sum(status["health_counts"].values()), status["newest_fair_label_age_s"]
    lost = f"{status['rejected_messages']:,} messages rejected, {status['missed_messages']:,} missed"
    labels = "no fair labels" if age_s is None else f"newest fair label {duration(age_s)} old"
    figures = tiles(
        tile("Open alarms", f"{raised:,}", None, "bad" if raised else ""),
        operation.achieved_tile(status["live"], status["alarms"]["pfa"]),
        tile("Sensor faults", f"{conditions:,}", None, "bad" if conditions else ""),
        tile("Samples" if source is None else "Samples, all sources", f"{status['samples']:,}", lost),
        tile("Version", calibration["version"], labels),
    )
    subtitle = [
        badge("not scoring", "bad") if trouble else badge("live", "good"),
        None if source is None else ["Source ", name(source), f", {status['served_by']} calibration. "],
        f"{calibration['density']} on {len(calibration['features']):,} features. ",
        f"Alarms follow {alarm_rule(status['alarms'])[0]}. ",
        f"As of {when(now, timezone)} {timezone}.",
    ]
    parts = [
        notices([trouble] if trouble else [], "bad"),
        figures,
        notices(status["advice"], "warn"),
        _scores(recent, timezone),
        _health(status, conditions),
        _alarms(status, alarms),
        operation.achieved(status["live"]),
        operation.sources(status, _link) if source is None else None,
        operation.versions(status),
    ]
    return document(title, subtitle, parts, _CONTROLS)


def trouble_page(message: str, title: str) -> str:
    """It too keeps fetching, and becomes the live page when it can."""
    return document(title, None, [notices([message], "bad")], _CONTROLS)


def _link(source: str) -> Html:
    return tag("a", "", name(source), href=f"?source={quote(source, safe='')}")


def _scores(recent: Recent, timezone: str) -> Html:
    heading, count = "Scores against the threshold", len(recent["score"])
    scores, thresholds = np.array(recent["score"], float), np.array(recent["threshold"], float)
    judged, detected, order = ~np.isnan(scores), np.array(recent["detected"], bool), np.arange(count)
    if not judged.any():
        return card(heading, muted("No recent sample could be judged." if count else "No samples yet."))
    threshold, what = thresholds[0], "score"
    if (thresholds != threshold).any():
        with np.errstate(over="ignore"):
            scores, threshold, what = scores - thresholds, 0.0, "score less its threshold"
    axis = scales.scores(scores[judged], scores[judged], threshold)
    ticks = [(i, when(recent["t"][i], timezone)[11:]) for i in {count * k // 12 for k in range(1, 12, 2)}]
    x_label = f"the newest {count:,} samples, in order of arrival, from {when(recent['t'][0], timezone)}"
    plot = Plot(scales.Scale(-1, count, sorted(ticks)), x_label, axis, what, WIDE)
    for kind, label, rows in (("nontarget", "quiet", judged & ~detected), ("target", "detected", detected)):
        plot.dots(kind, order[rows], scores[rows])
        plot.key(kind, f"{np.count_nonzero(rows):,} {label}")
    if not judged.all():
        plot.dots("faint", order[~judged], axis.low)
        plot.key("faint", f"{np.count_nonzero(~judged):,} unjudged")
    plot.line("ink dashed", [-1, count], [threshold] * 2)
    plot.key("ink", "each source's threshold" if what != "score" else f"threshold now, {threshold:.4g}")
    notes = ["The score axis is compressed at the ends."] if axis.warp else []
    if beyond := np.count_nonzero((scores < axis.low) | (scores > axis.high)):
        notes.append(f"Its edges hold {beyond:,} beyond it.")
    return card(heading, plot.html(), note=" ".join(notes))


def _alarms(status: Status, changes: Sequence[Alarm]) -> Html:
    cleared = {alarm["id"]: alarm["t"] for alarm in changes if alarm["state"] == "cleared"}
    raises = {
        alarm["id"]: alarm
        for alarm in (*status["open_alarms"], *changes)
        if alarm["state"] == "raised" and status["source"] in (None, alarm["source"])
    }
    several = status["source_count"] > 1
    ranked = sorted(raises.values(), key=lambda alarm: (alarm["id"] in cleared, -alarm["id"]))
    kinds = {alarm["id"]: alarm.get("kind", TARGET) for alarm in (*changes, *status["open_alarms"])}
    rows, named = [], len(status["calibration"]["kinds"]) > 1
    for alarm in ranked[:_ROWS]:
        id, t = alarm["id"], alarm["t"]
        state = badge("open", "bad")
        if id in cleared:
            state = muted(f"cleared in {duration(max(cleared[id] - t, 0))}")
        source = [_link(alarm["source"])] if several else []
        kind = [name(kinds[id])] if named else []
        drivers = tag("span", "prose", list(map(_driver, alarm["features"])))
        rows.append(
            [state, id, when(t, status["timezone"]), *source, *kind, f"{alarm['score']:.3g}", drivers]
        )
    among = "" if status["source"] is None else f" among the newest {ALARMS} raises and clears of all sources"
    if not rows:
        return card("Alarms", muted(f"There are none{among}."))
    note = f"Open ones first, then the latest{among}. Each feature's normal range is in brackets."
    header = [
        "state",
        ">id",
        "raised",
        *(["source"] if several else []),
        *["kind"] * named,
        ">score",
        "driven by",
    ]
    return card("Alarms", table(header, rows), note=note)


def _driver(feature: Driver) -> Html:
    low, high = feature["normal"]
    value = tag("b", "", f" {reading(feature['value'], low, high)} ")
    return tag("span", "driver", name(feature["name"]), value, muted(f"({normal_range(low, high)})"))


def _health(status: Status, total: int) -> Html | None:
    rows = []
    for condition in status["health"][:_ROWS]:
        kind, feature = condition["kind"], condition["feature"]
        seen = "has stopped sending" if feature is None else [tag("b", "", name(feature)), " ", MEANING[kind]]
        rows.append([badge(kind, "bad"), _link(condition["source"]), seen])
    heading = "Sensor health" + (f": {len(rows)} of {total:,} faults" if total > len(rows) else "")
    return card(heading, table(["fault", "source", "what was seen"], rows)) if rows else None
