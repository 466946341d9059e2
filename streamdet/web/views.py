"""Each view gathers what its template shows."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from streamdet.calibration.classes import TARGET, UNFAMILIAR
from streamdet.errors import StreamdetError
from streamdet.model.browsing import AlarmFilter, Outline, Timeline
from streamdet.model.replies import Recent, SourceStatus
from streamdet.service.outlines import is_sharp_loss
from streamdet.web.attention import SORTS, Attention
from streamdet.web.fields import Fields
from streamdet.web.readings import Readings
from streamdet.wire import control as ops

type Shown = tuple[str, dict[str, Any]]  # A template, and its values.

_ROWS, _VERSIONS, _LABELS, _PLOTTED = 50, 10, 200, 1000
_VERDICTS: dict[str, Literal["none", "real", "false"]] = {"none": "none", "real": "real", "false": "false"}
_SHOWN: dict[str, Callable[[SourceStatus], object]] = {
    "alarm": lambda own: own["open_alarm"],
    **{name: sort.applies for name, sort in SORTS.items()},
}


class Visit:
    """One request for a view. `age_s` is that of the oldest answer that it has used."""

    def __init__(self, readings: Readings, query: Fields) -> None:
        self._readings, self.query = readings, query
        (self.fleet, fleet_s), (self.open, open_s) = readings.fleet(), readings.open_alarms()
        self.status, self.age_s = self.fleet.status, max(fleet_s, open_s)

    def ask[Reply](self, request: ops.Request[Reply]) -> Reply:
        reply, age_s = self._readings.ask(request)
        self.age_s = max(self.age_s, age_s)
        return reply

    @property
    def kinds(self) -> list[str] | None:
        """Those to offer for a fault; None if the detector has no kinds."""
        if "normal" not in self.ask(ops.Hello())["data"]:
            return None
        return [kind for kind in self.status["calibration"]["kinds"] if kind not in (TARGET, UNFAMILIAR)]


def overview(visit: Visit) -> Shown:
    if "source" in visit.query:
        return source(visit)
    return "overview", {
        "attention": visit.fleet.attention,
        "recent": _scatter(visit.ask(ops.Recent(None, _PLOTTED))),
    }


def alarms(visit: Visit) -> Shown:
    query, guessed = visit.query, False
    sources = [query["source"]] if "source" in query else None
    if sources is None and (typed := query.get("q", "").strip()):
        sources, _, guessed = visit.fleet.finder.find(typed)
    wanted = AlarmFilter(
        None if sources is None else tuple(sorted(sources)),
        query.choice("state", {"open": True, "cleared": False}),
        query.choice("verdict", _VERDICTS),
        query.get("kind") or None,
        *query.times(visit.status["timezone"]),
        query.whole("before"),
    )
    found = visit.ask(ops.FindAlarms(wanted, _ROWS))
    return "alarms", {"found": found, "guessed": guessed and sources, "filtered": wanted != AlarmFilter()}


def alarm(visit: Visit) -> Shown:
    detail = visit.ask(ops.GetAlarm(visit.query.number("id")))
    return "alarm", {"alarm": detail, "kinds": visit.kinds}


def sources(visit: Visit) -> Shown:
    query, guessed = visit.query, False
    listed = visit.fleet.by_name if query.choice("order", {"name": True}) else visit.fleet.sources
    if typed := query.get("q", "").strip():
        found = visit.fleet.finder.find(typed)
        names, guessed = set(found.names), found.guessed
        listed = [own for own in listed if own["source"] in names]
        listed.sort(key=lambda own: own["source"] not in found.best)
    if applies := query.choice("show", _SHOWN):
        listed = list(filter(applies, listed))
    pages = max(math.ceil(len(listed) / _ROWS), 1)
    page = min(query.whole("page") or 1, pages)
    rows = listed[(page - 1) * _ROWS : page * _ROWS]
    return "sources", {"rows": rows, "count": len(listed), "page": page, "pages": pages, "guessed": guessed}


def source(visit: Visit) -> Shown:
    query, name = visit.query, visit.query["source"]
    try:
        status = visit.ask(ops.Status(name, 1))
    except StreamdetError as error:
        if error.code != "no_match":
            raise
        return "no_source", {"typed": name, "close": visit.fleet.finder.find(name).names[:10]}
    start, end = query.times(status["timezone"])
    timeline = visit.ask(
        ops.GetTimeline(name, start, end, query.whole("last"), tuple(query.getlist("feature")))
    )
    return "source", {
        "source": name,
        "own": status,
        "attention": Attention.of(status),
        "timeline": timeline,
        "chosen": None if start is None or end is None else (start, end),
        "moves": _moves(timeline),
        "record": visit.ask(ops.GetRecord(name, min(query.whole("labels") or _LABELS, 10_000))),
        "found": visit.ask(ops.FindAlarms(AlarmFilter((name,)), 8)),
        "kinds": visit.kinds,
    }


def versions(visit: Visit) -> Shown:
    name = visit.query.get("source")
    status = visit.status if name is None else visit.ask(ops.Status(name, 1))
    listing = visit.ask(ops.ListVersions(name, visit.query.whole("before"), _VERSIONS))
    return "versions", {"source": name, "own": status, "listing": listing, "lost": _lost}


def _lost(before: Outline | None, after: Outline) -> bool:
    return is_sharp_loss(before["pd"] if before else None, after["pd"])


def _moves(timeline: Timeline) -> dict[str, tuple[float, float] | None]:
    """Where each of the plot's buttons leads; None if there is nothing more that way."""
    start, end = timeline["start"], timeline["end"]
    first, last = timeline["extent"] or (start, end)
    span = end - start
    back, on = min(span / 2, start - first), min(span / 2, last - end)
    return {
        "Earlier": (start - back, end - back) if back > 0 else None,
        "Zoom out": (start - max(back, 0), end + max(on, 0)) if max(back, on) > 0 else None,
        "Zoom in": (start + span / 4, end - span / 4) if timeline["samples"] > 10 else None,
        "Later": (start + on, end + on) if on > 0 else None,
    }


def _scatter(recent: Recent) -> dict[str, Any] | None:
    """Where the sources' thresholds differ, each score is shown less its own."""
    scores, thresholds = np.array(recent["score"], np.float64), np.array(recent["threshold"], np.float64)
    if not len(scores):
        return None
    relative = bool((thresholds != thresholds[0]).any())
    shown = scores - thresholds if relative else scores
    return {
        "t": np.array(recent["t"], np.float64).tobytes(),
        "score": shown.tobytes(),
        "detected": np.array(recent["detected"], np.float64).tobytes(),
        "threshold": 0.0 if relative else float(thresholds[0]),
        "relative": relative,
        "samples": len(scores),
        "detections": sum(recent["detected"]),
        "unjudged": int(np.isnan(scores).sum()),
    }


VIEWS: dict[str, Callable[[Visit], Shown]] = {
    "/": overview,
    "/alarms": alarms,
    "/alarm": alarm,
    "/sources": sources,
    "/versions": versions,
}
