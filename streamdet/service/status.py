"""The answer to `status`. Each figure says what it rests on, and whatever casts doubt on one is a trouble."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

import numpy as np

from streamdet.calibration import Rate
from streamdet.labels.figures import Labelled, achieved
from streamdet.model.events import HealthKind
from streamdet.model.figures import harm
from streamdet.model.replies import Condition, HistorySpan, LiveLevel, SourceStatus, Status
from streamdet.model.version import Scope
from streamdet.service import review, troubles
from streamdet.service.feed_watch import FeedWatch
from streamdet.stream.feed_rates import RECENT_ROWS, Feed, FeedState, newest_feeds, newest_shares
from streamdet.stream.history import History
from streamdet.stream.sensors import listed

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_LISTED = 100  # Health conditions and open alarms.
_FEWEST_FOR_A_RATE = 100  # Samples. With fewer, each new version would begin with a rate of 0 or 1.


class StatusReader:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store = detector, detector.store
        self._kept: tuple[object, dict[str, Labelled]] = None, {}  # The labels' figures, and for which state.
        self.feed_watch = FeedWatch(self._store, detector.policy)

    def read(self, source: str | None, sources: int, log: int) -> Status:
        detector, store = self._detector, self._store
        version, history, endpoints = store.version, store.history, detector.host.endpoints
        labelled = {name: own for name, own in sorted(self._labelled().items()) if source in (None, name)}
        codes = {name: code for name, code in history.sources().items() if source in (None, name)}
        aside, fair = sum((own.counts for own in labelled.values()), np.zeros((2, 2), np.int64)).tolist()
        newest, conditions = newest_feeds(history, version, source), list(self._conditions(codes))
        feeds, states = {name: own.current for name, own in newest.items()}, self.feed_watch.states(newest)
        feed = history.values("level", np.concatenate([np.empty(0, int), *newest_shares(feeds.values())]))
        feed = feed if len(feed) >= _FEWEST_FOR_A_RATE or version.number == 1 else feed[:0]
        live = achieved(list(labelled.values()), version.calibration(source), feed, detector.clock.time())
        ranked = self._worst_first(codes, labelled, conditions, newest, states)
        self._mark_outdated(live, "flooding" in states.values(), source, ranked)
        kinds, pipeline = Counter(condition["kind"] for condition in conditions), detector.pipeline
        open_alarms = detector.as_named_now(store.alarms.open(source, _LISTED))
        report: Status = {
            "serving": bool(endpoints),
            "loop_lag_s": detector.clock.monotonic() - pipeline.ticked_at if pipeline and endpoints else None,
            "endpoints": dict(endpoints),
            "timezone": store.settings.timezone,
            "per_source": version.per_source,
            "source": source,
            "calibration": version.calibration(source).summary(),
            "alarms": version.alarms(source),
            "buffer": {
                "nontargets": aside[0] + fair[0],
                "targets": aside[1] + fair[1],
                "set_aside": sum(aside),
            },
            "samples": history.received,
            "rejected_messages": history.rejected,
            "rejecting": detector.host.rejecting(),
            "missed_messages": history.missed,
            "history": self._span(source),
            "live": live,
            "newest_fair_label_age_s": self.label_age_s(source),
            "health": conditions[:_LISTED],
            "health_counts": {kind: kinds[kind] for kind in get_args(HealthKind.__value__)},
            "open_alarms": open_alarms,
            "open_alarm_count": store.alarms.open_count() if source is None else len(open_alarms),
            "acknowledged": store.desk.acknowledgements(own["id"] for own in open_alarms),
            "shelved": [shelf for shelf in store.desk.shelves() if source in (None, shelf["source"])],
            "connectors": detector.connectors.status(),
            "source_count": len(ranked),
            "sources": ranked,
            "versions": store.versions.numbers(),
            "log": [*store.versions.log(log), *detector.recalibrator.unstored][-log:],
            "lift": version.lift_summary(source),
            "review": [],
            "troubles": [],
            "advice": [],
        }
        if source is not None:
            report["served_by"] = version.served_by(source)
        report["troubles"] = list(troubles.find(report, detector, labelled, newest, states.get(None)))
        return {
            **report,
            "sources": ranked[:sources],
            "review": list(review.stretches(detector, report["troubles"], [own["source"] for own in ranked])),
            "advice": [own["message"] for own in report["troubles"]],
        }

    def label_age_s(self, source: str | None) -> float | None:
        received = self._store.labels.newest_fair(source)
        return None if received is None else max(self._detector.clock.time() - received, 0.0)

    def _mark_outdated(
        self, live: list[LiveLevel], flooding: bool, source: str | None, ranked: list[SourceStatus]
    ) -> None:
        """A good verdict is outdated by a flood. A verdict of "too high" is outdated by a newer version."""
        version = self._store.version
        # In a fleet, a later version may have left just the sources at fault as they were.
        at_fault = [
            own["source"]
            for own in ranked
            if (own["achieved_pfa"] or 0) > self._detector.policy.excess_ratio * own["pfa"]
        ]
        made = min(map(version.made, [source, *at_fault]))
        for level in live:
            if level["verdict"] and level["versions"]:
                outdated = level["versions"][1] < made if level["verdict"] == "too high" else flooding
                level["verdict"] = "outdated" if outdated else level["verdict"]

    def _span(self, source: str | None) -> HistorySpan:
        history = self._store.history
        held = history.newest(None, history.capacity) if source is None else history.feed(source)
        oldest, newest = (
            history.values("t", np.array([held[0], held[-1]])).tolist() if len(held) else (None, None)
        )
        archive = self._store.archive
        return {
            "samples": len(held),
            "capacity": history.capacity,
            "oldest": oldest,
            "newest": newest,
            "archive_oldest": archive.oldest(source),
            "archive_bytes": archive.bytes,
        }

    def _labelled(self) -> dict[str, Labelled]:
        labels, version = self._detector.labels, self._store.version
        key = (
            self._store.labels.changes,
            version.number,
            version.method.buffer.max_age_days and labels.now // 60,
        )
        if self._kept[0] != key:
            self._kept = key, Labelled.by_source(labels.buffers().values(), version, labels.policy)
        return self._kept[1]

    def _conditions(self, codes: dict[str, int]) -> Iterator[Condition]:
        """The health conditions. If the detector is not running, they are those it had when it stopped."""
        store, pipeline = self._store, self._detector.pipeline
        standing = pipeline.sensors.standing() if pipeline else store.history.arrays["conditions"]
        names = {code: name for name, code in codes.items()}
        for kind, code, index in listed(standing):
            if code in names:
                feature = None if index is None else store.version.features[index]
                yield {"kind": kind, "source": names[code], "feature": feature}

    def _worst_first(
        self,
        codes: dict[str, int],
        labelled: dict[str, Labelled],
        conditions: list[Condition],
        newest: dict[str, Feed],
        states: dict[Scope, FeedState],
    ) -> list[SourceStatus]:
        history, version, health = self._store.history, self._store.version, defaultdict(set)
        for condition in conditions:
            health[condition["source"]].add(condition["kind"])
        step, alarming, entries = version.alarm_step, self._store.alarms.episodes().open, []
        heard, rates = _newest_times(history, newest), _detection_rates(history, newest)
        missed, unlabelled = history.missed_by_code.tolist(), Rate(0, 0, 0)
        for name in sorted({*codes, *labelled}):
            own = labelled.get(name)
            false_alarms, hits = (own.rate(step, False), own.rate(step, True)) if own else (unlabelled,) * 2
            nontargets, targets = own.counts.sum(axis=0).tolist() if own else (0, 0)
            entry: SourceStatus = {
                "source": name,
                "served_by": version.served_by(name),
                "pfa": version.pfa[step],
                "achieved_pfa": false_alarms.value,
                "achieved_pd": hits.value,
                "measured_on": [false_alarms.total, hits.total],
                "pd": version.deployment(name).calibration.levels[step].pd,
                "detection_rate": rates.get(name),
                "feed": states.get(name),
                "open_alarm": name in alarming,
                "nontargets": nontargets,
                "targets": targets,
                "missed_messages": missed[codes[name]] if name in codes else 0,
                "health": sorted(health.get(name, ())),
                "lift": lift["amount"] if (lift := version.lift_summary(name)) else 0.0,
                "without": version.without(name) if name in version.stand_ins else [],
                "newest": heard.get(name),
            }
            entries.append(entry)
        return sorted(entries, key=_harm, reverse=True)


def _newest_times(history: History, feeds: dict[str, Feed]) -> dict[str, float]:
    lasts = [(own.current if len(own.current) else own.earlier)[-1] for own in feeds.values()]
    return dict(zip(feeds, history.values("t", np.array(lasts, np.int64)).tolist(), strict=True))


def _detection_rates(history: History, feeds: dict[str, Feed]) -> dict[str, float]:
    """Over each source's newest samples under the calibration that serves it, all in one pass."""
    recent = {name: own.current[-RECENT_ROWS:] for name, own in feeds.items() if len(own.current)}
    sizes = np.array([len(own) for own in recent.values()], np.intp)
    detected = history.values("detected", np.concatenate([sizes[:0], *recent.values()]))
    rates = np.add.reduceat(detected, sizes.cumsum() - sizes, dtype=float) / sizes
    return dict(zip(recent, rates.tolist(), strict=True))


def _harm(entry: SourceStatus) -> float:
    (quiet, faulty), pfa, claimed = entry["measured_on"], entry["pfa"], entry["pd"]
    # A few labels count for little: each rate starts from what was claimed.
    achieved_pfa = ((entry["achieved_pfa"] or 0) * quiet + 1) / (quiet + 1 / pfa)
    pd = ((entry["achieved_pd"] or 0) * faulty + 3 * (1 if claimed is None else claimed)) / (faulty + 3)
    if entry["feed"] == "flooding":
        achieved_pfa = max(achieved_pfa, entry["detection_rate"] or 0)
    signs = (*entry["health"], entry["feed"], "open alarm" if entry["open_alarm"] else None)
    return harm(achieved_pfa / pfa, pd) + sum(_HARM.get(sign or "", 0) for sign in signs)


# On the scale of `harm`, where missing every target is 1.
_HARM = {
    "stuck": 0.7,
    "missing": 0.7,
    "silent": 0.7,
    "open alarm": 0.5,
    "quiet": 0.3,
    "outside": 0.2,
    "drift": 0.1,
}
