"""A source's samples over any stretch of time, as a few hundred points that keep their extremes.

Past a limit, only an even part of the samples is read, and the result says that it is thinned.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.folder.store import Store
from streamdet.model.browsing import FeatureTrace, Timeline, Trace
from streamdet.service.outlines import Outlines
from streamdet.stream.archive import Kept
from streamdet.stream.history import Positions

_POINTS, _NEWEST, _MOST_ALARMS = 400, 1000, 500
_MOST_SAMPLES, _MOST_ARCHIVE_BYTES = 1 << 21, 1 << 24
_COLUMNS = "t", "version", "detected", "score"


class Window(NamedTuple):
    """Without an `end`, it ends with the newest sample. Without a `start`, it has the `last_s` seconds up to
    there, or else the newest thousand samples."""

    start: float | None = None
    end: float | None = None
    last_s: float | None = None


def timeline(
    store: Store,
    outlines: Outlines,
    source: str,
    held: Positions,
    window: Window,
    features: Sequence[int],
    also: Kept | None = None,
) -> Timeline:
    """`held` are the source's positions in the ring, and `also` is older samples to show besides the archive's."""
    history = store.history
    times = history.values("t", held)
    ends = [*store.archive.extent(source), *([times.min(), times.max()] if len(times) else [])]
    extent = [float(min(ends)), float(max(ends))] if ends else None
    start, end = _settled(window, extent or [0.0, 0.0], times)

    inside = held[(times >= start) & (times <= end)]
    positions = inside[:: 1 + len(inside) // _MOST_SAMPLES]
    columns = [history.values(name, positions) for name in _COLUMNS]
    columns += [history.feature(feature, positions) for feature in features]
    if (lost := int(positions.searchsorted(history.tail))) > 0:  # Overwritten while they were read.
        columns = [column[lost:] for column in columns]
    thinned = len(positions) < len(inside)
    if not len(inside) or inside[0] == held[0]:
        before = int(held[0]) if len(held) else history.head
        old, thinned_there = _archived(store, source, start, end, before, also)
        parts = [*(old[name] for name in _COLUMNS), *(old["X"][:, feature] for feature in features)]
        columns = [np.concatenate(pair) for pair in zip(parts, columns, strict=True)]
        thinned |= thinned_there
    if (np.diff(columns[0]) < 0).any():
        order = columns[0].argsort(kind="stable")
        columns = [column[order] for column in columns]

    t, version, detected, score, *values = columns
    firsts = np.arange(len(t))
    if len(t) > _POINTS:
        # The stretches are fixed in time, so that a plot which follows the feed does not shimmer.
        step = 2 ** (math.ceil(4 * math.log2(max(end - start, 1e-3) / _POINTS)) / 4)
        firsts = np.flatnonzero(np.diff(np.floor(t / step), prepend=-np.inf))
    lasts = np.append(firsts[1:], len(t))[: len(firsts)] - 1
    kept = set(store.versions.numbers()).intersection(deciding := version[lasts].tolist())
    thresholds = {number: outlines.of(number, source)["threshold"] for number in kept}
    limits, names = store.version.deployment(source).limits, store.version.features
    alarms = store.search.alarm_times(source, start, end, _MOST_ALARMS + 1)
    return {
        "start": start,
        "end": end,
        "extent": extent,
        "samples": len(t),
        "thinned": thinned,
        "t": ((t[firsts] + t[lasts]) / 2).tobytes(),
        "detected": (np.add.reduceat(detected, firsts, dtype=float) / (lasts + 1 - firsts)).tobytes(),
        "threshold": np.array([thresholds.get(number, np.nan) for number in deciding], float).tobytes(),
        "score": _trace(score, firsts),
        "features": [
            FeatureTrace(
                name=names[i], normal=[float(limits.low[i]), float(limits.high[i])], **_trace(own, firsts)
            )
            for i, own in zip(features, values, strict=True)
        ],
        "alarms": alarms[:_MOST_ALARMS],
        "more_alarms": len(alarms) > _MOST_ALARMS,
    }


def _settled(window: Window, extent: Sequence[float], times: Floats) -> tuple[float, float]:
    end = extent[1] if window.end is None else window.end
    if window.start is not None:
        return window.start, max(end, window.start)
    if window.last_s is not None:
        return min(max(end - window.last_s, extent[0]), end), end
    return min(float(times[-_NEWEST:].min()) if len(times) else extent[0], end), end


def _archived(
    store: Store, source: str, start: float, end: float, before: int, also: Kept | None
) -> tuple[Kept, bool]:
    """Those from `start` to `end` that came before that position, and whether others are left out."""
    kept, whole = store.archive.spread(source, start, end, _MOST_ARCHIVE_BYTES)
    if also is not None:
        kept = np.concatenate([kept, also])
        kept = kept[np.unique(kept["position"], return_index=True)[1]]
    kept = kept[(kept["t"] >= start) & (kept["t"] <= end) & (kept["position"] < before)]
    return kept, not whole or bool(kept["skipped"][1:].any())


@np.errstate(all="ignore")
def _trace(values: Floats, firsts: Positions) -> Trace:
    counts, totals = np.diff(firsts, append=len(values)), values
    if not (known := np.isfinite(values)).all():
        counts = np.add.reduceat(known, firsts, dtype=np.int64)
        values, totals = np.where(known, values, np.nan), np.where(known, values, 0)
    return {
        "least": np.fmin.reduceat(values, firsts).tobytes(),
        "mean": (np.add.reduceat(totals, firsts) / counts).tobytes(),
        "most": np.fmax.reduceat(values, firsts).tobytes(),
    }
