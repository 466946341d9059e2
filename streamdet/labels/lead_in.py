"""The samples that led up to labelled ones. A model with memory is fitted to the two together.

Each row group keeps its own lead-in, so it loses nothing when other classes roll out or are withdrawn. The samples
are raw, so the memory can be changed later. For that, even a detector without memory *marks* the served sample before
each stretch: unless another label holds that one too, a run starts there.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Series, in_time_order, lead_in, new_values
from streamdet.densities.contract import Floats, Mask
from streamdet.labels.stored import (
    INDEX,
    Index,
    Label,
    LabelState,
    LabelStore,
    Leads,
    RowGroup,
    index_of,
    label_order,
    served,
    with_samples,
)
from streamdet.stream.history import History
from streamdet.stream.lead_in import around

_LEAD, _MARK = -1, -2  # As the `order` of a row that is not in its label.


def with_served_lead_in(label: Label, history: History, store: LabelStore, reach: int) -> Label:
    """The label with its lead-in from the history, if all its rows were served and are in that order."""
    index = label.index
    if not _placed(index, np.zeros(len(index), np.int64), label.rows.source).all():
        return with_own_lead_in(label, reach)
    held, at = index["position"] >= history.tail, np.zeros(len(index), np.intp)
    positions, at[held] = around(history, index["position"][held], reach + 1)
    codes, lead = history.values("code", positions), []
    for (source, target, kind), members in label.groups():
        gone, members = index["position"][members[~held[members]]], members[held[members]]
        code = codes.item(at.item(members.item(0))) if len(members) else -1
        floor = int(codes.searchsorted(code))
        own = lead_in(at[members], reach, floor)
        if len(own):
            # Earlier labels of the same class roll out only just before this one, with their lead-in.
            alike = store.reaching(source, positions[own], [LabelState.FAIR])
            known = index_of(group for group in alike if (group.target, group.kind) == (target, kind))
            theirs = own[np.isin(positions[own], known["position"][served(known)])]
            own = np.setdiff1d(own, np.concatenate([theirs, lead_in(theirs, reach, floor)]))
        marks = lead_in(np.sort(np.concatenate([own, at[members]])), 1, floor)
        # The archive lacks what came before a run. A mark with no sample says so.
        starts = np.union1d(gone[:1], np.intersect1d(gone, label.after_gaps)).astype(np.int64) - 1
        places = np.concatenate([positions[own], positions[marks], starts])
        entries = np.zeros(len(places), INDEX)
        entries["position"], entries["key"], entries["version"] = places, 1, 1
        entries["t"] = history.values("t", places)
        entries["order"] = np.where(np.arange(len(places)) < len(own), _LEAD, _MARK)
        X = history.values("X", places)
        X[places < history.tail] = np.nan
        lead.append(with_samples(entries, X))
    return replace(label, lead=lead)


def with_own_lead_in(label: Label, reach: int) -> Label:
    """The label with a lead-in made of its own earlier rows."""
    if not reach:
        return label
    rows, lead = label.rows, []
    order = in_time_order(rows.source, rows.t)
    at, sources = order.argsort(), rows.source[order]
    for _, members in label.groups():
        source = rows.source.item(members.item(0))
        own = order[lead_in(np.sort(at[members]), reach, int(sources.searchsorted(source)))]
        lead.append(with_samples(label.index[own], rows.X[own]))
    return replace(label, lead=lead)


def series_of(
    X: Floats,
    index: Index,
    owner: NDArray[np.intp],
    source: NDArray[np.int32],
    groups: Sequence[RowGroup],
    leads: Leads,
) -> Series:
    """Rows with the `leads` of their `groups`. Row i is from `groups[owner[i]]`."""
    source_of = np.zeros(len(groups), np.int32)
    source_of[owner] = source
    owner = np.concatenate([owner, leads.owner])
    index = np.frombuffer(index.tobytes() + leads.records["index"].tobytes(), INDEX)
    serial, source = np.array([group.serial for group in groups], np.int64)[owner], source_of[owner]
    placed, timed, marks = _placed(index, serial, source), index["key"] != 0, index["order"] == _MARK
    feed = 2 * source + placed  # What was never served is in no known order with what was.
    place = np.where(placed, index["position"], label_order(serial, index))
    t, by_time = np.where(timed, index["t"], np.nan), timed & ~placed

    # Of the copies of one sample, the first that is not a mark is kept.
    identity = np.where(by_time, index["key"].view(np.int64), place)
    order = np.lexsort((marks, identity, feed))
    first = new_values(identity[order]) | new_values(feed[order])
    distinct = order[first]
    kept = np.flatnonzero(np.bincount(distinct))
    kept = kept[place[kept].argsort(kind="stable")]
    kept = kept[in_time_order(feed[kept], np.where(by_time, t, np.nan)[kept])]
    at = np.empty(len(order), np.intp)
    at[kept] = np.arange(len(kept))
    at[order] = at[distinct][first.cumsum() - 1]

    timed = timed[kept]
    unrelated = new_values(serial[kept])
    unrelated[1:] &= ~(timed[1:] & timed[:-1])
    breaks = new_values(feed[kept]) | marks[kept] | unrelated
    samples, led = X.take(kept, axis=0, mode="clip"), np.flatnonzero(kept >= len(X))
    samples[led] = leads.records["x"][kept[led] - len(X)]
    return Series(samples, t[kept], breaks, at[: len(X)])


def _placed(index: Index, serial: NDArray[np.int64], source: NDArray[np.int32]) -> Mask:
    """Which rows are of a label whose every row was found in the history. Equal samples can be found out of turn."""
    lead, turn = index["order"] < 0, label_order(serial, index)
    own = np.flatnonzero(~lead)
    own = own[np.lexsort((turn[own], source[own]))]
    labels, position = serial[own], index["position"][own]
    follows = ~(new_values(labels) | new_values(source[own])) & new_values(turn[own])
    astray = ~served(index)[own]
    astray[1:] |= follows[1:] & (position[1:] <= position[:-1])
    unplaced = labels[astray]
    return ~np.isin(serial, unplaced[new_values(unplaced)]) | lead
