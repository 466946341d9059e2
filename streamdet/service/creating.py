"""Makes a detector, in a folder or in memory, from its first version and the rows that start its buffer."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamdet.calibration import Calibration, as_samples
from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.folder.store import Store, creating, kept_settings
from streamdet.labels.lead_in import with_own_lead_in
from streamdet.labels.matching import that_fit, unserved
from streamdet.labels.stored import LabelIdentity
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import version_of
from streamdet.model.events import Attempt
from streamdet.model.limits import check_limits
from streamdet.model.rows import Rows
from streamdet.model.settings import CalibrationSettings, DataChoices, Settings, changed
from streamdet.model.version import Scope, Version


def in_folder(path: Path, settings: Settings, version: Version, rows: Rows, overwrite: bool = False) -> None:
    check_limits(version.features, rows.source_names)
    with creating(path, settings.with_method(version.method), overwrite) as database:
        _fill(Store(database, version, settings), rows, time.time())


def in_memory(settings: Settings, version: Version, rows: Rows | None = None, now: float = 0.0) -> Store:
    """Without `rows` it holds only the version, which is enough to score."""
    store = Store(Database.create(None), version, settings.with_method(version.method))
    if rows is not None:
        _fill(store, rows, now)
    return store


def _fill(store: Store, rows: Rows, now: float) -> None:
    version = store.version
    label = with_own_lead_in(unserved(that_fit(rows, version.method)), version.reach)
    # Those with a time are recognised by it if they are labelled again; the others only as this very label.
    identity = LabelIdentity.of_rows(None, rows if np.isnan(rows.t).any() else label.rows, kind="calibration")
    numbers: dict[Scope, list[int]] = {}
    for group in store.labels.add(identity, label, now, 0):
        for scope in (None, group.source):
            numbers.setdefault(scope, []).append(group.number)
    changes = store.labels.changes
    deployments = {
        s: replace(d, groups=np.array(numbers[s]), changes=changes) for s, d in version.deployments.items()
    }
    store.version = replace(version, deployments=deployments)
    store.versions.add(store.version, None, by_hand=True)
    attempt = Attempt(t=now, cause="calibrate", adopted=True, version=1, reason="The first calibration.")
    attempt["candidate"] = version.calibration().summary()
    store.versions.record(attempt, changes)


def save(
    calibration: Calibration,
    directory: str | os.PathLike[str],
    X: Any,
    *,
    k: int | None = None,
    sources: Any = None,
    t: Any = None,
    overwrite: bool = False,
) -> None:
    """Make a detector of a calibration. X, the rows that it was made from, start its buffer with any `sources` and `t`.

    Recalibrations use its method, levels and confidence, and folds of `k` rows (default: a tenth).
    A detector that is overwritten keeps its keys, and its other settings but for how files are read.
    """
    X = as_samples(X, calibration.features).astype(np.float64, copy=False)
    if len(X) != len(calibration.labels):
        raise StreamdetError(
            f"The calibration was made from {len(calibration.labels)} rows, and X has {len(X)}."
        )
    rows = replace(Rows.given(X, calibration.labels, t, sources), classes=calibration.classes)
    rows = rows[np.isfinite(X).all(axis=1)]
    options = {name: value for name, value in calibration.options.items() if value is not None}
    asked = changed(
        CalibrationSettings(),
        k=k,
        confidence=calibration.confidence,
        density=calibration.density,
        options=options,
        memory=calibration.memory,
        extrapolate=calibration.levels[-1].extrapolated,
        unfamiliar=calibration.unfamiliar,
    )
    settings = changed(
        kept_settings(Path(directory), overwrite),
        data=DataChoices(normal=calibration.normal),
        calibration=asked,
    )
    if settings.alarms.pfa not in [level.pfa for level in calibration.levels]:
        settings = changed(settings, alarms=msgspec.structs.replace(settings.alarms, pfa=None))
    deployment = Fitter(calibration.features, settings.method).adopt(calibration, rows)
    in_folder(Path(directory), settings, version_of({None: deployment}, settings.method), rows, overwrite)
