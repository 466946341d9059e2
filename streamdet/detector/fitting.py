"""From labelled rows to a setup that is ready to serve."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from streamdet.calibration import Calibration, calibrate
from streamdet.densities.contract import Floats
from streamdet.densities.registry import find
from streamdet.detector.glitches import tamed
from streamdet.detector.method import Method
from streamdet.detector.normal import Normal
from streamdet.detector.operating import operating_point
from streamdet.detector.rows import Rows
from streamdet.detector.step import brought_forward, find_steps
from streamdet.detector.surge import meeting_surges
from streamdet.detector.version import Setup


@dataclass(frozen=True)
class Fitter:
    features: Sequence[str]
    method: Method
    rolling: bool = False  # Whether the rows come from the buffer, whose newest say most about tomorrow.
    executor: Executor | None = None
    progress: Callable[[int, int], None] | None = None

    def calibration(self, rows: Rows) -> Calibration:
        settings = self.method.calibration
        return calibrate(
            rows.X,
            rows.y,
            settings.pfa or None,
            settings.k,
            settings.confidence,
            settings.density,
            options=settings.options,
            features=self.features,
            sources=rows.source if len(rows.source_names) > 1 else None,
            recent=self.rolling,
            executor=self.executor,
            progress=self.progress,
        )

    def setup(self, rows: Rows) -> Setup:
        rows, wild = tamed(rows) if self.rolling else (rows, [])
        calibration = self.calibration(rows)
        if self.rolling:
            scores = calibration.score(rows.X)
            if steps := find_steps(rows, scores):
                rows = brought_forward(rows, steps)
                calibration = self.calibration(rows)
                note = (
                    f"Both classes shifted together before the newest {len(rows) - steps[-1]} rows, "
                    "so the older rows were moved by as much."
                )
                calibration = replace(calibration, notes=(*calibration.notes, note))
                scores = calibration.score(rows.X)
            calibration = meeting_surges(calibration, rows, scores)
        if wild:
            note = (
                f"Wild values were pulled in before fitting, in: {', '.join(self.features[j] for j in wild)}."
            )
            calibration = replace(calibration, notes=(*calibration.notes, note))
        return setup_for(calibration, rows, self.method, recent=self.rolling)


def needs_targets(density: str) -> bool:
    return bool(getattr(find(density).density, "needs_targets", True))


def setup_for(
    calibration: Calibration,
    rows: Rows,
    method: Method,
    lent_targets: Floats | None = None,
    recent: bool = False,
) -> Setup:
    """`lent_targets` are the held-out targets of the fleet, when the model is borrowed from it."""
    period_s = rows.period_s()
    targets = calibration.held_out[calibration.labels] if lent_targets is None else lent_targets
    point = operating_point(calibration, rows, period_s, method.alarms, targets[np.isfinite(targets)], recent)
    return Setup(calibration, point, Normal.learn(rows), period_s, rows.parts(), lent_targets is not None)
