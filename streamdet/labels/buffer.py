"""The rolling buffer, as a view of the stored labels.

Labels are never edited to make room. The buffer is worked out from them, so that withdrawing a label or
rolling back brings back the rows that it pushed out.
"""

from collections import defaultdict
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import nontargets_needed
from streamdet.calibration.classes import TARGET, Classes
from streamdet.densities.contract import Floats, Mask
from streamdet.labels.lead_in import series_of
from streamdet.labels.stored import (
    INDEX,
    Index,
    LabelState,
    LabelStore,
    RowGroup,
    label_order,
    served,
    shared_index,
)
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.settings import Method
from streamdet.model.version import Scope

_KEPT_AT_ANY_AGE = 1000
_RESET_S = 10 * 365 * 86_400.0  # A row this much older than the one before it has a clock that was reset.


class Buffer:
    """The newest rows of each class, oldest first. Rows that are set aside roll apart from the fair ones.

    What is newest goes by arrival here, of the sample or else of its label, so no sender's clock can keep a row out.
    """

    def __init__(self, groups: list[RowGroup], method: Method, now: float) -> None:
        """It takes over the list. This is the server's peak of memory, so few values are spread over all rows."""
        self._groups, index, capacity = groups, shared_index(groups), method.buffer.rows
        numbers, serials, sources, targets, states, received, _, heads, indexes, kinds = (
            list(zip(*groups, strict=True)) or [()] * 10
        )
        codes = {name: code for code, name in enumerate(dict.fromkeys(sources))}
        self.source_names = tuple(codes)
        self._sizes = np.fromiter(map(len, indexes), np.intp) // INDEX.itemsize
        serial, came = np.array(serials, np.int64), np.array(received, float)
        rows = _by_arrival(index, serial, np.array(heads, float), self._sizes)
        owner = np.arange(len(groups)).repeat(self._sizes)  # Each row's group.
        y = np.array(targets, bool).take(owner)
        fair = np.fromiter(map(LabelState.FAIR.__eq__, states), bool).take(owner)
        classes = None
        if any(kinds):
            classes = Classes.named(
                [kind or TARGET * own for kind, own in zip(kinds, targets, strict=True)], owner
            )

        replaced = rows[:0]
        if len(set(serials)) > 1:
            stands = _unsuperseded(index["key"], serial, owner, y, fair)[rows]
            rows, replaced = rows[stands], rows[~stands]
        kept = _still_held(
            (classes.codes if classes else y)[rows], fair[rows], (now - came).take(owner[rows]), method
        )
        self._reserve = owner[np.concatenate([replaced[-2 * capacity :], rows[~kept][-capacity:]])]
        rows = rows[kept]
        owner = owner[rows]
        source = np.fromiter(map(codes.__getitem__, sources), np.int32).take(owner)
        t = np.where(index["key"][rows] != 0, np.minimum(index["t"][rows], came.take(owner)), -np.inf)
        order = _by_time(t, served(index)[rows], source)
        self._rows = rows = rows[order]

        self._owner = owner[order]
        self.index: Index = index.take(rows)
        self.y, self.fair, self.source = y[rows], fair[rows], source[order]
        self.classes = classes and classes[rows]
        self.group = np.array(numbers, np.int64).take(self._owner)

    def groups(self, fair_only: bool = False) -> list[RowGroup]:
        """Those that have a row here."""
        return self._of(self._owner[self.fair] if fair_only else self._owner)

    def received(self, rows: NDArray[np.intp]) -> float:
        """When the newest label of some rows came."""
        return self._groups[int(self._owner[rows].max())].received

    def reserve(self) -> list[RowGroup]:
        """The groups whose rows would come back if the labels that replaced or pushed them out were withdrawn."""
        return self._of(self._reserve)

    def rows(self, store: LabelStore, fair_only: bool = True, lead_in: bool = False) -> Rows:
        chosen = np.flatnonzero(self.fair) if fair_only and not self.fair.all() else slice(None)
        index, owners = self.index[chosen], self._owner[chosen]
        read = np.bincount(owners, minlength=len(self._sizes)) > 0
        groups, unread = list(compress(self._groups, read)), (self._sizes * ~read).cumsum()
        X = store.samples(groups).take(self._rows[chosen] - unread[owners], axis=0)
        t = np.where(index["key"] != 0, index["t"], np.nan)
        source, classes, series = self.source[chosen], self.classes and self.classes[chosen], None
        if lead_in:
            series = series_of(X, index, (read.cumsum() - 1)[owners], source, groups, store.leads(groups))
        return Rows(
            X, self.y[chosen], t, source, self.source_names, self.group[chosen], None, classes, series
        )

    def _of(self, owners: NDArray[np.intp]) -> list[RowGroup]:
        return [self._groups[owner] for owner in np.flatnonzero(np.bincount(owners)).tolist()]


def buffers(groups: list[RowGroup], method: Method, now: float) -> dict[Scope, Buffer]:
    """The one shared buffer, or each source's."""
    if not method.calibration.per_source:
        return {None: Buffer(groups, method, now)}
    by_source = defaultdict(list)
    for group in groups:
        by_source[group.source].append(group)
    return {source: Buffer(own, method, now) for source, own in by_source.items()}


def newest_of_each_kind(kinds: NDArray[Any], capacity: int) -> NDArray[np.intp]:
    """The newest `capacity` rows. The commonest kinds give way first, so that a rare one is never pushed out."""
    if len(kinds) <= capacity:
        return np.arange(len(kinds))
    members = [own for _, own in indexes_by(kinds)]
    sizes = np.sort(list(map(len, members)))
    shares = (capacity - (sizes.cumsum() - sizes)) // np.arange(len(sizes), 0, -1)
    share = max(int(shares[(sizes > shares).argmax()]), 1)
    return np.sort(np.concatenate([own[-share:] for own in members]))


def _by_arrival(
    index: Index, serials: NDArray[np.int64], heads: Floats, sizes: NDArray[np.intp]
) -> NDArray[np.intp]:
    """A row that was never served came with its label, just before the sample that was then next."""
    order, arrival = label_order(serials.repeat(sizes), index), (heads - 0.5).repeat(sizes)
    np.copyto(arrival, index["position"], where=served(index))
    return np.lexsort((order, arrival))


def _still_held(kinds: NDArray[Any], fair: Mask, age_s: Floats, method: Method) -> Mask:
    """Which rows, in order of arrival, have not rolled out."""
    y = kinds > 0
    kept, most_s = np.zeros(len(y), bool), (method.buffer.max_age_days or 0) * 86_400
    at_any_age = max(
        [_KEPT_AT_ANY_AGE, *(nontargets_needed(p, method.calibration.memory) for p in method.calibration.pfa)]
    )
    for queue in (y & fair, y & ~fair, ~y & fair, ~y & ~fair):
        members = np.flatnonzero(queue)
        if not len(members):
            continue
        members = members[newest_of_each_kind(kinds[members], method.buffer.rows)]
        kept[members] = age_s[members] <= most_s if most_s else True
        if most_s:
            kept[members[newest_of_each_kind(kinds[members], at_any_age)]] = True
    return kept


def _by_time(t: Floats, was_served: Mask, source: NDArray[np.int32]) -> NDArray[np.intp]:
    """The order in which to fit rows that are in order of arrival. That stands wherever a clock cannot be believed."""
    latest = np.maximum.accumulate(t)
    when = np.where(t > latest - _RESET_S, t, latest)
    for _, own in indexes_by(source) if was_served.any() else ():
        when[own] = np.where(was_served[own], np.maximum.accumulate(when[own]), when[own])
    return when.argsort(kind="stable")


def _unsuperseded(
    key: NDArray[np.uint64], serials: NDArray[np.int64], owner: NDArray[np.intp], y: Mask, fair: Mask
) -> Mask:
    """Count a sample once however many labels cover it.

    The newest label decides its class. Among those that agree a fair one is preferred: otherwise verdicts
    would strip a labelled interval of just the samples that alarmed.
    """
    keep, ordered = np.ones(len(key), bool), key[key != 0]
    ordered.sort()
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return keep
    rows = np.flatnonzero(np.isin(key, repeated))
    rows = rows[np.lexsort((-serials[owner[rows]], key[rows]))]
    _, first, group = np.unique(key[rows], return_index=True, return_inverse=True)
    agrees = y[rows] == y[rows[first]][group]
    rank = np.where(agrees, serials[owner[rows]] + fair[rows] * serials.max(), -1)
    keep[rows] = rank == np.maximum.reduceat(rank, first)[group]
    return keep
