"""Requests that only read."""

import time

import numpy as np

from streamdet.detector import packing
from streamdet.detector.buffer import Buffer
from streamdet.errors import StreamdetError
from streamdet.server.state import Reply, State
from streamdet.wire import control as ops
from streamdet.wire.replies import greeting


def hello(state: State, request: ops.Hello) -> Reply:
    return greeting(state.version, state.settings)


def version(state: State, request: ops.GetVersion) -> Reply:
    manifest, blobs = packing.pack(
        state.version if request.version is None else state.versions.get(request.version)
    )
    return {"manifest": manifest, "blobs": list(blobs.items())}


def alarms(state: State, request: ops.Alarms) -> Reply:
    if request.after is None:
        return {"alarms": state.alarms.newest(request.most)}
    if request.after > (newest := max(state.history.head, state.alarms.settled)):
        raise StreamdetError(
            f"The cursor {request.after} is not this detector's, whose cursors reach {newest} at most. "
            "Start again from 0."
        )
    return {"alarms": state.alarms.after(request.after, request.most)}


def explain(state: State, request: ops.Explain) -> Reply:
    raised, *cleared = state.alarms.episode(request.alarm)
    history, position = state.history, raised["cursor"] - 1
    code = history.sources().get(raised["source"])
    feed = (
        history.positions_of(code) if code is not None and position >= history.tail else np.empty(0, np.int64)
    )
    at = int(feed.searchsorted(position))
    positions, samples, _ = history.take(feed[max(at - request.around, 0) : at + request.around + 1])
    columns = positions == position, samples.t, samples.score, samples.detected, samples.X
    return {
        "alarm": raised,
        "cleared": cleared[0] if cleared else None,
        "features": state.version.features,
        "samples": [
            dict(zip(("raised", "t", "score", "detected", "x"), sample, strict=True))
            for sample in zip(*(column.tolist() for column in columns), strict=True)
        ],
    }


def recent(state: State, request: ops.Recent) -> Reply:
    """The newest decisions, of one source or of all, each with the alarm threshold that its source has now."""
    history, codes = state.history, state.history.sources()
    positions = np.arange(max(history.tail, history.head - request.most), history.head)
    if (source := state.known(request.source)) is not None:
        positions = history.positions_of(codes[source])[-request.most :] if source in codes else positions[:0]
    names = {code: name for name, code in codes.items()}
    sources = [names.get(code, "") for code in history.values("code", positions).tolist()]
    thresholds = [state.version.setup(name).point.threshold for name in sources]
    columns = {name: history.values(name, positions).tolist() for name in ("t", "score", "detected")}
    return columns | {"source": sources, "threshold": thresholds}


def buffer(state: State, request: ops.GetBuffer) -> Reply:
    source, method = state.known(request.source), state.version.method
    with state.database.transaction():
        buffers = list(state.labels.buffers(method, time.time()).values())
        if source is not None and method.calibration.per_source:
            buffers = [own for own in buffers if own.source_names == (source,)]
        pieces = [_columns(state, own, source, request.set_aside) for own in buffers]
    names = [name for own in buffers for name in own.source_names]
    offsets = np.cumsum([0, *(len(own.source_names) for own in buffers)], dtype=np.int32)
    for piece, offset in zip(pieces, offsets, strict=False):
        piece["source"] += offset
    columns = {
        key: b"".join(piece[key].data for piece in pieces) for key in ("x", "y", "t", "source", "fair")
    }
    return greeting(state.version, state.settings) | columns | {"source_names": names}


def _columns(state: State, buffer: Buffer, source: str | None, set_aside: bool) -> Reply:
    rows = state.labels.rows(buffer, fair_only=not set_aside)
    fair = buffer.fair if set_aside else np.ones(len(rows), bool)
    if source is not None:
        own = np.array([name == source for name in rows.source_names], bool)[rows.source]
        rows, fair = rows[own], fair[own]
    return {"x": rows.X.ravel(), "y": rows.y, "t": rows.t, "source": rows.source, "fair": fair}
