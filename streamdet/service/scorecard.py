"""What a backtest achieved, as values that JSON can hold.

An *event* is a run of targets from one source. The alarm rule is run at every level's threshold as well as
at its own: an alarm is false if a non-target raised it, and an event is caught if one of its samples raised
one. An alarm that was already open tells nobody anything. Unjudged samples count towards nothing.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Rate
from streamdet.calibration.fitting import CHOSEN
from streamdet.calibration.rates import effective_size
from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.learning.alarm_threshold import MOST_TIME_IN_ALARM
from streamdet.model.figures import harm
from streamdet.model.rows import indexes_by
from streamdet.service.backtest import Replay
from streamdet.stream.alarms import Alarms

Figures = dict[str, Any]

_TIMELINE = 200
_STRETCHES = 20  # The worst stretch is this share of the non-targets...
_EXPECTED_IN_STRETCH = 10  # ...or enough of them to expect this many false alarms.
_REASONS, _MISSED = 20, 100


def scorecard(replay: Replay, source: str | None = None) -> Figures:
    """The figures of all sources together, or of one."""
    names, judged = replay.rows.source_names, replay.level >= 0
    feeds = {name: members[judged[members]] for name, members in replay.rows.indexes_by_source()}
    if source is not None:
        if source not in feeds:
            found = ", ".join(f'"{name}"' for name in list(feeds)[:10])
            raise StreamdetError(f'No row after the warm-up is from source "{source}". There are {found}.')
        feeds = {source: feeds[source]}
    whole = _Span(replay, np.sort(np.concatenate(list(feeds.values()))))
    sources = [
        {"source": name, "served_by": replay.last.served_by(name)} | _Span(replay, members).figures(name)
        for name, members in feeds.items()
        if tuple(names) != ("",)
    ]
    return {
        "source": source,
        "rows": replay.timing.warmup + len(replay.rows),
        "warmup": replay.timing.warmup,
        "every": replay.timing.every,
        "delay": replay.timing.delay,
        "calibration": {name: getattr(replay.last.method.calibration, name) for name in CHOSEN},
        "labels": replay.timing.labels,
        "verdicts": replay.verdicts,
        "by_settings": replay.timing.by_settings,
        "unjudged": _count(~judged),
        **whole.figures(source),
        "timeline": whole.timeline(),
        "missed_events": whole.missed_events(),
        "recalibrations": {
            "adopted": replay.adopted,
            "held_back": len(replay.held_back),
            "reasons": [{"row": row, "reason": reason} for row, reason in replay.held_back[:_REASONS]],
        },
        "sources": sorted(sources, key=_excess, reverse=True),
    }


def _count(marks: Mask) -> int:
    return int(np.count_nonzero(marks))


def _excess(entry: Figures) -> tuple[float, float]:
    alarms = entry["alarms"]
    return (alarms["achieved_pfa"] or 0) / alarms["pfa"], -(alarms["achieved_pd"] or 0)


def worst_first(sources: Sequence[Figures]) -> list[Figures]:
    """For a list that may be cut short, where a blind source must not be left out."""

    def of(entry: Figures) -> float:
        pd = entry["alarms"]["achieved_pd"]
        return harm(_excess(entry)[0], 1.0 if pd is None else pd)

    return sorted(sources, key=of, reverse=True)


def _within(alarms: Figures, budget_hours: float | None) -> bool | None:
    """Whether the recording is consistent with the budget. An alarm that seldom clears is no way to keep one."""
    if not (budget_hours and (interval := alarms["false_alarms_per_hour_interval"])):
        return None
    return bool(interval[0] <= 1 / budget_hours and alarms["nontarget_time_in_alarm"] <= MOST_TIME_IN_ALARM)


class _Span:
    """Some of a replay's rows, in order."""

    def __init__(self, replay: Replay, members: NDArray[np.intp]) -> None:
        rows = replay.rows
        self._replay, self._members = replay, members
        self._y, self._t, self._source = rows.y[members], rows.t[members], rows.source[members]
        self._score, self._level = replay.score[members], replay.level[members]
        self._detected, self._change = replay.detected[members], replay.change[members]
        self._quiet = np.flatnonzero(~self._y)
        self._kinds = rows.classes[members].members() if rows.classes else {}
        self._by_source = self._source.argsort(kind="stable")
        rate = replay.last.method.alarms.samples_per_second
        period_s = 1 / rate if rate else rows[members].period_s() if len(members) else None
        self._period_s, self._hours = period_s, len(self._quiet) * period_s / 3600 if period_s else None

    def figures(self, source: str | None) -> Figures:
        last = self._replay.last
        rule = last.alarms(source)
        alarms = self._at(rule["pfa"], self._detected, self._change)
        return {
            "nontargets": len(self._quiet),
            "targets": len(self._y) - len(self._quiet),
            "nontarget_hours": self._hours,
            "levels": [
                self._at(level.pfa, self._level > step) | {"extrapolated": level.extrapolated}
                for step, level in enumerate(last.deployment(source).calibration.levels)
            ],
            "alarms": {**rule, **alarms, "within_budget": _within(alarms, rule["budget_hours"])},
        }

    def timeline(self) -> list[Figures]:
        n, steps = len(self._y), range(len(self._replay.last.pfa))
        stretches, missed = [], np.zeros(n, bool)
        missed[self._by_source[self._missed()[0]]] = True
        for span in np.array_split(np.arange(n), min(_TIMELINE, n)) if n else ():
            y, level, detected = self._y[span], self._level[span], self._detected[span]
            quiet, targets = level[~y], level[y]
            alarms = {
                "false_alarms": _count(detected[~y]),
                "detections": _count(detected[y]),
                "events_missed": _count(missed[span]),
            }
            stretch: Figures = {
                "version": self._replay.version.item(self._members.item(span.item(0))),
                "nontargets": len(quiet),
                "false_alarms": [_count(quiet > step) for step in steps],
                "targets": len(targets),
                "detections": [_count(targets > step) for step in steps],
                "alarms": alarms,
            }
            stretches.append(self._place(span.item(0)) | stretch)
        return stretches

    def missed_events(self) -> list[Figures]:
        """The longest, in the order of the recording."""
        (starts, stops), alarmed = self._missed(), self._alarmed(self._change)
        events = []
        for longest in np.argsort(starts - stops, kind="stable")[:_MISSED].tolist():
            own: NDArray[np.intp] = self._by_source[starts.item(longest) : stops.item(longest)]
            first: int = own.item(0)
            source: str = self._replay.rows.source_names[self._source.item(first)]
            event: Figures = {"source": source, **self._place(first), "samples": len(own)}
            event["detections"], event["already_open"] = _count(self._detected[own]), alarmed.item(first)
            events.append(event)
        return sorted(events, key=itemgetter("row"))

    @cached_property
    def _runs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Where each event starts and stops, in the order of `_by_source`."""
        y = self._y[self._by_source]
        joined = y[:-1] & y[1:] & (np.diff(self._source[self._by_source]) == 0)
        firsts, lasts = y & ~np.append(False, joined), y & ~np.append(joined, False)
        return np.flatnonzero(firsts), np.flatnonzero(lasts) + 1

    def _missed(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The `_runs` that raised no alarm."""
        (starts, stops), raises = self._runs, np.append(0, (self._change[self._by_source] > 0).cumsum())
        missed = raises[starts] == raises[stops]
        return starts[missed], stops[missed]

    def _at(self, pfa: float, detected: Mask, change: NDArray[np.int8] | None = None) -> Figures:
        """Without the detector's own raises and clears, the alarm rule is run on `detected`."""
        false_alarms, detections = self._rate(detected, ~self._y), self._rate(detected, self._y)
        if change is None:
            rule, change = self._replay.last.method.alarms, np.zeros(len(detected), np.int8)
            for row, raised in Alarms().advance(self._source.astype(np.int16), self._level, detected, rule):
                change[row] = 1 if raised else -1
        return {
            "pfa": pfa,
            "achieved_pfa": false_alarms.value,
            "achieved_pd": detections.value,
            "pfa_interval": list(false_alarms.interval) if false_alarms.total else None,
            "pd_interval": list(detections.interval) if detections.total else None,
            "kinds": {
                kind: {"achieved_pd": float(detected[own].mean()), "targets": len(own)}
                for kind, own in self._kinds.items()
            },
            "worst_stretch": self._worst_stretch(pfa, detected[self._quiet]),
            **self._events(change),
            **self._time_in_alarm(change),
            **self._hourly(change[self._quiet] > 0),
        }

    def _rate(self, detected: Mask, among: Mask) -> Rate:
        """Drift brings bursts that the top tenth of the scores may not show, so the hits have a say too."""
        hits, sources = detected[among], self._source[among]
        rate = Rate.of(hits, self._score[among], sources)
        return Rate(rate.count, rate.total, min(rate.effective_total, effective_size(hits, sources)))

    def _worst_stretch(self, pfa: float, hits: Mask) -> Figures | None:
        if not len(hits):
            return None
        size = min(max(len(hits) // _STRETCHES, math.ceil(_EXPECTED_IN_STRETCH / pfa)), len(hits))
        total = np.concatenate([[0], hits.cumsum()])
        counts = total[size:] - total[:-size]
        first = int(counts.argmax())
        return {
            "achieved_pfa": int(counts[first]) / size,
            "nontargets": size,
            **self._place(int(self._quiet[first])),
        }

    def _events(self, change: NDArray[np.int8]) -> Figures:
        order = self._by_source
        y, t, starts = self._y[order], self._t[order], self._runs[0]
        hits = np.flatnonzero(y & (change > 0)[order])
        caught, first = np.unique(starts.searchsorted(hits, "right") - 1, return_index=True)
        samples, seconds = hits[first] - starts[caught], t[hits[first]] - t[starts[caught]]
        if np.isnan(seconds).any():
            seconds = samples * self._period_s if self._period_s else seconds[:0]
        return {
            "events": len(starts),
            "events_caught": len(caught),
            "delay_samples": float(np.median(samples)) if len(samples) else None,
            "delay_s": float(np.median(seconds)) if len(seconds) else None,
        }

    def _alarmed(self, change: NDArray[np.int8]) -> Mask:
        alarmed = np.zeros(len(change), bool)
        for _, members in indexes_by(self._source):
            alarmed[members] = change[members].cumsum() > 0
        return alarmed

    def _time_in_alarm(self, change: NDArray[np.int8]) -> Figures:
        alarmed = self._alarmed(change)
        shares = (float(own.mean()) if len(own) else None for own in (alarmed, alarmed[self._quiet]))
        return dict(zip(("time_in_alarm", "nontarget_time_in_alarm"), shares, strict=True))

    def _hourly(self, raised: Mask) -> Figures:
        """The interval is Poisson's, widened by as much as the counts of equal stretches vary beyond it."""
        count, n = _count(raised), len(raised)
        per_hour = interval = None
        if self._hours:
            counts = np.bincount(np.flatnonzero(raised) * _STRETCHES // n, minlength=_STRETCHES)
            dispersion = max(float(counts.var(ddof=1) / counts.mean()), 1.0) if count else 1.0
            per_hour = count / self._hours
            interval = [limit * n / self._hours for limit in Rate(count, n, n / dispersion).interval]
        return {
            "false_alarms": count,
            "false_alarms_per_hour": per_hour,
            "false_alarms_per_hour_interval": interval,
        }

    def _place(self, index: int) -> Figures:
        t = float(self._t[index])
        row = self._replay.timing.warmup + int(self._members[index])
        return {"row": row, "t": None if math.isnan(t) else t}
