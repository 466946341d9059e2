"""Requests about labels. A receipt is returned only after the commit, and a resend changes nothing."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamdet.detector import labels as make
from streamdet.detector.buffer import INDEX, Part, Standing
from streamdet.detector.labels import Label
from streamdet.detector.rows import Rows
from streamdet.detector.selection import ADVICE
from streamdet.errors import StreamdetError
from streamdet.folder.create import check_limits
from streamdet.folder.labels import Heading, digest_of, index_of
from streamdet.server.screening import screen
from streamdet.server.state import Reply, State
from streamdet.wire import control as ops
from streamdet.wire.samples import LATEST_TIME, Decoder

_WHY_ASIDE = {
    Standing.SELECTED: f"are selected, so they count towards neither the thresholds nor P_D. {ADVICE}",
    Standing.SUSPECT: "are set aside: they seem to have been picked for alarming, "
    f"and such rows would blind the detector and flatter its P_D. {ADVICE}",
    Standing.ROLLED_BACK: "were set aside by a rollback. `streamdet label DIR --restore ID` brings them back.",
}


def label_rows(state: State, request: ops.LabelRows) -> Reply:
    rows = _rows(state, request)
    heading = Heading.of_rows(request.id, rows, request.selected)
    finite = np.asarray((np.abs(rows.X) < make.LARGEST).all(axis=1))
    if not finite.any():
        raise StreamdetError(
            "Every row has a missing or non-finite value, so none can be labelled.", "no_match"
        )
    if new := set(rows.source_names) - set(state.version.setups):
        check_limits((), new if all(map(state.labels.has_source, new)) else new | state.labels.sources())
    if (found := state.labels.find(heading.id)) and found[0].digest == heading.digest:
        return _receipt(heading.id, found[1], resent=True)
    fitting = make.that_fit(rows[finite], state.version.method, time.time())
    label = make.from_rows(fitting, state.history, state.version, time.time())
    with state.database.transaction():
        parts = state.labels.add(heading, label, time.time())
        if not request.selected:
            screen(state, parts, sent_as_rows=True)
    note = (
        ""
        if finite.all()
        else f"Left out {np.count_nonzero(~finite)} rows with a missing or non-finite value."
    )
    return _stored(state, heading.id, note, int(np.count_nonzero(finite)))


def label_interval(state: State, request: ops.LabelInterval) -> Reply:
    zone = ZoneInfo(state.settings.timezone)
    start, end = (
        datetime.fromtimestamp(t, zone).isoformat(" ", "seconds") for t in (request.start, request.end)
    )
    span = f"{start} to {end} ({zone})"
    if request.end < request.start:
        raise StreamdetError(f"The interval {span} ends before it starts.")
    label = make.from_interval(state.history, request.source, request.start, request.end, bool(request.y))
    subject = digest_of(repr((request.source, request.start, request.end)).encode())
    heading = Heading.of(request.id, "interval", subject, np.array(bool(request.y)), False)
    return _of_history(state, heading, label, request.source, bool(request.y), span)


def verdict(state: State, request: ops.Verdict) -> Reply:
    raised, *cleared = state.alarms.episode(request.alarm)
    last = cleared[0]["cursor"] - 1 if cleared else state.history.head
    first = raised["cursor"] - 1
    label = make.from_alarm(state.history, raised["source"], first, last, bool(request.y))
    heading = Heading.of(f"alarm-{request.alarm}", "verdict", b"", np.array(bool(request.y)), True)
    return _of_history(state, heading, label, raised["source"], bool(request.y), f"alarm {request.alarm}")


def withdraw(state: State, request: ops.Withdraw) -> Reply:
    _, parts = _existing(state, request.id)
    with state.database.transaction():
        state.labels.withdraw(request.id)
    receipt = _receipt(request.id, parts)
    return receipt | {"set_aside": 0, "message": f"Withdrew the labels of {receipt['matched']} samples."}


def restore(state: State, request: ops.Restore) -> Reply:
    heading, parts = _existing(state, request.id)
    with state.database.transaction():
        state.labels.withdraw(request.id)  # A rollback may have brought back what this one replaced.
        state.labels.reinstate(
            [p.number for p in parts], Standing.SELECTED if heading.selected else Standing.FAIR
        )
    return _receipt(request.id, _existing(state, request.id)[1])


def list_labels(state: State, request: ops.ListLabels) -> Reply:
    return {"labels": state.labels.listing(request.set_aside, request.most)}


def _rows(state: State, request: ops.LabelRows) -> Rows:
    X = Decoder(state.version.features).block(request.values(), request.dtype, request.features).astype(float)

    def column(value: Any, dtype: str, what: str) -> Any:
        if isinstance(value, bytes):
            value = np.frombuffer(value, dtype, len(value) // np.dtype(dtype).itemsize)
        if np.ndim(value) and len(value) != len(X):
            raise StreamdetError(
                f"There are {len(X)} samples and {len(value)} {what}. Give one, or one each."
            )
        return np.full(len(X), value, dtype)

    y, t = (
        column(request.y, "u1", "labels"),
        column(np.nan if request.t is None else request.t, "<f8", "times"),
    )
    if y.max() > 1 or (t < 0).any() or (t >= LATEST_TIME).any():
        raise StreamdetError("Each label must be 0 or 1, and each time Unix time in seconds.")
    if isinstance(request.source, str):
        return Rows.of(X, y > 0, t, np.zeros(len(X)), (request.source,))
    codes: dict[str, int] = {}
    source = column([codes.setdefault(name, len(codes)) for name in request.source], "i4", "sources")
    return Rows.of(X, y > 0, t, source, tuple(codes))


def _of_history(state: State, heading: Heading, label: Label, source: str, target: bool, what: str) -> Reply:
    """Samples matched before stay labelled when it is sent again, even if they have since left the history."""
    if (found := state.labels.find(heading.id)) and found[0].subject == heading.subject:
        index = index_of(found[1])
        fresh = label.index["position"] > index["position"].max()
        if found[0].digest == heading.digest and (
            not fresh.any() or found[1][0].standing == Standing.ROLLED_BACK
        ):
            return _receipt(heading.id, found[1], f"That is {what}.", resent=True)
        X = np.concatenate([*(state.labels.samples(part.number) for part in found[1]), label.rows.X[fresh]])
        index = np.concatenate([index, label.index[fresh]], dtype=INDEX)
        index["order"] = np.arange(len(index))
        label = Label(Rows.of(X, np.full(len(X), target), index["t"], np.zeros(len(X)), (source,)), index)
    if not len(label.rows):
        raise make.no_match(state.history, source, what, ZoneInfo(state.settings.timezone))
    with state.database.transaction():
        parts = state.labels.add(heading, label, time.time())
        if not heading.selected:
            screen(state, parts, sent_as_rows=False)
    return _stored(state, heading.id, f"That is {what}.", len(label.rows))


def _stored(state: State, id: str, note: str, rows: int) -> Reply:
    receipt = _receipt(id, _existing(state, id)[1], note)
    if rows > receipt["matched"]:
        receipt["message"] += f" The oldest {rows - receipt['matched']} more do not fit in the buffer."
        receipt["matched"] = rows
    if receipt["set_aside"]:
        state.on_event(
            {"kind": "labels_set_aside", "t": time.time(), "message": receipt["message"], "id": id}
        )
    return receipt


def _receipt(id: str, parts: list[Part], note: str = "", resent: bool = False) -> Reply:
    def rows(wanted: Callable[[Part], bool]) -> int:
        return sum(len(part.index_bytes) for part in parts if wanted(part)) // INDEX.itemsize

    nontargets, targets = rows(lambda part: not part.target), rows(lambda part: part.target)
    sentences = [
        f"{'Already stored' if resent else 'Stored'}: {nontargets} non-targets and {targets} targets.",
        note,
    ]
    for standing, why in _WHY_ASIDE.items():
        if count := rows(lambda part: part.standing == standing):  # noqa: B023
            sentences.append(f"{count} of them {why}")
    return {
        "id": id,
        "matched": nontargets + targets,
        "nontargets": nontargets,
        "targets": targets,
        "set_aside": rows(lambda part: part.standing != Standing.FAIR),
        "resent": resent,
        "message": " ".join(filter(None, sentences)),
    }


def _existing(state: State, id: str) -> tuple[Heading, list[Part]]:
    if found := state.labels.find(id):
        return found
    raise StreamdetError(
        f'There is no label "{id}": it was withdrawn, has left the buffer, or never came. '
        "`streamdet label DIR --list` shows those there are.",
        "no_match",
    )
