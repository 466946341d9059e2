"""Answers a person who looks through the past. It changes nothing, and no answer walks the whole fleet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamdet.calibration.classes import TARGET
from streamdet.errors import StreamdetError
from streamdet.model.browsing import (
    AlarmDetail,
    AlarmFilter,
    FoundAlarms,
    ListedAlarm,
    Peak,
    SourceRecord,
    Timeline,
)
from streamdet.model.events import Alarm
from streamdet.service.outlines import Outlines
from streamdet.service.timeline import Window, timeline
from streamdet.stream.history import Positions
from streamdet.text import quoted

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_FEATURES, _AROUND, _ACTIONS = 6, 60, 30


class Browsing:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store = detector, detector.store
        self.outlines = Outlines(detector.store.versions)

    def alarms(self, wanted: AlarmFilter, most: int) -> FoundAlarms:
        store = self._store
        with store.transaction():
            found = store.search.alarms(wanted, most + 1)
            stored = store.alarms.at(cursor for pair in found[:most] for cursor in pair if cursor)
            episodes = [(stored[raised], stored.get(cleared or 0)) for raised, cleared in found[:most]]
            return {
                "alarms": self._listed(episodes),
                "more": len(found) > most,
                "open_count": store.alarms.open_count(),
            }

    def alarm(self, id: int) -> AlarmDetail:
        """With a timeline of the features that drove it, from a little before it to a little after."""
        store, history = self._store, self._store.history
        raised, cleared = store.alarms.episode(id)
        source, held = raised["source"], self._held(raised["source"])
        near = store.archive.around(id)
        at, last = held.searchsorted([id - 1, cleared["cursor"] if cleared else history.head]).tolist()
        margin = max(_AROUND, (last - at) // 3)
        times = [raised["t"], (cleared or raised)["t"], *near["t"].tolist()]
        if id <= history.tail:  # It has left the ring.
            margin_s = (max(times) - min(times)) / 3
            times += [raised["t"] - margin_s, max(times) + margin_s]
        elif len(held):
            around = held[max(at - margin, 0) : last + margin]
            times += history.values("t", around[[0, -1]]).tolist()
        names = [*(own["name"] for own in raised.get("features", [])), *store.version.features]
        features = self._indexes(list(dict.fromkeys(names))[:_FEATURES])
        window = Window(min(times), max(times) if cleared else None)
        return {
            **self._listed([(raised, cleared)])[0],
            "peak": self._peak(raised, cleared),
            "timeline": timeline(store, self.outlines, source, held, window, features, near),
            "actions": store.desk.actions([id]),
        }

    def timeline(self, source: str, window: Window, features: Sequence[str]) -> Timeline:
        """Of the first few features, if `features` is empty."""
        chosen = self._indexes(features or self._store.version.features[:_FEATURES])
        return timeline(self._store, self.outlines, source, self._held(source), window, chosen)

    def record(self, source: str, labels: int) -> SourceRecord:
        found = self._store.search.labels(source, labels + 1)
        actions = self._store.desk.about(source, _ACTIONS)
        return {"labels": found[:labels], "more_labels": len(found) > labels, "actions": actions}

    def _listed(self, episodes: Sequence[tuple[Alarm, Alarm | None]]) -> list[ListedAlarm]:
        ids = [raised["id"] for raised, _ in episodes]
        still_open = self._detector.as_named_now([raised for raised, cleared in episodes if not cleared])
        named, verdicts = {own["id"]: own for own in still_open}, self._store.search.verdicts(ids)
        seen = {action["alarm"]: action for action in self._store.desk.acknowledgements(ids)}
        return [
            {
                "raised": raised,
                "cleared": cleared,
                "kind": (cleared or named[id]).get("kind", TARGET),
                "verdict": verdicts.get(id),
                "acknowledged": seen.get(id),
            }
            for id, (raised, cleared) in zip(ids, episodes, strict=True)
        ]

    def _peak(self, raised: Alarm, cleared: Alarm | None) -> Peak | None:
        if not len(detections := self._detector.labels.past.detections(raised, cleared)):
            return None
        highest = detections[detections["score"].argmax()]
        return {"t": float(highest["t"]), "score": float(highest["score"]), "detections": len(detections)}

    def _held(self, source: str) -> Positions:
        """Where its samples are in the ring, judged or not."""
        history = self._store.history
        start, code = history.tail, history.sources().get(source, -1)
        return start + np.flatnonzero(history.column("code", start, history.head) == code)

    def _indexes(self, names: Sequence[str]) -> list[int]:
        features = self._store.version.features
        if unknown := [name for name in names if name not in features]:
            raise StreamdetError(
                f"There is no feature {quoted(unknown)}. There are {quoted(features)}.", "no_match"
            )
        return [features.index(name) for name in names]
