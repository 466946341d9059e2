"""Twelve simulated pumps for the demo. Each has a fault now and then; one has worn, and one has a stuck flow meter."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.classes import Classes
from streamdet.client.client import Client
from streamdet.densities.contract import Floats
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import first_version
from streamdet.model.rows import Rows
from streamdet.model.settings import AlarmSettings, CalibrationSettings, DataChoices, Settings
from streamdet.service.creating import in_folder

_PUMPS = [f"{site} pump {number}" for site in ("Intake", "Booster", "Cooling") for number in range(1, 5)]
_FEATURES = "vibration", "current", "pressure", "flow"
_NORMAL, _NOISE = np.array([0.2, 2.4, 1.1, 32.0]), np.array([0.02, 0.1, 0.05, 0.5])
# These are in standard deviations.
_FAULTS = {"": [0, 0, 0, 0], "cavitation": [2.5, -0.5, -3.5, -2.5], "bearing": [4.5, 2.5, 0, 0]}
_WEAR = np.array([1.7, 1.1, 0.0, -0.4])
_WORN, _STUCK, _FAULTY = 6, 3, {1: (-240, 1), 9: (-100, 2)}  # By pump; the last are in a fault at the start.
_LABELLED_S, _PAST_S, _FAULT_S = 8000, 3 * 3600, 100


class SimulatedFleet:
    """A sample a second from each pump. Time is counted in seconds from its start."""

    def __init__(self) -> None:
        self._rng, self._start, self._sent = np.random.default_rng(2), int(time.time()), -_PAST_S
        self._baselines = self._rng.normal(size=(len(_PUMPS), len(_FEATURES))) * 0.7

    def calibrate(self, path: Path) -> None:
        seconds = np.arange(-_LABELLED_S, 0) - 86_400
        drawn = [self._draw(pump, seconds, every=12) for pump in range(len(_PUMPS))]
        X, kinds = (np.concatenate(column) for column in zip(*drawn, strict=True))
        t = np.tile(self._start + seconds, len(_PUMPS)).astype(float)
        pumps = np.arange(len(_PUMPS)).repeat(len(seconds))
        rows = replace(Rows.of(X, kinds > 0, t, pumps, _PUMPS), classes=Classes.named(list(_FAULTS), kinds))
        settings = Settings(
            data=DataChoices(normal="normal"),
            calibration=CalibrationSettings((0.01, 0.001), per_source=True),
            alarms=AlarmSettings(confirm=3, window=5),
        )
        in_folder(path, settings, first_version(rows, Fitter(_FEATURES, settings.method)), rows)

    def catch_up(self, client: Client) -> None:
        """Send all that is due. The first time, that is some hours."""
        while len(due := np.arange(self._sent, time.time() - self._start, dtype=int)):
            seconds = due[: 1 + len(due) // 16]  # The newest come one at a time, as they would have.
            for pump, name in enumerate(_PUMPS):
                client.score(self._draw(pump, seconds, every=90)[0], name, self._start + seconds)
            self._sent += len(seconds)

    def label_a_shift(self, client: Client) -> None:
        """The first hour of one pump, as an operator would from the log."""
        seconds = np.arange(-_PAST_S, 3600 - _PAST_S)
        kinds = self._kinds(0, seconds, every=90)
        for run in np.split(np.arange(len(seconds)), np.flatnonzero(np.diff(kinds)) + 1):
            start, end = self._start + seconds[run[[0, -1]]]
            client.label_interval(start, end, list(_FAULTS)[kinds[run[0]]] or "normal", _PUMPS[0])

    def _kinds(self, pump: int, seconds: NDArray[np.int64], every: int) -> NDArray[np.int64]:
        """A fault fills one in `every` slots."""
        slot = (seconds + 17 * pump) // _FAULT_S + 29 * pump + 5
        kinds = (slot % every == 0) * (1 + (slot // every + pump) % 2)
        if pump in _FAULTY:
            since, kind = _FAULTY[pump]
            kinds[(seconds >= since) & (seconds < 120)] = kind
        return kinds

    def _draw(self, pump: int, seconds: NDArray[np.int64], every: int) -> tuple[Floats, NDArray[np.int64]]:
        kinds = self._kinds(pump, seconds, every)
        deviations = self._baselines[pump] + self._rng.normal(size=(len(seconds), len(_FEATURES)))
        deviations += np.array(list(_FAULTS.values()))[kinds]
        if pump == _WORN:
            deviations += np.clip(2 + seconds / 2400, 0, 1)[:, None] * _WEAR
        if pump == _STUCK:
            deviations[seconds > -1500, -1] = self._baselines[pump, -1]
        return _NORMAL + _NOISE * deviations, kinds
