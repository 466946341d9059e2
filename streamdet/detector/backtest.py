"""Drives the server's own detector over a recording. No decision sees a label before it is due."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats
from streamdet.detector.buffer import INDEX, Part, Standing, buffers
from streamdet.detector.fitting import Fitter
from streamdet.detector.history import Flags, Levels
from streamdet.detector.judge import Judge
from streamdet.detector.labels import unserved
from streamdet.detector.method import Method
from streamdet.detector.recalibration import first_version, recalibrate
from streamdet.detector.rows import Rows, groups
from streamdet.detector.version import Scope, Version
from streamdet.errors import NotEnoughData, StreamdetError

_BATCH = 65_536


@dataclass(frozen=True)
class Schedule:
    """All in rows."""

    warmup: int
    every: int  # 0 for never.
    delay: int


@dataclass(frozen=True)
class Replay:
    """The rows after the warm-up, each with the decision that it got."""

    schedule: Schedule
    rows: Rows
    score: Floats
    level: Levels
    detected: Flags  # At the alarm threshold.
    version: NDArray[np.int32]
    last: Version
    held_back: list[tuple[int, str]]  # Before which row of the recording, and why.


def backtest(
    rows: Rows, fitter: Fitter, schedule: Schedule, progress: Callable[[int, int], None] | None = None
) -> Replay:
    warmup, n = schedule.warmup, len(rows)
    if not 0 < warmup < n:
        raise StreamdetError(
            f"The warm-up is {warmup} rows, of {n}. It must leave rows to calibrate on and rows to test: "
            "try --warmup 25%."
        )
    labels = _Labels(rows, fitter.method)
    labels.arrive(warmup, warmup)
    try:
        serving = first_version(labels.rows[:warmup], fitter)
    except NotEnoughData as error:
        raise NotEnoughData(f"In the warm-up of {warmup} rows: {error} Or try a longer --warmup.") from None
    fitter = replace(fitter, method=serving.method, rolling=True)

    score, level, detected, version = (np.empty(n, kind) for kind in (float, np.int8, bool, np.int32))
    codes, held_back = rows.source.astype(np.int16), []
    every, judge = schedule.every or n, None
    for start in range(warmup, n, every):
        if (due := start - schedule.delay) > labels.known:
            fresh = labels.arrive(due, start)
            outcome = recalibrate(serving, labels.buffered(), {None, *fresh}, fitter)
            serving = outcome.version or serving
            if not outcome.version:
                held_back.append((start, outcome.reason))
        if judge is None or judge.version is not serving:
            judge = Judge(serving)
            judge.assign({name: code for code, name in enumerate(rows.source_names)})
        stop = min(start + every, n)
        for first in range(start, stop, _BATCH):
            batch = slice(first, min(first + _BATCH, stop))
            samples = judge(rows.X[batch], rows.t[batch], codes[batch])
            score[batch], level[batch], detected[batch] = samples.score, samples.level, samples.detected
            version[batch] = serving.number
            if progress:
                progress(batch.stop - warmup, n - warmup)
    tested = slice(warmup, n)
    return Replay(
        schedule,
        rows[tested],
        score[tested],
        level[tested],
        detected[tested],
        version[tested],
        serving,
        held_back,
    )


class _Labels:
    """Stands in for the store. It forgets what leaves the buffer, so a step costs the same however many came before."""

    def __init__(self, rows: Rows, method: Method) -> None:
        self.rows = replace(rows, part=np.zeros(len(rows), np.int64))  # A row's part is the label it came in.
        self.known = 0
        self._method = method
        self._index = np.zeros(len(rows), INDEX)
        self._clock = np.nan_to_num(np.fmax.accumulate(rows.t))
        self._received: list[float] = []  # For each label.
        self._held: dict[Scope, NDArray[np.intp]] = {None: np.empty(0, np.intp)}

    def arrive(self, stop: int, now: int) -> set[str]:
        """Label the rows up to `stop`, just before row `now` is scored. Returns their sources."""
        rows, label, new = self.rows, len(self._received), np.arange(self.known, stop)
        assert rows.part is not None
        rows.part[new], self.known = label, stop
        self._index[new] = unserved(rows[new], 0.0).index
        self._index["order"][new] = new
        self._received.append(float(self._clock[now - 1]))
        members = np.concatenate([*self._held.values(), new])
        serials = rows.part[members]
        if not self._method.buffer.max_age_days:  # Only an age limit tells the earlier labels apart.
            serials = np.where(serials == label, label, 0)
        parts: list[Part] = []
        for key, places in groups(serials << 32 | 2 * rows.source[members] + rows.y[members]):
            serial, (code, target) = key >> 32, divmod(key & 0xFFFFFFFF, 2)
            source, index = rows.source_names[code], self._index.take(members[places]).tobytes()
            parts.append(
                Part(
                    len(parts), serial, source, bool(target), Standing.FAIR, self._received[serial], 0, index
                )
            )
        rolled = buffers(parts, self._method, self._received[label])
        self._held = {scope: buffer.index["order"].astype(np.intp) for scope, buffer in rolled.items()}
        return {rows.source_names[code] for code in np.unique(rows.source[new]).tolist()}

    def buffered(self) -> dict[Scope, Rows]:
        found = {scope: self.rows[members] for scope, members in self._held.items()}
        return {
            scope: rows if scope is None else replace(rows, source=0 * rows.source, source_names=(scope,))
            for scope, rows in found.items()
        }
