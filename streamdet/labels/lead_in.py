"""The samples that led up to labelled ones. A model with memory is fitted to the two together.

Each row group keeps its own lead-in, so it loses nothing when its neighbours roll out or are withdrawn. The samples
are raw, so the memory can be changed later. Rows that have too little lead-in count as the start of a run.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Series, lead_in
from streamdet.densities.contract import Floats, Mask
from streamdet.labels.stored import INDEX, Index, Label, RowGroup, served, with_samples
from streamdet.stream.history import History
from streamdet.stream.lead_in import around


def with_lead_in(label: Label, history: History | None, reach: int) -> Label:
    """From the history if all its rows were served, in their order. Otherwise its rows lead up to each other."""
    if not reach:
        return label
    rows, index = label.rows, label.index
    if history and _placed(index, np.zeros(len(index), np.int64), rows.source).all():
        positions, at = around(history, index["position"], reach)
        whole = np.zeros(len(positions), INDEX)
        whole["position"], whole["order"], whole["key"] = positions, -1, 1
        whole["t"], whole["version"] = history.values("t", positions), history.values("version", positions)
        X, codes = history.values("X", positions), history.values("code", positions)
        held = positions >= history.tail
    else:
        order = rows.source.argsort(kind="stable")
        whole, X, codes, at, held = index[order], rows.X[order], rows.source[order], order.argsort(), None
    lead = []
    for _, members in label.groups():
        own = lead_in(at[members], reach, codes.searchsorted(codes[at[members]]))
        own = own if held is None else own[held[own]]
        lead.append(with_samples(whole[own], X[own]))
    return replace(label, lead=lead)


def series_of(
    X: Floats,
    index: Index,
    owner: NDArray[np.intp],
    source: NDArray[np.int32],
    groups: Sequence[RowGroup],
    leads: Sequence[NDArray[np.void]],
) -> Series:
    """Rows with the `leads` of their `groups`. Row i is from `groups[owner[i]]`."""
    n, lead = len(X), np.concatenate([with_samples(index[:0], X[:0]), *leads])
    source_of = np.zeros(len(groups), np.int32)
    source_of[owner] = source
    owner = np.concatenate([owner, np.arange(len(groups)).repeat(list(map(len, leads)))])
    X, index = np.concatenate([X, lead["x"]]), np.concatenate([index, lead["index"]], dtype=INDEX)
    source, serial = source_of[owner], np.array([group.serial for group in groups], np.int64)[owner]
    placed = _placed(index, serial, source)
    # A sample is known by its place in the history, or else by its place in its label.
    place = np.where(placed, index["position"], index["order"])
    order = np.lexsort(keys := np.array([place, serial * ~placed, placed, source]))
    changes = np.diff(keys[:, order], prepend=-1) != 0
    first = changes.any(axis=0)
    at = np.empty(len(order), np.intp)
    at[order] = first.cumsum() - 1
    kept = order[first]
    t = np.where(index["key"][kept] != 0, index["t"][kept], np.nan)
    return Series(X[kept], t, changes[2:].any(axis=0)[first], at[:n])


def _placed(index: Index, serial: NDArray[np.int64], source: NDArray[np.int32]) -> Mask:
    """Which rows are of a label whose every row was found in the history. Equal samples can be found out of turn."""
    own = np.flatnonzero(index["order"] >= 0)
    own = own[np.lexsort((index["order"][own], source[own], serial[own]))]
    same = (np.diff(serial[own]) == 0) & (np.diff(source[own]) == 0) & (np.diff(index["order"][own]) > 0)
    astray = ~served(index[own]) | np.append(False, same & (np.diff(index["position"][own]) <= 0))
    return ~np.isin(serial, serial[own[astray]])
