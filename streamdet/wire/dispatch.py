"""Turns each control request into a call on a detector, in a server or in the caller's own process."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamdet.calibration.classes import Classes, distinct_labels
from streamdet.calibration.times import LATEST_TIME
from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.model import packing
from streamdet.model.replies import Place
from streamdet.model.rows import Rows, named_sources
from streamdet.service.detector import Detector
from streamdet.service.timeline import Window
from streamdet.stream.repeats import recorded
from streamdet.wire import control as ops
from streamdet.wire.keys import server_key
from streamdet.wire.replies import greeting
from streamdet.wire.samples import Decoder

_ROLE_FOR = {"ingest": "send", "request": "send", "publish": "read", "control": None}


def dispatch(detector: Detector, request: ops.Request[Any]) -> object:
    """The request's reply or, if that must wait for a fit, a `Future` of it."""
    store = detector.store
    match request:
        case ops.Hello():
            return greeting(detector.version, store.settings)
        case ops.Status(source, sources, log):
            return detector.status(source, sources, log)
        case ops.GetVersion(number):
            manifest, blobs = packing.pack(detector.version if number is None else store.versions.get(number))
            return ops.VersionReply(manifest=manifest, blobs=list(blobs.items()))
        case ops.Alarms(after, most):
            return ops.AlarmsReply(
                alarms=detector.alarms(after, most), after=after and store.resumed_from(after)
            )
        case ops.Explain(alarm, around):
            return detector.explain(alarm, around)
        case ops.Recent(source, most):
            return detector.recent(source, most)
        case ops.FindAlarms(where, most):
            return detector.browsing.alarms(where, most)
        case ops.GetAlarm(alarm):
            return detector.browsing.alarm(alarm)
        case ops.GetTimeline(source, start, end, last_s, features):
            return detector.browsing.timeline(source, Window(start, end, last_s), features)
        case ops.GetRecord(source, labels):
            return detector.browsing.record(source, labels)
        case ops.ListVersions(source, before, most):
            return detector.browsing.outlines.listing(source, before, most)
        case ops.GetBuffer(source, set_aside):
            return _buffer(detector, source, set_aside)
        case ops.ListLabels(set_aside, most):
            return ops.LabelsReply(labels=store.labels.listing(set_aside, most))
        case ops.LabelRows():
            return detector.label(
                _rows(request, detector.version.features), request.id, request.selected, request.by
            )
        case ops.LabelInterval(start, end, y, source, id):
            return detector.label_interval(source, start, end, _class(y), id, request.by)
        case ops.Verdict(alarm, y):
            return detector.verdict(alarm, _class(y), request.by)
        case ops.Acknowledge(alarm, remind_s):
            return detector.desk.acknowledge(alarm, request.by, remind_s)
        case ops.Shelve(source, duration_s):
            return detector.shelve(source, duration_s, request.by)
        case ops.Recorded():
            return ops.RecordedReply(recorded=_recorded(detector, request).tobytes())
        case ops.Letters(after, most, firing):
            letters = detector.outbox.after(Place(*after), most)
            return ops.LettersReply(letters=letters, firing=detector.outbox.firing() if firing else None)
        case ops.Report(name, progress):
            return ops.ReportReply(place=detector.connectors.report(name, progress))
        case ops.Withdraw(id):
            return detector.withdraw(id, request.by)
        case ops.Restore(id):
            return detector.restore(id, request.by)
        case ops.Recalibrate(source, force):
            return detector.recalibrate(source, force, request.by)
        case ops.Install(calibration, base, source, force):
            return detector.install(calibration, base, source, force, request.by)
        case ops.Rollback(source, to):
            return detector.rollback(to, source, request.by)
        case ops.ListKeys():
            return ops.KeysReply(keys=store.keys.listing())
        case ops.AddKey(name, public, roles):
            server = server_key(store.keys).public
            detector.add_key(name, public, roles)
            at = detector.host.endpoints or {name: getattr(store.settings.server, name) for name in _ROLE_FOR}
            usable = [name for name, role in _ROLE_FOR.items() if role in (None, *roles) and at.get(name)]
            return ops.KeyReply(server=server, endpoints={name: at[name] for name in usable})
        case ops.RevokeKey(name):
            detector.revoke_key(name)
        case ops.ListSignIns():
            return ops.SignInsReply(sign_ins=store.sign_ins.listing(detector.clock.time()))
        case ops.AddSignIn(link, name, roles, duration_s):
            store.sign_ins.add(link, name, roles, duration_s, detector.clock.time())
        case ops.UseSignIn(link, session, user):
            store.sign_ins.use(link, session, user, detector.clock.time())
        case ops.EndSignIn(name, session):
            store.sign_ins.end(name, session)
    return {}


def _buffer(detector: Detector, source: str | None, set_aside: bool) -> ops.BufferReply:
    rows, fair = detector.buffer(source, set_aside)
    x, y, t, codes, flags = (column.tobytes() for column in (rows.X, rows.y, rows.t, rows.source, fair))
    serving, names = greeting(detector.version, detector.store.settings), list(rows.source_names)
    classes = rows.classes or Classes.unnamed(rows.y)
    kinds = [detector.store.settings.data.normal or "", *classes.kinds]
    return {
        **serving, "x": x, "y": y, "t": t, "source": codes, "fair": flags, "source_names": names,
        "kind": classes.codes.astype("u1").tobytes(), "kinds": kinds,
    }  # fmt: skip


def _recorded(detector: Detector, request: ops.Recorded) -> Mask:
    n, d = len(request.t) // 8, len(detector.version.features)
    sources = [request.source] * n if isinstance(request.source, str) else request.source
    if (len(request.x), len(request.t), len(sources)) != (8 * n * d, 8 * n, n):
        raise StreamdetError(f"Give {d} values, a time and a source for each sample.")
    X, t = np.frombuffer(request.x, "<f8").reshape(n, d), np.frombuffer(request.t, "<f8")
    return recorded(detector.store.history, X, t, sources)


def _class(y: ops.Class | str) -> bool | str:
    return y if isinstance(y, str) else bool(y)


def _rows(request: ops.LabelRows, features: tuple[str, ...]) -> Rows:
    X = Decoder(features).block(request.values(), request.dtype, request.features).astype(float)

    def column(value: Any, dtype: str, what: str) -> Any:
        if isinstance(value, bytes):
            value = np.frombuffer(value, dtype, len(value) // np.dtype(dtype).itemsize)
        if np.ndim(value) and len(value) != len(X):
            raise StreamdetError(
                f"There are {len(X)} samples and {len(value)} {what}. Give one, or one each."
            )
        return np.full(len(X), value, dtype)

    if (request.y is None) == (request.kind is None):
        raise StreamdetError("Give the labels as `y`, or by name as `kind`.")
    names, which = ([], request.y) if request.kind is None else distinct_labels(request.kind)
    y = column(0 if isinstance(request.kind, str) else which, "i4" if names else "u1", "labels")
    t = column(np.nan if request.t is None else request.t, "<f8", "times")
    if (y.max() > 1 and not names) or (t < 0).any() or (t >= LATEST_TIME).any():
        raise StreamdetError("Each label must be 0 or 1, and each time Unix time in seconds.")
    rows = Rows.of(X, y > 0, t, *named_sources(request.source, len(X)))
    # Each name stands as a kind until the detector, which knows its normal, has said what it means.
    return replace(rows, classes=Classes.named(names, y)) if names else rows
