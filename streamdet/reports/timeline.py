"""A backtest's rates along the recording. A bar counts its own rows alone, so a burst stays where it was."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdet.densities.contract import Floats
from streamdet.reports import scales
from streamdet.reports.plot import Plot
from streamdet.service.backtest import Replay
from streamdet.service.scorecard import Figures
from streamdet.text import when

_FEWEST_ROWS = 50  # In a bar, or one false alarm would be a tall one.
_TICKS = 0.1, 0.3, 0.5, 0.7, 0.9


class Timeline:
    def __init__(self, replay: Replay, result: Figures, source: str | None, zone: str) -> None:
        self._replay, self._result, self._stretches = replay, result, result["timeline"]
        tested, n = result["nontargets"] + result["targets"], len(self._stretches)
        bars = min(max(tested // _FEWEST_ROWS, 1), n)
        self._firsts = np.arange(0, n, math.ceil(n / bars))  # The stretch that starts each bar.
        self.rows_in_bar = tested / len(self._firsts)
        own = np.arange(len(replay.rows)) if source is None else dict(replay.rows.indexes_by_source())[source]
        self._rows = replay.timing.warmup + own  # Of the recording. The axis counts these alone.
        self._edges = [*self._places([self._stretches[i]["row"] for i in self._firsts]).tolist(), len(own)]
        self._x, self._x_label = self._axis(zone)

    def false_alarms(self) -> Plot:
        """At the alarm threshold."""
        rates = self._rates([own["alarms"]["false_alarms"] for own in self._stretches], "nontargets")
        asked, replay = self._result["alarms"]["pfa"], self._replay
        plot = self._against_asked(rates, asked, _up_to(max(rates.max(), 2 * asked), 5))
        if not replay.last.method.alarms.follows_a_level:
            plot.keys["ink dashed"] = "expected"
        new = replay.timing.warmup + np.flatnonzero(np.diff(replay.version, prepend=1))
        held_back = np.array([row for row, _ in replay.held_back])
        for row, (kind, words, rows) in enumerate(
            [("good", "new version", new), ("warn", "recalibration held back", held_back)]
        ):
            if len(rows):
                plot.notches(kind, self._places(rows), row)
                plot.keys[f"notch {kind}"] = f"{words} ({len(rows):,})"
        return plot

    def levels(self) -> list[Plot]:
        """On one scale, so that they can be compared."""
        counts = np.array([own["false_alarms"] for own in self._stretches]).T
        rates, asked = [self._rates(own, "nontargets") for own in counts], self._replay.last.pfa
        y = _up_to(max(rates[0].max(), 2 * asked[0]), 3)
        return [self._against_asked(*level, y) for level in zip(rates, asked, strict=True)]

    def detections(self) -> Plot:
        plot = Plot(self._x, self._x_label, _up_to(1, 5), "detection rate")
        rates = self._rates([own["alarms"]["detections"] for own in self._stretches], "targets")
        plot.bars("faint", self._sums([own["targets"] for own in self._stretches]) > 0, self._edges)
        plot.bars("target solid", rates, self._edges)
        plot.keys |= {"area target solid": "targets detected", "area faint": "targets not detected"}
        if missed := [own["row"] for own in self._stretches if own["alarms"]["events_missed"]]:
            plot.notches("bad", self._places(missed))
            plot.keys["notch bad"] = "event missed"
        return plot

    def _against_asked(self, rates: Floats, asked: float, y: scales.Scale) -> Plot:
        plot = Plot(self._x, self._x_label, y, "false-alarm rate")
        # A bar is as wide as its non-targets, or one that has only a few would look like a flood.
        quiet, faulty = (
            self._sums([own[key] for own in self._stretches]) for key in ("nontargets", "targets")
        )
        ends = self._edges[:-1] + np.diff(self._edges) * quiet / (quiet + faulty)
        edges = np.column_stack([self._edges[:-1], ends]).ravel()
        plot.bars("nontarget solid", np.column_stack([rates, 0 * rates]).ravel()[:-1], edges)
        plot.line("ink dashed", [self._x.low, self._x.high], asked)
        plot.keys |= {"area nontarget solid": "achieved", "ink dashed": "asked"}
        return plot

    def _places(self, rows: ArrayLike) -> NDArray[np.intp]:
        return np.asarray(np.searchsorted(self._rows, rows))

    def _sums(self, counts: Sequence[int]) -> Floats:
        numbers = np.array(counts, np.float64)
        return np.add.reduceat(numbers, self._firsts)

    def _rates(self, hits: Sequence[int], among: str) -> Floats:
        return self._sums(hits) / np.maximum(self._sums([own[among] for own in self._stretches]), 1)

    def _axis(self, zone: str) -> tuple[scales.Scale, str]:
        """It runs by rows, so a pause takes no room. A tick gives its row's time, which holds in any order of rows."""
        first, end = self._edges[0], self._edges[-1]
        places = np.unique(first + (np.array(_TICKS) * (end - first)).astype(int))
        rows = self._rows[places]
        t = self._replay.rows.t[rows - self._replay.timing.warmup]
        if np.isnan(t).any():
            words, label = [f"{row:,}" for row in rows], "row of the recording"
        else:
            letters = len("2024-01-31 14:30:00" if np.ptp(t) < 3600 else "2024-01-31 14:30")
            words, label = [when(own, zone)[:letters].replace(" ", "\n") for own in t], f"time ({zone})"
        return scales.Scale(first, end, list(zip(places, words, strict=True))), label


def _up_to(most: float, steps: int) -> scales.Scale:
    return scales.linear(0, min(1.05 * most, 1), scales.as_percent, steps)
