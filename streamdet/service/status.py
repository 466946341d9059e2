"""The answer to `status`, which is the same whether or not a server is running."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

import numpy as np

from streamdet.labels.figures import RECENT_ROWS, Labelled, achieved
from streamdet.labels.screening import ADVICE
from streamdet.learning.wording import naming_source
from streamdet.model.events import HealthKind
from streamdet.model.limits import MAX_SOURCES
from streamdet.model.replies import Condition, HistorySpan, SourceStatus, Status
from streamdet.model.version import nearest_level

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_LISTED = 100  # Health conditions and open alarms.


class StatusReader:
    def __init__(self, detector: "Detector") -> None:
        self._detector, self._store = detector, detector.store
        self._kept: tuple[object, dict[str, Labelled]] = None, {}  # The labels' figures, and for which state.

    def read(self, source: str | None, sources: int, log: int) -> Status:
        detector, store = self._detector, self._store
        version, history, endpoints = store.version, store.history, detector.host.endpoints
        labelled = {name: own for name, own in self._labelled().items() if source in (None, name)}
        codes = {name: code for name, code in history.sources().items() if source in (None, name)}
        aside, fair = sum((own.counts for own in labelled.values()), np.zeros((2, 2), np.int64)).tolist()
        feed = history.values("level", history.newest(source, RECENT_ROWS))
        conditions = list(self._conditions(codes))
        kinds = Counter(condition["kind"] for condition in conditions)
        report: Status = {
            "serving": bool(endpoints),
            "loop_lag_s": detector.clock.monotonic() - detector.pipeline.ticked_at
            if detector.pipeline and endpoints
            else None,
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
            "samples": history.head,
            "rejected_messages": history.rejected,
            "rejecting": detector.host.rejecting(),
            "missed_messages": history.missed,
            "history": self._span(source),
            "live": achieved(list(labelled.values()), version.deployment(source).calibration, feed),
            "newest_fair_label_age_s": self._label_age_s(source),
            "health": conditions[:_LISTED],
            "health_counts": {kind: kinds[kind] for kind in get_args(HealthKind)},
            "open_alarms": store.alarms.open(source, _LISTED),
            "open_alarm_count": store.alarms.open_count(),
            "source_count": len({*codes, *labelled}),
            "sources": self._worst_first(codes, labelled, conditions)[:sources],
            "versions": store.versions.numbers(),
            "log": store.versions.log(log),
            "advice": [],
        }
        if source is not None:
            report["served_by"] = version.served_by(source)
        report["advice"] += filter(None, [report["rejecting"], *detector.host.turned_away()])
        report["advice"] += self._advice(report)
        return report

    def stale_labels(self, source: str | None) -> str | None:
        if (age_s := self._label_age_s(source)) is None:
            return f"The buffer holds no fair labels, so the rate cannot be kept. {ADVICE}"
        if age_s > 3600 * self._store.settings.recalibration.stale_hours:
            return f"The newest fair label is {age_s / 3600:.0f} hours old, so the rate may have drifted. {ADVICE}"
        return None

    def _label_age_s(self, source: str | None) -> float | None:
        received = self._store.labels.newest_fair(source)
        return None if received is None else max(self._detector.clock.time() - received, 0.0)

    def _span(self, source: str | None) -> HistorySpan:
        history = self._store.history
        held = range(history.tail, history.head) if source is None else history.feed(source)
        oldest, newest = (
            history.values("t", np.array([held[0], held[-1]])).tolist() if len(held) else (None, None)
        )
        return {"samples": len(held), "capacity": history.capacity, "oldest": oldest, "newest": newest}

    def _labelled(self) -> dict[str, Labelled]:
        labels, version = self._detector.labels, self._store.version
        key = (
            self._store.labels.changes,
            version.number,
            version.method.buffer.max_age_days and labels.now // 60,
        )
        if self._kept[0] != key:
            self._kept = key, Labelled.by_source(labels.buffers().values(), version.levels_since)
        return self._kept[1]

    def _conditions(self, codes: dict[str, int]) -> Iterator[Condition]:
        if pipeline := self._detector.pipeline:
            names = {code: name for name, code in codes.items()}
            for code in pipeline.silent.copy() & names.keys():
                yield {"kind": "silent", "source": names[code], "feature": None}
            for kind, code, feature in pipeline.health.conditions(list(names)):
                yield {"kind": kind, "source": names[code], "feature": self._store.version.features[feature]}

    def _worst_first(
        self, codes: dict[str, int], labelled: dict[str, Labelled], conditions: list[Condition]
    ) -> list[SourceStatus]:
        """Those in poor health, then by their excess of false alarms, then by their detections."""
        history, version = self._store.history, self._store.version
        shared, health = version.deployments[None], defaultdict(set)
        for condition in conditions:
            health[condition["source"]].add(condition["kind"])
        level = nearest_level(shared.calibration, shared.alarm.pfa)
        step, stop = shared.calibration.levels.index(level), history.head
        start = max(history.tail, stop - RECENT_ROWS * max(len(codes), 1))
        code, detected = history.column("code", start, stop), history.column("detected", start, stop)
        samples, detections = (np.bincount(c, minlength=MAX_SOURCES).tolist() for c in (code, code[detected]))
        ranked = {}
        for name in {*codes, *labelled}:
            hits, total = labelled[name].false_alarms(step) if name in labelled else (0, 0)
            rate = (
                detections[codes[name]] / samples[codes[name]]
                if name in codes and samples[codes[name]]
                else None
            )
            nontargets, targets = labelled[name].counts.sum(axis=0).tolist() if name in labelled else (0, 0)
            excess = (hits + 1) / (total * level.pfa + 1)  # 1 without labels, and the ratio with many.
            ranked[not health[name], -excess, -(rate or 0), name] = SourceStatus(
                source=name,
                served_by=version.served_by(name),
                pfa=level.pfa,
                achieved_pfa=hits / total if total else None,
                pd=version.deployment(name).alarm.pd,
                detection_rate=rate,
                nontargets=nontargets,
                targets=targets,
                missed_messages=int(history.missed_by_code[codes[name]]) if name in codes else 0,
                health=sorted(health[name]),
            )
        return [ranked[key] for key in sorted(ranked)]

    def _advice(self, report: Status) -> Iterator[str]:
        if stale := self.stale_labels(report["source"]):
            yield stale
        if aside := report["buffer"]["set_aside"]:
            yield f"{aside} labelled samples were picked for alarming, and cannot set thresholds. {ADVICE}"
        for last in report["log"][-1:]:
            own = [r for r in last.get("refusals", []) if report["source"] in (None, r["source"])]
            if last["adopted"]:
                yield from (f"Held back at the last recalibration. {naming_source(r)}" for r in own[:5])
            else:
                yield f"The last recalibration was not adopted. {last['reason']}"
        if report.get("served_by") == "fleet":
            yield "This source has no calibration of its own yet, so the fleet's serves it. Label more of it."
