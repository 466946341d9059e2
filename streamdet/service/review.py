"""Names the stretches of a feed whose labels would help most. They are evenly spaced, whatever their scores."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from streamdet.model.replies import ReviewStretch, Trouble
from streamdet.text import instant

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_NEED_LABELS = ("labels_stale", "flooding", "quiet", "drift", "lifted", "false_alarms")
_SOURCES, _STRETCHES = 3, 3
_FALSE_ALARMS = 5  # That each stretch should hold.
_SPREAD = 3  # They are taken from this many times as much of the newest feed.


def stretches(
    detector: Detector, troubles: Sequence[Trouble], ranked: Sequence[str]
) -> Iterator[ReviewStretch]:
    """`ranked` are the sources, worst first. They are used when a trouble names no source."""
    store, history, zone = detector.store, detector.store.history, detector.store.settings.timezone
    asked = [trouble["source"] for trouble in troubles if trouble["kind"] in _NEED_LABELS]
    sources = [name for name in asked if name is not None] + (list(ranked) if None in asked else [])
    chosen = list(dict.fromkeys(sources))[:_SOURCES]
    feeds = history.feeds(chosen) if chosen else {}
    for source in (name for name in chosen if name in feeds):
        size = math.ceil(_FALSE_ALARMS / store.version.deployment(source).alarm.pfa)
        unlabelled = feeds[source][feeds[source] > store.labels.last_position(source)]
        feed = unlabelled[-size * _STRETCHES * _SPREAD :]
        count = min(_STRETCHES, math.ceil(len(feed) / size))
        for end in (len(feed) * (i + 1) // count for i in range(count)):
            t = history.values("t", feed[max(end - min(size, len(feed) // count), 0) : end])
            start, last = math.floor(t.min()), math.ceil(t.max())
            words = ["streamdet", "label", str(store.folder.path.resolve()) if store.folder else "DIR"]
            words += [f"--source={source}"] * bool(source)
            words += ["--from", instant(start, zone), "--to", instant(last, zone), "--as", "non-target"]
            command = shlex.join(words)
            yield {"source": source, "start": start, "end": last, "samples": len(t), "command": command}
