"""Turns what people say about samples into rows for the buffer, tied to the history wherever they can be."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.runs import Series
from streamdet.densities.contract import Floats, Mask
from streamdet.labels.buffer import newest_of_each_kind
from streamdet.labels.stored import INDEX, Label
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.rows import Rows, indexes_by
from streamdet.model.settings import Method
from streamdet.model.version import Version
from streamdet.stream.archive import Kept
from streamdet.stream.history import History, Positions

_SEARCH_STEP = 32_768
_COARSEST_S = 60.0  # A file's times may have lost their seconds.
_ROUNDING = 0.02  # Of a feature's normal range, that a file's value may be off by.


def that_fit(rows: Rows, method: Method) -> Rows:
    """`rows`, less the first ones if the buffer cannot hold them all."""
    if len(rows) <= method.buffer.rows:
        return rows
    fit = np.zeros(len(rows), bool)
    for _, members in indexes_by(2 * rows.source + rows.y if method.calibration.per_source else rows.y):
        fit[members[newest_of_each_kind(rows.class_codes[members], method.buffer.rows)]] = True
    return rows if fit.all() else rows[np.flatnonzero(fit)]


def unserved(rows: Rows) -> Label:
    """Rows that have no link to the history."""
    index, timed = np.zeros(len(rows), INDEX), ~np.isnan(rows.t)
    index["t"], index["order"], index["position"] = rows.t, np.arange(len(rows)), -1
    if timed.any():
        index["key"] = _keys(rows)[0] * timed
    return Label(rows, index)


def from_rows(rows: Rows, history: History, version: Version) -> Label:
    """Rows sent with their labels. They are looked up in the history by their values."""
    index, t = unserved(replace(rows, t=np.full(len(rows), np.nan))).index, rows.t.copy()
    found, alone = _look_up(rows, history)
    at_that_time = np.full(len(rows), -1)
    if len(rest := np.flatnonzero(found < 0)):
        feeds, whole = history.feeds(set(rows.source_names)), history.feed()
        for source, members in rows[rest].indexes_by_source():
            own, deployment = rest[members], version.deployment(source)
            unseen = Series.of(rows.X[own], rows.t[own], sort=True) if version.reach else rows.X[own]
            index["level"][own] = deployment.calibration.level(deployment.calibration.score(unseen))
            at_that_time[own] = _by_time(history, feeds.get(source, whole), rows.t[own])
            if source in feeds:
                same = own[_rounded(rows[own], at_that_time[own], history, deployment.limits)]
                found[same], alone[same] = at_that_time[same], True
    held, samples, versions = history.take(found[found >= 0])
    served = found >= held.min(initial=history.head)  # The others were overwritten meanwhile.
    index["position"] = np.where(served, found, at_that_time)
    index["level"][served], index["version"][served] = samples.level, versions
    # These can only be those very samples, though a file may have left out their times or rounded anything.
    known = alone[served] & ~(abs(t[served] - samples.t) >= _COARSEST_S)
    X, these = rows.X.copy(), np.flatnonzero(served)[known]
    X[these], t[these] = samples.X[known], samples.t[known]
    if (timed := ~np.isnan(t)).any():
        keys, repeats = _keys(replace(rows, X=X, t=t))
        if repeats:  # Value and time do not tell these samples apart, so another label's may be other ones.
            keys += _mixed(keys.sum(keepdims=True)) << 1
        index["t"][timed], index["key"] = np.where(np.isnan(rows.t), t, rows.t)[timed], keys * timed
    return Label(rows, index)


def one_pass(times: Floats) -> Mask:
    """Which samples an interval means, when a clock that was set back passed through it more than once.

    `times` are in order of arrival. The newest pass is taken, of those that cover about as much as the longest.
    """
    period = np.ptp(times) / len(times) if len(times) else 0.0
    if not len(resets := 1 + np.flatnonzero(np.diff(times) < -min(10, len(times) / 2) * period)):
        return np.ones(len(times), bool)
    passes = np.split(np.arange(len(times)), resets)
    longest = max(np.ptp(times[own]) for own in passes)
    chosen = [own for own in passes if np.ptp(times[own]) >= 0.9 * longest][-1]
    # Batches that merely came out of order fill each other's gaps, and stay.
    taken = np.sort(times[chosen])
    reach = 0.75 * np.median(np.diff(taken)) if len(taken) > 1 else 0.0
    repeated = taken.searchsorted(times + reach, "right") > taken.searchsorted(times - reach)
    repeated[chosen] = False
    return np.asarray(~repeated)


def from_records(kept: Kept, source: str, target: bool) -> Label:
    n = len(kept)
    label = unserved(
        Rows(kept["X"].copy(), np.full(n, target), kept["t"].copy(), np.zeros(n, np.int32), (source,))
    )
    for name in ("position", "level", "version"):
        label.index[name] = kept[name]
    return replace(label, after_gaps=kept["position"][kept["skipped"] > 0].tolist())


def _look_up(rows: Rows, history: History) -> tuple[Positions, Mask]:
    """Each row's position, or -1; and whether it is the only sample that the row can be."""
    feed, known = history.feed(), history.sources()
    codes = np.array([known.get(name, -1) for name in rows.source_names]).take(rows.source)
    times, first, last = history.values("t", feed), rows.t.min(), rows.t.max()
    if len(feed) and times.min() - _COARSEST_S <= first <= last <= times.max():
        feed = feed[(times >= first - 1) & (times <= last + _COARSEST_S)]
    found, alone = np.full(len(rows), -1), np.zeros(len(rows), bool)
    # The most that is known of a row is tried first. A source that never sent may be any.
    for wanted, same in (
        ((codes >= 0) & ~np.isnan(rows.t), {"code": codes, "t": rows.t}),
        (codes >= 0, {"code": codes}),
        (codes < 0, {}),
    ):
        if len(own := np.flatnonzero(wanted & (found < 0))):
            columns = {name: values[own] for name, values in same.items()}
            found[own], alone[own] = _by_value(history, feed, rows.X[own], columns)
    return found, alone


def _by_time(history: History, feed: Positions, t: Floats) -> Positions:
    """The first sample at or after each time; -1 outside the feed's span."""
    if np.isnan(t).all() or not len(feed):
        return np.full(len(t), -1)
    times = history.values("t", feed)
    order = times.argsort(kind="stable")
    after = order[np.minimum(times.searchsorted(t, sorter=order), len(feed) - 1)]
    earliest, latest = times[order[[0, -1]]].tolist()
    found: Positions = feed[after]
    found[~((t >= earliest) & (t <= latest))] = -1
    return found


def _rounded(rows: Rows, positions: Positions, history: History, limits: FeatureLimits) -> Mask:
    """Which rows are the samples at those positions, but for rounding. No two rows can be the same one."""
    _, which, counts = np.unique(positions, return_inverse=True, return_counts=True)
    same: Mask = (positions >= 0) & (counts[which] == 1)
    held, samples, _ = history.take(positions[same])
    same &= positions >= held.min(initial=history.head)
    close = (abs(samples.X - rows.X[same]) <= _ROUNDING * (limits.high - limits.low)).all(axis=1)
    same[same] = close & (abs(samples.t - rows.t[same]) < 1)
    return same


def _by_value(history: History, feed: Positions, X: Floats, same: dict[str, Any]) -> tuple[Positions, Mask]:
    """The newest sample equal to each row, to float32 precision, or -1; and whether each is its only match.

    A match must also have the `same` values in those columns of the history.
    """
    wanted, which = np.unique(_fingerprints(X, *same.values()), return_inverse=True)
    found, matches = np.full(len(wanted), -1), np.zeros(len(wanted), int)
    # One varied feature rules out most of the history, at a fraction of the cost of whole samples.
    if sieving := len(feed) > 2 * len(X):
        sieve = int(np.count_nonzero(np.diff(np.sort(X[:256], axis=0), axis=0), axis=0).argmax())
    for stop in range(len(feed), 0, -_SEARCH_STEP):
        chunk = feed[max(stop - _SEARCH_STEP, 0) : stop]
        if sieving:
            chunk = chunk[np.isin(_narrowed(history.feature(sieve, chunk)), _narrowed(X[:, sieve]))]
        held, samples, _ = history.take(chunk)
        prints = _fingerprints(samples.X, *(getattr(samples, name) for name in same))
        slots = np.minimum(wanted.searchsorted(prints), len(wanted) - 1)
        equal = wanted[slots] == prints
        np.maximum.at(found, slots[equal], held[equal])
        np.add.at(matches, slots[equal], 1)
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


def _fingerprints(X: Floats, *columns: NDArray[Any]) -> NDArray[np.uint64]:
    weights = _mixed(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | 1
    prints: NDArray[np.uint64] = np.einsum("ij,j->i", _narrowed(X), weights)
    for column in columns:
        prints = _mixed(prints) + column.astype(float).view(np.uint64)
    return prints


def _mixed(bits: NDArray[Any]) -> NDArray[np.uint64]:
    for _ in range(2):
        bits = (bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio.
    return bits
