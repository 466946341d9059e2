"""Drives a detector in memory over a recording. No decision sees a label before it is due."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Self, cast

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from streamdet.calibration.scoring import finite_rows
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import NotEnoughData, StreamdetError
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import first_version
from streamdet.model.events import Alarm, AttemptEvent, Event
from streamdet.model.rows import Rows
from streamdet.model.settings import RecalibrationSettings, Settings
from streamdet.model.version import Version
from streamdet.service.creating import in_memory
from streamdet.service.detector import Detector
from streamdet.service.host import Host, SimulatedClock
from streamdet.service.job import InThisThread
from streamdet.stream.history import Levels

BY_SETTINGS = "settings"


def rows_in(amount: int | str, n: int = 0) -> int:
    """A number of rows, or a percentage of `n`."""
    text = str(amount).strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    if re.fullmatch(r"[0-9]*\.?[0-9]+ *%", text) and (share := Decimal(text[:-1]) / 100) <= 1:
        return max(int(n * share), int(share > 0))
    raise StreamdetError(f'"{text}" is neither a number of rows, such as 500, nor a share, such as 25%.')


@dataclass(frozen=True)
class Timing:
    """In rows. Labels come `every` so many, or never for 0, and each lot makes a recalibration due."""

    warmup: int
    every: int
    delay: int
    by_settings: bool = False  # Whether the settings say when one is due instead.

    @classmethod
    def of(cls, n: int, warmup: int | str, every: int | str, delay: int | str) -> Self:
        own = every == BY_SETTINGS
        return cls(rows_in(warmup, n), rows_in("1%" if own else every, n), rows_in(delay, n), own)

    def warm_up_of(self, rows: Rows) -> Rows:
        if not 0 < self.warmup < len(rows):
            raise StreamdetError(
                f"The warm-up is {self.warmup} rows, of {len(rows)}. "
                "It must leave rows to calibrate on and rows to test: try 25%."
            )
        return rows[np.flatnonzero(finite_rows(rows.X[: self.warmup]))]


@dataclass(frozen=True)
class Replay:
    """The rows after the warm-up, each with the decision that it got."""

    timing: Timing
    rows: Rows
    score: Floats
    level: Levels
    detected: Mask  # At the alarm threshold.
    change: NDArray[np.int8]  # 1 where it raised an alarm, and -1 where it cleared one.
    version: NDArray[np.int32]
    last: Version
    held_back: list[tuple[int, str]]  # Before which row of the recording, and why.


class _Recorder(Host):
    def __init__(self, rows: int) -> None:
        self.change = np.zeros(rows, np.int8)
        self.refusals: list[AttemptEvent] = []

    def on_alarms(self, alarms: Sequence[Alarm], packed: Sequence[bytes]) -> None:
        self.change[[a["cursor"] - 1 for a in alarms]] = [1 if a["state"] == "raised" else -1 for a in alarms]

    def on_event(self, event: Event) -> None:
        if event["kind"] == "recalibration" and not event.get("adopted"):
            self.refusals.append(cast(AttemptEvent, event))


def replay(
    rows: Rows,
    fitter: Fitter,
    settings: Settings,
    timing: Timing,
    progress: Callable[[int, int], None] | None = None,
) -> Replay:
    warmup, n, usable = timing.warmup, len(rows), finite_rows(rows.X)
    first = timing.warm_up_of(rows)
    try:
        version = first_version(first, fitter)
    except NotEnoughData as error:
        raise NotEnoughData(f"In the warm-up of {warmup} rows: {error} Or try a longer --warmup.") from None
    if np.isnan(rows.t).all():  # The clock then counts rows, and says nothing of their age.
        now = np.arange(n) / (settings.alarms.samples_per_second or 1.0)
        buffer = structs.replace(version.method.buffer, max_age_days=None)
        version = replace(version, method=structs.replace(version.method, buffer=buffer))
    else:
        now = np.fmax(np.fmax.accumulate(rows.t), rows.t[np.isfinite(rows.t).argmax()])
    fed, clock = (
        replace(rows, t=np.where(np.isnan(rows.t), now, rows.t)),
        SimulatedClock(float(now[warmup - 1])),
    )
    schedule = settings.recalibration if timing.by_settings else RecalibrationSettings(0, 1, 0)
    storage = structs.replace(settings.storage, versions=2)  # Nobody rolls back.
    settings = structs.replace(
        settings, recalibration=structs.replace(schedule, scheduler=""), storage=storage
    )
    recorder, runner = _Recorder(n - warmup), partial(InThisThread, executor=fitter.executor)
    detector = Detector(
        in_memory(settings, version, first, clock.now), runner, clock, recorder, fitter.policy
    )
    codes = np.array(list(map(detector.start().code_of, rows.source_names)), np.int16)[rows.source]

    decisions, held_back, known = [], [], warmup
    for start in range(warmup, n, timing.every or n):
        clock.now = float(now[start - 1])
        if (due := start - timing.delay) > known and usable[known:due].any():
            detector.label(fed[known:due], f"from row {known}")
            known = due
        detector.keep_time()
        while recorder.refusals:
            if "error" in (refusal := recorder.refusals.pop()):
                raise StreamdetError(refusal["reason"], refusal["error"])
            held_back.append((start, refusal["reason"]))
        step = slice(start, start + (timing.every or n))
        for samples in detector.score(fed.X[step], fed.t[step], codes[step]):
            number = np.full(len(samples.t), detector.version.number, np.int32)
            decisions.append((samples.score, samples.level, samples.detected, number))
            if progress:
                progress(detector.store.history.head, n - warmup)
    score, level, detected, versions = map(np.concatenate, zip(*decisions, strict=True))
    return Replay(
        timing, rows[warmup:], score, level, detected, recorder.change, versions, detector.version, held_back
    )
