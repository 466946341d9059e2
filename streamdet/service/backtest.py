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
from streamdet.service.reviewer import Reviewer
from streamdet.stream.history import Levels
from streamdet.text import parse_duration

BY_SETTINGS = "settings"
LABELS = ("all", "verdicts", "none")


def _share(given: float | str) -> float:
    text = str(given).strip()
    if not (
        re.fullmatch(r"[0-9]*\.?[0-9]+ *%?", text)
        and (share := float(text.rstrip("%")) / (100 if "%" in text else 1)) <= 1
    ):
        raise StreamdetError(f'"{text}" is not a share, such as 30% or 0.3.')
    return share


def rows_in(amount: int | str, rows: Rows | None) -> int:
    """A number of rows, a percentage of them, or as many as come in a duration. Without `rows` it is only checked."""
    text = str(amount).strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        return int(text)
    if re.fullmatch(r"[0-9]*\.?[0-9]+ *%", text) and (share := Decimal(text[:-1]) / 100) <= 1:
        return max(int(len(rows or ()) * share), int(share > 0))
    if not re.fullmatch(r"[0-9]*\.?[0-9]+ *[a-z]+", text):
        raise StreamdetError(
            f'"{text}" is not a number of rows, a share or a duration, such as 500, 25% or 8h.'
        )
    seconds = parse_duration(text)
    if rows is None:
        return 0
    if not (period_s := rows.period_s()):
        raise StreamdetError(f'"{text}" is a duration, and the rows have no times. Give a number of rows.')
    span_s = np.nanmax(rows.t) - np.nanmin(rows.t) + period_s
    running_s = min(len(rows) * period_s, span_s)  # Sources may overlap.
    return max(round(len(rows) * seconds / running_s), 1)


@dataclass(frozen=True)
class Timing:
    """In rows. Labels come `every` so many, or never for 0, and each lot makes a recalibration due."""

    warmup: int
    every: int
    delay: int
    by_settings: bool = False  # Whether the settings say when one is due instead.
    labels: str = "all"  # One of `LABELS`.
    reviewed: float = 1.0  # The share of the alarms that get a verdict...
    wrong: float = 0.0  # ...and of those, that get the wrong one.

    @classmethod
    def of(
        cls,
        rows: Rows | None,
        warmup: int | str,
        every: int | str,
        delay: int | str,
        labels: str = "all",
        reviewed: float | str | None = None,
        wrong: float | str | None = None,
    ) -> Self:
        if labels not in LABELS:
            raise StreamdetError(f'labels is "{labels}". Give one of {", ".join(LABELS)}.')
        if labels != "verdicts" and (reviewed, wrong) != (None, None):
            raise StreamdetError(
                "--reviewed and --wrong are shares of the verdicts, so they need --labels verdicts."
            )
        if labels == "verdicts" and str(every).strip() in ("0", "0%"):
            raise StreamdetError("With --every 0 no verdict would ever come. Give --labels none for that.")
        own, shares = every == BY_SETTINGS, (_share(1 if reviewed is None else reviewed), _share(wrong or 0))
        return cls(
            rows_in(warmup, rows),
            rows_in("1%" if own else every, rows),
            rows_in(delay, rows),
            own,
            labels,
            *shares,
        )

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
    adopted: int
    verdicts: int


class _Recorder(Host):
    def __init__(self, rows: int, reviewer: Reviewer) -> None:
        self._reviewer, self.adopted = reviewer, 0
        self.change = np.zeros(rows, np.int8)
        self.refusals: list[AttemptEvent] = []

    def on_alarms(self, alarms: Sequence[Alarm], packed: Sequence[bytes]) -> None:
        self.change[[a["cursor"] - 1 for a in alarms]] = [1 if a["state"] == "raised" else -1 for a in alarms]
        self._reviewer.see(alarms)

    def on_event(self, event: Event) -> None:
        self.adopted += bool(event.get("adopted"))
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
    fed = replace(rows, t=np.where(np.isnan(rows.t), now, rows.t))
    clock = SimulatedClock(float(now[warmup - 1]))
    schedule = (
        settings.recalibration
        if timing.by_settings
        else RecalibrationSettings(0, int(timing.labels == "all"), 0)
    )
    storage = structs.replace(settings.storage, versions=2, archive_megabytes=0)  # Nobody looks back.
    settings = structs.replace(
        settings, recalibration=structs.replace(schedule, scheduler=""), storage=storage
    )
    reviewer = Reviewer(rows[warmup:], timing.reviewed * (timing.labels == "verdicts"), timing.wrong)
    recorder, runner = _Recorder(n - warmup, reviewer), partial(InThisThread, executor=fitter.executor)
    detector = Detector(
        in_memory(settings, version, first, clock.now), runner, clock, recorder, fitter.policy
    )
    codes = np.array(list(map(detector.start().code_of, rows.source_names)), np.int16)[rows.source]

    decisions, held_back, known = [], [], warmup
    for start in range(warmup, n, timing.every or n):
        clock.now = float(now[start - 1])
        reviewer.judge(detector, (due := start - timing.delay) - warmup)
        if timing.labels == "all" and due > known and usable[known:due].any():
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
        timing,
        rows[warmup:],
        score,
        level,
        detected,
        recorder.change,
        versions,
        detector.version,
        held_back,
        recorder.adopted,
        reviewer.verdicts,
    )
