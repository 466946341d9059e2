"""Turns what people say about samples into rows for the buffer, tied to the history wherever they can be."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.detector.buffer import INDEX, Index
from streamdet.detector.history import Flags, History, Positions
from streamdet.detector.method import Method
from streamdet.detector.rows import Rows, groups
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError

LARGEST = 1e150  # The square of a larger value is not finite.
_SEARCH_STEP = 32_768


@dataclass(frozen=True)
class Label:
    rows: Rows
    index: Index

    def parts(self) -> Iterator[tuple[str, bool, Index, Floats]]:
        """The label split by source and class."""
        for piece, members in groups(2 * self.rows.source + self.rows.y):
            name = self.rows.source_names[piece // 2]
            yield name, bool(piece % 2), self.index.take(members), self.rows.X.take(members, axis=0)


def that_fit(rows: Rows, method: Method, default_t: float) -> Rows:
    """`rows`, less those too old for the buffer ever to hold."""
    if len(rows) <= method.buffer.rows:
        return rows
    t, fit = np.where(np.isnan(rows.t), default_t, rows.t), np.zeros(len(rows), bool)
    for _, members in groups(2 * rows.source + rows.y if method.calibration.per_source else rows.y):
        fit[members[t[members].argsort(kind="stable")[-method.buffer.rows :]]] = True
    return rows if fit.all() else rows[np.flatnonzero(fit)]


def unserved(rows: Rows, default_t: float) -> Label:
    """Rows that have no link to the history. Those without a time are ordered as if at `default_t`."""
    index, timed = np.zeros(len(rows), INDEX), ~np.isnan(rows.t)
    index["t"], index["order"], index["position"] = (
        np.where(timed, rows.t, default_t),
        np.arange(len(rows)),
        -1,
    )
    if timed.any():
        index["key"] = _keys(rows)[0] * timed
    return Label(rows, index)


def from_rows(rows: Rows, history: History, version: Version, now: float) -> Label:
    """Rows sent with their labels. They are looked up in the history by their values."""
    index, t, codes = (
        unserved(replace(rows, t=np.full(len(rows), np.nan)), now).index,
        rows.t.copy(),
        history.sources(),
    )
    for source, members in rows.indexes_by_source():
        X, given = rows.X[members], rows.t[members]
        calibration = version.setup(source).calibration
        index["level"][members] = calibration.level(calibration.score(X))
        feed = history.positions_of(codes.get(source))
        places = _by_time(history, feed, given)
        if (places >= 0).all():
            times = history.values("t", feed)
            feed = feed[(times >= given.min() - 1) & (times <= given.max() + 1)]
        found, alone = _by_value(history, feed, X)
        index["position"][members] = np.where(found >= 0, found, places)
        held, samples, versions = history.take(found[found >= 0])
        served = np.isin(found, held)
        index["level"][members[served]], index["version"][members[served]] = samples.level, versions
        if len(held):
            index["t"][members[np.isnan(given)]] = samples.t.max()
            known = (alone & np.isnan(given))[served]  # These can only be those very samples.
            t[members[served][known]] = samples.t[known]
    if (timed := ~np.isnan(t)).any():
        keys, repeats = _keys(replace(rows, t=t))
        if repeats:  # Value and time do not tell these samples apart, so another label's may be other ones.
            keys += _mixed(keys.sum(keepdims=True)) << 1
        index["t"][timed], index["key"] = t[timed], keys * timed
    return Label(rows, index)


def from_interval(history: History, source: str, start: float, end: float, target: bool) -> Label:
    """Every judged sample of `source` with start <= t <= end."""
    feed = _feed(history, source)
    times = history.values("t", feed)
    return _from_history(history, feed[(times >= start) & (times <= end)], source, target)


def from_alarm(history: History, source: str, first: int, last: int, target: bool) -> Label:
    """The detections of `source` from position `first` to `last`."""
    feed = _feed(history, source)
    feed = feed[(feed >= first) & (feed <= last)]
    return _from_history(history, feed[history.values("detected", feed)], source, target)


def no_match(history: History, source: str, what: str, zone: tzinfo) -> StreamdetError:
    times = history.values("t", _feed(history, source))
    if len(times):
        first, last = (
            datetime.fromtimestamp(t, zone).isoformat(" ", "seconds") for t in (times.min(), times.max())
        )
        holds = f'holds samples of source "{source}" from {first} to {last}'
    else:
        known = ", ".join(f'"{name}"' for name in list(history.sources())[:10])
        holds = f'holds no samples of source "{source}"' + (f" (it knows {known})" if known else "")
    return StreamdetError(
        f"No sample matches {what}. The history {holds}. Check the times, their zone and the source, "
        "or send the rows themselves with their labels.",
        "no_match",
    )


def _feed(history: History, source: str) -> Positions:
    code = history.sources().get(source)
    return np.empty(0, np.int64) if code is None else history.positions_of(code)


def _from_history(history: History, positions: Positions, source: str, target: bool) -> Label:
    held, samples, versions = history.take(positions)
    rows = Rows(samples.X, np.full(len(held), target), samples.t, np.zeros(len(held), np.int32), (source,))
    label = unserved(rows, 0.0)
    label.index["position"], label.index["level"], label.index["version"] = held, samples.level, versions
    return label


def _by_time(history: History, feed: Positions, t: Floats) -> Positions:
    """The first sample at or after each time; -1 outside the feed's span."""
    if np.isnan(t).all() or not len(feed):
        return np.full(len(t), -1)
    times = history.values("t", feed)
    order = times.argsort(kind="stable")
    after = order[np.minimum(times.searchsorted(t, sorter=order), len(feed) - 1)]
    return np.where((t >= times[order[0]]) & (t <= times[order[-1]]), feed[after], -1)


def _by_value(history: History, feed: Positions, X: Floats) -> tuple[Positions, Flags]:
    """The newest sample equal to each row, to float32 precision, or -1; and whether each is its only match."""
    wanted, which = np.unique(_fingerprints(X), return_inverse=True)
    found, matches = np.full(len(wanted), -1), np.zeros(len(wanted), int)
    # One varied feature rules out most of the history, at a fraction of the cost of whole samples.
    sieve = int(np.count_nonzero(np.diff(np.sort(X[:256], axis=0), axis=0), axis=0).argmax())
    values = np.unique(_narrowed(X[:, sieve]))
    for stop in range(len(feed), 0, -_SEARCH_STEP):
        chunk = feed[max(stop - _SEARCH_STEP, 0) : stop]
        held, samples, _ = history.take(chunk[np.isin(_narrowed(history.feature(sieve, chunk)), values)])
        prints = _fingerprints(samples.X)
        slots = np.minimum(wanted.searchsorted(prints), len(wanted) - 1)
        same = wanted[slots] == prints
        np.maximum.at(found, slots[same], held[same])
        np.add.at(matches, slots[same], 1)
        if found.min() >= 0:
            break
    return found[which], ((matches == 1) & (np.bincount(which) == 1))[which]


def _keys(rows: Rows) -> tuple[NDArray[np.uint64], bool]:
    """An odd number for each row, from its source, time and values; and whether any rows share all three."""
    salts = np.array([zlib.crc32(name.encode()) for name in rows.source_names], np.uint64)
    keys = _fingerprints(rows.X) + _mixed(rows.t.view(np.uint64)) + salts[rows.source]
    timed = np.flatnonzero(~np.isnan(rows.t))
    ordered = np.sort(keys[timed])
    if repeats := bool((ordered[1:] == ordered[:-1]).any()):  # Each is told apart by how many came before it.
        earlier = np.arange(len(timed)) - ordered.searchsorted(ordered)
        keys[timed[keys[timed].argsort(kind="stable")]] += _mixed(earlier.astype(np.uint64))
    return keys | np.uint64(1), repeats


def _narrowed(values: Floats) -> NDArray[np.uint32]:
    """The bits of the float32 value: a sample may be served as float32 and labelled as float64."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).view(np.uint32)


def _fingerprints(X: Floats) -> NDArray[np.uint64]:
    weights = _mixed(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | 1
    prints: NDArray[np.uint64] = np.einsum("ij,j->i", _narrowed(X), weights)
    return prints


def _mixed(bits: NDArray[Any]) -> NDArray[np.uint64]:
    for _ in range(2):
        bits = (bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio.
    return bits
