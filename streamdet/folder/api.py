"""Saving and loading calibrations from Python."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from streamdet.calibration import Calibration, as_samples
from streamdet.detector.fitting import setup_for
from streamdet.detector.method import CalibrationSettings
from streamdet.detector.recalibration import version_of
from streamdet.detector.rows import Rows
from streamdet.errors import StreamdetError
from streamdet.folder.create import create
from streamdet.folder.layout import Folder
from streamdet.folder.settings import Settings, changed


def load(
    directory: str | os.PathLike[str], source: str | None = None, version: int | None = None
) -> Calibration:
    """The calibration that a detector serves, or served as `version`. A per-source detector needs `source`."""
    stored = Folder(directory).version(version)
    if stored.per_source and source is None:
        raise StreamdetError(f"{directory} has a calibration for each source. Say which, with source=NAME.")
    return stored.calibration(source)


def save(
    calibration: Calibration,
    directory: str | os.PathLike[str],
    X: Any,
    *,
    k: int | None = None,
    overwrite: bool = False,
) -> None:
    """Make a detector of a calibration. X, the rows that it was made from, start its buffer.

    Recalibrations use its density, options, levels and confidence, and folds of `k` rows (default: a tenth).
    """
    X = as_samples(X, calibration.features).astype(np.float64, copy=False)
    if len(X) != len(calibration.labels):
        raise StreamdetError(
            f"The calibration was made from {len(calibration.labels)} rows, and X has {len(X)}."
        )
    rows = Rows.of(X, calibration.labels)[np.isfinite(X).all(axis=1)]
    options = {name: value for name, value in calibration.options.items() if value is not None}
    asked = changed(
        CalibrationSettings(),
        k=k,
        confidence=calibration.confidence,
        density=calibration.density,
        options=options,
    )
    settings = Settings(calibration=asked)
    version = version_of({None: setup_for(calibration, rows, settings.method)}, settings.method)
    create(Path(directory), settings, version, rows, overwrite)
