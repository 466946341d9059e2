"""The answer to `status`, which is the same whether or not a server is running."""

import time
from collections import defaultdict
from typing import Any

import numpy as np

from streamdet.detector.figures import RECENT_ROWS, Labelled, achieved
from streamdet.detector.health import MEANING
from streamdet.detector.history import MAX_SOURCES
from streamdet.detector.operating import nearest_level
from streamdet.detector.selection import ADVICE
from streamdet.server.state import Reply, State
from streamdet.wire import control as ops

_LISTED = 100  # Health conditions and open alarms.


def status(state: State, request: ops.Status) -> Reply:
    source, version, history, now = state.known(request.source), state.version, state.history, time.time()
    setup, codes = version.setup(source), history.sources()
    labelled = _labelled(state, now)
    if source is not None:
        labelled = {name: own for name, own in labelled.items() if name == source}
        codes = {name: code for name, code in codes.items() if name == source}
    counts = sum((own.counts for own in labelled.values()), np.zeros((2, 2), np.int64))
    held = history.head - history.tail
    positions = np.arange(max(history.tail, history.head - RECENT_ROWS), history.head)
    span = np.array([history.tail, history.head - 1] if held else [], int)
    if source is not None:
        own = history.positions_of(codes[source]) if codes else positions[:0]
        held, positions, span = len(own), own[-RECENT_ROWS:], own[[0, -1]] if len(own) else own
    oldest, newest = history.values("t", span).tolist() or (None, None)
    received = state.labels.newest_fair(source)
    conditions = _conditions(state, codes)
    report = {
        "serving": state.detector is not None,
        "loop_lag_s": time.monotonic() - state.detector.ticked_at if state.detector else None,
        "endpoints": state.endpoints,
        "timezone": state.settings.timezone,
        "per_source": version.per_source,
        "source": source,
        "calibration": version.calibration(source).summary(),
        "alarms": version.alarms(source),
        "buffer": {
            "nontargets": int(counts[:, 0].sum()),
            "targets": int(counts[:, 1].sum()),
            "set_aside": int(counts[0].sum()),
        },
        "samples": history.head,
        "rejected_messages": history.rejected,
        "missed_messages": history.missed,
        "history": {"samples": held, "capacity": history.capacity, "oldest": oldest, "newest": newest},
        "live": achieved(list(labelled.values()), setup.calibration, history.values("level", positions)),
        "newest_fair_label_age_s": None if received is None else max(now - received, 0.0),
        "health": [condition for own in conditions.values() for condition in own][:_LISTED],
        "health_counts": {
            kind: sum(c["kind"] == kind for own in conditions.values() for c in own) for kind in _KINDS
        },
        "open_alarms": state.alarms.open(source, _LISTED),
        "open_alarm_count": state.alarms.open_count(),
        "source_count": len({*codes, *labelled}),
        "sources": _sources(state, codes, labelled, conditions, request.sources),
        "versions": state.versions.numbers(),
        "log": state.versions.log(request.log),
    }
    if source is not None:
        report["served_by"] = version.served_by(source)
    return report | {"advice": _advice(state, report)}


_KINDS = (*MEANING, "silent")


def _labelled(state: State, now: float) -> dict[str, Labelled]:
    method = state.version.method
    key = state.labels.changes, state.version.number, method.buffer.max_age_days and now // 60
    if state.figures[0] != key:
        buffers = state.labels.buffers(method, now).values()
        state.figures = key, Labelled.by_source(buffers, state.version.levels_since)
    labelled: dict[str, Labelled] = state.figures[1]
    return labelled


def _conditions(state: State, codes: dict[str, int]) -> dict[str, list[Reply]]:
    found: dict[str, list[Reply]] = defaultdict(list)
    if detector := state.detector:
        names = {code: name for name, code in codes.items()}
        for code in detector.silent.copy() & names.keys():
            found[names[code]].append({"kind": "silent", "source": names[code], "feature": None})
        for kind, code, feature in detector.health.conditions(list(names)):
            found[names[code]].append(
                {"kind": kind, "source": names[code], "feature": state.version.features[feature]}
            )
    return found


def _sources(
    state: State,
    codes: dict[str, int],
    labelled: dict[str, Labelled],
    conditions: dict[str, list[Reply]],
    most: int,
) -> list[Reply]:
    """The worst first: those in poor health, then by their excess of false alarms, then by their detections."""
    history, version = state.history, state.version
    shared = version.setups[None]
    level = nearest_level(shared.calibration, shared.point.pfa)
    step = shared.calibration.levels.index(level)
    stop = history.head
    start = max(history.tail, stop - RECENT_ROWS * max(len(codes), 1))
    code, detected = history.column("code", start, stop), history.column("detected", start, stop)
    samples, detections = (np.bincount(c, minlength=MAX_SOURCES).tolist() for c in (code, code[detected]))
    ranked: list[tuple[Any, Reply]] = []
    for name in {*codes, *labelled}:
        hits, total = labelled[name].false_alarms(step) if name in labelled else (0, 0)
        fed = samples[codes[name]] if name in codes else 0
        rate = detections[codes[name]] / fed if fed else None
        nontargets, targets = labelled[name].counts.sum(axis=0).tolist() if name in labelled else (0, 0)
        entry = {
            "source": name,
            "served_by": version.served_by(name),
            "pfa": level.pfa,
            "achieved_pfa": hits / total if total else None,
            "pd": version.setup(name).point.pd,
            "detection_rate": rate,
            "nontargets": nontargets,
            "targets": targets,
            "missed_messages": int(history.missed_by_code[codes[name]]) if name in codes else 0,
            "health": sorted({condition["kind"] for condition in conditions.get(name, ())}),
        }
        excess = (hits + 1) / (total * level.pfa + 1)  # 1 without labels, and the ratio with many.
        ranked.append(((not entry["health"], -excess, -(rate or 0), name), entry))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])[:most]]


def _advice(state: State, report: Reply) -> list[str]:
    advice = []
    if stale := stale_labels(state, report["newest_fair_label_age_s"]):
        advice.append(stale)
    if aside := report["buffer"]["set_aside"]:
        advice.append(
            f"{aside} labelled samples were picked for alarming, and cannot set thresholds. {ADVICE}"
        )
    if report["log"] and not report["log"][-1]["adopted"]:
        advice.append(f"The last recalibration was not adopted. {report['log'][-1]['reason']}")
    elif report["log"] and (held := report["log"][-1].get("held_back")):
        whose = "" if report["source"] is None else f'Source "{report["source"]}": '
        advice += [f"Held back at the last recalibration. {text}" for text in held if text.startswith(whose)][
            :5
        ]
    if report.get("served_by") == "fleet":
        advice.append(
            "This source has no calibration of its own yet, so the fleet's serves it. Label more of it."
        )
    return advice


def stale_labels(state: State, age_s: float | None) -> str | None:
    if age_s is None:
        return f"The buffer holds no fair labels, so the rate cannot be kept. {ADVICE}"
    if age_s > 3600 * state.settings.recalibration.stale_hours:
        return (
            f"The newest fair label is {age_s / 3600:.0f} hours old, so the rate may have drifted. {ADVICE}"
        )
    return None
